//! The one trait for whatever is folded from a stream.

use macp_modes::Modes;
use macp_types::Timestamp;

use super::SessionEvent;
use crate::log::{Event, Fault, IndexUpdate, Record};

/// What the records of one stream add up to: a session, a decision, a tally or a registry.
pub(crate) trait Aggregate: Sized + Send + Sync + 'static {
    type Event: Event + Send + Sync + 'static;

    /// Whether it stays in memory between transactions, which then take turns to use it. That pays
    /// for a stream that can grow long.
    const IS_CACHED: bool = false;

    /// Advances the state by the stored record at `position`. The first record creates it.
    ///
    /// Live traffic and recovery both run this, so it never judges: what one release accepted,
    /// every later one must load.
    fn apply(
        state: &mut Option<Self>,
        position: u64,
        record: &Record<Self::Event>,
        modes: &Modes,
    ) -> Result<(), Fault>;

    /// What the store must do, beside keeping them, when `records` follow `state`. Indexes are
    /// rebuilt by asking this again for each stored record. What is not announced stays out of the audit tree.
    fn effects(_state: Option<&Self>, _records: &[Record<Self::Event>]) -> Result<Effects, Fault> {
        Ok(Effects { announced: true, ..Effects::default() })
    }

    /// The same, for a caller that knows the state after the records, which may save folding them.
    fn effects_given(
        state: Option<&Self>,
        records: &[Record<Self::Event>],
        _after: &Self,
    ) -> Result<Effects, Fault> {
        Self::effects(state, records)
    }

    /// Whether it leaves the cache after a commit, since it is seldom read again and quick to load.
    fn is_spent(&self) -> bool {
        false
    }

    /// Roughly the memory that it holds in the cache.
    fn weight(&self) -> usize {
        0
    }

    /// The event as subscribers get it. Those who wait on other streams are only woken.
    fn for_subscribers(_event: Self::Event) -> Option<SessionEvent> {
        None
    }
}

/// An aggregate of which there is one, and which every node keeps a copy of.
pub(crate) trait Registry: Aggregate + Clone + Default {
    const STREAM: &str;
}

/// See the fields of the same names in the store's `Write`.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub index: Option<IndexUpdate>,
    pub announced: bool,
    pub replaces_history: bool,
    pub erases_attachment: bool,
    pub valid_until: Option<Timestamp>,
}
