//! Finding streams by their index entries, which the table `labels` holds. SQLite plans a query without knowing which label is rare, so
//! the plans are written out here.

use macp_types::Timestamp;
use rusqlite::{Connection, Result, named_params};
use serde_json::Value;

use super::{
    backlog::Unfiled,
    leapfrog::{Leapfrog, Place, Step},
    series::Finder,
};
use crate::{
    log::{IndexEntry, StreamId},
    store::{ActiveQuery, Cursor, Search, SearchHit, SeriesSearch},
};

/// `unfiled` has only the changes to the search's entries, and to those of its scope.
pub(super) fn search(
    db: &Connection,
    unfiled: &Unfiled,
    search: &Search,
) -> Result<Vec<SearchHit>> {
    let mut seek = db.prepare_cached(
        "SELECT began, stream FROM labels WHERE label = ? AND (began, stream) <= (?, ?)
         ORDER BY began DESC, stream DESC",
    )?;
    let mut newest_up_to = |IndexEntry(label), (began, key): Place| {
        let mut filed =
            seek.query_map((label, began, key), |row| Ok([label, row.get(0)?, row.get(1)?]))?;
        let filed = filed.find(|entry| !entry.as_ref().is_ok_and(|entry| unfiled.overrides(entry)));
        let waiting =
            unfiled.present([label, i64::MIN, i64::MIN]..=[label, began, key]).next_back();
        let newest = filed.transpose()?.max(waiting).map(|[_, began, key]| (began, key));
        Ok(newest.filter(|(began, _)| *began >= search.began.start.0))
    };
    let mut describe = db.prepare_cached("SELECT name, due_at FROM streams WHERE key = ?")?;

    let mut walk = Leapfrog::new(search.bound());
    for any_of in &search.all_of {
        walk.require(any_of.iter().copied());
    }
    let (mut found, mut finder) = (Vec::new(), search.useful_series().map(Finder::new));
    let mut patience = SeriesSearch::PATIENCE;
    while found.len() < search.limit as usize {
        match walk.step(&mut newest_up_to)? {
            Step::Found((began, key)) => {
                let (name, due): (String, Option<i64>) =
                    describe.query_row([key], |row| row.try_into())?;
                found.push(SearchHit {
                    stream: StreamId::new(name),
                    place: (Timestamp(began), key),
                    due: due.map(Timestamp),
                });
                patience = patience.saturating_add(SeriesSearch::PATIENCE);
            }
            Step::Moved if patience > 0 => patience -= 1,
            Step::Moved => {
                if let Some(unfinished) = &mut finder
                    && let Some(series) = unfinished.stride(db, unfiled)?
                {
                    walk.require(series);
                    finder = None;
                }
            }
            Step::Ended => break,
        }
    }
    Ok(found)
}

/// `unfiled` has only this entry's changes.
pub(super) fn count(
    db: &Connection,
    unfiled: &Unfiled,
    entry: IndexEntry,
    limit: u32,
) -> Result<u32> {
    let mut is_filed =
        db.prepare_cached("SELECT 1 FROM labels WHERE label = ? AND began = ? AND stream = ?")?;
    let mut overridden = 0;
    for changed in unfiled.changed() {
        overridden += u32::from(is_filed.exists(changed)?);
    }
    let filed: u32 = db
        .prepare_cached("SELECT count(*) FROM (SELECT 1 FROM labels WHERE label = ? LIMIT ?)")?
        .query_row((entry.0, limit.saturating_add(overridden)), |row| row.get(0))?;
    let waiting = unfiled.present(..).count().try_into().unwrap_or(limit);
    Ok(filed.saturating_sub(overridden).saturating_add(waiting).min(limit))
}

/// Any of three indexes may be the quick one: names, when most streams match; activity, when most
/// are old; or the label, when it is rare. Each is tried within a budget that grows until one suffices.
/// `unfiled` has only that label's changes.
pub(super) fn active(
    db: &Connection,
    unfiled: &Unfiled,
    query: &ActiveQuery,
) -> Result<Vec<(StreamId, Cursor)>> {
    const BY_NAME: &str = "streams WHERE name > :after ORDER BY name";
    const BY_ACTIVITY: &str = "streams WHERE active_until >= :since";
    const BY_LABEL: &str = "labels WHERE label = :label";
    const WAITING: &str = "SELECT value FROM json_each(:waiting)";

    let ActiveQuery { since, entry: label, after, limit } = query;
    let (since, label, after) = (since.0, label.map(|entry| entry.0), after.as_str());
    let [changed, waiting] = [unfiled.changed().collect(), unfiled.present(..).collect()]
        .map(|entries: Vec<_>| entries.iter().map(|[.., key]| *key).collect::<Value>().to_string());
    let page = |candidates: &str, order: &str, budget: i64| {
        let sql = format!(
            "SELECT name, key FROM ({candidates} LIMIT :budget) AS found
             WHERE name > :after AND active_until >= :since AND (:label IS NULL OR key IN ({WAITING})
                 OR key NOT IN (SELECT value FROM json_each(:changed)) AND EXISTS (
                     SELECT 1 FROM labels WHERE label = :label AND began = found.began AND stream = found.key))
             {order} LIMIT :limit"
        );
        let values = named_params! { ":budget": budget, ":after": after, ":since": since, ":label": label, ":limit": limit, ":changed": changed, ":waiting": waiting };
        db.prepare_cached(&sql)?
            .query_map(values, |row| {
                Ok((StreamId::new(row.get::<_, String>(0)?), Cursor(row.get(1)?)))
            })?
            .collect::<Result<Vec<_>>>()
    };
    let fits = |index: &str, value: &dyn rusqlite::ToSql, budget: i64| {
        let sql = format!("SELECT 1 FROM {index} LIMIT 1 OFFSET :budget");
        db.prepare_cached(&sql)?.exists((value, budget)).map(|more| !more)
    };

    let mut budget = 4 * i64::from(*limit);
    loop {
        let walked = page(&format!("SELECT * FROM {BY_NAME}"), "ORDER BY name", budget)?;
        if walked.len() == *limit as usize || fits(BY_NAME, &after, budget)? {
            return Ok(walked);
        }
        // Counting in an index is much cheaper than looking rows up, so these get more.
        budget *= 4;
        if fits(BY_ACTIVITY, &since, budget)? {
            return page(&format!("SELECT * FROM {BY_ACTIVITY}"), "ORDER BY name", budget);
        }
        if label.is_some() && fits(BY_LABEL, &label, budget)? {
            let labelled = format!(
                "SELECT * FROM streams WHERE key IN (SELECT stream FROM {BY_LABEL} UNION ALL {WAITING})"
            );
            return page(&labelled, "ORDER BY name", i64::MAX);
        }
    }
}
