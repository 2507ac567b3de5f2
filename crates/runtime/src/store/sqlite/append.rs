//! The SQL of one append.

use rusqlite::{CachedStatement, Connection, OptionalExtension, Result};

use super::{
    attachments,
    backlog::{self, Changes, Unfiled},
    listing, queries, series,
};
use crate::{
    log::{IndexUpdate, StreamId},
    store::{StoreError, Write},
};

/// How many asserted positions one commit remembers.
const REMEMBERED: usize = 4;

/// The statements that most appends need, looked up once for a whole commit.
pub(super) struct Statements<'a> {
    db: &'a Connection,
    last_sequence: i64,
    /// The positions of streams that were only asserted. Nearly every append asserts the same few registries.
    asserted: Vec<(StreamId, u64)>,
    locate: CachedStatement<'a>,
    insert_stream: CachedStatement<'a>,
    move_end: CachedStatement<'a>,
    insert_record: CachedStatement<'a>,
    labels: Changes,
    series: &'a mut series::Written,
}

impl<'a> Statements<'a> {
    pub(super) fn prepare(db: &'a Connection, series: &'a mut series::Written) -> Result<Self> {
        Ok(Self {
            db,
            // Even if the last records were deleted, a number that the tree has passed is not used again.
            last_sequence: db
                .prepare_cached("SELECT max(?, coalesce(max(sequence), 0)) FROM leaves")?
                .query_row([queries::last_sequence(db)?], |row| row.get(0))?,
            asserted: Vec::new(),
            locate: db.prepare_cached("SELECT key, position FROM streams WHERE name = ?")?,
            insert_stream: db.prepare_cached(
                "INSERT INTO streams (key, name, position, due_at, active_until, began) VALUES (?, ?, ?, ?, ?, ?)",
            )?,
            move_end: db.prepare_cached("UPDATE streams SET position = ? WHERE key = ?")?,
            insert_record: db.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)")?,
            labels: Changes::default(),
            series,
        })
    }

    /// Checks every condition before writing anything, so a refusal leaves nothing to undo.
    pub(super) fn append(&mut self, writes: &[Write]) -> Result<Result<(), StoreError>> {
        let mut keys = Vec::with_capacity(writes.len());
        for write in writes {
            let is_known = |(stream, position): &(StreamId, u64)| {
                *position == write.expected && *stream == write.stream
            };
            if write.records.is_empty() && self.asserted.iter().any(is_known) {
                keys.push(None);
                continue;
            }
            let found = self
                .locate
                .query_row([write.stream.as_str()], |row| Ok((row.get(0)?, row.get(1)?)));
            let (key, position): (Option<i64>, Option<i64>) = found.optional()?.unzip();
            if position.unwrap_or(0) != write.expected.cast_signed() {
                return Ok(Err(StoreError::Conflict(write.stream.clone())));
            }
            if write.records.is_empty() && key.is_some() && self.asserted.len() < REMEMBERED {
                self.asserted.push((write.stream.clone(), write.expected));
            }
            keys.push(key);
        }
        for (entry, limit) in writes.iter().filter_map(|write| write.quota) {
            // Appends with quotas come in runs, and each would have to read the whole backlog.
            self.labels.save(self.db)?;
            backlog::file(self.db)?;
            if listing::count(self.db, &Unfiled::default(), entry, limit)? >= limit {
                return Ok(Err(StoreError::QuotaReached(limit)));
            }
        }
        for (write, key) in writes.iter().zip(keys) {
            self.write(write, key)?;
        }
        Ok(Ok(()))
    }

    /// Call it before the commit.
    pub(super) fn finish(mut self) -> Result<()> {
        if self.labels.save(self.db)? { backlog::file(self.db) } else { Ok(()) }
    }

    fn write(&mut self, write: &Write, known_key: Option<i64>) -> Result<()> {
        let Some(end) = write.records.last().map(|last| last.position.cast_signed()) else {
            return Ok(());
        };
        self.asserted.retain(|(stream, _)| *stream != write.stream);
        let key = known_key.unwrap_or(self.last_sequence + 1);
        let unindexed = IndexUpdate::default();
        let index @ IndexUpdate { began, due, active_until, series, .. } =
            write.index.as_ref().unwrap_or(&unindexed);
        let (due, active_until) = (due.map(|time| time.0), active_until.map(|time| time.0));
        if known_key.is_none() {
            self.insert_stream.execute((
                key,
                write.stream.as_str(),
                end,
                due,
                active_until,
                began.0,
            ))?;
        } else if write.index.is_none() {
            self.move_end.execute((end, key))?;
        } else {
            let sql = "UPDATE streams SET position = ?, due_at = ?, active_until = ? WHERE key = ?";
            self.db.prepare_cached(sql)?.execute((end, due, active_until, key))?;
        }
        self.labels.push(key, index);
        if let Some(series) = series {
            self.series.add(self.db, series)?;
        }
        for record in &write.records {
            self.last_sequence += 1;
            let position = record.position.cast_signed();
            self.insert_record.execute((
                self.last_sequence,
                key,
                position,
                write.announced,
                record.hash,
                &record.body,
            ))?;
        }
        if let Some(change) = &write.attachment {
            attachments::change(self.db, &write.stream, change)?;
        }
        if write.replaces_history {
            let replaced = (key, write.expected.cast_signed());
            self.db.execute("DELETE FROM records WHERE stream = ? AND position <= ?", replaced)?;
            self.db.execute("UPDATE streams SET discarded = ?2 WHERE key = ?1", replaced)?;
        }
        Ok(())
    }
}
