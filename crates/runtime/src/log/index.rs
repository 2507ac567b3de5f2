//! What a store knows of streams without reading them. All of it follows from their records.

use macp_types::Timestamp;
use sha2::{Digest, Sha256};

use super::Series;

/// A fact by which streams are found, such as "`agent://a` reads it".
///
/// It is a hash, so that its size does not depend on what callers send. Two facts can share a hash,
/// so an entry only narrows a search: it never grants access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IndexEntry(pub i64);

impl IndexEntry {
    pub fn new(kind: &'static str, value: &str) -> Self {
        Self::joined(kind, &[value])
    }

    /// One that stands for both, in either order. Entries are hashes already, so a sum will do.
    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    /// For the value that `parts` make together.
    pub(crate) fn joined(kind: &'static str, parts: &[&str]) -> Self {
        let start = Sha256::new_with_prefix(kind).chain_update([0]);
        let hash = parts.iter().fold(start, Digest::chain_update).finalize();
        Self(i64::from_be_bytes(hash.first_chunk().copied().unwrap_or_default()))
    }
}

/// What a write does to the way that its stream is found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IndexUpdate {
    /// When the stream began. It never changes.
    pub began: Timestamp,
    /// When the stream next needs attention.
    pub due: Option<Timestamp>,
    /// For a session with a history: when it ended, or [`Timestamp::MAX`] until it does.
    pub active_until: Option<Timestamp>,
    pub added: Vec<IndexEntry>,
    pub removed: Vec<IndexEntry>,
    /// The series that the stream joins, if that changes. Its [entries there](super::Scope::entry) are among `added`.
    pub series: Option<Series>,
}

impl IndexUpdate {
    /// Replaces the entries `old` by `new`, and leaves those that are in both alone.
    pub(crate) fn replace(&mut self, old: &[IndexEntry], new: &[IndexEntry]) {
        self.added.extend(new.iter().filter(|entry| !old.contains(entry)));
        self.removed.extend(old.iter().filter(|entry| !new.contains(entry)));
    }
}
