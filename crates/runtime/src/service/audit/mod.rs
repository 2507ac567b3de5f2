//! Checking a whole store, and rebuilding its indexes.

mod streams;
mod tree;

use macp_modes::Modes;
use macp_types::{Refusal, tlog::TreeHead};

use crate::{
    kernel::Registry,
    log::StreamId,
    store::{Store, StoreError},
    transaction::Reader,
};
use streams::{Wrong, walk};

/// More would only say the same.
const MAX_FAULTS: usize = 1000;

/// What a check of a store found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    pub streams: u64,
    pub records: u64,
    /// The size of the audit tree. A store of the first release has none until it is upgraded.
    pub leaves: u64,
    /// How many of the leaves are of records that retention has deleted.
    pub discarded_leaves: u64,
    /// Each says where it is. There are none in a sound store.
    pub faults: Vec<String>,
    /// How many streams' indexes were rebuilt because they differed from the log.
    pub reindexed: usize,
}

/// Checks each stream's hash chain, that its records add up, that the indexes follow from them, and
/// that the audit tree holds exactly these records.
///
/// `progress` is told of each stream that has been read.
pub async fn audit(
    store: &dyn Store,
    modes: &Modes,
    progress: impl FnMut(),
) -> Result<Audit, StoreError> {
    audit_against(store, modes, None, progress).await
}

/// The same, and that the tree begins with the one that was `witnessed`.
pub async fn audit_against(
    store: &dyn Store,
    modes: &Modes,
    witnessed: Option<TreeHead>,
    progress: impl FnMut(),
) -> Result<Audit, StoreError> {
    let tree::Found { leaves, discarded_leaves, mut faults } =
        tree::check(store, witnessed).await?;
    faults.extend(store.check_tables().await?);
    // The upgrade rebuilds the indexes before it adds the first leaf.
    let wrong = if leaves == 0 { Wrong::Ignore } else { Wrong::Report };
    let mut audit = walk(store, modes, wrong, progress).await?;
    faults.append(&mut audit.faults);
    Ok(Audit { leaves, discarded_leaves, faults, ..audit })
}

/// Makes every index follow from the log again. A stream that cannot be read keeps its index.
pub async fn reindex(
    store: &dyn Store,
    modes: &Modes,
    progress: impl FnMut(),
) -> Result<Audit, StoreError> {
    store.remove_stray_entries().await?;
    walk(store, modes, Wrong::Repair, progress).await
}

/// A registry as a store holds it, for a command that starts no engine.
pub(crate) async fn registry<R: Registry>(store: &dyn Store, modes: &Modes) -> Result<R, Refusal> {
    let (mut reader, mut state) = (Reader::from_start(StreamId::new(R::STREAM)), None::<R>);
    while reader.fold_next(store, modes, &mut state).await? {}
    Ok(state.unwrap_or_default())
}

/// Gives a store of the first release the index entries that it lacks, and puts its registries and
/// refused attempts into the feed. That must come before its first leaf, which shows that it is done.
pub(crate) async fn upgrade_indexes(store: &dyn Store, modes: &Modes) -> Result<(), StoreError> {
    const STREAMS_PER_NOTICE: u64 = 100_000;
    if store.last_leaf().await?.is_none() {
        let mut read = 0_u64;
        let progress = || {
            read += 1;
            if read.is_multiple_of(STREAMS_PER_NOTICE) {
                tracing::info!("the upgrade has read {read} streams");
            }
        };
        let Audit { reindexed, .. } = walk(store, modes, Wrong::Repair, progress).await?;
        if reindexed > 0 {
            tracing::info!(
                "indexed {reindexed} streams for this release; its audit tree comes next"
            );
        }
    }
    Ok(())
}
