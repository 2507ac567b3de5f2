//! What the requests of one connection share.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering},
};

use macp_types::{Refusal, refuse};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    budget::{Budget, Sender, Share},
    config::LimitSettings,
};

pub(crate) struct Connection {
    turns: Arc<Semaphore>,
    waits: Arc<Semaphore>,
    requests: AtomicU64,
    /// The connection's share of those that may be held open, while any request holds it.
    held_open: Mutex<Weak<Share>>,
}

/// One request's turn among those of its connection that are worked on at once.
pub(crate) struct Turn {
    connection: Arc<Connection>,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Connection {
    pub(crate) fn new(limits: &LimitSettings) -> Arc<Self> {
        let streams = limits.max_concurrent_streams.get() as usize;
        Arc::new(Self {
            turns: Arc::new(Semaphore::new(limits.concurrency_limit_per_connection.get() as usize)),
            // The rest is for the approvals that the waits are waiting for.
            waits: Arc::new(Semaphore::new(streams - streams / 8)),
            requests: AtomicU64::new(0),
            held_open: Mutex::default(),
        })
    }

    /// How many requests have come so far.
    pub(crate) fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// Counts a request, and waits for its turn.
    pub(crate) fn turn(self: &Arc<Self>) -> impl Future<Output = Turn> + use<> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        let connection = self.clone();
        async move {
            let permit = connection.turns.clone().acquire_owned().await.ok();
            Turn { connection, permit: Mutex::new(permit) }
        }
    }
}

impl Turn {
    pub(crate) fn end(&self) {
        self.permit.lock().take();
    }

    /// Ends the turn of a request that will only wait, and counts it among the connection's waits.
    pub(super) fn begin_wait(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.end();
        self.connection.waits.clone().try_acquire_owned().map_err(|_| {
            refuse!(RateLimited, "the connection is at its limit of waiting requests; open another")
        })
    }

    /// Counts the connection in `budget`, once for all of its requests that last.
    pub(super) fn hold_open(
        &self,
        budget: &Budget,
        sender: &Sender,
    ) -> Result<Arc<Share>, Refusal> {
        let mut held = self.connection.held_open.lock();
        let share = held.upgrade().map_or_else(|| budget.try_take(sender, 1).map(Arc::new), Ok)?;
        *held = Arc::downgrade(&share);
        Ok(share)
    }
}
