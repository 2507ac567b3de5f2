//! The one source of chance, and the faults that it causes in the store.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use macp_runtime::{
    log::StreamId,
    store::{StoreError, Write},
};

use super::Census;
use crate::faulty::{Faults, Moment};

const GATE_POLICIES: &str = "registry/gate";
/// Of all records in that stream, only the refund policy's hold this.
const REFUND_TOOL: &str = "payments.refund";

/// A broken promise between the engine and its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// Some appends are acknowledged and not made.
    LosesAppends,
    /// A session's part of an append is made, and a known decision's is not.
    SplitsAppends,
    /// A position that is only asserted is not checked.
    IgnoresAssertions,
    /// Two nodes each believe that they are alone.
    HidesSharing,
    /// A redemption is made, and its tally's part of the append is not.
    SkipsTallies,
}

pub(super) struct Chaos {
    pub(super) planted: Option<Bug>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    dice: fastrand::Rng,
    is_stormy: bool,
    census: Census,
    /// Whether the append under way publishes a refund policy.
    is_publishing: bool,
    /// The records of the append under way.
    appending: Vec<(StreamId, u64)>,
    publications: u64,
    /// How many refund policies had been published when each record was appended.
    eras: HashMap<(StreamId, u64), u64>,
}

impl Chaos {
    pub(super) fn new(seed: u64, planted: Option<Bug>) -> Self {
        Self {
            planted,
            state: Mutex::new(State { dice: fastrand::Rng::with_seed(seed), ..State::default() }),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The store fails only during a storm.
    pub(super) fn set_stormy(&self, is_stormy: bool) {
        self.state().is_stormy = is_stormy;
    }

    pub(super) fn below(&self, end: u32) -> u32 {
        self.state().dice.u32(..end)
    }

    pub(super) fn one_in(&self, times: u32) -> bool {
        self.below(times) == 0
    }

    pub(super) fn pick<T: Clone>(&self, items: &[T]) -> Option<T> {
        self.state().dice.choice(items).cloned()
    }

    /// One of the last few, so that clients meet.
    pub(super) fn recent<T: Clone>(&self, items: &[T]) -> Option<T> {
        self.pick(items.rchunks(3).next()?)
    }

    /// Lets others run, now and then for long.
    pub(super) async fn dawdle(&self) {
        for _ in 0..self.below(if self.one_in(10) { 60 } else { 4 }) {
            tokio::task::yield_now().await;
        }
    }

    pub(super) fn count(&self, what: &'static str) {
        *self.state().census.entry(what).or_default() += 1;
    }

    pub(super) fn census(&self) -> Census {
        self.state().census.clone()
    }

    /// Two records have the same era if no refund policy was published between them.
    pub(super) fn era(&self, stream: StreamId, position: u64) -> Option<u64> {
        self.state().eras.get(&(stream, position)).copied()
    }

    fn strikes(&self, one_in: u32) -> bool {
        let state = &mut *self.state();
        state.is_stormy && state.dice.u32(..one_in) == 0
    }

    fn appended(&self) {
        let state = &mut *self.state();
        state.publications += u64::from(std::mem::take(&mut state.is_publishing));
        for record in state.appending.drain(..) {
            state.eras.insert(record, state.publications);
        }
    }
}

/// What lies between one node and the store.
pub(super) struct Link {
    pub(super) chaos: Arc<Chaos>,
    /// The node has been killed. Its tasks still run, but reach nothing.
    pub(super) is_cut: AtomicBool,
}

#[async_trait]
impl Faults for Link {
    async fn at(&self, moment: Moment) -> Result<(), StoreError> {
        if moment == Moment::AfterAppend {
            self.chaos.appended();
        }
        self.chaos.dawdle().await;
        let (fault, one_in) = match moment {
            Moment::BeforeAppend => ("appends that failed", 25),
            Moment::AfterAppend => ("appends that succeeded, and reported failure", 25),
            Moment::BeforeRead | Moment::AfterRead => ("reads that failed", 150),
        };
        if self.is_cut.load(Ordering::Relaxed) {
            return Err(StoreError::Failed("the node is dead".into()));
        }
        if self.chaos.strikes(one_in) {
            self.chaos.count(fault);
            return Err(StoreError::Failed(fault.into()));
        }
        Ok(())
    }

    fn tamper(&self, writes: &mut Vec<Write>) {
        match self.chaos.planted {
            Some(Bug::LosesAppends) if self.chaos.strikes(50) => writes.clear(),
            Some(Bug::SplitsAppends)
                if writes.iter().any(|write| {
                    write.stream.session_id().is_some() && !write.records.is_empty()
                }) =>
            {
                writes.retain(|write| write.stream.decision_id().is_none() || write.expected == 0);
            }
            Some(Bug::SkipsTallies) => writes.retain(|write| !write.stream.is_tally()),
            Some(Bug::IgnoresAssertions) => writes.retain(|write| !write.records.is_empty()),
            _ => {}
        }
        let records = writes.iter().flat_map(|write| {
            write.records.iter().map(|record| (write.stream.clone(), record.position))
        });
        let mut registered = writes
            .iter()
            .filter(|write| write.stream.as_str() == GATE_POLICIES)
            .flat_map(|write| &write.records);
        let state = &mut *self.chaos.state();
        state.is_publishing =
            registered.any(|record| String::from_utf8_lossy(&record.body).contains(REFUND_TOOL));
        state.appending = records.collect();
    }
}
