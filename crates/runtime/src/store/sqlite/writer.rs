//! Group commit: whatever queues up during one sync shares the next.

use std::{
    io, iter,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{MutexGuard, mpsc, oneshot};

use super::{SharedConnection, append::Statements, checkpoint::Checkpoints, series::Written};
use crate::store::{Attachment, StoreError, Write};

/// The most appends in one commit, and the most that queue for the next. Others wait their turn.
const BATCH: usize = 512;

type Outcome = Result<(), StoreError>;

struct Job {
    writes: Vec<Write>,
    /// The writes go back with it, since freeing another thread's memory is slow, and this thread is the bottleneck.
    done: oneshot::Sender<(Outcome, Vec<Write>)>,
}

pub(super) struct Writer {
    db: SharedConnection,
    /// It is set with each commit that erases an attachment.
    has_erased: Arc<AtomicBool>,
    queue: mpsc::Sender<Job>,
    committer: Committer,
}

enum Committer {
    Thread(Option<thread::JoinHandle<()>>),
    /// Each caller lets others queue, and then commits whatever has not been.
    Callers(Mutex<mpsc::Receiver<Job>>),
}

impl Writer {
    pub(super) fn start(db: SharedConnection, has_erased: Arc<AtomicBool>) -> io::Result<Self> {
        let (queue, mut jobs) = mpsc::channel::<Job>(BATCH);
        let shared = (db.clone(), has_erased.clone());
        let thread = thread::Builder::new().name("sqlite-writer".into()).spawn(move || {
            let ((db, has_erased), mut batch) = (shared, Vec::new());
            let (mut checkpoints, mut series) = (Checkpoints::default(), Written::default());
            while jobs.blocking_recv_many(&mut batch, BATCH) > 0 {
                answer(db.connection.blocking_lock(), &mut batch, &has_erased, &mut series);
                checkpoints.after_commit(&db);
            }
        })?;
        Ok(Self { db, has_erased, queue, committer: Committer::Thread(Some(thread)) })
    }

    pub(super) fn without_thread(db: SharedConnection, has_erased: Arc<AtomicBool>) -> Self {
        let (queue, jobs) = mpsc::channel(BATCH);
        Self { db, has_erased, queue, committer: Committer::Callers(jobs.into()) }
    }

    pub(super) async fn append(&self, writes: Vec<Write>) -> Outcome {
        let stopped = || StoreError::Failed("its writer has stopped".into());
        let (done, outcome) = oneshot::channel();
        self.queue.send(Job { writes, done }).await.map_err(|_| stopped())?;
        if let Committer::Callers(jobs) = &self.committer {
            tokio::task::yield_now().await;
            let connection = self.db.connection.lock().await;
            let mut batch: Vec<_> = iter::from_fn(|| jobs.lock().try_recv().ok()).collect();
            if !batch.is_empty() {
                answer(connection, &mut batch, &self.has_erased, &mut Written::default());
            }
        }
        outcome.await.map_err(|_| stopped())?.0
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // The thread ends once its queue has closed and is empty.
        self.queue = mpsc::channel(1).0;
        if let Committer::Thread(thread) = &mut self.committer {
            thread.take().map(thread::JoinHandle::join);
        }
    }
}

fn answer(
    mut db: MutexGuard<'_, Connection>,
    batch: &mut Vec<Job>,
    has_erased: &AtomicBool,
    series: &mut Written,
) {
    let outcomes = commit(&mut db, batch, series);
    let mut writes = batch.iter().flat_map(|job| &job.writes);
    let erases = writes.any(|write| write.attachment == Some(Attachment::Erase));
    has_erased.fetch_or(erases, Ordering::Relaxed);
    drop(db);
    for (job, outcome) in batch.drain(..).zip(outcomes) {
        // The caller may have gone.
        let _ = job.done.send((outcome, job.writes));
    }
}

fn commit(db: &mut Connection, batch: &[Job], series: &mut Written) -> Vec<Outcome> {
    let mut together = |db: &mut Connection| -> rusqlite::Result<_> {
        // It is put back only if the commit is made.
        let mut written = std::mem::take(series);
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut statements = Statements::prepare(&transaction, &mut written)?;
        let outcomes = batch.iter().map(|job| statements.append(&job.writes));
        let outcomes = outcomes.collect::<rusqlite::Result<Vec<_>>>()?;
        statements.finish()?;
        transaction.commit()?;
        *series = written;
        Ok(outcomes)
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
            batch.chunks(1).flat_map(|alone| commit(db, alone, series)).collect()
        }
        Err(error) => {
            tracing::error!(%error, appends = batch.len(), "a commit failed");
            vec![Err(error.into()); batch.len()]
        }
    }
}
