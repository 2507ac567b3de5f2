//! What is kept beside a stream, and erasing it from the files.

use std::{sync::atomic::Ordering, time::Duration};

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result};

use super::{SqliteStore, run};
use crate::{
    log::StreamId,
    store::{Attachment, Attachments, StoreError},
};

/// How long commits wait while the WAL waits for its readers. A backup can read for minutes.
const PATIENCE: Duration = Duration::from_millis(100);
/// What rusqlite gives every connection.
const USUAL_PATIENCE: Duration = Duration::from_secs(5);

#[async_trait]
impl Attachments for SqliteStore {
    async fn attachment(&self, stream: &StreamId) -> Result<Option<Vec<u8>>, StoreError> {
        let stream = stream.clone();
        run(self.reader(), move |db| {
            let mut select = db.prepare_cached("SELECT value FROM attachments WHERE stream = ?")?;
            select.query_row([stream.as_str()], |row| row.get(0)).optional()
        })
        .await
    }

    /// The WAL still holds the pages as they were, until it is emptied.
    async fn finish_erasing(&self) -> Result<(), StoreError> {
        let has_erased = self.has_erased.clone();
        run(&self.writable, move |db| {
            if has_erased.load(Ordering::Relaxed) {
                db.busy_timeout(PATIENCE)?;
                let is_busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
                db.busy_timeout(USUAL_PATIENCE)?;
                has_erased.store(is_busy?, Ordering::Relaxed);
            }
            Ok(())
        })
        .await
    }
}

/// Part of a commit.
pub(super) fn change(db: &Connection, stream: &StreamId, change: &Attachment) -> Result<()> {
    match change {
        Attachment::Keep(value) => {
            let sql = "INSERT OR REPLACE INTO attachments (stream, value) VALUES (?, ?)";
            db.prepare_cached(sql)?.execute((stream.as_str(), value)).map(drop)
        }
        Attachment::Erase => {
            // The usual setting leaves freed overflow pages as they are.
            db.pragma_update(None, "secure_delete", "ON")?;
            let erased = db.execute("DELETE FROM attachments WHERE stream = ?", [stream.as_str()]);
            db.pragma_update(None, "secure_delete", "FAST").and(erased.map(drop))
        }
    }
}
