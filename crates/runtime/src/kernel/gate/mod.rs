//! How the gate's decisions, policies and tallies are stored. Its rules are in [`macp_policy::gate`].

pub(crate) mod index;

mod decision;
mod policies;
mod tally;

pub(crate) use policies::GateEvent;
pub(crate) use tally::{Tally, TallyEvent};
