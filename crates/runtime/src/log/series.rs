//! Streams that have the same index entries.
//!
//! Each entry's list of streams grows with the log, and so does the time to find that two lists never
//! meet. But streams repeat each other, so the lists of series stay short.

use super::IndexEntry;

/// How many bits of a series' number follow from each level of its entries.
const LEVEL_BITS: [u32; 5] = [10, 8, 6, 6, 14];
/// Their sum. The rest of an entry names a [`Scope`].
const NUMBER_BITS: u32 = 44;

/// Names a [`Series`]. Two can share a number, so it only narrows a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesNumber(pub i64);

impl SeriesNumber {
    pub(crate) const MAX: Self = Self((1 << NUMBER_BITS) - 1);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Series {
    pub number: SeriesNumber,
    /// What its streams share, in order.
    pub entries: Vec<IndexEntry>,
}

impl Series {
    /// Series that agree on their first levels get neighbouring numbers, so a search can jump over all
    /// of them at once. The entries that vary the least should therefore come first.
    pub fn new(levels: [Vec<IndexEntry>; LEVEL_BITS.len()]) -> Self {
        let (mut number, mut hash, mut entries) = (0, 0_u64, Vec::new());
        for (mut level, bits) in levels.into_iter().zip(LEVEL_BITS) {
            level.sort_unstable();
            level.dedup();
            // Entries are hashes already, so a sum mixes them well enough.
            hash = level.iter().fold(hash.rotate_left(16), |sum, it| sum.wrapping_add_signed(it.0));
            number = number << bits | (hash >> (u64::BITS - bits)).cast_signed();
            entries.append(&mut level);
        }
        entries.sort_unstable();
        Self { number: SeriesNumber(number), entries }
    }
}

/// Streams whose series can be listed: all of one kind, or those with an entry that is left out of
/// series because it may be unique, such as a resource.
///
/// It is a range of entries, with one for each number. The range surrounds the entry that it is made
/// from, so a store writes both to one page. Others fall into it by chance, so it too only narrows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope(i64);

impl Scope {
    pub fn around(entry: IndexEntry) -> Self {
        Self(entry.0 & !SeriesNumber::MAX.0)
    }

    /// The entry of the streams that are in both this scope and that series.
    pub fn entry(self, series: SeriesNumber) -> IndexEntry {
        IndexEntry(self.0 | series.0)
    }
}
