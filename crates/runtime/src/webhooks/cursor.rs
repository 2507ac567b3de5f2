//! How far a webhook has come, and which node delivers for it.
//!
//! The node that delivers keeps changing the stored cursor. Another takes over once it has seen that
//! stand still, so no two clocks are ever compared.

use std::time::Duration;

use macp_types::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::store::{Cursor, Expiring, Store, StoreError};

const BEAT: Duration = Duration::from_secs(2);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(8);
/// A cursor never lapses, so the time does not matter.
const ANY_TIME: Timestamp = Timestamp(0);

#[derive(Serialize, Deserialize)]
struct Saved {
    cursor: i64,
    /// New at each save. It is absent until a node has claimed the cursor.
    beat: Option<String>,
}

pub(super) struct DeliveryCursor<'a> {
    store: &'a dyn Store,
    name: String,
    cursor: Cursor,
    stored: Option<Vec<u8>>,
    is_claimed: bool,
}

impl<'a> DeliveryCursor<'a> {
    pub(super) async fn place_if_new(
        store: &'a dyn Store,
        webhook: &str,
    ) -> Result<(), StoreError> {
        let mut delivery = Self::read(store, webhook).await?;
        if delivery.stored.is_none() {
            delivery.save(None).await?;
        }
        Ok(())
    }

    /// Waits until it is this node's turn.
    pub(super) async fn claim(store: &'a dyn Store, webhook: &str) -> Result<Self, StoreError> {
        loop {
            let mut delivery = Self::read(store, webhook).await?;
            if delivery.is_claimed && store.is_shared() {
                sleep(TAKE_OVER_AFTER).await;
            }
            if delivery.beat().await? {
                return Ok(delivery);
            }
        }
    }

    pub(super) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Saves progress, and returns when another node has taken over.
    pub(super) async fn keep(
        mut self,
        mut progress: watch::Receiver<Cursor>,
    ) -> Result<(), StoreError> {
        loop {
            let _ = timeout(BEAT, progress.changed()).await;
            let cursor = *progress.borrow_and_update();
            let moved = std::mem::replace(&mut self.cursor, cursor) != cursor;
            if (moved || self.store.is_shared()) && !self.beat().await? {
                return Ok(());
            }
        }
    }

    async fn read(store: &'a dyn Store, webhook: &str) -> Result<Self, StoreError> {
        let name = format!("webhook/{webhook}");
        let stored = store.get(&name, ANY_TIME).await?;
        let (cursor, is_claimed) = match stored.as_deref().map(serde_json::from_slice) {
            Some(Ok(Saved { cursor, beat })) => (Cursor(cursor), beat.is_some()),
            // Starting over repeats much, but loses nothing.
            Some(Err(_)) => (Cursor::default(), false),
            None => (store.feed_end().await?, false),
        };
        Ok(Self { store, name, cursor, stored, is_claimed })
    }

    async fn beat(&mut self) -> Result<bool, StoreError> {
        self.save(Some(uuid::Uuid::new_v4().to_string())).await
    }

    /// Says whether the stored cursor was still as this node last saw it.
    async fn save(&mut self, beat: Option<String>) -> Result<bool, StoreError> {
        let value = macp_types::json::to_bytes(&Saved { cursor: self.cursor.0, beat });
        let expected = self.stored.replace(value.clone());
        self.store
            .compare_and_swap(
                &self.name,
                expected,
                Some(Expiring { value, expires: Timestamp::MAX }),
                ANY_TIME,
            )
            .await
    }
}
