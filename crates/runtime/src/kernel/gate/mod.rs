//! Where the gate meets the log and sessions. Its rules are in [`macp_policy::gate`].

pub(crate) mod labels;

mod commitment;
mod evidence;
mod policies;
mod stored;
mod subject;

pub(crate) use commitment::{Committing, Linked, Passage, close_all};
pub(crate) use evidence::session_event;
pub(crate) use policies::{Active, GateEvent, GatePolicies, Version};
pub(crate) use stored::{Stored, decision_id, is_decision_id};
