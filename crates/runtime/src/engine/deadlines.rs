//! What happens to sessions and decisions that nobody is touching: expiries, timers and the end of retention.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use macp_types::Refusal;

use super::{Engine, transact::Expect};
use crate::{
    kernel::Plan,
    log::{Damage, StreamId},
};

/// Well inside the second within which a deadline is recorded and published.
const DEADLINE_TICK: Duration = Duration::from_millis(100);
const RETENTION_TICK: Duration = Duration::from_secs(1);

/// How many streams are handled at once, and so share a commit.
const BATCH: u32 = 256;

/// A damaged stream is left alone for this long.
const DAMAGE_PAUSE_MS: i64 = 60_000;

impl Engine {
    /// Handles deadlines and retention as they fall due. It never returns.
    #[doc(hidden)]
    pub async fn keep_up(self: Arc<Self>) {
        tokio::join!(
            repeat("deadlines", DEADLINE_TICK, || self.handle_deadlines()),
            repeat("retention", RETENTION_TICK, || self.apply_retention()),
            self.follow_peers(),
        );
    }

    /// Handles every deadline that is due now.
    #[doc(hidden)]
    pub async fn handle_deadlines(self: &Arc<Self>) -> Result<(), Refusal> {
        loop {
            let due = self.store.due(self.now(), BATCH).await?;
            self.handle_all(&due, |stream| async move {
                if let Some(id) = stream.decision_id() {
                    return Ok(self.current_decision(id).await?.is_some());
                }
                let Some(id) = stream.session_id() else { return Ok(false) };
                // Every transaction first records what is due, so this one need do nothing more.
                self.transact(&id, Expect::Stored, |loaded, _| {
                    Plan::answer(Ok(loaded.session.is_some()))
                })
                .await
            })
            .await?;
            if due.len() < BATCH as usize {
                return Ok(());
            }
        }
    }

    /// Deletes the history of every session that ended longer ago than history is retained.
    #[doc(hidden)]
    pub async fn apply_retention(self: &Arc<Self>) -> Result<(), Refusal> {
        let Some(retention_ms) = self.retention_ms else { return Ok(()) };
        loop {
            let old = self.store.inactive(self.now().plus(-retention_ms), BATCH).await?;
            self.handle_all(&old, |stream| async move {
                let Some(id) = stream.session_id() else { return Ok(false) };
                self.transact(&id, Expect::Stored, |loaded, world| {
                    let record = loaded.session.as_ref().and_then(|it| it.discard(world.now));
                    record.map_or(Plan::answer(Ok(false)), |record| Plan::record(record, Ok(true)))
                })
                .await
            })
            .await?;
            if old.len() < BATCH as usize {
                return Ok(());
            }
        }
    }

    /// Sets aside the streams that `handle` can do nothing with, so that they hold up no others.
    async fn handle_all<F: Future<Output = Result<bool, Refusal>>>(
        &self,
        streams: &[StreamId],
        handle: impl Fn(StreamId) -> F,
    ) -> Result<(), Refusal> {
        let handle = &handle;
        let one = |stream: StreamId| async move {
            match handle(stream.clone()).await {
                Ok(true) => Ok(()),
                Err(refusal) if !Damage::is_cause_of(&refusal) => Err(refusal),
                Ok(false) | Err(_) => {
                    Ok(self.store.postpone(&stream, self.now().plus(DAMAGE_PAUSE_MS)).await?)
                }
            }
        };
        join_all(streams.iter().cloned().map(one)).await.into_iter().collect()
    }
}

/// Runs `work` again and again, and logs only the first of a run of failures.
async fn repeat<F: Future<Output = Result<(), Refusal>>>(
    what: &'static str,
    pause: Duration,
    work: impl Fn() -> F,
) {
    let mut health = Health::new(what);
    loop {
        health.note(&work().await);
        tokio::time::sleep(pause).await;
    }
}

/// Logs when recurring work starts to fail and when it recovers, and not each time between.
pub(super) struct Health {
    what: &'static str,
    is_failing: bool,
}

impl Health {
    pub(super) fn new(what: &'static str) -> Self {
        Self { what, is_failing: false }
    }

    pub(super) fn note(&mut self, outcome: &Result<(), Refusal>) {
        match (outcome, std::mem::replace(&mut self.is_failing, outcome.is_err())) {
            (Err(refusal), false) => {
                tracing::error!("{} cannot be handled for now: {}", self.what, refusal.message)
            }
            (Ok(()), true) => tracing::info!("{} can be handled again", self.what),
            _ => {}
        }
    }
}
