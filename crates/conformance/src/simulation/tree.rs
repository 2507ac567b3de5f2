//! An auditor who keeps each checkpoint that any node has signed.

use std::{cell::RefCell, collections::BTreeMap};

use anyhow::{Context, ensure};
use macp_modes::Modes;
use macp_runtime::audit::audit_against;
use macp_types::{gate::GateCode, tlog::TreeHead};

use super::{node::Node, world::World};
use crate::refunds::identity;

#[derive(Default)]
pub(super) struct Auditor(RefCell<BTreeMap<u64, TreeHead>>);

pub(super) async fn watch(world: &World) -> anyhow::Result<()> {
    let Some(node) = world.node() else { return Ok(()) };
    keep(world, &node).await.map(drop)
}

/// Nothing if the store failed.
async fn keep(world: &World, node: &Node) -> anyhow::Result<Option<TreeHead>> {
    let tree = match node.engine().checkpoint(&*identity("observer")?).await {
        Err(error) if error.code == GateCode::Unavailable => return Ok(None),
        signed => signed?.unverified().tree,
    };
    world.chaos.count("checkpoints");
    let before = world.auditor.0.borrow_mut().insert(tree.size, tree);
    ensure!(before.is_none_or(|other| other == tree), "two trees of {} leaves", tree.size);
    Ok(Some(tree))
}

/// The tree has caught up unasked, extends every checkpoint, and agrees with an undamaged store.
pub(super) async fn check(world: &World) -> anyhow::Result<()> {
    let (grown, node) = (world.store.tree_size().await?, world.node().context("no node is up")?);
    let last = keep(world, &node).await?.context("no checkpoint is signed")?;
    ensure!(grown == last.size, "the tree had {grown} of its {} leaves", last.size);
    for earlier in world.auditor.0.take().values().filter(|tree| tree.size > 0) {
        let caller = identity("observer")?;
        let proof = node.engine().consistency_proof(&caller, earlier.size, last.size).await?;
        ensure!(last.extends(earlier, &proof.hashes), "{last:?} does not extend {earlier:?}");
    }
    let faults = audit_against(&*world.store, &Modes::built_in(), Some(last), || ()).await?.faults;
    ensure!(faults.is_empty(), "the store is damaged: {faults:?}");
    Ok(())
}
