//! The audit tree as a store holds it: one row for each leaf, with the hashes of the perfect
//! subtrees that the leaf completes. Rows never change, and any root or proof needs only a few.

use std::{collections::BTreeMap, ops::Range};

use macp_types::tlog::{Hash, TreeHead};

use super::{Sealed, StreamId};

/// A record's place in the tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// Counted from 0.
    pub index: u64,
    /// The record's place in the feed.
    pub sequence: i64,
    pub stream: StreamId,
    pub position: u64,
    pub record_hash: super::Hash,
    /// The hashes of the subtrees of 2, 4, 8 and more leaves that end with this one, joined.
    pub subtrees: Vec<u8>,
}

/// What a leaf's hash is of. It names the record, so a record that is gone can still be named.
pub(crate) fn leaf_data(stream: &StreamId, position: u64, record_hash: &super::Hash) -> Vec<u8> {
    [&record_hash[..], &position.to_be_bytes(), stream.as_str().as_bytes()].concat()
}

impl Leaf {
    /// That of the tree whose last leaf it is.
    pub(crate) fn tree_size(&self) -> u64 {
        self.index.saturating_add(1)
    }

    /// The hash of the subtree of `2^height` leaves that ends with this one.
    fn subtree(&self, height: u32) -> Option<Hash> {
        match height.checked_sub(1) {
            None => Some(Hash::of_leaf(&leaf_data(&self.stream, self.position, &self.record_hash))),
            Some(place) => self.subtrees.as_chunks().0.get(place as usize).copied().map(Hash),
        }
    }
}

/// The leaves under one node of a tree.
#[derive(Clone, Debug)]
pub(crate) struct Span(Range<u64>);

impl Span {
    pub(crate) fn root(size: u64) -> Self {
        Self(0..size)
    }

    /// The nodes that prove a leaf to be in the tree of `size` leaves. Nothing if it is not.
    pub(crate) fn for_inclusion(index: u64, size: u64) -> Option<Vec<Self>> {
        let nodes = (index < size).then(|| ct_merkle::indices_for_inclusion_proof(size, index));
        Some(Self::of_nodes(&nodes?, size))
    }

    /// The nodes that prove the tree of `to` leaves to extend that of `from`. Nothing if it is smaller.
    pub(crate) fn for_consistency(from: u64, to: u64) -> Option<Vec<Self>> {
        // No store counts further, and the numbers of nodes would overflow.
        let added = to.checked_sub(from).filter(|_| i64::try_from(to).is_ok())?;
        let nodes = (from > 0).then(|| ct_merkle::indices_for_consistency_proof(from, added));
        Some(Self::of_nodes(&nodes.unwrap_or_default(), to))
    }

    /// Nodes are numbered from left to right, as in RFC 9420, so a number ends in as many ones as its node is high.
    fn of_nodes(nodes: &[u64], size: u64) -> Vec<Self> {
        let span = |node: &u64| {
            let width = 1 << node.trailing_ones();
            let start = (node + 1 - width) / 2;
            Self(start..size.min(start + width))
        };
        nodes.iter().map(span).collect()
    }

    /// The perfect subtrees that it is made of, the largest first: each one's last leaf, and its height.
    fn subtrees(&self) -> impl Iterator<Item = (u64, u32)> {
        let (mut end, width) = (self.0.start, self.0.end - self.0.start);
        (0..u64::BITS).rev().filter(move |height| width & (1 << height) != 0).map(move |height| {
            end += 1 << height;
            (end - 1, height)
        })
    }

    /// The leaves whose rows give its hash.
    pub(crate) fn rows(&self) -> impl Iterator<Item = u64> {
        self.subtrees().map(|(last, _)| last)
    }

    /// Nothing if one of its [rows](Self::rows) is missing or too short.
    pub(crate) fn frontier(&self, rows: &BTreeMap<u64, Leaf>) -> Option<Frontier> {
        let peaks = self.subtrees().map(|(last, height)| rows.get(&last)?.subtree(height));
        Some(Frontier { size: self.0.end - self.0.start, peaks: peaks.collect::<Option<_>>()? })
    }
}

/// All that is needed of a tree to add to it: the hashes of the perfect subtrees that it is made of.
#[derive(Clone, Debug, Default)]
pub(crate) struct Frontier {
    size: u64,
    peaks: Vec<Hash>,
}

impl Frontier {
    pub(crate) fn head(&self) -> TreeHead {
        let peaks = self.peaks.iter().rev().copied();
        let root = peaks.reduce(|right, left| Hash::of_children(&left, &right));
        TreeHead { size: self.size, root: root.unwrap_or_else(Hash::of_nothing) }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn push(&mut self, sequence: i64, stream: StreamId, record: &Sealed) -> Leaf {
        let subtrees = self.push_data(&leaf_data(&stream, record.position, &record.hash));
        let (index, position, record_hash) = (self.size - 1, record.position, record.hash);
        Leaf { index, sequence, stream, position, record_hash, subtrees }
    }

    /// Gives the new leaf's [`subtrees`](Leaf::subtrees).
    pub(crate) fn push_data(&mut self, data: &[u8]) -> Vec<u8> {
        let (mut hash, mut subtrees) = (Hash::of_leaf(data), Vec::new());
        let kept = self.peaks.len().saturating_sub(self.size.trailing_ones() as usize);
        for left in self.peaks.drain(kept..).rev() {
            hash = Hash::of_children(&left, &hash);
            subtrees.extend(hash.0);
        }
        self.peaks.push(hash);
        self.size += 1;
        subtrees
    }
}

#[cfg(test)]
mod tests {
    use ct_merkle::mem_backed_tree::MemoryBackedTree;

    use super::*;

    #[test]
    fn every_root_and_proof_of_small_trees_is_that_of_a_tree_in_memory() {
        let (stream, mut frontier) = (StreamId::new("s"), Frontier::default());
        let (mut rows, mut heads) = (BTreeMap::new(), vec![frontier.head()]);
        let mut model = MemoryBackedTree::<sha2::Sha256, Vec<u8>>::new();
        for size in 1..=40 {
            let leaf = frontier.push(0, stream.clone(), &Sealed::new(&stream, size, Vec::new()));
            model.push(leaf_data(&stream, size, &leaf.record_hash));
            rows.insert(leaf.index, leaf);
            let hash = |span: &Span| span.frontier(&rows).unwrap().head().root;
            let hashes =
                |spans: Option<Vec<Span>>| spans.unwrap().iter().map(hash).collect::<Vec<_>>();
            let head = frontier.head();
            assert_eq!(head.root.0, **model.root().as_bytes());
            assert_eq!(head.root, hash(&Span::root(size)));
            heads.push(head);
            for (index, data) in (0..).zip(model.items()) {
                let proof = hashes(Span::for_inclusion(index, size));
                assert!(head.includes(data, index, &proof) && !head.includes(b"", index, &proof));
            }
            for earlier in &heads {
                let proof = hashes(Span::for_consistency(earlier.size, size));
                let forged = TreeHead { root: Hash::of_leaf(b""), ..*earlier };
                assert!(head.extends(earlier, &proof) && !head.extends(&forged, &proof));
            }
        }
    }
}
