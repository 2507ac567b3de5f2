//! How the gate's decisions and policies are stored. Its rules are in [`macp_policy::gate`].

pub(crate) mod index;

mod decision;
mod policies;

pub(crate) use policies::GateEvent;
