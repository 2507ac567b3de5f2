//! What happens to sessions and decisions that nobody is touching: expiries, timers, the end of retention, and
//! their way into the audit tree.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::{gate::OpenDecisions, health::Health, sessions::SessionHistory, trail::AuditTree};
use crate::{
    log::StreamId,
    store::StoreError,
    transaction::{Error, Transactions, anyone},
};

/// Well inside the second within which a deadline is recorded and published.
const DEADLINE_TICK: Duration = Duration::from_millis(100);
const RETENTION_TICK: Duration = Duration::from_secs(1);
/// Well inside the two seconds within which a record is in the audit tree.
const TREE_TICK: Duration = Duration::from_millis(500);

/// How many streams are handled at once, and so share a commit.
const BATCH: u32 = 256;

/// A stream that cannot be handled is left alone for this long, so that it holds up no others.
const DAMAGE_PAUSE_MS: i64 = 60_000;
/// For one that a newer release wrote it is short, since a newer node can handle it.
const NEWER_PAUSE_MS: i64 = 1000;

pub(crate) struct Deadlines {
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) history: Arc<SessionHistory>,
    pub(crate) open: Arc<OpenDecisions>,
    pub(crate) tree: Arc<AuditTree>,
    /// How long a session's history is kept after it ends, if not forever.
    pub(crate) retention_ms: Option<i64>,
}

impl Deadlines {
    /// It never returns. Each kind has its own sweep, so a flood of one does not delay another.
    pub(crate) async fn run(&self) {
        tokio::join!(
            repeat("sessions' deadlines", DEADLINE_TICK, || self.of_sessions()),
            repeat("decisions' deadlines", DEADLINE_TICK, || self.of_decisions()),
            repeat("new versions of policies", DEADLINE_TICK, || self.open.follow_policies()),
            repeat("erasing", RETENTION_TICK, || async {
                Ok(self.transactions.store.finish_erasing().await?)
            }),
            repeat("retention", RETENTION_TICK, || self.apply_retention()),
            repeat("the audit tree", TREE_TICK, || async { self.tree.catch_up().await.map(drop) }),
        );
    }

    /// Reading a session records what is due in it.
    pub(crate) async fn of_sessions(&self) -> Result<(), Error> {
        let Transactions { store, clock, .. } = &*self.transactions;
        let due = || store.due(StreamId::SESSION_PREFIX, clock.now(), BATCH);
        let swept = self.sweep(due, |stream| async move {
            let Some(id) = stream.session_id() else { return Ok(false) };
            self.history.sessions.look(&id, &anyone, &|read| read.state().is_some()).await
        });
        swept.await
    }

    pub(crate) async fn of_decisions(&self) -> Result<(), Error> {
        let Transactions { store, clock, .. } = &*self.transactions;
        let due = || store.due(StreamId::DECISION_PREFIX, clock.now(), BATCH);
        self.sweep(due, |stream| async move { Ok(self.open.load(stream).await?.is_some()) }).await
    }

    /// Deletes the history of every session that ended longer ago than history is retained.
    pub(crate) async fn apply_retention(&self) -> Result<(), Error> {
        let Some(retention_ms) = self.retention_ms else { return Ok(()) };
        let Transactions { store, clock, .. } = &*self.transactions;
        let old = || store.inactive(clock.now().plus(-retention_ms), BATCH);
        let swept = self.sweep(old, |stream| async move {
            let Some(id) = stream.session_id() else { return Ok(false) };
            self.history.discard(&id).await
        });
        swept.await
    }

    /// Handles batches until one is not full. `handle` says whether it could do anything with a stream.
    async fn sweep<Batch, Handled>(
        &self,
        next_batch: impl Fn() -> Batch,
        handle: impl Fn(StreamId) -> Handled,
    ) -> Result<(), Error>
    where
        Batch: Future<Output = Result<Vec<StreamId>, StoreError>>,
        Handled: Future<Output = Result<bool, Error>>,
    {
        let (Transactions { store, clock, .. }, handle) = (&*self.transactions, &handle);
        let one = |stream: StreamId| async move {
            let pause_ms = match handle(stream.clone()).await {
                Ok(true) => return Ok(()),
                Err(Error::Unreadable(unreadable)) if !unreadable.is_damage() => NEWER_PAUSE_MS,
                Ok(false) | Err(Error::Unreadable(_)) => DAMAGE_PAUSE_MS,
                Err(error) => return Err(error),
            };
            Ok(store.postpone(&stream, clock.now().plus(pause_ms)).await?)
        };
        loop {
            let batch = next_batch().await?;
            let is_last = batch.len() < BATCH as usize;
            join_all(batch.into_iter().map(one)).await.into_iter().collect::<Result<(), _>>()?;
            if is_last {
                return Ok(());
            }
        }
    }
}

async fn repeat<Work: Future<Output = Result<(), Error>>>(
    what: &'static str,
    pause: Duration,
    work: impl Fn() -> Work,
) {
    let mut health = Health::new(what);
    loop {
        health.record(&work().await);
        tokio::time::sleep(pause).await;
    }
}
