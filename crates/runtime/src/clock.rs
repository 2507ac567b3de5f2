use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::SystemTime,
};

use macp_types::Timestamp;

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

#[derive(Clone, Copy, Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Timestamp(elapsed.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

/// A clock that moves only when it is set.
#[derive(Debug, Default)]
pub struct ManualClock(AtomicI64);

impl ManualClock {
    pub fn set(&self, now: Timestamp) {
        self.0.store(now.0, Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::SeqCst))
    }
}

/// This node's time: its own clock, corrected by that of a store which it shares with other nodes.
pub(crate) struct NodeClock {
    own: Arc<dyn Clock>,
    skew_ms: AtomicI64,
}

impl NodeClock {
    pub(crate) fn new(own: Arc<dyn Clock>) -> Self {
        Self { own, skew_ms: AtomicI64::new(0) }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.own.now().plus(self.skew_ms.load(Ordering::Relaxed))
    }

    pub(crate) fn correct_to(&self, now: Timestamp) {
        let skew = now.since(self.own.now());
        if self.skew_ms.swap(skew, Ordering::Relaxed).abs_diff(skew) > 1000 {
            tracing::warn!(
                "this machine's clock differs from the database's by {} ms; the database's is used",
                -skew
            );
        }
    }
}
