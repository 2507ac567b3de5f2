//! The audit trail: a Merkle tree over the feed, and signed checkpoints of it.

mod checkpoints;
mod restore;
mod tree;

pub(crate) use checkpoints::Checkpoints;
pub(crate) use restore::{mark_restored, record_restore};
pub(crate) use tree::AuditTree;

use macp_policy::gate::PolicySet;

/// The name of the tree in its checkpoints. A store's first is its own name.
fn origin<'a>(policies: &'a PolicySet, runtime_id: &'a str) -> &'a str {
    policies.halts.restores().last().map_or(runtime_id, |restore| &restore.origin)
}
