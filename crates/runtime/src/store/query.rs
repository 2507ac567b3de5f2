//! Finding streams by what the indexes hold of them.

use std::ops::Range;

use async_trait::async_trait;
use macp_types::Timestamp;

use super::{Cursor, StoreError};
use crate::log::{IndexEntry, Scope, StreamId};

#[async_trait]
pub trait Indexes: Sync {
    /// Up to `limit` streams whose names begin with `prefix` and whose deadline is `now` or earlier,
    /// the most overdue first.
    async fn due(
        &self,
        prefix: &'static str,
        now: Timestamp,
        limit: u32,
    ) -> Result<Vec<StreamId>, StoreError>;

    /// Keeps a stream that cannot be handled from being due or inactive until a later time.
    async fn postpone(&self, stream: &StreamId, until: Timestamp) -> Result<(), StoreError>;

    /// The streams that match, the newest first.
    async fn search(&self, search: Search) -> Result<Vec<SearchHit>, StoreError>;

    /// How many streams have `entry`, counted up to `limit`.
    async fn count(&self, entry: IndexEntry, limit: u32) -> Result<u32, StoreError>;

    /// The streams that match in order of name, each with the place in the feed where it began.
    async fn active(&self, query: ActiveQuery) -> Result<Vec<(StreamId, Cursor)>, StoreError>;

    /// Up to `limit` streams that were last [active](crate::log::IndexUpdate::active_until) before `cutoff`.
    async fn inactive(&self, cutoff: Timestamp, limit: u32) -> Result<Vec<StreamId>, StoreError>;
}

#[derive(Clone, Debug)]
pub struct Search {
    /// A stream matches if it has an entry from each of these. There is at least one.
    pub all_of: Vec<Vec<IndexEntry>>,
    pub began: Range<Timestamp>,
    /// The `place` of the last result of the page before.
    pub after: Option<(Timestamp, i64)>,
    pub limit: u32,
    pub series: Option<SeriesSearch>,
}

/// A second way to the results of a [`Search`], which changes only how long it takes. Each stream that
/// matches must be in `scope`, and in a [series](crate::log::Series) that has an entry from each of `all_of`.
///
/// While a store's walk along the lists of streams finds little, it takes turns with this search.
/// If this one ends first, the store goes on among the streams of the series that it found.
#[derive(Clone, Debug)]
pub struct SeriesSearch {
    pub scope: Scope,
    pub all_of: Vec<Vec<IndexEntry>>,
}

impl SeriesSearch {
    /// A walk finds little when it takes more steps than this for each result.
    pub(super) const PATIENCE: u32 = 16;
}

impl Search {
    /// A search for series that asks nothing of them would narrow nothing.
    pub(super) fn useful_series(&self) -> Option<&SeriesSearch> {
        self.series.as_ref().filter(|series| !series.all_of.is_empty())
    }

    /// The newest place that may match: a time of beginning, and a stream's key.
    pub(super) fn bound(&self) -> (i64, i64) {
        // No stream has the key 0, so this excludes the end of the range.
        let end = (self.began.end.0, 0);
        self.after.map_or(end, |(began, key)| end.min((began.0, key.saturating_sub(1))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchHit {
    pub stream: StreamId,
    /// When it began, and a number that breaks ties.
    pub place: (Timestamp, i64),
    /// Its next [deadline](crate::log::IndexUpdate::due).
    pub due: Option<Timestamp>,
}

/// Asks for the streams that are [active](crate::log::IndexUpdate::active_until) at `since` or later.
#[derive(Clone, Debug)]
pub struct ActiveQuery {
    pub since: Timestamp,
    pub entry: Option<IndexEntry>,
    /// Only names that sort after this one.
    pub after: StreamId,
    pub limit: u32,
}
