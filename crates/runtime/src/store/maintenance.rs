//! Checking a store, and repairing its indexes.

use async_trait::async_trait;
use macp_types::Timestamp;

use super::StoreError;
use crate::log::{IndexEntry, Series, StreamId};

/// Scans of the streams and of the feed begin at 1, so they would pass over such a stream.
pub(super) const OUT_OF_SIGHT: &str =
    "was hidden from the checks: it has a key or a sequence number below 1";

#[async_trait]
pub trait Maintenance {
    /// Faults that reading each stream would not show, such as records that belong to none.
    async fn check_tables(&self) -> Result<Vec<String>, StoreError>;

    /// What the indexes hold of the streams whose keys follow `after`, in order of key, from one
    /// snapshot. Each call scans all index entries, so `limit` should be large.
    async fn scan_indexes(&self, after: i64, limit: u32) -> Result<Vec<IndexedStream>, StoreError>;

    /// Whether searches find `series` by each of its entries.
    async fn holds_series(&self, series: &Series) -> Result<bool, StoreError>;

    /// Makes them find each of these so.
    async fn add_series(&self, series: Vec<Series>) -> Result<(), StoreError>;

    /// Gives each stream the index beside it, unless the stream has grown since it was scanned.
    /// Returns how many were left alone for that reason.
    async fn replace_indexes(
        &self,
        repairs: Vec<(IndexedStream, StreamIndex)>,
    ) -> Result<usize, StoreError>;

    /// Removes the index entries that belong to no stream.
    async fn remove_stray_entries(&self) -> Result<(), StoreError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexedStream {
    pub key: i64,
    pub stream: StreamId,
    /// The position that `index` is as of.
    pub position: u64,
    pub index: StreamIndex,
}

/// All that the indexes hold of one stream. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamIndex {
    pub began: Timestamp,
    pub due: Option<Timestamp>,
    pub active_until: Option<Timestamp>,
    /// Each with the time of beginning that it is filed under.
    pub entries: Vec<(IndexEntry, Timestamp)>,
    /// The positions of the records that are in the feed.
    pub announced: Vec<u64>,
}
