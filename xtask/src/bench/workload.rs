//! What the clients do. Each waits for an Ack before it sends again.

use std::time::{Duration, Instant};

use anyhow::ensure;
use macp_conformance::{Remote, Target, sample::DecisionSession};
use macp_types::wire::Envelope;
use tokio::task::JoinSet;

use super::{contender::Running, median, percentile};

pub(super) struct Load {
    pub(super) per_second: f64,
    pub(super) p99_ms: f64,
}

/// Each client runs whole Decision sessions over a connection of its own.
pub(super) async fn sessions(
    server: &Running,
    clients: usize,
    duration: Duration,
) -> anyhow::Result<Load> {
    let from = Instant::now() + duration / 5;
    let until = from + duration;
    let mut tasks = JoinSet::new();
    for _ in 0..clients {
        let remote = Remote::connect(&server.url).await?;
        tasks.spawn(async move {
            let mut latencies = Vec::new();
            for envelope in std::iter::repeat_with(|| DecisionSession::random().whole()).flatten() {
                let latency = timed(&remote, envelope).await?;
                match Instant::now() {
                    now if now >= until => break,
                    now if now >= from => latencies.push(latency),
                    _warming_up => {}
                }
            }
            anyhow::Ok(latencies)
        });
    }
    let latencies = tasks.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    let per_second = f64::from(u32::try_from(latencies.len())?) / duration.as_secs_f64();
    Ok(Load { per_second, p99_ms: percentile(latencies, 99) })
}

/// How many times longer a message takes in a session of `length` than in a new one.
///
/// The two take turns, so that a disk which changes its pace slows both.
pub(super) async fn long_session(server: &Running, length: usize) -> anyhow::Result<f64> {
    let remote = Remote::connect(&server.url).await?;
    let long = DecisionSession::random();
    timed(&remote, long.start()).await?;
    for number in 0..length {
        timed(&remote, long.proposal(number)).await?;
    }
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for number in length..length + 100 {
        let new = DecisionSession::random();
        timed(&remote, new.start()).await?;
        early.push(timed(&remote, new.proposal(0)).await?);
        late.push(timed(&remote, long.proposal(number)).await?);
    }
    Ok(median(late) / median(early))
}

/// The milliseconds until an envelope is accepted.
async fn timed(remote: &Remote, envelope: Envelope) -> anyhow::Result<f64> {
    let sent = Instant::now();
    let ack = remote.send(&envelope.sender.clone(), envelope).await?;
    ensure!(ack.ok && !ack.duplicate, "a message was not accepted: {ack:?}");
    Ok(sent.elapsed().as_secs_f64() * 1000.0)
}
