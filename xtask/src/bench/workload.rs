//! What the clients do.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::{TryStreamExt, future::try_join_all};
use macp_conformance::{
    Remote, Target,
    sample::{DecisionSession, LEAD},
};
use macp_types::wire::{Envelope, stream_session_response::Response};
use tokio::{sync::mpsc, task::JoinSet};

use super::table::{median, percentile};
use crate::contender::{Running, millis};

/// Under every contender's limits on one connection.
const STREAMS_PER_CONNECTION: usize = 50;

pub(super) struct Load {
    pub(super) per_second: f64,
    pub(super) median_ms: f64,
    pub(super) p99_ms: f64,
}

/// Counts what ends after a warm-up and before the end.
#[derive(Clone)]
pub(super) struct Stopwatch {
    from: Instant,
    duration: Duration,
    latencies: Vec<f64>,
}

impl Stopwatch {
    pub(super) fn new(duration: Duration) -> Self {
        Self { from: Instant::now() + duration / 5, duration, latencies: Vec::new() }
    }

    /// Says whether to go on.
    pub(super) fn note(&mut self, latency: f64) -> bool {
        let Some(elapsed) = Instant::now().checked_duration_since(self.from) else { return true };
        self.latencies.extend((elapsed < self.duration).then_some(latency));
        elapsed < self.duration
    }

    pub(super) async fn total(
        self,
        clients: JoinSet<anyhow::Result<Self>>,
    ) -> anyhow::Result<Load> {
        let latencies = clients.join_all().await.into_iter().map(|client| Ok(client?.latencies));
        let latencies = latencies.collect::<anyhow::Result<Vec<_>>>()?.concat();
        let per_second = f64::from(u32::try_from(latencies.len())?) / self.duration.as_secs_f64();
        Ok(Load {
            per_second,
            median_ms: median(latencies.clone()),
            p99_ms: percentile(latencies, 99),
        })
    }
}

/// When a client turns to the next node.
#[derive(Clone, Copy)]
pub(super) enum Routing {
    BySession,
    ByMessage,
}

/// Closed-loop clients, each with its own connection, running whole Decision sessions.
pub(super) async fn sessions(
    server: &Running,
    clients: usize,
    duration: Duration,
) -> anyhow::Result<Load> {
    spread(std::slice::from_ref(server), Routing::BySession, clients, duration).await
}

/// The same, over several nodes.
pub(super) async fn spread(
    nodes: &[Running],
    routing: Routing,
    clients: usize,
    duration: Duration,
) -> anyhow::Result<Load> {
    let (stopwatch, mut tasks) = (Stopwatch::new(duration), JoinSet::new());
    for client in 0..clients {
        let (remotes, mut stopwatch) = (
            try_join_all(nodes.iter().map(|node| Remote::connect(&node.url))).await?,
            stopwatch.clone(),
        );
        tasks.spawn(async move {
            let envelopes = std::iter::repeat_with(|| DecisionSession::random().whole()).flatten();
            let turn = match routing {
                Routing::BySession => DecisionSession::random().whole().len(),
                Routing::ByMessage => 1,
            };
            let remotes = remotes.iter().cycle().skip(client);
            let remotes = remotes.flat_map(|remote| std::iter::repeat_n(remote, turn));
            for (envelope, remote) in envelopes.zip(remotes) {
                if !stopwatch.note(timed(remote, envelope).await?) {
                    break;
                }
            }
            Ok(stopwatch)
        });
    }
    stopwatch.total(tasks).await
}

/// What a late message of a long session costs, over what a new session's first does. They
/// alternate, so that both meet the same machine.
pub(super) async fn long_session(server: &Running, length: usize) -> anyhow::Result<f64> {
    let remote = Remote::connect(&server.url).await?;
    let long = DecisionSession { ttl_ms: 3_600_000, ..DecisionSession::random() };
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

/// The median time from sending a message until the last subscriber has it.
pub(super) async fn fan_out(server: &Running, subscribers: usize) -> anyhow::Result<f64> {
    let (sender, session) = (Remote::connect(&server.url).await?, DecisionSession::random());
    timed(&sender, session.start()).await?;
    let ((heard, mut hearings), mut tasks) = (mpsc::unbounded_channel(), JoinSet::new());
    for _ in 0..subscribers / STREAMS_PER_CONNECTION {
        let remote = Remote::connect(&server.url).await?;
        for _ in 0..STREAMS_PER_CONNECTION {
            let (mut frames, heard) =
                (remote.subscribe(LEAD, &session.id, 0).await?, heard.clone());
            tasks.spawn(async move {
                let mut is_well = true;
                while is_well {
                    is_well = matches!(frames.try_next().await, Ok(Some(frame)) if matches!(frame.response, Some(Response::Envelope(_))));
                    let _ = heard.send(is_well);
                }
            });
        }
    }
    let mut all_hear = async || {
        for _ in 0..subscribers {
            ensure!(
                hearings.recv().await.context("no subscriber is left")?,
                "a subscriber was dropped"
            );
        }
        Ok(())
    };
    all_hear().await?;
    let mut times = Vec::new();
    for number in 0..30 {
        let sent = Instant::now();
        let (_, took) = tokio::try_join!(timed(&sender, session.proposal(number)), async {
            all_hear().await.map(|()| millis(sent))
        })?;
        times.push(took);
    }
    Ok(median(times))
}

pub(super) async fn timed(remote: &Remote, envelope: Envelope) -> anyhow::Result<f64> {
    let sent = Instant::now();
    let ack = remote.send(&envelope.sender.clone(), envelope).await?;
    ensure!(ack.ok && !ack.duplicate, "a message was not accepted: {ack:?}");
    Ok(millis(sent))
}
