//! The protocol's sliding window of one minute, for each sender.

use std::{collections::VecDeque, sync::Arc};

use hashlink::LinkedHashMap;
use macp_types::{AgentId, Refusal, Timestamp, ensure};
use parking_lot::Mutex;

use crate::{auth::Identity, clock::NodeClock};

const WINDOW_MS: i64 = 60_000;

/// Requests this close together share an entry, so a window's size does not depend on the limit.
const BUCKET_MS: i64 = 1000;

/// The most senders tracked. Past it, the one silent for longest starts afresh.
const MAX_SENDERS: usize = 100_000;

pub(crate) struct RateLimits {
    clock: Arc<NodeClock>,
    starts: RateLimit,
    messages: RateLimit,
}

impl RateLimits {
    pub(crate) fn new(
        clock: Arc<NodeClock>,
        starts_per_minute: u32,
        messages_per_minute: u32,
    ) -> Self {
        let starts = RateLimit::new(starts_per_minute, "session starts");
        Self { clock, starts, messages: RateLimit::new(messages_per_minute, "messages") }
    }

    pub(super) fn count_start(&self, caller: &Identity) -> Result<(), Refusal> {
        self.starts.count(caller.sender(), self.clock.now())
    }

    /// Counts a message, or other work that changes the store or costs as much.
    pub(crate) fn count_request(&self, caller: &Identity) -> Result<(), Refusal> {
        self.messages.count(caller.sender(), self.clock.now())
    }

    /// The seconds until the sender's next request would be counted, and at least one.
    pub(crate) fn retry_after(&self, sender: &AgentId) -> u64 {
        let senders = self.messages.senders.lock();
        let full = senders.get(sender).filter(|window| window.total >= self.messages.per_minute);
        let oldest = full.and_then(|window| window.buckets.front());
        let wait_ms = oldest.map_or(0, |bucket| WINDOW_MS - self.clock.now().since(bucket.last));
        wait_ms.clamp(1, WINDOW_MS).unsigned_abs().div_ceil(1000)
    }
}

struct RateLimit {
    per_minute: u32,
    what: &'static str,
    /// Least recently heard first.
    senders: Mutex<LinkedHashMap<AgentId, Window>>,
}

#[derive(Default)]
struct Window {
    buckets: VecDeque<Bucket>,
    total: u32,
}

struct Bucket {
    opened: Timestamp,
    /// A bucket leaves the window with its last request, so the limit is never exceeded.
    last: Timestamp,
    count: u32,
}

impl Bucket {
    /// Also true after the clock jumps far back, which must not lock a sender out until it returns.
    fn is_stale(&self, now: Timestamp) -> bool {
        now.since(self.last).saturating_abs() >= WINDOW_MS
    }
}

impl RateLimit {
    fn new(per_minute: u32, what: &'static str) -> Self {
        Self { per_minute, what, senders: Mutex::default() }
    }

    /// Counts one request, or refuses it without counting.
    fn count(&self, sender: &AgentId, now: Timestamp) -> Result<(), Refusal> {
        let Self { per_minute, what, .. } = self;
        let mut senders = self.senders.lock();
        while let Some((_, oldest)) = senders.front()
            && (senders.len() > MAX_SENDERS
                || oldest.buckets.back().is_none_or(|bucket| bucket.is_stale(now)))
        {
            senders.pop_front();
        }

        let window = senders.entry(sender.clone()).or_insert_with(Window::default);
        while let Some(stale) = window.buckets.pop_front_if(|bucket| bucket.is_stale(now)) {
            window.total -= stale.count;
        }
        ensure!(
            window.total < *per_minute,
            RateLimited,
            "{} is at its limit of {per_minute} {what} a minute",
            sender
        );
        window.total += 1;
        match window.buckets.back_mut() {
            Some(bucket) if now.since(bucket.opened) < BUCKET_MS => {
                bucket.last = bucket.last.max(now);
                bucket.count += 1;
            }
            _ => window.buckets.push_back(Bucket { opened: now, last: now, count: 1 }),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_slides_for_each_sender() {
        let limit = RateLimit::new(2, "messages");
        let passes = |sender, now| limit.count(&AgentId::new(sender), Timestamp(now)).is_ok();
        assert!(passes("a", 0) && passes("a", 30_000));
        assert!(!passes("a", 59_999));
        assert!(passes("b", 59_999));
        assert!(passes("a", 60_000), "the first has left, and the refused one never counted");
        assert!(!passes("a", 89_999));

        assert!(passes("c", 200_000));
        assert_eq!(limit.senders.lock().len(), 1, "silent senders are forgotten");
    }
}
