//! One lock for each stream in use, and a bounded memory of the states behind those locks.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use hashlink::LinkedHashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// Loading a state of this size takes long enough to hold up its senders.
const LONG_BYTES: usize = 1024 * 1024;
/// A long state counts as busy for this long after its last use.
const BUSY_FOR: Duration = Duration::from_secs(30);

/// Estimates the memory that a value holds.
pub(super) trait Weigh {
    fn bytes(&self) -> usize;
}

/// For a cache that is only used for its locks.
impl Weigh for () {
    fn bytes(&self) -> usize {
        0
    }
}

pub(super) trait Key: Clone + Eq + Hash {}

impl<K: Clone + Eq + Hash> Key for K {}

pub(super) struct Cache<K, T> {
    table: Arc<parking_lot::Mutex<Table<K, T>>>,
}

struct Table<K, T> {
    /// Least recently used first.
    entries: LinkedHashMap<K, Entry<T>>,
    bytes: usize,
    idle_budget: usize,
    /// Long states that are in use, each with its size and its last use. They are outside the idle
    /// budget and never push each other out. If the least recently used went first, then with one
    /// more than fit, each would be loaded again for every message.
    busy: LinkedHashMap<K, (usize, Instant)>,
    busy_budget: usize,
}

struct Entry<T> {
    slot: Arc<Mutex<Option<T>>>,
    /// How many hold the lock or wait for it. While any do, the entry stays.
    users: usize,
    bytes: usize,
}

/// Exclusive use of one stream. Whatever is in `state` when this drops is kept for the next user.
pub(super) struct Lease<K: Key, T: Weigh> {
    pub(super) state: OwnedMutexGuard<Option<T>>,
    user: User<K, T>,
}

struct User<K: Key, T> {
    id: K,
    table: Arc<parking_lot::Mutex<Table<K, T>>>,
}

impl<K: Key, T: Weigh> Cache<K, T> {
    pub(super) fn new(idle_budget: usize, busy_budget: usize) -> Self {
        let (entries, busy) = Default::default();
        let table = Table { entries, bytes: 0, idle_budget, busy, busy_budget };
        Self { table: Arc::new(parking_lot::Mutex::new(table)) }
    }

    /// Waits for the stream's lock. Callers get it in the order they ask.
    pub(super) async fn lease(&self, id: &K) -> Lease<K, T> {
        let slot = {
            let mut table = self.table.lock();
            let vacant = || Entry { slot: Arc::default(), users: 0, bytes: 0 };
            // This also moves the entry to the back.
            let entry = table.entries.entry(id.clone()).or_insert_with(vacant);
            entry.users += 1;
            entry.slot.clone()
        };
        let user = User { id: id.clone(), table: self.table.clone() };
        Lease { state: slot.lock_owned().await, user }
    }
}

impl<K: Key, T: Weigh> Drop for Lease<K, T> {
    fn drop(&mut self) {
        let bytes = self.state.as_ref().map_or(0, Weigh::bytes);
        let table = &mut *self.user.table.lock();
        if let Some(entry) = table.entries.get_mut(&self.user.id) {
            table.bytes = table.bytes - entry.bytes + bytes;
            entry.bytes = bytes;
        }
        if bytes >= LONG_BYTES || !table.busy.is_empty() {
            table.mark_used(&self.user.id, bytes, Instant::now());
        }
    }
}

impl<K: Key, T> Table<K, T> {
    fn mark_used(&mut self, id: &K, bytes: usize, now: Instant) {
        self.busy.remove(id);
        while self.busy.front().is_some_and(|(_, (_, used))| now - *used > BUSY_FOR) {
            self.busy.pop_front();
        }
        if bytes >= LONG_BYTES && self.busy_bytes() + bytes <= self.busy_budget {
            self.busy.insert(id.clone(), (bytes, now));
        }
    }

    fn busy_bytes(&self) -> usize {
        self.busy.values().map(|(bytes, _)| bytes).sum()
    }
}

impl<K: Key, T> Drop for User<K, T> {
    fn drop(&mut self) {
        // Declared first so that it drops last: freeing a large session must not hold the table.
        let mut evicted = Vec::new();
        let table = &mut *self.table.lock();
        if let Some(entry) = table.entries.get_mut(&self.id) {
            entry.users -= 1;
            if entry.users == 0 && entry.bytes == 0 {
                evicted.extend(table.entries.remove(&self.id));
            }
        }
        // The session just used stays even if it alone is over the budget. Otherwise each of its
        // messages would cost a replay of its whole history.
        let budget = table.idle_budget.saturating_add(table.busy_bytes());
        while table.bytes > budget {
            let idle = table.entries.iter().find(|(id, entry)| {
                entry.users == 0 && **id != self.id && !table.busy.contains_key(*id)
            });
            let Some(id) = idle.map(|(id, _)| id.clone()) else { break };
            let Some(entry) = table.entries.remove(&id) else { break };
            table.bytes -= entry.bytes;
            evicted.push(entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use macp_types::SessionId;

    use super::*;

    impl Weigh for usize {
        fn bytes(&self) -> usize {
            *self
        }
    }

    fn id(name: char) -> SessionId {
        SessionId::parse(&name.to_string().repeat(22)).unwrap()
    }

    fn held(cache: &Cache<SessionId, usize>) -> (String, usize) {
        let table = cache.table.lock();
        (table.entries.keys().filter_map(|id| id.chars().next()).collect(), table.bytes)
    }

    #[tokio::test]
    async fn the_least_recently_used_idle_session_goes_first() {
        let cache = Cache::new(30, 0);
        for name in "abca".chars() {
            *cache.lease(&id(name)).await.state = Some(10);
        }
        assert_eq!(held(&cache), ("bca".into(), 30));
        *cache.lease(&id('d')).await.state = Some(10);
        assert_eq!(held(&cache), ("cad".into(), 30));

        let in_use = cache.lease(&id('c')).await;
        *cache.lease(&id('e')).await.state = Some(100);
        assert_eq!(held(&cache), ("ce".into(), 110));
        drop(in_use);
        assert_eq!(held(&cache), ("c".into(), 10));
    }

    #[tokio::test]
    async fn long_sessions_in_use_keep_their_place_until_they_fall_idle() {
        let cache = Cache::new(LONG_BYTES, 2 * LONG_BYTES);
        for name in "abcdabcd".chars() {
            *cache.lease(&id(name)).await.state = Some(LONG_BYTES);
        }
        assert_eq!(held(&cache).0, "abd");
        cache.table.lock().mark_used(&id('e'), 0, Instant::now() + 2 * BUSY_FOR);
        *cache.lease(&id('e')).await.state = Some(1);
        assert_eq!(held(&cache).0, "e");
    }

    #[tokio::test]
    async fn a_long_session_that_has_shrunk_gives_up_its_place() {
        let cache = Cache::new(0, LONG_BYTES);
        for (name, bytes) in [('a', LONG_BYTES), ('a', 1), ('b', 1)] {
            *cache.lease(&id(name)).await.state = Some(bytes);
        }
        assert_eq!(held(&cache).0, "b");
    }

    #[tokio::test]
    async fn asking_for_an_unknown_session_leaves_nothing_behind() {
        let cache = Cache::new(30, 0);
        let unknown = id('a');
        let holder = cache.lease(&unknown).await;
        // One who gives up waiting must not free the lock for the next.
        for _ in 0..2 {
            assert!(futures_util::FutureExt::now_or_never(cache.lease(&unknown)).is_none());
        }
        drop(holder);
        assert_eq!(held(&cache), (String::new(), 0));
    }
}
