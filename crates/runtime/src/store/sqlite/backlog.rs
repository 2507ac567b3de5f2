//! Index entries, written behind the log.
//!
//! Each label's list is on a page of its own, so a commit that filed its entries would write a page
//! for each label. Instead it adds one row to `backlog`, and many commits' entries are filed together.
//! Whoever reads `labels` lays the backlog over it.

use std::{collections::BTreeMap, ops::RangeBounds};

use rusqlite::{Connection, Result};

use crate::log::IndexEntry;

/// A backlog of this many changes is filed, which takes a few milliseconds.
const LONGEST: i64 = 4096;

/// A row of `labels`: the label, when the stream began, and the stream's key.
pub(super) type Entry = [i64; 3];

/// The changes of the commit under way.
#[derive(Default)]
pub(super) struct Changes(Vec<[[u8; 8]; 4]>);

impl Changes {
    pub(super) fn push(&mut self, [label, began, stream]: Entry, is_present: bool) {
        self.0.push([label, began, stream, is_present.into()].map(i64::to_le_bytes));
    }

    /// Adds them to the backlog, and says whether that should now be filed.
    pub(super) fn save(&mut self, db: &Connection) -> Result<bool> {
        let changes = std::mem::take(&mut self.0);
        if changes.is_empty() {
            return Ok(false);
        }
        let before: i64 = db
            .prepare_cached("SELECT coalesce(max(total), 0) FROM backlog")?
            .query_row([], |row| row.get(0))?;
        let total = before.saturating_add_unsigned(changes.len() as u64);
        db.prepare_cached("INSERT INTO backlog VALUES (?, ?)")?
            .execute((total, changes.as_flattened().as_flattened()))?;
        Ok(total >= LONGEST)
    }
}

/// The entries that the backlog changes, and whether each is there in the end.
#[derive(Default)]
pub(super) struct Unfiled(BTreeMap<Entry, bool>);

impl Unfiled {
    pub(super) fn read(db: &Connection, is_wanted: impl Fn(IndexEntry) -> bool) -> Result<Self> {
        let mut select = db.prepare_cached("SELECT changes FROM backlog ORDER BY total")?;
        let (mut rows, mut entries) = (select.query([])?, Vec::new());
        while let Some(row) = rows.next()? {
            // What a damaged row has lost, a check of the indexes reports.
            for change in row.get_ref(0)?.as_blob()?.as_chunks::<8>().0.as_chunks::<4>().0 {
                let [label, began, stream, is_present] = change.map(i64::from_le_bytes);
                if is_wanted(IndexEntry(label)) {
                    entries.push(([label, began, stream], is_present != 0));
                }
            }
        }
        // The last change to an entry is the one that holds. A map is built fastest from a sorted list.
        entries.reverse();
        entries.sort_by_key(|(entry, _)| *entry);
        entries.dedup_by_key(|(entry, _)| *entry);
        Ok(Self(entries.into_iter().collect()))
    }

    /// Whether a row of `labels` is to be passed over, since the backlog has the last word on it.
    pub(super) fn overrides(&self, entry: &Entry) -> bool {
        self.0.contains_key(entry)
    }

    pub(super) fn changed(&self) -> impl Iterator<Item = Entry> {
        self.0.keys().copied()
    }

    /// In order.
    pub(super) fn present(
        &self,
        range: impl RangeBounds<Entry>,
    ) -> impl DoubleEndedIterator<Item = Entry> {
        self.0.range(range).filter(|(_, is_present)| **is_present).map(|(entry, _)| *entry)
    }
}

/// Moves the backlog into `labels`, as part of the caller's transaction.
pub(super) fn file(db: &Connection) -> Result<()> {
    let mut add = db.prepare_cached("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)")?;
    let mut remove =
        db.prepare_cached("DELETE FROM labels WHERE label = ? AND began = ? AND stream = ?")?;
    for (entry, is_present) in Unfiled::read(db, |_| true)?.0 {
        if is_present { &mut add } else { &mut remove }.execute(entry)?;
    }
    db.prepare_cached("DELETE FROM backlog")?.execute([]).map(drop)
}
