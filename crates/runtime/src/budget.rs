//! Something scarce, shared out with one limit for the whole server and a lower one for each sender.

use std::{collections::HashMap, sync::Arc};

use macp_types::{AgentId, Refusal, ensure};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Callers without a credential count as one sender.
pub(crate) type Sender = Option<AgentId>;

/// There is room while less than a limit is in use, so the last share may go over it. Otherwise a
/// share larger than the limit could never be had.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Ledger>);

struct Ledger {
    /// What is counted, in the plural.
    unit: &'static str,
    server_limit: usize,
    sender_limit: usize,
    usage: Mutex<Usage>,
    freed: Notify,
    /// Senders that have room of their own line up here for the server's, so that they take turns.
    queue: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Usage {
    total: usize,
    /// How many senders use any.
    holders: usize,
    senders: HashMap<Sender, Account>,
}

#[derive(Default)]
struct Account {
    used: usize,
    /// Held or waited for. The account goes with the last one.
    shares: usize,
    /// A sender's waiters line up here, so that they are served in order and only one is woken.
    queue: Arc<tokio::sync::Mutex<()>>,
}

/// It is given back when it is dropped.
pub(crate) struct Share {
    budget: Budget,
    sender: Sender,
    amount: usize,
}

impl Budget {
    pub(crate) fn new(unit: &'static str, server_limit: usize, sender_limit: usize) -> Self {
        let (usage, freed, queue) = Default::default();
        Self(Arc::new(Ledger { unit, server_limit, sender_limit, usage, freed, queue }))
    }

    /// A budget of bytes, of which one sender may use half.
    pub(crate) fn of_bytes(server_limit: usize) -> Self {
        Self::new("bytes", server_limit, server_limit.div_ceil(2))
    }

    /// Takes a share, room or not. It is for memory that is in use already.
    pub(crate) fn charge(&self, sender: &Sender, amount: usize) -> Share {
        self.0.usage.lock().senders.entry(sender.clone()).or_default().shares += 1;
        let mut share = Share { budget: self.clone(), sender: sender.clone(), amount: 0 };
        share.resize(amount);
        share
    }

    /// Takes a share, or says which limit has been reached.
    pub(crate) fn try_take(&self, sender: &Sender, amount: usize) -> Result<Share, Refusal> {
        let mut share = self.charge(sender, 0);
        share.fill(amount).map(|()| share)
    }

    /// Waits for room, and takes a share.
    pub(crate) async fn take(&self, sender: &Sender, amount: usize) -> Share {
        let mut share = self.charge(sender, 0);
        let queue = self.0.usage.lock().senders.entry(sender.clone()).or_default().queue.clone();
        let _first = queue.lock().await;
        let mut turn = None;
        loop {
            let freed = self.0.freed.notified();
            if self.0.usage.lock().of(sender) >= self.0.sender_limit {
                turn = None;
            } else if turn.is_none() {
                turn = Some(self.0.queue.lock().await);
                continue;
            } else if share.fill(amount).is_ok() {
                return share;
            }
            freed.await;
        }
    }

    /// Whether room is short, and this sender is to blame: it is at its own limit, or the server is
    /// full and it uses at least the average.
    pub(crate) fn is_crowded_by(&self, sender: &Sender) -> bool {
        let usage = self.0.usage.lock();
        let used = usage.of(sender);
        used >= self.0.sender_limit
            || (usage.total >= self.0.server_limit
                && used.saturating_mul(usage.holders) >= usage.total)
    }

    /// Whether what could not wait for room has brought the use to twice a limit.
    pub(crate) fn is_overdrawn_for(&self, sender: &Sender) -> bool {
        let usage = self.0.usage.lock();
        usage.of(sender) / 2 >= self.0.sender_limit || usage.total / 2 >= self.0.server_limit
    }
}

impl Ledger {
    fn check_room(&self, usage: &Usage, sender: &Sender) -> Result<(), Refusal> {
        let Self { unit, server_limit, sender_limit, .. } = self;
        let used = usage.of(sender);
        ensure!(
            used < *sender_limit,
            RateLimited,
            "the sender is at its limit of {sender_limit} {unit}"
        );
        ensure!(
            usage.total < *server_limit,
            RateLimited,
            "the server is at its limit of {server_limit} {unit}"
        );
        Ok(())
    }
}

impl Usage {
    fn of(&self, sender: &Sender) -> usize {
        self.senders.get(sender).map_or(0, |account| account.used)
    }

    fn change(&mut self, sender: &Sender, old: usize, new: usize) {
        self.total = self.total - old + new;
        if let Some(account) = self.senders.get_mut(sender) {
            self.holders -= usize::from(account.used > 0);
            account.used = account.used - old + new;
            self.holders += usize::from(account.used > 0);
        }
    }
}

impl Share {
    /// Never waits, even to grow.
    pub(crate) fn resize(&mut self, amount: usize) {
        let old = std::mem::replace(&mut self.amount, amount);
        self.budget.0.usage.lock().change(&self.sender, old, amount);
        if amount < old {
            self.budget.0.freed.notify_waiters();
        }
    }

    /// Gives an empty share its amount, if there is room.
    fn fill(&mut self, amount: usize) -> Result<(), Refusal> {
        let usage = &mut *self.budget.0.usage.lock();
        self.budget.0.check_room(usage, &self.sender)?;
        usage.change(&self.sender, 0, amount);
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
        let senders = &mut self.budget.0.usage.lock().senders;
        match senders.get_mut(&self.sender) {
            Some(account) if account.shares > 1 => account.shares -= 1,
            _ => drop(senders.remove(&self.sender)),
        }
    }
}

/// Roughly the memory that a JSON text takes while it is worked on. A parsed value costs far more
/// than its text, so a megabyte of `0,` weighs ten times what a megabyte of one string does.
pub(crate) fn parsed_bytes(json: &[u8]) -> usize {
    /// How many forms of a request are held at once: parsed, redacted, encoded and so on.
    const COPIES: usize = 4;
    let values = json.iter().filter(|byte| matches!(byte, b',' | b':' | b'[' | b'{')).count();
    COPIES * (2 * json.len() + values * size_of::<serde_json::Value>())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_sender_cannot_take_it_all_and_nothing_is_left_behind() {
        let budget = Budget::new("things", 10, 5);
        let [ana, ben, cy] = ["ana", "ben", "cy"].map(|name| Some(AgentId::new(name)));
        let refusal = |sender| budget.try_take(sender, 1).err().map(|refusal| refusal.message);
        let mut first = budget.try_take(&ana, 7).unwrap();
        assert_eq!(refusal(&ana).unwrap(), "the sender is at its limit of 5 things");
        let second = budget.take(&ben, 3).now_or_never().unwrap();
        assert_eq!(refusal(&cy).unwrap(), "the server is at its limit of 10 things");

        assert_eq!(
            [&ana, &ben, &cy].map(|sender| budget.is_crowded_by(sender)),
            [true, false, false]
        );

        let mut waiting = Box::pin(budget.take(&cy, 1));
        assert!(waiting.as_mut().now_or_never().is_none());
        first.resize(6);
        drop((waiting.now_or_never().unwrap(), first, second));
        let usage = budget.0.usage.lock();
        assert_eq!((usage.total, usage.senders.len()), (0, 0));
    }

    #[test]
    fn senders_that_wait_take_turns() {
        let budget = Budget::new("things", 2, 2);
        let [ana, ben, cy] = ["ana", "ben", "cy"].map(|name| Some(AgentId::new(name)));
        let held = budget.charge(&cy, 2);
        let (mut first, mut second) =
            (Box::pin(budget.take(&ana, 2)), Box::pin(budget.take(&ben, 2)));
        assert!(
            first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none()
        );
        drop(held);
        assert!(second.as_mut().now_or_never().is_none());
        drop(first.now_or_never().unwrap());
        assert!(second.now_or_never().is_some());
    }
}
