//! Copying a SQLite store into PostgreSQL.

use std::{path::Path, pin::pin};

use anyhow::{Context, ensure};
use rusqlite::Connection;
use tokio_postgres::{
    Transaction,
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};

use super::{
    PostgresStore,
    connect::{Database, DatabaseUrl},
    pool, schema,
};
use crate::store::sqlite;

/// SQLite has every column that PostgreSQL has.
const TABLES: [&str; 7] =
    ["streams", "records", "labels", "series", "notes", "attachments", "leaves"];

impl PostgresStore {
    /// Copies all of a stopped server's store into a database that has none, in one transaction, and
    /// gives the number of records. `progress` is told the rows that are done, and how many there are.
    pub async fn copy_from(
        folder: &Path,
        url: impl Into<DatabaseUrl>,
        mut progress: impl FnMut(u64, u64),
    ) -> anyhow::Result<u64> {
        let (source, _lock) = sqlite::stopped(folder)
            .with_context(|| format!("cannot use the data folder {}", folder.display()))?;
        let number = |sql: &str| source.query_one(sql, [], |row| row.get::<_, i64>(0));
        let count =
            |table| number(&format!("SELECT count(*) FROM {table}")).map(i64::cast_unsigned);
        let (total, mut done) = (TABLES.into_iter().map(count).sum::<Result<u64, _>>()?, 0);
        // Decision ids follow from it, so a retried request must still find its decision.
        let runtime_id: String =
            source.query_one("SELECT value FROM meta WHERE name = 'runtime_id'", [], |row| {
                row.get(0)
            })?;

        let connected =
            async { anyhow::Ok(pool::unhurried(&*Database::at(&url.into()).await?).await?) };
        let mut client = connected.await.context("cannot use MACP_DATABASE_URL")?;
        let target = client.transaction().await?;
        ensure!(
            schema::migrate(&target, &runtime_id).await? == 0,
            "the database holds a store already; copy into a new one, before any server starts on it"
        );
        for table in TABLES {
            let copied = copy_table(&source, &target, table, || {
                done += 1;
                progress(done, total);
            });
            copied.await.with_context(|| format!("cannot copy the table {table}"))?;
        }
        target
            .execute(
                "SELECT setval('macp.sequence', $1)",
                &[&number("SELECT coalesce(max(sequence), 1) FROM records")?],
            )
            .await?;
        target
            .batch_execute("ANALYZE macp.streams, macp.records, macp.labels, macp.series")
            .await?;
        // First, so that no crash leaves two stores that can both be served.
        sqlite::mark_moved(folder).context("cannot mark the data folder as moved")?;
        target.commit().await?;
        Ok(count("records")?)
    }
}

async fn copy_table(
    source: &Connection,
    target: &Transaction<'_>,
    table: &str,
    mut copied_one: impl FnMut(),
) -> anyhow::Result<()> {
    let shape = target.prepare(&format!("SELECT * FROM macp.{table}")).await?;
    let (names, types): (Vec<_>, Vec<_>) =
        shape.columns().iter().map(|column| (column.name(), column.type_().clone())).unzip();
    let mut writer = pin!(BinaryCopyInWriter::new(
        target.copy_in(&format!("COPY macp.{table} FROM STDIN BINARY")).await?,
        &types
    ));
    let mut select = source.prepare(&format!("SELECT {} FROM {table}", names.join(", ")))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let value = |(column, kind): (usize, &Type)| -> rusqlite::Result<Box<dyn ToSql>> {
            Ok(match *kind {
                Type::BOOL => Box::new(row.get::<_, bool>(column)?),
                Type::TEXT => Box::new(row.get::<_, String>(column)?),
                Type::BYTEA => Box::new(row.get::<_, Vec<u8>>(column)?),
                _ => Box::new(row.get::<_, Option<i64>>(column)?),
            })
        };
        let values = types.iter().enumerate().map(value).collect::<Result<Vec<_>, _>>()?;
        writer.as_mut().write_raw(values.iter().map(|value| &**value)).await?;
        copied_one();
    }
    Ok(writer.finish().await.map(drop)?)
}
