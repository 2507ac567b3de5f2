//! The sessions of clients of the revisions before 2026-07-28. They live on this node alone.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hashlink::LinkedHashMap;
use macp_types::{Refusal, gate::Actor};
use parking_lot::Mutex;

use crate::{
    budget::{Budget, Share},
    keys,
    mcp::{driver::Session, hub::Hub},
};

const MAX_SESSIONS: usize = 16_384;
const MAX_SESSIONS_PER_SENDER: usize = 2048;
/// With no request and no open stream.
const IDLE: Duration = Duration::from_hours(4);

pub(super) struct Sessions {
    /// By id, the least recently used first.
    table: Mutex<LinkedHashMap<String, Entry>>,
    budget: Budget,
}

struct Entry {
    /// Each request and stream holds it too.
    session: Arc<Session>,
    /// Not the token itself, which an OAuth client replaces every hour.
    owner: Actor,
    last_used: Instant,
    _share: Share,
}

impl Entry {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.session) > 1
    }
}

impl Sessions {
    pub(super) fn new() -> Self {
        Self {
            table: Mutex::default(),
            budget: Budget::new("MCP sessions", MAX_SESSIONS, MAX_SESSIONS_PER_SENDER),
        }
    }

    /// Gives the session its id. Many clients never end theirs, so at a limit the longest unused goes.
    pub(super) fn add(&self, owner: &Actor, session: Arc<Session>) -> Result<String, Refusal> {
        let (sender, id, mut table) =
            (Some(owner.sender.clone()), keys::random_token()?, self.table.lock());
        let share = self.budget.try_take(&sender, 1).or_else(|_| {
            let only_own = self.budget.is_crowded_by(&sender);
            let oldest = table.iter().find(|(_, entry)| {
                !entry.is_in_use() && (!only_own || entry.owner.sender == owner.sender)
            });
            oldest.map(|(id, _)| id.clone()).and_then(|id| table.remove(&id));
            self.budget.try_take(&sender, 1)
        })?;
        table.insert(
            id.clone(),
            Entry { session, owner: owner.clone(), last_used: Instant::now(), _share: share },
        );
        Ok(id)
    }

    /// Another's session, or one of another tool server, looks the same as none.
    pub(super) fn find(&self, id: &str, owner: &Actor, hub: &Arc<Hub>) -> Option<Arc<Session>> {
        let mut table = self.table.lock();
        table
            .get(id)
            .filter(|entry| entry.owner == *owner && Arc::ptr_eq(&entry.session.driver.hub, hub))?;
        let entry = table.to_back(id)?;
        entry.last_used = Instant::now();
        Some(entry.session.clone())
    }

    pub(super) fn end(&self, id: &str) {
        let entry = self.table.lock().remove(id);
        if let Some(entry) = entry {
            entry.session.end();
        }
    }

    pub(super) fn end_idle(&self) {
        self.table.lock().retain(|_, entry| {
            if entry.is_in_use() {
                entry.last_used = Instant::now();
            }
            entry.last_used.elapsed() < IDLE
        });
    }
}
