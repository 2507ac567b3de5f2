//! Governance policies (RFC-MACP-0012): which are admitted, and what they say of a Commitment.
//!
//! Everything here is pure. It knows no mode, only the [facts](macp_types::facts) that one reports.

mod governance;

pub use governance::{
    DEFAULT_POLICY_ID, Governance, MAX_POLICY_BYTES, Problem, Problems, admit, admit_candidate,
    built_in, built_in_policies, passes_without_votes,
};
