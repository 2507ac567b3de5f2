//! The vocabulary of the Multi-Agent Coordination Protocol (MACP): wire messages, ids, refusals,
//! governance rules, the gate's contract, hashes and receipts.
//! It does no I/O and needs no async runtime.

pub mod canonical;
pub mod commitment;
pub mod conformity;
pub mod facts;
pub mod gate;
pub mod json;
pub mod receipt;
pub mod rules;
pub mod schema;
pub mod signing;
pub mod wire;

mod error_code;
mod id;
mod parties;
mod problem;
mod refusal;
mod time;

pub use error_code::ErrorCode;
pub use id::{AgentId, SessionId, mode_id};
pub use parties::{MAX_PARTICIPANTS, Parties};
pub use problem::{Pointer, Problem, Problems, intended};
pub use refusal::{Denial, DenialCode, Quoted, Refusal};
pub use time::Timestamp;

/// The one protocol version spoken.
pub const PROTOCOL_VERSION: &str = "1.0";

/// Whether `text` is empty after trimming, which the protocol calls blank.
pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
