//! Streams that have the same index entries.
//!
//! Each entry's list of streams grows with the log, and so does the time to find that two lists never
//! meet. But streams repeat each other, so the lists of series grow only with the variety of streams.

use super::IndexEntry;

/// How early an entry counts in the number of its series. Series that agree on their first levels get
/// neighbouring numbers, and a search can jump over them all at once. So what varies least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    First,
    Second,
    Third,
    Fourth,
    Fifth,
}

/// How many bits of the number each level gives.
const LEVEL_BITS: [(Level, u32); 5] = [
    (Level::First, 10),
    (Level::Second, 8),
    (Level::Third, 6),
    (Level::Fourth, 6),
    (Level::Fifth, 14),
];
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
    /// What it is found by: the entries that its streams share, and any that follow from those.
    pub entries: Vec<IndexEntry>,
}

impl Series {
    pub fn new(mut entries: Vec<(Level, IndexEntry)>) -> Self {
        entries.sort_unstable();
        entries.dedup();
        let (mut number, mut hash) = (0, 0_u64);
        for (level, bits) in LEVEL_BITS {
            // Entries are hashes already, so a sum mixes them well enough.
            let own = entries.iter().filter(|(its, _)| *its == level);
            hash = own.fold(hash.rotate_left(16), |sum, (_, it)| sum.wrapping_add_signed(it.0));
            number = number << bits | (hash >> (u64::BITS - bits)).cast_signed();
        }
        Self { number: SeriesNumber(number), entries: entries.iter().map(|(_, it)| *it).collect() }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores hold these numbers.
    #[test]
    fn a_number_begins_with_what_its_first_levels_give() {
        let number = |values: &[(Level, &str)]| {
            let entries = values.iter().map(|(level, it)| (*level, IndexEntry::new("test", it)));
            Series::new(entries.collect()).number.0
        };
        let (a, b) = ((Level::First, "a"), (Level::Second, "b"));
        let [x, y] = ["x", "y"].map(|person| number(&[a, b, (Level::Fifth, person)]));
        assert_eq!([x, y], [0x43e_8fa4_2019, 0x43e_8fa4_3855]);
        assert_eq!(x >> 14, y >> 14);
        assert_eq!(number(&[(Level::Fifth, "x"), b, a, b]), x);
        assert_eq!(LEVEL_BITS.iter().map(|(_, bits)| bits).sum::<u32>(), NUMBER_BITS);
    }
}
