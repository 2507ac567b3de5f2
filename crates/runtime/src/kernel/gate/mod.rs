//! How the gate's decisions, policies, tallies and repeated calls are stored. Its rules are in [`macp_policy::gate`].

pub(crate) mod index;

mod call;
mod decision;
mod policies;
mod tally;

pub(crate) use call::{CallEvent, RepeatedCall};
pub(crate) use policies::GateEvent;
pub(crate) use tally::{Tally, TallyEvent};
