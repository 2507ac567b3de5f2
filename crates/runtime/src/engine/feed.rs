//! Following what is announced in all streams, in the order of the store's feed.

use std::time::Duration;

use macp_types::Refusal;
use tokio::sync::watch;

use super::Engine;
use crate::{
    log::{Sealed, StreamId},
    store::Cursor,
};

/// On a busy server, a follower reads at most this often once it has caught up.
const PACE: Duration = Duration::from_millis(20);

/// Only a cursor: a follower that stops reading holds no memory, and misses nothing.
pub(crate) struct Feed {
    pub(crate) cursor: Cursor,
    announcements: watch::Receiver<()>,
}

impl Feed {
    pub(crate) fn after(engine: &Engine, cursor: Cursor) -> Self {
        Self { cursor, announcements: engine.announcements.subscribe() }
    }

    /// The next records, of which there is at least one.
    pub(crate) async fn next(
        &mut self,
        engine: &Engine,
    ) -> Result<Vec<(StreamId, Sealed)>, Refusal> {
        loop {
            self.announcements.mark_unchanged();
            let page = engine.store.feed(self.cursor).await?;
            let caught_up = std::mem::replace(&mut self.cursor, page.next) == page.next;
            if !page.records.is_empty() {
                return Ok(page.records);
            }
            if caught_up {
                // The engine holds the sender, so this cannot fail.
                let _ = tokio::join!(self.announcements.changed(), tokio::time::sleep(PACE));
            }
        }
    }
}
