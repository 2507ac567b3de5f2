//! The end of an attempt: finding out whether what it read was current, and storing what it appended.

use std::{sync::Arc, time::Instant};

use super::{
    Error, Transactions,
    txn::{Attempt, Entry},
};
use crate::{
    kernel::SessionEvent,
    log::StreamId,
    store::{StoreError, Write},
};

impl Transactions {
    /// An attempt that appends nothing has no commit to assert its reads, yet its answer may come
    /// from a stale cache. So the store is asked where the streams in doubt end.
    pub(super) async fn confirm(&self, mut attempt: Attempt) -> Result<bool, Error> {
        attempt.read_set.retain(|entry| !entry.is_confirmed);
        if attempt.read_set.is_empty() {
            return Ok(true);
        }
        let streams: Vec<_> =
            attempt.read_set.iter().map(|entry| entry.write.stream.clone()).collect();
        let mut was_current = true;
        for (entry, end) in attempt.read_set.iter_mut().zip(self.store.ends(&streams).await?) {
            if entry.write.expected != end {
                was_current = false;
                self.invalidate(entry).await?;
            }
        }
        Ok(was_current)
    }

    /// False if a stream had grown, and nothing was written.
    pub(super) async fn commit(self: Arc<Self>, mut attempt: Attempt) -> Result<bool, Error> {
        // The records go to the store, and each entry keeps the rest of its write.
        let mut written = Vec::with_capacity(attempt.read_set.len());
        let mut writes = Vec::with_capacity(attempt.read_set.len());
        for entry in &mut attempt.read_set {
            written.push(!entry.write.records.is_empty());
            let records = std::mem::take(&mut entry.write.records);
            let (index, attachment) = (entry.write.index.take(), entry.write.attachment.take());
            writes.push(Write { records, index, attachment, ..entry.write.clone() });
        }
        let (announced, started) = (writes.iter().any(|write| write.announced), Instant::now());
        let outcome = self.store.append(writes).await;
        let label = match &outcome {
            Ok(()) => "synced",
            Err(StoreError::Failed(_)) => "failed",
            Err(_) => "conflict",
        };
        self.metrics.append(label, started.elapsed());
        let failure = match outcome {
            Ok(()) => None,
            Err(StoreError::Conflict(stream)) => {
                for entry in
                    attempt.read_set.iter_mut().filter(|entry| entry.write.stream == stream)
                {
                    self.invalidate(entry).await?;
                }
                return Ok(false);
            }
            Err(StoreError::Lapsed(now)) => {
                self.clock.correct_to(now);
                return Ok(false);
            }
            Err(error @ StoreError::QuotaReached(_)) => {
                return Err(attempt.over_quota.map_or(error.into(), Error::Refused));
            }
            Err(error @ StoreError::Failed(_)) => Some(error),
        };

        // After a failure the records may be there or not, so everyone is sent to the log.
        if announced {
            self.announcements.send(());
        }
        let mut settled = Ok(true);
        for (entry, _) in attempt.read_set.iter_mut().zip(written).filter(|(_, written)| *written) {
            let outcome = match (&failure, entry.on_commit.take(), &mut entry.lease) {
                (None, Some(apply), Some(lease)) => {
                    apply(&self, &mut lease.state).map_err(Error::from)
                }
                _ => {
                    self.topics.wake(&entry.write.stream);
                    self.invalidate(entry).await
                }
            };
            settled = outcome.and(settled);
        }
        failure.map_or(settled, |error| Err(error.into()))
    }

    /// Makes this node's copy of a stream, if it has one, catch up with the log before its next use.
    async fn invalidate(&self, entry: &mut Entry) -> Result<(), Error> {
        if let Some(cached) = entry.lease.as_mut().and_then(|lease| lease.state.as_mut()) {
            cached.needs_refresh = true;
        }
        self.refresh_replica(&entry.write.stream).await
    }

    pub(super) fn publish(
        &self,
        stream: &StreamId,
        position: u64,
        event: SessionEvent,
        is_announced: bool,
    ) {
        if is_announced && !event.follows_the_end() {
            self.metrics.session_became(event.state());
        }
        self.topics.publish(stream, position, event);
    }
}
