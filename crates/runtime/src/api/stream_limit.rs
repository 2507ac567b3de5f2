//! How many streams each sender has open. Callers without a credential count as one sender.

use std::{collections::HashMap, sync::Arc};

use macp_types::{AgentId, Refusal, ensure};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

#[derive(Clone)]
pub(super) struct StreamLimit {
    limit: u32,
    open: Arc<Mutex<HashMap<Option<AgentId>, u32>>>,
    total: Gauge,
}

pub(super) struct Permit(StreamLimit, Option<AgentId>);

impl StreamLimit {
    pub(super) fn new(limit: u32, total: Gauge) -> Self {
        Self { limit, open: Arc::default(), total }
    }

    pub(super) fn acquire(&self, sender: Option<AgentId>) -> Result<Permit, Refusal> {
        let (mut open, limit) = (self.open.lock(), self.limit);
        let count = open.entry(sender.clone()).or_default();
        ensure!(*count < limit, RateLimited, "the sender is at its limit of {limit} open streams");
        *count += 1;
        self.total.inc();
        Ok(Permit(self.clone(), sender))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Self(limit, sender) = self;
        let mut open = limit.open.lock();
        match open.get_mut(sender) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(open.remove(sender)),
        }
        limit.total.dec();
    }
}
