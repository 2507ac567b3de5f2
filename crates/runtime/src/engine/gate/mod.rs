//! The gate's operations, on the same log as sessions.

mod commitments;
mod decisions;
mod evidence;
mod listing;
mod policies;

pub use decisions::MAX_WAIT;
pub use listing::DecisionQuery;
