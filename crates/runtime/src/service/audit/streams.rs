//! Replaying every record of every stream, and comparing the indexes with what follows from them.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, stream};
use macp_modes::Modes;
use macp_policy::gate::{Decision, PolicySet};
use parking_lot::Mutex;

use super::{Audit, MAX_FAULTS};
use crate::{
    kernel::{
        Aggregate, Extensions, Policies, Registry, Session,
        gate::{RepeatedCall, Tally},
    },
    keys::KeyLedger,
    log::{Fault, Head, Series},
    store::{IndexedStream, Store, StoreError, StreamIndex},
    transaction::{Error, Reader},
};

const STREAMS_AT_ONCE: usize = 8;
const STREAMS_PER_SCAN: u32 = 32 * 1024;

/// What to do about an index that does not follow from its stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wrong {
    Ignore,
    Report,
    Repair,
}

pub(super) async fn walk(
    store: &dyn Store,
    modes: &Modes,
    wrong: Wrong,
    mut progress: impl FnMut(),
) -> Result<Audit, StoreError> {
    let (mut audit, mut after) = (Audit::default(), 0);
    while wrong == Wrong::Repair || audit.faults.len() < MAX_FAULTS {
        let batch = store.scan_indexes(after, STREAMS_PER_SCAN).await?;
        let Some(last) = batch.last().map(|stored| stored.key) else { break };
        let before = audit.clone();
        // Replays that wait their turn hold connections, so the loop over them must not ask the store.
        let held = HeldSeries::default();
        let examine = async |stored: &IndexedStream| {
            let Replayed { records, index, series } = replay_any(store, modes, stored).await?;
            let lacks_series = match series {
                Some(series) if wrong != Wrong::Ignore => !held.check(store, series).await?,
                _ => false,
            };
            Ok((records, index.filter(|index| lacks_series || *index != stored.index)))
        };
        let replays = stream::iter(batch).map(|stored| async { (examine(&stored).await, stored) });
        let (mut replays, mut repairs) = (replays.buffered(STREAMS_AT_ONCE), Vec::new());
        while let Some((outcome, stored)) = replays.next().await {
            audit.streams += 1;
            progress();
            let (records, better_index) = match outcome {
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
            match better_index {
                Some(index) if wrong == Wrong::Repair => repairs.push((stored, index)),
                Some(_) if wrong == Wrong::Report && audit.faults.len() < MAX_FAULTS => audit.faults.push(format!(
                    "the index of stream {} does not follow from its records; run `macp store reindex`",
                    stored.stream
                )),
                Some(_) | None => {}
            }
        }
        if wrong == Wrong::Repair {
            held.add_missing(store).await?;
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

/// Whether the store holds each series that has been met.
#[derive(Default)]
struct HeldSeries(Mutex<HashMap<Series, bool>>);

impl HeldSeries {
    async fn check(&self, store: &dyn Store, series: Series) -> Result<bool, StoreError> {
        if let Some(is_held) = self.0.lock().get(&series) {
            return Ok(*is_held);
        }
        let is_held = store.holds_series(&series).await?;
        self.0.lock().insert(series, is_held);
        Ok(is_held)
    }

    async fn add_missing(&self, store: &dyn Store) -> Result<(), StoreError> {
        let missing =
            std::mem::take(&mut *self.0.lock()).into_iter().filter(|(_, is_held)| !is_held);
        let missing: Vec<_> = missing.map(|(series, _)| series).collect();
        if missing.is_empty() { Ok(()) } else { store.add_series(missing).await }
    }
}

/// A stream's number of records, and how it is indexed as of the position that was scanned.
struct Replayed {
    records: u64,
    /// There is none if retention has since deleted the records up to there.
    index: Option<StreamIndex>,
    series: Option<Series>,
}

async fn replay_any(
    store: &dyn Store,
    modes: &Modes,
    stored: &IndexedStream,
) -> Result<Replayed, Error> {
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

async fn replay<A: Aggregate>(
    store: &dyn Store,
    modes: &Modes,
    stored: &IndexedStream,
) -> Result<Replayed, Error> {
    let (mut reader, mut state) = (Reader::from_start(stored.stream.clone()), None::<A>);
    let (mut records, mut index, mut entries) = (0, None::<StreamIndex>, BTreeSet::new());
    let mut series = None;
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
                series = update.series.or(series);
            }
        }
    }
    if records == 0 {
        return Err(reader.head().fault_ahead(Fault::Missing).into());
    }
    if let Some(index) = &mut index {
        index.entries = entries.into_iter().map(|entry| (entry, index.began)).collect();
    }
    Ok(Replayed { records, index, series })
}
