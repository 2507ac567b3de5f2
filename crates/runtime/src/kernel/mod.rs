//! The protocol's rules for sessions and registries. Pure: it is told the time, and does no I/O.
//!
//! Deciding judges an input and returns a `Plan` without changing anything. Applying folds a
//! record in, live or in recovery, and never judges.

pub(crate) mod gate;
pub(crate) mod proofs;

mod aggregate;
mod commitment;
mod envelope;
mod event;
mod evidence;
mod extensions;
mod lifecycle;
mod policies;
mod session;
mod start;

use std::sync::Arc;

use macp_modes::Modes;
use macp_types::{Refusal, Timestamp, wire::SessionState};

pub(crate) use aggregate::{Aggregate, Effects, Registry};
pub(crate) use envelope::{Scope, check_ambient, check_envelope};
pub(crate) use event::*;
pub(crate) use evidence::ChainWriter;
pub(crate) use extensions::{ExtensionEvent, Extensions};
pub use lifecycle::{Control, Lifecycle, MAX_RESUMES};
pub(crate) use policies::Policies;
pub use session::Session;
pub(crate) use session::{WhatIf, index, not_open};
pub(crate) use start::decide_start;

use crate::log::Record;

/// What to answer, once the record, if there is one, has been appended.
#[derive(Debug)]
pub(crate) struct Plan<Reply> {
    pub reply: Result<Reply, Refusal>,
    pub record: Option<Record<SessionEvent>>,
}

impl<Reply> Plan<Reply> {
    /// Records nothing.
    pub(crate) fn answer(reply: Result<Reply, Refusal>) -> Self {
        Self { reply, record: None }
    }

    pub(crate) fn record(record: Record<SessionEvent>, reply: Result<Reply, Refusal>) -> Self {
        Self { reply, record: Some(record) }
    }

    fn or_refusal(plan: Result<Self, Refusal>) -> Self {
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
    pub suspend_ms: i64,
    /// Bounds the time that a session takes to load, and the memory that it holds.
    pub history_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            payload_bytes: 1024 * 1024,
            ttl_ms: 24 * 60 * 60 * 1000,
            suspend_ms: 30 * 24 * 60 * 60 * 1000,
            history_bytes: 32 * 1024 * 1024,
        }
    }
}

/// Where deciding gets the registries. A transaction stands behind it, so asking for one is enough to
/// make the outcome depend on that registry being current.
pub(crate) trait RegistryReader {
    fn policies(&self) -> Result<Arc<Policies>, Refusal>;
    fn extensions(&self) -> Result<Arc<Extensions>, Refusal>;
}

/// Everything outside a session that deciding depends on.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub now: Timestamp,
    pub limits: &'a Limits,
    pub modes: &'a Modes,
    pub registries: &'a dyn RegistryReader,
}
