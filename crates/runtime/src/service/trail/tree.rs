//! Growing the audit tree from the feed, and reading its hashes.
//!
//! Every node does this. A leaf's index can be written only once, so whichever node is first decides,
//! and the others go on from there.

use std::{collections::BTreeSet, sync::Arc};

use macp_types::{
    refuse,
    tlog::{Hash, TreeHead},
};
use tokio::sync::Mutex;

use crate::{
    kernel::proofs::is_leaf,
    log::{Frontier, Span},
    store::{Announced, Cursor, Store},
    transaction::Error,
};

/// About this many leaves share a commit, during which SQLite's appends wait.
const BATCH: usize = 2048;

pub(crate) struct AuditTree {
    store: Arc<dyn Store>,
    /// The tree's size when this node last grew it, and how far the feed then held no further leaf.
    scanned: Mutex<(u64, Cursor)>,
}

impl AuditTree {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, scanned: Mutex::default() }
    }

    /// Adds what the feed holds now, and gives the tree's size. All of that tree is synced.
    pub(crate) async fn catch_up(&self) -> Result<u64, Error> {
        let (store, end) = (&*self.store, self.store.feed_end().await?);
        let mut scanned = self.scanned.lock().await;
        loop {
            let last = store.last_leaf().await?;
            let (size, mut cursor) =
                last.map_or((0, Cursor(0)), |leaf| (leaf.tree_size(), Cursor(leaf.sequence)));
            if scanned.0 == size && scanned.1 <= end {
                cursor = cursor.max(scanned.1);
            }
            if cursor >= end {
                return Ok(size);
            }
            let (mut frontier, mut leaves) = (self.frontier(size).await?, Vec::new());
            let mut is_done = false;
            while !is_done && leaves.len() < BATCH {
                let page = store.feed(cursor).await?;
                (is_done, cursor) = (page.next == cursor || page.next >= end, page.next);
                for Announced { cursor, stream, record } in page.records {
                    if is_leaf(&stream, &record) {
                        leaves.push(frontier.push(cursor.0, stream, &record));
                    }
                }
            }
            if leaves.is_empty() || store.add_leaves(leaves).await? {
                *scanned = (frontier.size(), cursor);
                if is_done {
                    return Ok(frontier.size());
                }
            }
        }
    }

    /// The tree once it has caught up.
    pub(crate) async fn head(&self) -> Result<TreeHead, Error> {
        Ok(self.frontier(self.catch_up().await?).await?.head())
    }

    /// The hash of each node, from one read.
    pub(crate) async fn hashes(&self, nodes: &[Span]) -> Result<Vec<Hash>, Error> {
        Ok(self.frontiers(nodes).await?.iter().map(|node| node.head().root).collect())
    }

    async fn frontier(&self, size: u64) -> Result<Frontier, Error> {
        Ok(self.frontiers(&[Span::root(size)]).await?.pop().unwrap_or_default())
    }

    async fn frontiers(&self, nodes: &[Span]) -> Result<Vec<Frontier>, Error> {
        let wanted: BTreeSet<_> = nodes.iter().flat_map(Span::rows).collect();
        let rows = self.store.leaves(Vec::from_iter(wanted)).await?;
        let rows = rows.into_iter().map(|leaf| (leaf.index, leaf)).collect();
        let frontiers = nodes.iter().map(|node| node.frontier(&rows)).collect::<Option<_>>();
        Ok(frontiers.ok_or_else(|| {
            refuse!(InternalError, "the audit tree is damaged; `macp verify` says where")
        })?)
    }
}
