//! Checking a whole store, and rebuilding its indexes. Both replay every record of every stream.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use macp_modes::Modes;
use macp_policy::gate::{Decision, PolicySet};
use macp_types::Timestamp;

use crate::{
    kernel::{
        Aggregate, Extensions, Policies, Registry, Session,
        gate::{RepeatedCall, Tally},
    },
    keys::KeyLedger,
    log::{Fault, Head},
    store::{Expiring, IndexedStream, Scan, Store, StoreError, StreamIndex},
    transaction::{Error, Reader},
};

const STREAMS_AT_ONCE: usize = 8;
const STREAMS_PER_SCAN: u32 = 32 * 1024;
/// More would only say the same.
const MAX_FAULTS: usize = 1000;

/// Housekeeping that says which release's rules the indexes follow. The first release left none, and
/// differs only in how it indexed suspended sessions and pending decisions.
const INDEX_VERSION: (&str, &[u8]) = ("index/version", b"2");

/// What a check of a store found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    pub streams: u64,
    pub records: u64,
    /// Each says where it is. There are none in a sound store.
    pub faults: Vec<String>,
    /// How many streams' indexes were rebuilt because they differed from the log.
    pub reindexed: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wrong {
    Report,
    Repair,
}

/// Checks each stream's hash chain, that its records add up, and that the indexes follow from them.
///
/// `progress` is told of each stream that has been read.
pub async fn audit(
    store: &dyn Store,
    modes: &Modes,
    progress: impl FnMut(),
) -> Result<Audit, StoreError> {
    let mut faults = store.check_tables().await?;
    let mut audit = walk(store, modes, Scan::All, Wrong::Report, progress).await?;
    faults.append(&mut audit.faults);
    Ok(Audit { faults, ..audit })
}

/// Makes every index follow from the log again. A stream that cannot be read keeps its index.
pub async fn reindex(
    store: &dyn Store,
    modes: &Modes,
    progress: impl FnMut(),
) -> Result<Audit, StoreError> {
    store.remove_stray_entries().await?;
    let audit = walk(store, modes, Scan::All, Wrong::Repair, progress).await?;
    record_index_version(store).await.map(|()| audit)
}

/// Brings the indexes of an earlier release's store up to date, once.
pub(crate) async fn upgrade_indexes(store: &dyn Store, modes: &Modes) -> Result<(), StoreError> {
    if !has_index_version(store).await? {
        let Audit { streams, .. } = walk(store, modes, Scan::Live, Wrong::Repair, || ()).await?;
        if streams > 0 {
            tracing::info!("indexed {streams} open sessions and decisions for this release");
        }
        record_index_version(store).await?;
    }
    Ok(())
}

async fn has_index_version(store: &dyn Store) -> Result<bool, StoreError> {
    Ok(store
        .get(INDEX_VERSION.0, Timestamp(0))
        .await?
        .is_some_and(|known| known == INDEX_VERSION.1))
}

async fn record_index_version(store: &dyn Store) -> Result<(), StoreError> {
    let version = Expiring { value: INDEX_VERSION.1.into(), expires: Timestamp::MAX };
    let known = store.get(INDEX_VERSION.0, Timestamp(0)).await?;
    store.compare_and_swap(INDEX_VERSION.0, known, Some(version), Timestamp(0)).await.map(drop)
}

async fn walk(
    store: &dyn Store,
    modes: &Modes,
    scope: Scan,
    wrong: Wrong,
    mut progress: impl FnMut(),
) -> Result<Audit, StoreError> {
    let is_upgraded = has_index_version(store).await?;
    let (mut audit, mut after) = (Audit::default(), 0);
    while wrong == Wrong::Repair || audit.faults.len() < MAX_FAULTS {
        let batch = store.scan_indexes(after, scope, STREAMS_PER_SCAN).await?;
        let Some(last) = batch.last().map(|stored| stored.key) else { break };
        let before = audit.clone();
        let replays = stream::iter(batch)
            .map(|stored| async { (replay_any(store, modes, &stored).await, stored) });
        let (mut replays, mut repairs) = (replays.buffered(STREAMS_AT_ONCE), Vec::new());
        while let Some((outcome, stored)) = replays.next().await {
            audit.streams += 1;
            progress();
            let (records, index) = match outcome {
                Ok(replayed) => replayed,
                // A repair that passed over this stream would seem complete.
                Err(Error::Store(error)) if wrong == Wrong::Repair => return Err(error),
                Err(error) => {
                    let fault = match error {
                        Error::Unreadable(unreadable) => unreadable.to_string(),
                        other => format!("stream {} cannot be read: {other}", stored.stream),
                    };
                    audit.faults.extend((audit.faults.len() < MAX_FAULTS).then_some(fault));
                    continue;
                }
            };
            audit.records += records;
            let awaits_upgrade = !is_upgraded && stored.index.due.is_some();
            match index.filter(|index| *index != stored.index) {
                Some(index) if wrong == Wrong::Repair => repairs.push((stored, index)),
                Some(_) if !awaits_upgrade && audit.faults.len() < MAX_FAULTS => audit.faults.push(format!(
                    "the index of stream {} does not follow from its records; run `macp store reindex`",
                    stored.stream
                )),
                Some(_) | None => {}
            }
        }
        // If a stream grew before its repair, the batch is looked at again.
        let wanted = repairs.len();
        let missed = if wanted == 0 { 0 } else { store.replace_indexes(repairs).await? };
        let reindexed = audit.reindexed + wanted - missed;
        if missed == 0 {
            (after, audit.reindexed) = (last, reindexed);
        } else {
            audit = Audit { reindexed, ..before };
        }
    }
    Ok(audit)
}

async fn replay_any(
    store: &dyn Store,
    modes: &Modes,
    stored: &IndexedStream,
) -> Result<(u64, Option<StreamIndex>), Error> {
    let stream = &stored.stream;
    match stream.as_str() {
        _ if stream.session_id().is_some() => replay::<Session>(store, modes, stored).await,
        _ if stream.decision_id().is_some() => replay::<Decision>(store, modes, stored).await,
        _ if stream.is_tally() => replay::<Tally>(store, modes, stored).await,
        _ if stream.is_call() => replay::<RepeatedCall>(store, modes, stored).await,
        PolicySet::STREAM => replay::<PolicySet>(store, modes, stored).await,
        Policies::STREAM => replay::<Policies>(store, modes, stored).await,
        Extensions::STREAM => replay::<Extensions>(store, modes, stored).await,
        KeyLedger::STREAM => replay::<KeyLedger>(store, modes, stored).await,
        // The hashes cover a stream's name, so they tell a new kind of stream from a damaged name.
        _ => {
            let start = Head::start(stream.clone());
            Reader::new(start.clone()).next::<<Session as Aggregate>::Event>(store).await?;
            Err(start.fault_ahead(Fault::NewerRelease).into())
        }
    }
}

/// Counts a stream's records, and works out its index as of the position that was scanned. There is
/// none if retention has since deleted the records up to there.
async fn replay<A: Aggregate>(
    store: &dyn Store,
    modes: &Modes,
    stored: &IndexedStream,
) -> Result<(u64, Option<StreamIndex>), Error> {
    let (mut reader, mut state) = (Reader::from_start(stored.stream.clone()), None::<A>);
    let (mut records, mut index, mut entries) = (0, None::<StreamIndex>, BTreeSet::new());
    while let Some(record) = reader.next(store).await? {
        let head = reader.head();
        let effects = A::effects(state.as_ref(), std::slice::from_ref(&record));
        let effects = effects.map_err(|fault| head.fault_here(fault))?;
        if records == 0 && head.position() > 1 && !effects.replaces_history {
            return Err(head.fault_here(Fault::OutOfPlace).into());
        }
        reader.apply(&mut state, &record, modes)?;
        records += 1;
        if head.position() <= stored.position {
            let index = index.get_or_insert_default();
            index.announced.extend(effects.announced.then_some(head.position()));
            if let Some(update) = effects.index {
                (index.began, index.due, index.active_until) =
                    (update.began, update.due, update.active_until);
                entries.retain(|entry| !update.removed.contains(entry));
                entries.extend(update.added);
            }
        }
    }
    if records == 0 {
        return Err(reader.head().fault_ahead(Fault::Missing).into());
    }
    if let Some(index) = &mut index {
        index.entries = entries.into_iter().map(|entry| (entry, index.began)).collect();
    }
    Ok((records, index))
}
