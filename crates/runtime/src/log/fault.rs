//! Why a stored record cannot be used.

use macp_policy::gate::FoldError;
use macp_types::{ErrorCode, Quoted, Refusal};
use serde_json::json;

use super::StreamId;

/// It completes "record 3 ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("is missing")]
    Missing,
    #[error("does not match its hash")]
    WrongHash,
    #[error("does not follow from the record before it")]
    BrokenChain,
    #[error("lies past the stream's recorded end")]
    PastEnd,
    #[error("cannot be decoded")]
    Undecodable,
    #[error("is out of place")]
    OutOfPlace,
    /// The only one that is not damage: the record is intact, and this release is too old for it.
    #[error("was written by a newer release; upgrade macp")]
    NewerRelease,
}

impl From<FoldError> for Fault {
    fn from(error: FoldError) -> Self {
        match error {
            FoldError::OutOfPlace => Self::OutOfPlace,
            FoldError::UnknownEvent => Self::NewerRelease,
        }
    }
}

/// A stream that cannot be read from some record on. Unlike a failure of the store, trying again
/// does not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("stream {stream} {}: record {position} {fault}", self.verdict())]
pub(crate) struct Unreadable {
    pub stream: StreamId,
    pub position: u64,
    pub fault: Fault,
}

impl Unreadable {
    pub(crate) fn is_damage(&self) -> bool {
        self.fault != Fault::NewerRelease
    }

    fn verdict(&self) -> &'static str {
        if self.is_damage() { "is damaged" } else { "cannot be read" }
    }
}

impl From<Unreadable> for Refusal {
    fn from(unreadable: Unreadable) -> Self {
        let Unreadable { stream, position, fault } = &unreadable;
        let (name, verdict) = (stream.as_str(), unreadable.verdict());
        let message = format!("stream {} {verdict}: record {position} {fault}", Quoted(name));
        let key = if unreadable.is_damage() { "damaged_stream" } else { "newer_stream" };
        Self::new(ErrorCode::InternalError, message)
            .with_details(&json!({ key: name, "position": position }))
    }
}
