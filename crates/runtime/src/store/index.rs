//! What a store knows of streams without reading them. All of it follows from their records.

use std::ops::Range;

use macp_types::Timestamp;
use sha2::{Digest, Sha256};

use crate::log::StreamId;

/// A fact by which streams are found, such as "`agent://a` reads it".
///
/// It is a hash, so that an entry's size does not depend on what callers send. A label therefore
/// only narrows a search: it never grants access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(pub i64);

impl Label {
    pub fn new(kind: &'static str, value: &str) -> Self {
        let hash = Sha256::new_with_prefix(kind).chain_update([0]).chain_update(value).finalize();
        Self(i64::from_be_bytes(hash.first_chunk().copied().unwrap_or_default()))
    }
}

/// A stream's index entry after a write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    /// When the stream began. It never changes.
    pub began: Timestamp,
    /// When the stream next needs attention.
    pub due: Option<Timestamp>,
    /// For a session with a history: when it ended, or [`Timestamp::MAX`] until it does.
    pub active_until: Option<Timestamp>,
    pub added: Vec<Label>,
    pub removed: Vec<Label>,
}

#[derive(Clone, Debug)]
pub struct Search {
    /// A stream matches if it has a label from each of these. There is at least one.
    pub all_of: Vec<Vec<Label>>,
    pub began: Range<Timestamp>,
    /// The `place` of the last result of the page before.
    pub after: Option<(Timestamp, i64)>,
    pub limit: u32,
}

impl Search {
    /// The newest place that may match: a time of beginning, and a stream's key.
    pub(super) fn bound(&self) -> (i64, i64) {
        let end = (self.began.end.0, 0);
        self.after.map_or(end, |(began, key)| end.min((began.0, key.saturating_sub(1))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub stream: StreamId,
    /// When it began, and a number that breaks ties.
    pub place: (Timestamp, i64),
    /// Its next [deadline](Index::due).
    pub due: Option<Timestamp>,
}

/// Asks for the streams that are [active](Index::active_until) at `since` or later.
#[derive(Clone, Debug)]
pub struct Held {
    pub since: Timestamp,
    pub label: Option<Label>,
    /// Only names that sort after this one.
    pub after: StreamId,
    pub limit: u32,
}
