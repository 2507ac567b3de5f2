//! Two kinds of policy: the protocol's governance policies (RFC-MACP-0012), which judge how a session
//! came to its Commitment, and the [gate]'s, which judge an action.
//!
//! Everything here is pure, and is told the time. It knows no mode, only the
//! [facts](macp_types::facts) that one reports.

pub mod gate;

mod governance;

pub use governance::{
    DEFAULT_POLICY_ID, Governance, MAX_POLICY_BYTES, Problem, Problems, admit, admit_candidate,
    built_in, built_in_policies, passes_without_votes,
};
