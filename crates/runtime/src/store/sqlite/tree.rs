//! The rows of the audit tree.

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Result, Row, TransactionBehavior};

use super::{SqliteStore, queries::position, run};
use crate::{
    log::{Leaf, StreamId},
    store::{StoreError, Tree},
};

#[async_trait]
impl Tree for SqliteStore {
    async fn last_leaf(&self) -> Result<Option<Leaf>, StoreError> {
        if self.is_format_1 {
            return Ok(None);
        }
        let sql = "SELECT * FROM leaves ORDER BY leaf DESC LIMIT 1";
        run(self.reader(), |db| db.prepare_cached(sql)?.query_row([], leaf).optional()).await
    }

    async fn leaves(&self, indexes: Vec<u64>) -> Result<Vec<Leaf>, StoreError> {
        run(self.reader(), move |db| {
            let snapshot = db.transaction()?;
            let mut select = snapshot.prepare_cached("SELECT * FROM leaves WHERE leaf = ?")?;
            let found = |index: u64| select.query_row([index.cast_signed()], leaf).optional();
            indexes.into_iter().map(found).filter_map(Result::transpose).collect()
        })
        .await
    }

    async fn leaf_of(&self, stream: &StreamId, at: u64) -> Result<Option<u64>, StoreError> {
        let sql = "SELECT leaf FROM streams JOIN records ON records.stream = key JOIN leaves USING (sequence)
                   WHERE name = ? AND records.position = ?";
        let stream = stream.clone();
        run(self.reader(), move |db| {
            let record = (stream.as_str(), at.cast_signed());
            db.prepare_cached(sql)?.query_row(record, |row| position(row, 0)).optional()
        })
        .await
    }

    async fn add_leaves(&self, leaves: Vec<Leaf>) -> Result<bool, StoreError> {
        run(&self.writable, move |db| add(db, &leaves)).await
    }
}

fn add(db: &mut Connection, leaves: &[Leaf]) -> Result<bool> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut insert = transaction.prepare_cached(
        "INSERT INTO leaves VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (leaf) DO NOTHING",
    )?;
    for Leaf { index, sequence, stream, position, record_hash, subtrees } in leaves {
        let (index, position) = (index.cast_signed(), position.cast_signed());
        if insert.execute((index, sequence, stream.as_str(), position, record_hash, subtrees))? == 0
        {
            return Ok(false);
        }
    }
    drop(insert);
    transaction.commit().map(|()| true)
}

fn leaf(row: &Row<'_>) -> Result<Leaf> {
    Ok(Leaf {
        index: position(row, 0)?,
        sequence: row.get(1)?,
        stream: StreamId::new(row.get_ref(2)?.as_str()?),
        position: position(row, 3)?,
        // A hash of the wrong length is damage, for a check of the tree to report.
        record_hash: row.get(4).unwrap_or_default(),
        subtrees: row.get(5)?,
    })
}
