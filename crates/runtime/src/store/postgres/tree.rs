//! The rows of the audit tree.

use async_trait::async_trait;
use tokio_postgres::Row;

use super::{PostgresStore, Values, position};
use crate::{
    log::{Leaf, StreamId},
    store::{StoreError, Tree},
};

#[async_trait]
impl Tree for PostgresStore {
    async fn last_leaf(&self) -> Result<Option<Leaf>, StoreError> {
        if self.is_format_1 {
            return Ok(None);
        }
        Ok(self
            .rows("SELECT * FROM macp.leaves ORDER BY leaf DESC LIMIT 1", &[], leaf)
            .await?
            .pop())
    }

    async fn leaves(&self, indexes: Vec<u64>) -> Result<Vec<Leaf>, StoreError> {
        let indexes: Vec<_> = indexes.into_iter().map(u64::cast_signed).collect();
        self.rows("SELECT * FROM macp.leaves WHERE leaf = ANY ($1)", &[&indexes], leaf).await
    }

    async fn leaf_of(&self, stream: &StreamId, at: u64) -> Result<Option<u64>, StoreError> {
        let sql = "
            SELECT leaf FROM macp.streams JOIN macp.records r ON r.stream = key JOIN macp.leaves USING (sequence)
            WHERE name = $1 AND r.position = $2";
        let record: Values<'_> = &[&stream.as_str(), &at.cast_signed()];
        Ok(self.rows(sql, record, |row| position(row, 0)).await?.pop())
    }

    async fn add_leaves(&self, leaves: Vec<Leaf>) -> Result<bool, StoreError> {
        // Of two nodes that race, the second waits at the first row, and then adds nothing.
        let sql = "
            WITH new AS (
                SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::text[], $4::bigint[], $5::bytea[], $6::bytea[])
                    AS new (leaf, sequence, stream, position, hash, subtrees)
            ), first AS (
                INSERT INTO macp.leaves SELECT * FROM new WHERE leaf = $1[1] ON CONFLICT DO NOTHING RETURNING leaf
            ), rest AS (
                INSERT INTO macp.leaves SELECT new.* FROM new, first WHERE new.leaf > first.leaf
            )
            SELECT count(*) FROM first";
        let columns: Values<'_> = &[
            &leaves.iter().map(|leaf| leaf.index.cast_signed()).collect::<Vec<_>>(),
            &leaves.iter().map(|leaf| leaf.sequence).collect::<Vec<_>>(),
            &leaves.iter().map(|leaf| leaf.stream.as_str()).collect::<Vec<_>>(),
            &leaves.iter().map(|leaf| leaf.position.cast_signed()).collect::<Vec<_>>(),
            &leaves.iter().map(|leaf| leaf.record_hash.as_slice()).collect::<Vec<_>>(),
            &leaves.iter().map(|leaf| &leaf.subtrees).collect::<Vec<_>>(),
        ];
        Ok(self.number(sql, columns).await? > 0)
    }
}

fn leaf(row: &Row) -> Result<Leaf, tokio_postgres::Error> {
    Ok(Leaf {
        index: position(row, 0)?,
        sequence: row.try_get(1)?,
        stream: row.try_get::<_, &str>(2).map(StreamId::new)?,
        position: position(row, 3)?,
        // A hash of the wrong length is damage, for a check of the tree to report.
        record_hash: row.try_get::<_, &[u8]>(4)?.try_into().unwrap_or_default(),
        subtrees: row.try_get(5)?,
    })
}
