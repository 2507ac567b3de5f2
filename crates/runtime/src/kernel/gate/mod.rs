//! Where the gate meets the log and sessions. Its rules are in [`macp_policy::gate`].

pub mod labels;

mod commitment;
mod evidence;
mod policies;
mod stored;
mod subject;

pub use commitment::{Committing, Linked, Passage, close_all};
pub use evidence::session_event;
pub use policies::{Active, GateEvent, GatePolicies, Published, Version};
pub use stored::{Stored, decision_id, is_decision_id};
