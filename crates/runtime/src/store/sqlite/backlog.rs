//! Index entries, written behind the log.
//!
//! Each label's list is on a page of its own, so a commit that filed its entries would write a page
//! for each label. Instead it adds one row to `backlog`, and many commits' entries are filed together.
//! Whoever reads `labels` lays the backlog over it.

use std::{collections::BTreeMap, ops::RangeBounds};

use rusqlite::{Connection, Result, params_from_iter};

use crate::log::{IndexEntry, IndexUpdate};

/// A backlog of this many changes is filed, which takes a few milliseconds.
const LONGEST: i64 = 4096;
const ROWS_PER_INSERT: usize = 32;

/// A row of `labels`: the label, when the stream began, and the stream's key.
pub(super) type Entry = [i64; 3];

/// The changes of the commit under way, as 64-bit words. Each stream's are: when it began, its key,
/// the numbers of labels that are removed and that are added, and those labels.
#[derive(Default)]
pub(super) struct Changes {
    words: Vec<[u8; 8]>,
    count: usize,
}

impl Changes {
    pub(super) fn push(
        &mut self,
        key: i64,
        IndexUpdate { began, added, removed, .. }: &IndexUpdate,
    ) {
        if !(removed.is_empty() && added.is_empty()) {
            self.words.extend([began.0, key].map(i64::to_le_bytes));
            self.words.extend([removed, added].map(|list| (list.len() as u64).to_le_bytes()));
            self.words.extend(removed.iter().chain(added).map(|label| label.0.to_le_bytes()));
            self.count += removed.len() + added.len();
        }
    }

    /// Adds them to the backlog, and says whether that should now be filed.
    pub(super) fn save(&mut self, db: &Connection) -> Result<bool> {
        let Self { words, count } = std::mem::take(self);
        if count == 0 {
            return Ok(false);
        }
        let before: i64 = db
            .prepare_cached("SELECT coalesce(max(total), 0) FROM backlog")?
            .query_row([], |row| row.get(0))?;
        let total = before.saturating_add_unsigned(count as u64);
        db.prepare_cached("INSERT INTO backlog VALUES (?, ?)")?
            .execute((total, words.as_flattened()))?;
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
            let mut words = row.get_ref(0)?.as_blob()?.as_chunks::<8>().0;
            while let Some((head, rest)) = words.split_first_chunk() {
                let [began, stream, removed, added] = head.map(i64::from_le_bytes);
                let count = usize::try_from(removed.saturating_add(added));
                let Some((labels, rest)) = count.ok().and_then(|it| rest.split_at_checked(it))
                else {
                    break;
                };
                for (number, label) in (0..).zip(labels.iter().copied().map(i64::from_le_bytes)) {
                    if is_wanted(IndexEntry(label)) {
                        entries.push(([label, began, stream], number >= removed));
                    }
                }
                words = rest;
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
    let (mut added, mut remove) = (
        Vec::new(),
        db.prepare_cached("DELETE FROM labels WHERE label = ? AND began = ? AND stream = ?")?,
    );
    for (entry, is_present) in Unfiled::read(db, |_| true)?.0 {
        if is_present { added.push(entry) } else { remove.execute(entry).map(drop)? }
    }
    // Starting a statement costs about as much as adding a row.
    let (runs, rest) = added.as_chunks::<ROWS_PER_INSERT>();
    for (rows, entries) in [(ROWS_PER_INSERT, runs.as_flattened()), (1, rest)] {
        let values = vec!["(?, ?, ?)"; rows].join(",");
        let mut add =
            db.prepare_cached(&format!("INSERT OR IGNORE INTO labels VALUES {values}"))?;
        for run in entries.chunks(rows) {
            add.execute(params_from_iter(run.as_flattened()))?;
        }
    }
    db.prepare_cached("DELETE FROM backlog")?.execute([]).map(drop)
}
