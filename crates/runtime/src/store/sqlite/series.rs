//! The table `series`, which says for each entry which series have it.

use std::collections::HashSet;

use rusqlite::{Connection, Result};

use super::{
    backlog::Unfiled,
    leapfrog::{Leapfrog, Place, Step},
};
use crate::{
    log::{IndexEntry, Scope, Series, SeriesNumber},
    store::SeriesSearch,
};

/// This many series take a few MiB.
const REMEMBERED: usize = 16 * 1024;
/// The steps among series for each step along the lists of streams, whose pages are seldom cached.
const STRIDE: u32 = 4;

/// Series that the table holds, so that most appends need not look. It must not outlive a rollback.
#[derive(Default)]
pub(super) struct Written(HashSet<Series>);

impl Written {
    pub(super) fn add(&mut self, db: &Connection, series: &Series) -> Result<()> {
        if self.0.contains(series) {
            return Ok(());
        }
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO series VALUES (?, ?)")?;
        for entry in &series.entries {
            insert.execute((entry.0, series.number.0))?;
        }
        if self.0.len() >= REMEMBERED {
            self.0.clear();
        }
        self.0.insert(series.clone());
        Ok(())
    }
}

pub(super) fn holds(db: &Connection, series: &Series) -> Result<bool> {
    let mut select = db.prepare_cached("SELECT 1 FROM series WHERE label = ? AND number = ?")?;
    series
        .entries
        .iter()
        .try_fold(true, |so_far, entry| Ok(so_far && select.exists((entry.0, series.number.0))?))
}

/// A search for series that is under way.
pub(super) struct Finder {
    walk: Leapfrog,
    scope: Scope,
    found: Vec<IndexEntry>,
}

impl Finder {
    pub(super) fn new(SeriesSearch { scope, all_of }: &SeriesSearch) -> Self {
        let mut walk = Leapfrog::new((0, SeriesNumber::MAX.0));
        for any_of in all_of {
            walk.require(any_of.iter().copied());
        }
        Self { walk, scope: *scope, found: Vec::new() }
    }

    /// Takes a few steps. After the last, it gives an entry for each series that matches.
    pub(super) fn stride(
        &mut self,
        db: &Connection,
        unfiled: &Unfiled,
    ) -> Result<Option<Vec<IndexEntry>>> {
        let mut select = db.prepare_cached(
            "SELECT max(number) FROM series WHERE label = ? AND number BETWEEN 0 AND ?",
        )?;
        let mut highest_up_to = |entry: IndexEntry, (_, bound): Place| {
            let highest: Option<i64> = select.query_row((entry.0, bound), |row| row.get(0))?;
            Ok(highest.map(|number| (0, number)))
        };
        for _ in 0..STRIDE {
            // The scope is asked last, since each of its series lies on another page of a large table.
            let (number, in_scope) = match self.walk.step(&mut highest_up_to)? {
                Step::Moved => continue,
                Step::Found((_, number)) => {
                    (number, in_scope(db, unfiled, self.scope, SeriesNumber(number))?)
                }
                Step::Ended => return Ok(Some(std::mem::take(&mut self.found))),
            };
            match in_scope {
                Some(lower) if lower < number => self.walk.skip_to((0, lower)),
                Some(_) => self.found.push(self.scope.entry(SeriesNumber(number))),
                None => return Ok(Some(std::mem::take(&mut self.found))),
            }
        }
        Ok(None)
    }
}

/// The highest number up to `bound`. A series that the backlog empties may count, and then yields no stream.
fn in_scope(
    db: &Connection,
    unfiled: &Unfiled,
    scope: Scope,
    bound: SeriesNumber,
) -> Result<Option<i64>> {
    let [low, high] = [SeriesNumber(0), bound].map(|number| scope.entry(number).0);
    let filed: Option<i64> = db
        .prepare_cached("SELECT max(label) FROM labels WHERE label BETWEEN ? AND ?")?
        .query_row((low, high), |row| row.get(0))?;
    let waiting =
        unfiled.present([low, i64::MIN, i64::MIN]..=[high, i64::MAX, i64::MAX]).next_back();
    Ok(filed.max(waiting.map(|[label, ..]| label)).map(|label| label - low))
}
