//! The one source of chance, and the count of what it brought about.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Census;

/// A broken promise that the server is not meant to survive.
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
    /// Some deadlines are not indexed.
    LosesDeadlines,
    /// The feed passes over some records.
    SkipsInFeed,
    /// Two nodes each go by their own clock.
    TrustsOwnClock,
    /// Nodes do nothing unless they are asked.
    NeverSweeps,
    /// The way to the tool server repeats some calls.
    RepeatsCalls,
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

    /// Things fail only during a storm.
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

    /// Never outside a storm.
    pub(super) fn strikes(&self, one_in: u32) -> bool {
        let state = &mut *self.state();
        state.is_stormy && state.dice.u32(..one_in) == 0
    }
}
