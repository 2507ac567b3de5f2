//! Housekeeping.

use macp_types::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior};

use crate::store::Expiring;

pub(super) fn read(db: &Connection, name: &str, now: Timestamp) -> Result<Option<Vec<u8>>> {
    db.prepare_cached("SELECT value FROM notes WHERE name = ? AND expires > ?")?
        .query_row((name, now.0), |row| row.get(0))
        .optional()
}

pub(super) fn swap(
    db: &mut Connection,
    name: &str,
    expected: Option<&[u8]>,
    new: Option<Expiring>,
    now: Timestamp,
) -> Result<bool> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if read(&transaction, name, now)?.as_deref() != expected {
        return Ok(false);
    }
    transaction.execute("DELETE FROM notes WHERE name = ? OR expires <= ?", (name, now.0))?;
    if let Some(Expiring { value, expires }) = new {
        transaction.execute("INSERT INTO notes VALUES (?, ?, ?)", (name, value, expires.0))?;
    }
    transaction.commit().map(|()| true)
}
