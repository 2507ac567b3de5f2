//! Following what is announced in all streams, in the order of the store's feed.

use std::{sync::Arc, time::Duration};

use macp_types::Refusal;

use super::{Transactions, watch};
use crate::store::{Announced, Cursor, Store};

/// On a busy server, a follower reads at most this often once it has caught up.
const PACE: Duration = Duration::from_millis(20);

/// Only a cursor: a follower that stops reading holds no memory, and misses nothing.
pub(crate) struct FeedFollower {
    pub(crate) cursor: Cursor,
    store: Arc<dyn Store>,
    announcements: watch::Receiver<()>,
}

impl FeedFollower {
    pub(crate) fn after(transactions: &Transactions, cursor: Cursor) -> Self {
        Self {
            cursor,
            store: transactions.store.clone(),
            announcements: transactions.announcements.subscribe(),
        }
    }

    /// The next records, of which there is at least one.
    pub(crate) async fn next(&mut self) -> Result<Vec<Announced>, Refusal> {
        loop {
            self.announcements.mark_unchanged();
            let page = self.store.feed(self.cursor).await?;
            let caught_up = std::mem::replace(&mut self.cursor, page.next) == page.next;
            if !page.records.is_empty() {
                return Ok(page.records);
            }
            if caught_up {
                // It fails only once the server has gone, and then the pause keeps this from spinning.
                let _ = tokio::join!(self.announcements.changed(), tokio::time::sleep(PACE));
            }
        }
    }
}
