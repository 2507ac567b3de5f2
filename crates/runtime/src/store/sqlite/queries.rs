//! Everything but appending.

use macp_types::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row};

use crate::{
    log::{Sealed, StreamId},
    store::Page,
};

/// A page ends with the record that takes it past this size, which bounds what a reader holds.
const PAGE_BYTES: usize = 256 * 1024;

pub(super) fn runtime_id(db: &Connection) -> Result<String> {
    db.query_one("SELECT value FROM meta WHERE name = 'runtime_id'", [], |row| row.get(0))
}

/// A stream's key and the position of its last record.
pub(super) fn locate(db: &Connection, stream: &StreamId) -> Result<Option<(i64, u64)>> {
    db.prepare_cached("SELECT key, position FROM streams WHERE name = ?")?
        .query_row([stream.as_str()], |row| Ok((row.get(0)?, position(row, 1)?)))
        .optional()
}

pub(super) fn read(db: &mut Connection, stream: &StreamId, after: u64) -> Result<Page> {
    let snapshot = db.transaction()?;
    let Some((key, end)) = locate(&snapshot, stream)? else { return Ok(Page::default()) };
    let mut select = snapshot.prepare_cached(
        "SELECT position, hash, body FROM records WHERE stream = ? AND position > ? ORDER BY position",
    )?;
    let mut rows = select.query((key, after.cast_signed()))?;
    let (mut records, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        // A hash of the wrong length is damage, for the chain to report.
        let hash = row.get(1).unwrap_or_default();
        let record = Sealed { position: position(row, 0)?, hash, body: row.get(2)? };
        bytes += size_of::<Sealed>() + record.body.len();
        records.push(record);
    }
    Ok(Page { records, end })
}

pub(super) fn due(db: &Connection, now: Timestamp, limit: u32) -> Result<Vec<StreamId>> {
    db.prepare_cached("SELECT name FROM streams WHERE due_at <= ? ORDER BY due_at LIMIT ?")?
        .query_map((now.0, limit), |row| row.get::<_, String>(0).map(StreamId::new))?
        .collect()
}

pub(super) fn postpone(db: &Connection, stream: &StreamId, until: Timestamp) -> Result<()> {
    let sql = "UPDATE streams SET due_at = ?1 WHERE name = ?2 AND due_at < ?1";
    db.execute(sql, (until.0, stream.as_str())).map(drop)
}

fn position(row: &Row<'_>, column: usize) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
