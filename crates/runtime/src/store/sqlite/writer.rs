//! Group commit: whatever queues up during one sync shares the next.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use super::{SharedConnection, append::Statements};
use crate::store::{Attachment, StoreError, Write};

/// The most appends in one commit, and the most that queue for the next. Others wait their turn.
const BATCH: usize = 512;

/// The WAL is folded into the database, and begun again, after this many commits. Counting commits
/// and not pages suits both ends: a quiet server soon overwrites a short WAL, which syncs twice as
/// fast as growing one, and a busy one writes each hot page back rarely.
const COMMITS_PER_CHECKPOINT: u32 = 400;

type Outcome = Result<(), StoreError>;

struct Job {
    writes: Vec<Write>,
    /// The writes go back with it, since freeing another thread's memory is slow, and this thread is the bottleneck.
    done: oneshot::Sender<(Outcome, Vec<Write>)>,
}

pub(super) struct Writer {
    running: Option<(mpsc::Sender<Job>, thread::JoinHandle<()>)>,
}

impl Writer {
    /// It sets `has_erased` with each commit that erases an attachment.
    pub(super) fn start(db: SharedConnection, has_erased: Arc<AtomicBool>) -> io::Result<Self> {
        let (queue, mut jobs) = mpsc::channel::<Job>(BATCH);
        let thread = thread::Builder::new().name("sqlite-writer".into()).spawn(move || {
            let (mut batch, mut commits) = (Vec::new(), 0);
            while jobs.blocking_recv_many(&mut batch, BATCH) > 0 {
                let mut connection = db.blocking_lock();
                let outcomes = commit(&mut connection, &batch);
                let mut writes = batch.iter().flat_map(|job| &job.writes);
                has_erased.fetch_or(
                    writes.any(|write| write.attachment == Some(Attachment::Erase)),
                    Ordering::Relaxed,
                );
                drop(connection);
                for (job, outcome) in batch.drain(..).zip(outcomes) {
                    // The caller may have gone.
                    let _ = job.done.send((outcome, job.writes));
                }
                commits = (commits + 1) % COMMITS_PER_CHECKPOINT;
                if commits == 0 {
                    // The WAL keeps what a failed checkpoint leaves, for the next one.
                    let _ =
                        db.blocking_lock()
                            .query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
                }
            }
        })?;
        Ok(Self { running: Some((queue, thread)) })
    }

    pub(super) async fn append(&self, writes: Vec<Write>) -> Outcome {
        let stopped = || StoreError::Failed("its writer has stopped".into());
        let (queue, _) = self.running.as_ref().ok_or_else(stopped)?;
        let (done, outcome) = oneshot::channel();
        queue.send(Job { writes, done }).await.map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?.0
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.running.take() {
            drop(queue);
            let _ = thread.join();
        }
    }
}

fn commit(db: &mut Connection, batch: &[Job]) -> Vec<Outcome> {
    let together = |db: &mut Connection| {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut statements = Statements::prepare(&transaction)?;
        let outcomes = batch.iter().map(|job| statements.append(&job.writes));
        let outcomes = outcomes.collect::<rusqlite::Result<Vec<_>>>()?;
        drop(statements);
        transaction.commit().map(|()| outcomes)
    };
    match together(db) {
        Ok(outcomes) => outcomes,
        // These come from the rows of one damaged stream, which must not fail its neighbours.
        Err(error)
            if batch.len() > 1
                && matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::ConstraintViolation | ErrorCode::DatabaseCorrupt)
                ) =>
        {
            batch.chunks(1).flat_map(|alone| commit(db, alone)).collect()
        }
        Err(error) => {
            tracing::error!(%error, appends = batch.len(), "a commit failed");
            vec![Err(error.into()); batch.len()]
        }
    }
}
