//! What a mode reports about a session for its policy to judge.
//!
//! Modes and policy know nothing of each other; these types are where they meet.

use std::collections::{BTreeMap, BTreeSet};

use crate::AgentId;

/// Which way a Commitment resolves its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Positive,
    Negative,
}

/// What a session agreed on, as it was sent; or why there is no one such thing.
pub type Subject<'a> = Result<&'a [u8], &'static str>;

/// The facts behind a Commitment that its mode considers ready.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Facts<'a> {
    /// The mode leaves nothing for a policy to judge.
    None,
    Decision(&'a Tally),
    Task {
        /// The report is a completion with a non-empty output.
        has_output: bool,
    },
    Quorum {
        approvals: u64,
        /// The approvals needed.
        bar: u64,
    },
}

/// A Decision session's votes, evaluations and objections, pooled over all its proposals.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tally {
    /// Everyone who voted, abstainers included.
    pub voters: BTreeMap<AgentId, Votes>,
    /// The highest confidence of an evaluation other than `REVIEW`.
    pub best_confidence: Option<f64>,
    /// Counts messages, not senders.
    pub critical_objections: u64,
    pub critical_objectors: BTreeSet<AgentId>,
}

/// One voter's decisive votes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Votes {
    pub approvals: u32,
    pub rejections: u32,
}
