//! One lock for each stream in use, and a bounded memory of the states behind those locks.

use std::{hash::Hash, sync::Arc};

use hashlink::LinkedHashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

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
    budget: usize,
    table: Arc<parking_lot::Mutex<Table<K, T>>>,
}

struct Table<K, T> {
    /// Least recently used first.
    entries: LinkedHashMap<K, Entry<T>>,
    bytes: usize,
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
    budget: usize,
    table: Arc<parking_lot::Mutex<Table<K, T>>>,
}

impl<K: Key, T: Weigh> Cache<K, T> {
    pub(super) fn new(budget: usize) -> Self {
        let table = Table { entries: LinkedHashMap::new(), bytes: 0 };
        Self { budget, table: Arc::new(parking_lot::Mutex::new(table)) }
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
        let user = User { id: id.clone(), budget: self.budget, table: self.table.clone() };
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
        while table.bytes > self.budget {
            let idle = table.entries.iter().find(|(id, entry)| entry.users == 0 && **id != self.id);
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
        let cache = Cache::new(30);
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
    async fn asking_for_an_unknown_session_leaves_nothing_behind() {
        let cache = Cache::new(30);
        let unknown = id('a');
        let holder = cache.lease(&unknown).await;
        assert!(futures_util::FutureExt::now_or_never(cache.lease(&unknown)).is_none());
        drop(holder);
        assert_eq!(held(&cache), (String::new(), 0));
    }
}
