//! The SQL that checks the store and repairs its indexes.

use std::collections::BTreeMap;

use async_trait::async_trait;
use macp_types::Timestamp;
use rusqlite::{Connection, Result, TransactionBehavior};
use serde_json::Value;

use super::{
    SqliteStore,
    backlog::{self, Unfiled},
    queries::position,
    run, series,
};
use crate::{
    log::{IndexEntry, Series, StreamId},
    store::{IndexedStream, Maintenance, StoreError, StreamIndex, maintenance::OUT_OF_SIGHT},
};

const STRAY_ENTRIES: &str = "FROM labels WHERE stream NOT IN (SELECT key FROM streams)";

#[async_trait]
impl Maintenance for SqliteStore {
    async fn check_tables(&self) -> Result<Vec<String>, StoreError> {
        let sql = format!(
            "SELECT 'SQLite says: ' || integrity_check FROM pragma_integrity_check WHERE integrity_check != 'ok'
             UNION ALL
             SELECT 'row ' || sequence || ' of the table records belongs to no stream'
             FROM records LEFT JOIN streams ON key = stream WHERE key IS NULL OR records.position <= discarded
             UNION ALL
             SELECT 'stream ' || name || ' {OUT_OF_SIGHT}' FROM streams
             WHERE key <= 0 OR key IN (SELECT stream FROM records WHERE sequence <= 0)
             UNION ALL
             SELECT 'the index names a stream that does not exist, by the key ' || stream FROM (
                 SELECT stream {STRAY_ENTRIES}
                 UNION SELECT value FROM json_each(?) WHERE value NOT IN (SELECT key FROM streams)
             )
             LIMIT 100"
        );
        let check = move |db: &Connection, unfiled: &Unfiled| {
            let keys: Value = unfiled.present(..).map(|[.., key]| key).collect();
            db.prepare(&sql)?.query_map([keys.to_string()], |row| row.get(0))?.collect()
        };
        self.read_labels(|_| true, check).await
    }

    async fn scan_indexes(&self, after: i64, limit: u32) -> Result<Vec<IndexedStream>, StoreError> {
        self.read_labels(|_| true, move |db, unfiled| scan(db, unfiled, after, limit)).await
    }

    async fn holds_series(&self, series: &Series) -> Result<bool, StoreError> {
        let series = series.clone();
        run(self.reader(), move |db| series::holds(db, &series)).await
    }

    async fn add_series(&self, series: Vec<Series>) -> Result<(), StoreError> {
        run(&self.writable, move |db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut written = series::Written::default();
            series.iter().try_for_each(|series| written.add(&transaction, series))?;
            transaction.commit()
        })
        .await
    }

    async fn replace_indexes(
        &self,
        repairs: Vec<(IndexedStream, StreamIndex)>,
    ) -> Result<usize, StoreError> {
        run(&self.writable, move |db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            backlog::file(&transaction)?;
            let mut moved_on = 0;
            for (stored, wanted) in &repairs {
                moved_on += usize::from(!replace(&transaction, stored, wanted)?);
            }
            transaction.commit().map(|()| moved_on)
        })
        .await
    }

    async fn remove_stray_entries(&self) -> Result<(), StoreError> {
        run(&self.writable, |db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            backlog::file(&transaction)?;
            transaction.execute_batch(&format!("DELETE {STRAY_ENTRIES}"))?;
            transaction.commit()
        })
        .await
    }
}

fn scan(
    snapshot: &Connection,
    unfiled: &Unfiled,
    after: i64,
    limit: u32,
) -> Result<Vec<IndexedStream>> {
    let mut announced = snapshot
        .prepare("SELECT position FROM records WHERE stream = ? AND announced ORDER BY position")?;
    let mut select = snapshot.prepare(
        "SELECT key, name, position, began, due_at, active_until FROM streams
         WHERE key > ? ORDER BY key LIMIT ?",
    )?;
    let streams = select.query_map((after, limit), |row| {
        let (key, time) = (row.get(0)?, |column| row.get::<_, Option<i64>>(column));
        let index = StreamIndex {
            began: Timestamp(row.get(3)?),
            due: time(4)?.map(Timestamp),
            active_until: time(5)?.map(Timestamp),
            entries: Vec::new(),
            announced: announced
                .query_map([key], |row| position(row, 0))?
                .collect::<Result<_>>()?,
        };
        let stream = StreamId::new(row.get::<_, String>(1)?);
        Ok((key, IndexedStream { key, stream, position: position(row, 2)?, index }))
    })?;
    let mut streams = streams.collect::<Result<BTreeMap<i64, _>>>()?;

    let Some(last) = streams.keys().next_back().copied() else { return Ok(Vec::new()) };
    let mut select = snapshot
        .prepare("SELECT label, began, stream FROM labels WHERE stream > ? AND stream <= ?")?;
    let mut add = |[label, began, key]: backlog::Entry| {
        if let Some(found) = streams.get_mut(&key) {
            found.index.entries.push((IndexEntry(label), Timestamp(began)));
        }
    };
    for entry in
        select.query_map((after, last), |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?
    {
        Some(entry?).filter(|entry| !unfiled.overrides(entry)).into_iter().for_each(&mut add);
    }
    unfiled.present(..).for_each(add);
    for stream in streams.values_mut() {
        stream.index.entries.sort_unstable();
    }
    Ok(streams.into_values().collect())
}

/// False if the stream has grown since it was scanned.
fn replace(db: &Connection, stored: &IndexedStream, wanted: &StreamIndex) -> Result<bool> {
    let (key, millis) = (stored.key, |time: Option<Timestamp>| time.map(|time| time.0));
    let changed = db.execute(
        "UPDATE streams SET began = ?, due_at = ?, active_until = ? WHERE key = ? AND position = ?",
        (
            wanted.began.0,
            millis(wanted.due),
            millis(wanted.active_until),
            key,
            stored.position.cast_signed(),
        ),
    )?;
    if changed == 0 {
        return Ok(false);
    }
    for (entry, began) in &stored.index.entries {
        db.prepare_cached("DELETE FROM labels WHERE label = ? AND began = ? AND stream = ?")?
            .execute((entry.0, began.0, key))?;
    }
    for (entry, began) in &wanted.entries {
        db.prepare_cached("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)")?
            .execute((entry.0, began.0, key))?;
    }
    for position in stored.index.announced.iter().chain(&wanted.announced) {
        let is_announced = wanted.announced.binary_search(position).is_ok();
        db.prepare_cached(
            "UPDATE records SET announced = ?1 WHERE stream = ?2 AND position = ?3 AND announced != ?1",
        )?
        .execute((is_announced, key, position.cast_signed()))?;
    }
    Ok(true)
}
