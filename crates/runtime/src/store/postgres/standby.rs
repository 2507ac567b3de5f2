//! Noticing that commits wait for a synchronous standby which is not there.
//!
//! Such a commit is cancelled in the end, and can then be read although no standby has it. A failover
//! would lose it. So a node that sees commits wait uses the database for nothing until one goes through.

use std::{sync::atomic::Ordering, time::Duration};

use tokio::time::{sleep, timeout};

use super::pool::{self, Failure, Pool};

const TICK: Duration = Duration::from_secs(1);
/// Only so that a connection which has silently gone is found out.
const LONGEST_PROBE: Duration = Duration::from_mins(1);

/// It sees other nodes' commits too, and well before they are cancelled.
const WAITING: &str = "
    SELECT FROM pg_stat_activity
    WHERE wait_event = 'SyncRep' AND query_start < clock_timestamp() - interval '3 s' LIMIT 1";

/// A commit waits for the standby only if it has written something.
const PROBE: &str = "UPDATE macp.meta SET value = value WHERE name = 'runtime_id'";

/// Runs until it is dropped.
pub(super) async fn watch(pool: Pool) {
    loop {
        sleep(TICK).await;
        if !pool.query(WAITING, &[]).await.is_ok_and(|waiting| !waiting.is_empty()) {
            continue;
        }
        let is_stalled = &pool.database().is_stalled;
        is_stalled.store(true, Ordering::Relaxed);
        tracing::error!(
            "{}; see `synchronous_standby_names` and `pg_stat_replication`",
            Failure::Stalled
        );
        while let Err(failure) = probe(&pool).await {
            tracing::warn!("PostgreSQL still commits nothing: {}", failure.cause());
            sleep(TICK).await;
        }
        is_stalled.store(false, Ordering::Relaxed);
        tracing::info!("PostgreSQL commits again");
    }
}

async fn probe(pool: &Pool) -> Result<(), Failure> {
    let client = pool::unhurried(pool.database()).await?;
    let Ok(committed) = timeout(LONGEST_PROBE, client.batch_execute(PROBE)).await else {
        pool::abandon(pool.database().clone(), client).await;
        return Err(Failure::Stalled);
    };
    Ok(committed?)
}
