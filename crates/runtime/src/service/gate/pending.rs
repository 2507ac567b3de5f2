//! The limit on the decisions that one person has pending.
//!
//! Only a count inside the commit is exact, but that takes time for each pending decision, and on
//! PostgreSQL it makes a person's requests take turns. So it is done only near the limit, which an
//! occasional count outside the commit detects.

use hashlink::LruCache;
use macp_policy::gate::Decision;
use macp_types::{gate::Status, refuse};
use parking_lot::Mutex;

use crate::{
    kernel::gate::index,
    log::{IndexEntry, StreamId},
    store::Indexes,
    transaction::{Error, Txn},
};

/// How many of a person's decisions one count holds for at least, on each node.
const DECISIONS_PER_COUNT: u32 = 256;
/// What is near the limit. On one node the limit is exact; each further node can let through the
/// rest of the decisions that its last count holds for.
const MARGIN: u32 = 8 * DECISIONS_PER_COUNT;
/// Far below a high limit, a count holds for this part of the room that is left.
const SHARE_OF_ROOM: u32 = 64;
const MAX_PEOPLE: usize = 10_000;

pub(super) struct PendingLimit {
    limit: u32,
    /// How many more decisions of each person can be made without counting.
    uncounted: Mutex<LruCache<IndexEntry, u32>>,
}

impl PendingLimit {
    pub(super) fn new(limit: u32) -> Self {
        Self { limit, uncounted: Mutex::new(LruCache::new(MAX_PEOPLE)) }
    }

    /// Holds a new decision, which `txn` has appended, to the limit.
    pub(super) async fn apply(
        &self,
        txn: &Txn,
        store: &dyn Indexes,
        decision: &Decision,
    ) -> Result<(), Error> {
        let (person, limit) = (&decision.terms().requester.person, self.limit);
        let entry = index::pending_for(person);
        if decision.status() == Status::Pending && self.is_near(store, entry).await? {
            let full = refuse!(
                RateLimited,
                "{} is at the limit of {limit} pending decisions; cancel some, or wait until they are decided",
                person
            );
            txn.limit(&StreamId::decision(decision.id()), entry, limit, full);
        }
        Ok(())
    }

    async fn is_near(&self, store: &dyn Indexes, entry: IndexEntry) -> Result<bool, Error> {
        if let Some(left) = self.uncounted.lock().get_mut(&entry) {
            if let Some(fewer) = left.checked_sub(1) {
                *left = fewer;
                return Ok(false);
            }
            // This request counts, and the others go on meanwhile.
            *left = DECISIONS_PER_COUNT;
        }
        let near = self.limit.saturating_sub(MARGIN);
        let counted = store.count(entry, near).await;
        let mut uncounted = self.uncounted.lock();
        match counted.as_ref().map(|pending| near.saturating_sub(*pending)) {
            Ok(room @ 1..) => {
                let left = uncounted.remove(&entry).unwrap_or(DECISIONS_PER_COUNT);
                let spare = (room / SHARE_OF_ROOM).saturating_sub(DECISIONS_PER_COUNT);
                uncounted.insert(entry, left.min(DECISIONS_PER_COUNT) + spare);
            }
            Ok(0) | Err(_) => drop(uncounted.remove(&entry)),
        }
        Ok(counted? >= near)
    }
}
