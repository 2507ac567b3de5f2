//! Checking that the audit tree and the log hold the same records.
//!
//! The tree is hashed again from its leaves, which name their records. So once its root is one that
//! was witnessed, each record that is gone or different can be named.

use std::collections::{BTreeSet, VecDeque};

use macp_types::{Timestamp, tlog::TreeHead};

use super::MAX_FAULTS;
use crate::{
    kernel::proofs::is_leaf,
    log::{Frontier, Head, Leaf, Sealed, StreamId, leaf_data},
    store::{Announced, Cursor, Store, StoreError},
};

const LEAVES_PER_READ: u64 = 4096;
/// Records are in the order of their times, but for commits that overlap and clocks that are corrected.
const MAX_BACKDATING_MS: i64 = 3_600_000;

#[derive(Default)]
pub(super) struct Found {
    pub(super) leaves: u64,
    pub(super) discarded_leaves: u64,
    pub(super) faults: Vec<String>,
}

pub(super) async fn check(
    store: &dyn Store,
    witnessed: Option<TreeHead>,
) -> Result<Found, StoreError> {
    let size = store.tree_size().await?;
    let mut records = Records::new(store);
    let (mut frontier, mut faults) = (Frontier::default(), Vec::new());
    let mut at_witnessed = frontier.head();
    let mut wrong_hashes = None;
    while frontier.size() < size {
        let wanted = frontier.size()..size.min(frontier.size() + LEAVES_PER_READ);
        let mut leaves = store.leaves(wanted.clone().collect()).await?;
        leaves.sort_unstable_by_key(|leaf| leaf.index);
        for (leaf, _) in
            leaves.iter().zip(wanted.clone()).take_while(|(leaf, index)| leaf.index == *index)
        {
            let data = leaf_data(&leaf.stream, leaf.position, &leaf.record_hash);
            if frontier.push_data(&data) != leaf.subtrees {
                wrong_hashes.get_or_insert(leaf.index);
            }
            records.compare(leaf).await?;
            if witnessed.is_some_and(|tree| tree.size == frontier.size()) {
                at_witnessed = frontier.head();
                records.witnessed_at =
                    records.last.as_ref().and_then(|(stream, record)| time_of(stream, record));
            }
        }
        if frontier.size() < wanted.end {
            faults.push(format!("leaf {} of the audit tree is missing", frontier.size()));
            break;
        }
    }
    // A stopped server's last records have no leaves yet.
    let end = store.feed_end().await?;
    while records.next_up_to(end).await?.is_some() {}
    faults.extend(wrong_hashes.map(|index| {
        format!("the audit tree's hashes do not follow from its leaves: one up to leaf {index} was changed")
    }));
    match witnessed {
        Some(TreeHead { size: covered, .. }) if covered > size => faults.push(format!(
            "the store was rolled back: its audit tree has {size} leaves, and the checkpoint covered {covered}"
        )),
        Some(tree) if at_witnessed != tree => faults.push(format!(
            "history was rewritten: the first {} leaves of the audit tree are not those that the checkpoint covered",
            tree.size
        )),
        _ => {}
    }
    faults.append(&mut records.faults);
    Ok(Found { leaves: size, discarded_leaves: records.discarded_leaves, faults })
}

/// Follows the feed beside the leaves, which have its order. Only a difference costs a read of its own.
struct Records<'a> {
    store: &'a dyn Store,
    page: VecDeque<Announced>,
    cursor: Cursor,
    /// The last record that was as its leaf says.
    last: Option<(StreamId, Sealed)>,
    /// The time of the checkpoint's last record, once the feed has passed that.
    witnessed_at: Option<Timestamp>,
    discarded_leaves: u64,
    /// Each stream is named once.
    named: BTreeSet<StreamId>,
    faults: Vec<String>,
}

impl<'a> Records<'a> {
    fn new(store: &'a dyn Store) -> Self {
        let (page, named, faults) = (VecDeque::new(), BTreeSet::new(), Vec::new());
        Self {
            store,
            page,
            cursor: Cursor(0),
            last: None,
            witnessed_at: None,
            discarded_leaves: 0,
            named,
            faults,
        }
    }

    async fn compare(&mut self, leaf: &Leaf) -> Result<(), StoreError> {
        while let Some(Announced { stream, record, .. }) =
            self.next_up_to(Cursor(leaf.sequence)).await?
        {
            let position = record.position;
            if (&stream, position, record.hash) == (&leaf.stream, leaf.position, leaf.record_hash) {
                self.last = Some((stream, record));
                return Ok(());
            }
            if is_leaf(&stream, &record) && self.is_stray(&stream, position).await? {
                self.report(
                    &stream,
                    &format!("was added to: the audit tree does not hold its record {position}"),
                );
            }
        }
        let Leaf { stream, position, .. } = leaf;
        let page = self.store.read_one(stream, Some(*position)).await?;
        let fault = match page.records.first() {
            Some(record) if record.hash == leaf.record_hash => return Ok(()),
            Some(_) => {
                format!("was rewritten: its record {position} is not the one in the audit tree")
            }
            None if *position <= page.discarded && stream.session_id().is_some() => {
                self.discarded_leaves += 1;
                return Ok(());
            }
            None if page.end == 0 => {
                "was removed: the audit tree holds it, and the store does not".to_owned()
            }
            None if page.end < *position => {
                format!(
                    "was cut short: it ends at record {}, and the audit tree holds its record {position}",
                    page.end
                )
            }
            None => format!("has lost its record {position}, which the audit tree holds"),
        };
        self.report(stream, &fault);
        Ok(())
    }

    /// Whether a record has no leaf. Retention may have deleted it since the feed was read.
    async fn is_stray(&self, stream: &StreamId, position: u64) -> Result<bool, StoreError> {
        if let Some(index) = self.store.leaf_of(stream, position).await? {
            let leaf = self.store.leaves(vec![index]).await?.pop();
            return Ok(leaf.is_none_or(|leaf| (&leaf.stream, leaf.position) != (stream, position)));
        }
        Ok(!self.store.read_one(stream, Some(position)).await?.records.is_empty())
    }

    async fn next_up_to(&mut self, end: Cursor) -> Result<Option<Announced>, StoreError> {
        while self.page.is_empty() && self.cursor < end {
            let page = self.store.feed(self.cursor).await?;
            if std::mem::replace(&mut self.cursor, page.next) == page.next {
                break;
            }
            self.page = page.records.into();
        }
        let next = self.page.pop_front_if(|announced| announced.cursor <= end);
        if let Some((Announced { stream, record, .. }, witnessed_at)) =
            next.as_ref().zip(self.witnessed_at)
            && let Some(at) =
                time_of(stream, record).filter(|at| witnessed_at.since(*at) > MAX_BACKDATING_MS)
        {
            let position = record.position;
            let fault = format!(
                "was backdated: its record {position} is dated {at}, but came after the checkpoint, whose last record is dated {witnessed_at}"
            );
            self.report(stream, &fault);
        }
        Ok(next)
    }

    fn report(&mut self, stream: &StreamId, fault: &str) {
        if self.faults.len() < MAX_FAULTS && self.named.insert(stream.clone()) {
            self.faults.push(format!("stream {stream} {fault}"));
        }
    }
}

/// Nothing for a damaged record, which the check of its stream reports.
fn time_of(stream: &StreamId, record: &Sealed) -> Option<Timestamp> {
    Head::open_alone::<()>(stream, record).ok().map(|record| record.at)
}
