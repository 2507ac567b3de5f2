//! Reading streams, the feed and deadlines.

use macp_types::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row};

use crate::{
    log::{Sealed, StreamId},
    store::{Announced, Cursor, FeedPage, Page},
};

const PAGE_BYTES: usize = crate::store::PAGE_BYTES as usize;

/// How many records, announced or not, one page of the feed looks at.
const FEED_SPAN: i64 = 4096;

pub(super) fn runtime_id(db: &Connection) -> Result<String> {
    db.query_one("SELECT value FROM meta WHERE name = 'runtime_id'", [], |row| row.get(0))
}

pub(super) fn last_sequence(db: &Connection) -> Result<i64> {
    db.prepare_cached("SELECT coalesce(max(sequence), 0) FROM records")?
        .query_row([], |row| row.get(0))
}

pub(super) fn read(db: &mut Connection, stream: &StreamId, after: u64) -> Result<Page> {
    let snapshot = db.transaction()?;
    let found = snapshot
        .prepare_cached("SELECT key, position, discarded FROM streams WHERE name = ?")?
        .query_row([stream.as_str()], |row| {
            Ok((row.get::<_, i64>(0)?, position(row, 1)?, position(row, 2)?))
        });
    let Some((key, end, discarded)) = found.optional()? else { return Ok(Page::default()) };
    let mut select = snapshot.prepare_cached(
        "SELECT position, hash, body FROM records WHERE stream = ? AND position > ? ORDER BY position",
    )?;
    let mut rows = select.query((key, after.cast_signed()))?;
    let (mut records, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
        && (records.is_empty() || bytes + row.get_ref(2)?.as_blob()?.len() <= PAGE_BYTES)
    {
        records.push(sealed(row, &mut bytes)?);
    }
    Ok(Page { records, end, discarded })
}

pub(super) fn read_one(db: &Connection, stream: &StreamId, wanted: Option<u64>) -> Result<Page> {
    let mut select = db.prepare_cached(
        "SELECT records.position, hash, body, streams.position, discarded FROM streams
         LEFT JOIN records ON stream = key AND records.position = coalesce(?2, streams.position) WHERE name = ?1",
    )?;
    let page = select.query_row((stream.as_str(), wanted.map(u64::cast_signed)), |row| {
        let record = row.get::<_, Option<i64>>(0)?.map(|_| sealed(row, &mut 0)).transpose()?;
        Ok(Page {
            records: Vec::from_iter(record),
            end: position(row, 3)?,
            discarded: position(row, 4)?,
        })
    });
    Ok(page.optional()?.unwrap_or_default())
}

/// With one writer, commits come in the order of their sequence numbers.
pub(super) fn feed(snapshot: &Connection, Cursor(after): Cursor) -> Result<FeedPage> {
    // The span begins at the next record, since retention leaves gaps.
    let first: Option<i64> = snapshot
        .prepare_cached("SELECT min(sequence) FROM records WHERE sequence > ?")?
        .query_row([after], |row| row.get(0))?;
    let Some(first) = first else {
        return Ok(FeedPage { records: Vec::new(), next: Cursor(after) });
    };
    let mut next = last_sequence(snapshot)?.min(first.saturating_add(FEED_SPAN));
    let mut select = snapshot.prepare_cached(
        "SELECT records.position, hash, body, name, sequence FROM records CROSS JOIN streams ON key = stream
         WHERE sequence > ? AND sequence <= ? AND announced ORDER BY sequence",
    )?;
    let mut rows = select.query((after, next))?;
    let (mut records, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let (stream, cursor) = (StreamId::new(row.get_ref(3)?.as_str()?), Cursor(row.get(4)?));
        records.push(Announced { cursor, stream, record: sealed(row, &mut bytes)? });
        if bytes >= PAGE_BYTES {
            next = cursor.0;
            break;
        }
    }
    Ok(FeedPage { records, next: Cursor(next) })
}

pub(super) fn inactive(db: &Connection, cutoff: Timestamp, limit: u32) -> Result<Vec<StreamId>> {
    db.prepare_cached(
        "SELECT name FROM streams WHERE active_until < ? ORDER BY active_until LIMIT ?",
    )?
    .query_map((cutoff.0, limit), |row| row.get::<_, String>(0).map(StreamId::new))?
    .collect()
}

pub(super) fn due(
    db: &Connection,
    prefix: &str,
    now: Timestamp,
    limit: u32,
) -> Result<Vec<StreamId>> {
    db.prepare_cached(
        "SELECT name FROM streams WHERE due_at <= ? AND instr(name, ?) = 1 ORDER BY due_at LIMIT ?",
    )?
    .query_map((now.0, prefix, limit), |row| row.get::<_, String>(0).map(StreamId::new))?
    .collect()
}

pub(super) fn postpone(db: &Connection, stream: &StreamId, until: Timestamp) -> Result<()> {
    // The larger of anything and NULL is NULL.
    let sql = "UPDATE streams SET due_at = max(due_at, ?1), active_until = max(active_until, ?1) WHERE name = ?2";
    db.execute(sql, (until.0, stream.as_str())).map(drop)
}

/// Reads a row that starts with a record, and adds its size to `bytes`.
fn sealed(row: &Row<'_>, bytes: &mut usize) -> Result<Sealed> {
    // A hash of the wrong length is damage, for the chain to report.
    let hash = row.get(1).unwrap_or_default();
    let record = Sealed { position: position(row, 0)?, hash, body: row.get(2)? };
    *bytes += size_of::<Sealed>() + record.body.len();
    Ok(record)
}

pub(super) fn position(row: &Row<'_>, column: usize) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

pub(super) fn ends(db: &Connection, streams: &[StreamId]) -> Result<Vec<u64>> {
    let mut select =
        db.prepare_cached("SELECT coalesce((SELECT position FROM streams WHERE name = ?), 0)")?;
    streams
        .iter()
        .map(|stream| select.query_row([stream.as_str()], |row| position(row, 0)))
        .collect()
}
