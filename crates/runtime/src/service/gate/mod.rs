//! The gate's services. They read and append; every judgement is [`macp_policy::gate`]'s.

mod browsing;
mod commitments;
mod decisions;
mod evidence;
mod forgetting;
mod halts;
mod listing;
mod making;
mod open;
mod pending;
mod policies;
mod redemptions;
mod tallies;
mod tool_calls;
mod versions;
mod views;

use macp_policy::gate::{Decision, Entry};

pub(crate) use browsing::Found;
pub(crate) use commitments::Commitments;
pub(crate) use decisions::Decisions;
pub use decisions::MAX_WAIT;
pub(crate) use evidence::{Download, Evidence, Proven, evidence_file_name};
pub(crate) use halts::Halts;
pub(crate) use listing::DecisionListing;
pub(crate) use open::OpenDecisions;
pub(crate) use policies::GatePolicies;

use crate::{
    log::Fault,
    transaction::{Error, Read},
};

/// A decision that another record names, and which must therefore be there.
fn named(read: &Read<Decision>) -> Result<&Decision, Error> {
    read.state().ok_or_else(|| read.head().fault_ahead(Fault::Missing).into())
}

/// Advances a decision by entries that are about to be appended to the stream that was `read`.
fn fold_new(
    decision: &mut Decision,
    entries: &[Entry],
    read: &Read<Decision>,
) -> Result<(), Error> {
    let folded = entries.iter().try_for_each(|entry| decision.fold(entry));
    Ok(folded.map_err(|error| read.head().fault_ahead(error.into()))?)
}
