//! Noticing that commits wait for a synchronous standby which is not there.
//!
//! Such a commit is cancelled in the end, and can then be read although no standby has it. A failover
//! would lose it. So a node that sees commits wait uses the database for nothing until one goes through.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use super::{
    connect::{Database, PATIENCE},
    pool::{self, Failure, Pool},
};

const TICK: Duration = Duration::from_secs(1);

/// It sees the commits of other nodes too, also of those that have died.
const WAITING: &str = "
    SELECT FROM pg_stat_activity
    WHERE wait_event = 'SyncRep' AND query_start < clock_timestamp() - make_interval(secs => $1) LIMIT 1";
/// Well before a commit is cancelled.
const TOO_LONG_SECS: f64 = 3.0;

/// A commit waits for the standby only if it has written something.
const PROBE: &str = "UPDATE macp.meta SET value = value WHERE name = 'runtime_id'";

/// For a node that is about to start.
pub(super) async fn check(client: &Client) -> Result<(), Failure> {
    if has_waited(client, TOO_LONG_SECS).await? { Err(Failure::Stalled) } else { Ok(()) }
}

/// Runs until it is dropped.
pub(super) async fn watch(pool: Pool) {
    loop {
        sleep(TICK).await;
        if !pool.query(WAITING, &[&TOO_LONG_SECS]).await.is_ok_and(|waiting| !waiting.is_empty()) {
            continue;
        }
        let database = pool.database();
        database.is_stalled.store(true, Ordering::Relaxed);
        tracing::error!("{}", Failure::Stalled);
        while let Err(failure) = until_it_commits(database).await {
            tracing::warn!("PostgreSQL still commits nothing: {}", failure.cause());
            sleep(TICK).await;
        }
        database.is_stalled.store(false, Ordering::Relaxed);
        tracing::info!("PostgreSQL commits again");
    }
}

async fn until_it_commits(database: &Arc<Database>) -> Result<(), Failure> {
    let watcher = pool::session(database).await?;
    let until_none_waits = async || {
        loop {
            sleep(TICK).await;
            if !has_waited(&watcher, 0.0).await? {
                return Ok::<_, Failure>(());
            }
        }
    };
    // One waiting commit is enough for all nodes, and one that a stopped node has left behind will do.
    until_none_waits().await?;
    let prober = pool::session(database).await?;
    let failure = tokio::select! {
        committed = prober.batch_execute(PROBE) => return Ok(committed?),
        // If it neither waits nor ends, its connection has silently gone.
        gone = async { until_none_waits().await?; sleep(PATIENCE).await; Ok(()) } => gone.err(),
    };
    pool::abandon(database.clone(), prober).await;
    Err(failure.unwrap_or(Failure::Silent))
}

async fn has_waited(client: &Client, seconds: f64) -> Result<bool, Failure> {
    let waiting = timeout(PATIENCE, client.query(WAITING, &[&seconds])).await;
    Ok(!waiting.map_err(|_| Failure::Silent)??.is_empty())
}
