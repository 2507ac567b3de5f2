//! The queue of messages for one caller, within a budget of memory.

use tokio::sync::mpsc;

use super::relay::{Outgoing, OutgoingKind};
use crate::budget::{Budget, Sender, Share};

/// A request has one response, so a small one need not be counted.
const SMALL_RESPONSE_BYTES: usize = 16 * 1024;
/// What a message costs beside its text.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone)]
pub(super) struct Outlet {
    queue: mpsc::UnboundedSender<(Outgoing, Option<Share>)>,
    budget: Budget,
    sender: Sender,
}

pub(super) struct Inlet(mpsc::UnboundedReceiver<(Outgoing, Option<Share>)>);

pub(super) fn channel(budget: Budget, sender: Sender) -> (Outlet, Inlet) {
    let (queue, queued) = mpsc::unbounded_channel();
    (Outlet { queue, budget, sender }, Inlet(queued))
}

impl Outlet {
    /// It never waits, since a caller that does not read must not hold up the others. Such a caller
    /// loses notices. The message comes back if nobody reads at all.
    pub(super) fn send(&self, message: Outgoing) -> Result<(), Outgoing> {
        if message.kind == OutgoingKind::Notice && self.budget.is_crowded_by(&self.sender) {
            return Ok(());
        }
        let is_counted = !message.is_last() || message.line.len() > SMALL_RESPONSE_BYTES;
        let share = is_counted
            .then(|| self.budget.charge(&self.sender, message.line.len() + OVERHEAD_BYTES));
        self.queue.send((message, share)).map_err(|unsent| unsent.0.0)
    }
}

impl Inlet {
    /// Nothing once every outlet is gone.
    pub(super) async fn next(&mut self) -> Option<Outgoing> {
        Some(self.0.recv().await?.0)
    }
}
