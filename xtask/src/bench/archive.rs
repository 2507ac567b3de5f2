//! A server with a great many stored sessions, against one with few.

use std::{fs, num::NonZeroU32, sync::Arc, time::Instant};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use macp_conformance::{
    InProcess, Remote, Target,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::{
    client::Gate,
    engine::{Clock, DecisionQuery, Options, SessionQuery, SystemClock},
    store::SqliteStore,
};
use macp_types::wire::{ListSessionsRequest, SessionState};
use tempfile::TempDir;

use super::{
    Bench, CLIENTS,
    table::{Table, median},
    workload,
};
use crate::contender::{self, Running, millis};

const FEW: u32 = 1000;
const PAGE: u32 = 100;
const DAY_MS: i64 = 86_400_000;
/// The stores are filled in this process, under keys of its own.
pub(super) const NEW_KEYS: [(&str, &str); 1] = [("MACP_ACCEPT_NEW_KEYS", "1")];

pub(super) async fn run(bench: &Bench, sessions: u32) -> anyhow::Result<()> {
    let (mut table, stores) = (
        Table::default(),
        [("archive", filled(sessions).await?), ("1,000 sessions", filled(FEW).await?)],
    );
    for ((name, data), count) in stores.iter().zip([sessions, FEW]) {
        let sizes = fs::read_dir(data.path())?
            .map(|entry| Ok(u32::try_from(entry?.metadata()?.len() / 1024)?));
        table.note(
            "KiB of disk for each session",
            name,
            f64::from(sizes.sum::<anyhow::Result<u32>>()?) / f64::from(count),
        );
        let server = bench.macp.start_on(data.clone(), &NEW_KEYS).await?;
        let remote = Remote::connect(&server.url).await?;
        for _ in 0..2 * PAGE {
            workload::timed(
                &remote,
                DecisionSession { ttl_ms: DAY_MS, ..DecisionSession::random() }.start(),
            )
            .await?;
        }
    }
    for _ in 0..bench.rounds {
        for (name, data) in &stores {
            let server = bench.macp.start_on(data.clone(), &[]).await?;
            table.note("ms until ready", name, server.ready_ms);
            listings(&server, &mut |figure, value| table.note(figure, name, value)).await?;
        }
    }
    if let Some(peer) = &bench.peer {
        let data = contender::folder()?;
        let server = peer.start_on(data.clone(), &[]).await?;
        fill(&Remote::connect(&server.url).await?, FEW, 32, |_| ()).await?;
        drop(server);
        for _ in 0..bench.rounds {
            table.note(
                "ms until ready",
                "reference with 1,000",
                peer.start_on(data.clone(), &[]).await?.ready_ms,
            );
        }
    }
    let [(archive, data), _] = &stores;
    for _ in 0..bench.rounds {
        for (name, data) in [(*archive, data.clone()), ("empty", contender::folder()?)] {
            let server = bench.macp.start_on(data, &[]).await?;
            table.note(
                "64 clients, messages/s",
                name,
                workload::sessions(&server, CLIENTS, bench.duration).await?.per_second,
            );
            table.note("MiB resident at most, under that load", name, server.peak_mib()?);
        }
    }
    println!("The archive holds {sessions} sessions.\n\n{table}");
    Ok(())
}

/// Whole sessions, spread over the year that ended yesterday.
async fn filled(sessions: u32) -> anyhow::Result<Arc<TempDir>> {
    let data = contender::folder()?;
    let server =
        InProcess::on(Arc::new(SqliteStore::open(data.path())?), Options::default()).await?;
    let (first, step) =
        (SystemClock.now().plus(-366 * DAY_MS), 365 * DAY_MS / i64::from(sessions.max(1)));
    // Sessions are made side by side, and the clock must not pass the deadline of one that is under way.
    let side_by_side = usize::try_from((DAY_MS / 4 / step.max(1)).clamp(1, 512))?;
    fill(&server, sessions, side_by_side, |number| {
        server.clock.set(first.plus(i64::from(number) * step))
    })
    .await?;
    Ok(data)
}

async fn fill(
    target: &impl Target,
    sessions: u32,
    side_by_side: usize,
    before: impl Fn(u32),
) -> anyhow::Result<()> {
    let one = async |number| {
        before(number);
        if number % 100_000 == 0 {
            eprintln!("{number} of {sessions} sessions are made");
        }
        for envelope in (DecisionSession { ttl_ms: DAY_MS, ..DecisionSession::random() }).whole() {
            let ack = target.send(&envelope.sender.clone(), envelope).await?;
            ensure!(ack.ok, "{ack:?}");
        }
        Ok(())
    };
    stream::iter(0..sessions).map(one).buffer_unordered(side_by_side).try_collect().await
}

/// The first page of each listing.
async fn listings(
    server: &Running,
    note: &mut impl FnMut(&'static str, f64),
) -> anyhow::Result<()> {
    let (remote, gate) = (
        Remote::connect(&server.url).await?,
        Gate::new(&server.http_url, None)?.with_token("observer"),
    );
    for (figure, agent) in [
        ("ListSessions of an observer, ms", "observer"),
        ("ListSessions of a participant, ms", LEAD),
    ] {
        let request = ListSessionsRequest { page_size: PAGE.cast_signed(), ..Default::default() };
        note(
            figure,
            paged(PAGE, async || Ok(remote.call(agent, request.clone()).await?.sessions.len()))
                .await?,
        );
    }
    let mut any = SessionQuery::default();
    any.page_size = NonZeroU32::new(PAGE);
    let of_lead = |state| {
        let mut query = any.clone();
        (query.state, query.participant) = (Some(state), Some(LEAD.to_owned()));
        query
    };
    let mut old = any.clone();
    old.until = Some(SystemClock.now().plus(-180 * DAY_MS));
    for (figure, expected, query) in [
        ("Search for all, ms", PAGE, any.clone()),
        ("Search by state and participant, ms", PAGE, of_lead(SessionState::Resolved)),
        ("Search half a year back, ms", PAGE, old),
        ("Search that finds nothing, ms", 0, of_lead(SessionState::Cancelled)),
    ] {
        note(
            figure,
            paged(expected, async || Ok(gate.sessions(&query).await?.sessions.len())).await?,
        );
    }
    note(
        "Decisions, of which there are none, ms",
        paged(0, async || Ok(gate.decisions(&DecisionQuery::default()).await?.decisions.len()))
            .await?,
    );
    Ok(())
}

pub(super) async fn paged(
    expected: u32,
    page: impl AsyncFn() -> anyhow::Result<usize>,
) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for _ in 0..9 {
        let asked = Instant::now();
        ensure!(page().await? == expected as usize, "a page does not hold {expected}");
        times.push(millis(asked));
    }
    Ok(median(times))
}
