//! The SQL that checks the store and repairs its indexes. It is safe while nodes are serving.

use async_trait::async_trait;
use macp_types::Timestamp;
use tokio_postgres::Row;

use super::pool;
use super::{
    PostgresStore, name, position,
    writer::{lock_key, series_rows},
};
use crate::{
    log::{IndexEntry, Series},
    store::{IndexedStream, Maintenance, StoreError, StreamIndex, maintenance::OUT_OF_SIGHT},
};

const STRAY_ENTRIES: &str =
    "FROM macp.labels WHERE NOT EXISTS (SELECT FROM macp.streams WHERE key = stream)";

#[async_trait]
impl Maintenance for PostgresStore {
    async fn check_tables(&self) -> Result<Vec<String>, StoreError> {
        let sql = format!(
            "SELECT 'row ' || sequence || ' of the table records belongs to no stream'
             FROM macp.records r LEFT JOIN macp.streams ON key = stream WHERE key IS NULL OR r.position <= discarded
             UNION ALL
             SELECT 'stream ' || name || ' {OUT_OF_SIGHT}' FROM macp.streams
             WHERE key <= 0 OR key IN (SELECT stream FROM macp.records WHERE sequence <= 0)
             UNION ALL
             SELECT DISTINCT 'the index names a stream that does not exist, by the key ' || stream {STRAY_ENTRIES}
             LIMIT 100"
        );
        let rows = pool::unhurried(self.pool.database()).await?.query(&sql, &[]).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    async fn scan_indexes(&self, after: i64, limit: u32) -> Result<Vec<IndexedStream>, StoreError> {
        let sql = "
            WITH batch AS (
                SELECT * FROM macp.streams WHERE key > $1 ORDER BY key LIMIT $2
            ), entries AS (
                SELECT stream, array_agg(label ORDER BY label, l.began) AS labels,
                    array_agg(l.began ORDER BY label, l.began) AS times
                FROM macp.labels l JOIN batch ON key = stream GROUP BY stream
            )
            SELECT name, key, position, began, due_at, active_until, coalesce(labels, '{}'), coalesce(times, '{}'),
                ARRAY(SELECT r.position FROM macp.records r WHERE r.stream = key AND announced ORDER BY 1)
            FROM batch LEFT JOIN entries ON key = stream ORDER BY key";
        let client = pool::unhurried(self.pool.database()).await?;
        let rows = client.query(sql, &[&after, &i64::from(limit)]).await?;
        Ok(rows.iter().map(indexed_stream).collect::<Result<_, _>>()?)
    }

    async fn holds_series(&self, series: &Series) -> Result<bool, StoreError> {
        // There is nothing to mend before the upgrade, which adds the table and fills it.
        if self.is_format_1 {
            return Ok(true);
        }
        let sql = "
            SELECT count(*) FROM unnest($1::macp.series[]) wanted WHERE NOT EXISTS (
                SELECT FROM macp.series WHERE label = wanted.label AND number = wanted.number
            )";
        Ok(self.number(sql, &[&series_rows([series])]).await? == 0)
    }

    async fn add_series(&self, series: Vec<Series>) -> Result<(), StoreError> {
        let client = pool::unhurried(self.pool.database()).await?;
        // Appends that add the same rows wait for each statement.
        for some in series.chunks(256) {
            client.execute("SELECT macp.add_series($1)", &[&series_rows(some)]).await?;
        }
        Ok(())
    }

    async fn replace_indexes(
        &self,
        repairs: Vec<(IndexedStream, StreamIndex)>,
    ) -> Result<usize, StoreError> {
        // It takes the lock that an append to the stream takes, so the two cannot interleave. A row
        // that changed while it waited is looked at again, and no longer has the position.
        let sql = "
            WITH locked AS (
                SELECT pg_advisory_xact_lock($1)
            ), moved AS (
                UPDATE macp.streams SET began = $4, due_at = $5, active_until = $6 FROM locked
                WHERE key = $2 AND position = $3 RETURNING key
            ), unlabelled AS (
                DELETE FROM macp.labels l USING moved, unnest($7::bigint[], $8::bigint[]) AS old (label, began)
                WHERE l.stream = moved.key AND (l.label, l.began) = (old.label, old.began)
            ), labelled AS (
                INSERT INTO macp.labels SELECT new, $4, key FROM moved, unnest($9::bigint[]) new ON CONFLICT DO NOTHING
            ), announced AS (
                UPDATE macp.records r SET announced = NOT announced FROM moved
                WHERE r.stream = moved.key AND announced <> (r.position = ANY ($10::bigint[]))
            )
            SELECT count(*) FROM moved";
        let mut moved_on = 0;
        for (stored, wanted) in repairs {
            let unwanted = stored.index.entries.iter().filter(|old| !wanted.entries.contains(old));
            let (old_labels, old_times): (Vec<_>, Vec<_>) =
                unwanted.map(|(entry, began)| (entry.0, began.0)).unzip();
            let labels: Vec<_> = wanted.entries.iter().map(|(entry, _)| entry.0).collect();
            let announced: Vec<_> = wanted.announced.into_iter().map(u64::cast_signed).collect();
            let values: super::Values<'_> = &[
                &lock_key(&stored.stream),
                &stored.key,
                &stored.position.cast_signed(),
                &wanted.began.0,
                &wanted.due.map(|time| time.0),
                &wanted.active_until.map(|time| time.0),
                &old_labels,
                &old_times,
                &labels,
                &announced,
            ];
            moved_on += usize::from(self.number(sql, values).await? == 0);
        }
        Ok(moved_on)
    }

    async fn remove_stray_entries(&self) -> Result<(), StoreError> {
        Ok(pool::unhurried(self.pool.database())
            .await?
            .batch_execute(&format!("DELETE {STRAY_ENTRIES}"))
            .await?)
    }
}

fn indexed_stream(row: &Row) -> Result<IndexedStream, tokio_postgres::Error> {
    let numbers = |column| row.try_get::<_, Vec<i64>>(column).map(Vec::into_iter);
    let index = StreamIndex {
        began: Timestamp(row.try_get(3)?),
        due: row.try_get::<_, Option<_>>(4)?.map(Timestamp),
        active_until: row.try_get::<_, Option<_>>(5)?.map(Timestamp),
        entries: numbers(6)?.map(IndexEntry).zip(numbers(7)?.map(Timestamp)).collect(),
        announced: numbers(8)?.map(i64::cast_unsigned).collect(),
    };
    Ok(IndexedStream {
        stream: name(row)?,
        key: row.try_get(1)?,
        position: position(row, 2)?,
        index,
    })
}
