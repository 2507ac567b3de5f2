//! The protocol's rules for sessions and registries. Pure: it is told the time, and does no I/O.
//!
//! Deciding judges an input and returns a `Plan` without changing anything. Applying folds a
//! record in, live or in recovery, and never judges.

pub(crate) mod gate;

mod commitment;
mod envelope;
mod event;
mod extensions;
mod lifecycle;
mod policies;
mod session;
mod start;

use macp_modes::Modes;
use macp_types::{Refusal, Timestamp, wire::SessionState};

pub(crate) use envelope::{Scope, check_ambient, check_envelope};
pub(crate) use event::*;
pub(crate) use extensions::{ExtensionEvent, Extensions};
pub use lifecycle::{Control, Lifecycle, MAX_RESUMES};
pub(crate) use policies::{Policies, PolicyEvent};
pub use session::Session;
pub(crate) use session::{WhatIf, labels, not_open};
pub(crate) use start::decide_start;

use crate::{
    log::{Event, Head, Record},
    store::{Label, Write},
};

/// What to answer, once everything here has been appended in one transaction.
#[derive(Debug)]
pub(crate) struct Plan<Reply> {
    pub reply: Result<Reply, Refusal>,
    /// For the stream that was decided on.
    pub records: Vec<Record<SessionEvent>>,
    /// For other streams: records, or positions that the decision relied on.
    pub elsewhere: Vec<Write>,
    /// See [`Write::quota`].
    pub quota: Option<(Label, u32)>,
}

impl<Reply> Plan<Reply> {
    /// Records nothing.
    pub(crate) fn answer(reply: Result<Reply, Refusal>) -> Self {
        Self { reply, records: Vec::new(), elsewhere: Vec::new(), quota: None }
    }

    pub(crate) fn record(record: Record<SessionEvent>, reply: Result<Reply, Refusal>) -> Self {
        Self { records: vec![record], ..Self::answer(reply) }
    }

    /// The same records, with another reply.
    pub(crate) fn map<T>(
        self,
        reply: impl FnOnce(Result<Reply, Refusal>) -> Result<T, Refusal>,
    ) -> Plan<T> {
        Plan {
            reply: reply(self.reply),
            records: self.records,
            elsewhere: self.elsewhere,
            quota: self.quota,
        }
    }

    pub(crate) fn or_refusal(plan: Result<Self, Refusal>) -> Self {
        plan.unwrap_or_else(|refusal| Self::answer(Err(refusal)))
    }
}

/// What a successful Ack says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Acked {
    pub at: Timestamp,
    pub state: SessionState,
    pub duplicate: bool,
}

/// The bounds that the kernel holds input to.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub payload_bytes: usize,
    pub ttl_ms: i64,
    /// Bounds the time that a session takes to load, and the memory that it holds.
    pub history_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            payload_bytes: 1024 * 1024,
            ttl_ms: 24 * 60 * 60 * 1000,
            history_bytes: 32 * 1024 * 1024,
        }
    }
}

/// State that is folded from one stream and always held in memory.
pub(crate) trait Registry: Clone + Send + Sync + 'static {
    type Event: Event + Send + Sync;
    const STREAM: &str;

    fn apply(&mut self, record: Record<Self::Event>);
}

/// A registry as of one position in its stream.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot<R> {
    pub head: Head,
    /// A damaged registry refuses whatever depends on it, and nothing else.
    pub state: Result<R, Refusal>,
}

impl<R> Snapshot<R> {
    pub(crate) fn state(&self) -> Result<&R, Refusal> {
        self.state.as_ref().map_err(Clone::clone)
    }
}

/// Everything outside a session that deciding depends on.
#[derive(Clone, Copy)]
pub(crate) struct World<'a> {
    pub now: Timestamp,
    pub limits: &'a Limits,
    pub modes: &'a Modes,
    pub policies: &'a Snapshot<Policies>,
    pub extensions: &'a Snapshot<Extensions>,
}
