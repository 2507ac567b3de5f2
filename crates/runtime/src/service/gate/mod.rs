//! The gate's services. They read and append; every judgement is [`macp_policy::gate`]'s.

mod commitments;
mod decisions;
mod evidence;
mod listing;
mod pending;
mod policies;

use macp_policy::gate::Decision;

pub(crate) use commitments::Commitments;
pub(crate) use decisions::Decisions;
pub use decisions::MAX_WAIT;
pub(super) use decisions::current;
pub(crate) use evidence::{Download, Evidence};
pub(crate) use listing::DecisionListing;
pub(crate) use pending::PendingLimit;
pub(crate) use policies::GatePolicies;

use crate::{
    log::Fault,
    transaction::{Error, Read},
};

/// A decision that another record names, and which must therefore be there.
fn named(read: &Read<Decision>) -> Result<&Decision, Error> {
    read.state().ok_or_else(|| read.head().fault_ahead(Fault::Missing).into())
}
