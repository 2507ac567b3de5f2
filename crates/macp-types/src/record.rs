use crate::{Timestamp, gate::Actor};

/// Something that happened in a stream whose events are of type `E`.
#[derive(Clone, Debug, PartialEq)]
pub struct Record<E> {
    /// The server's time. It never goes backwards within a stream.
    pub at: Timestamp,
    /// Who caused it. Nobody, for what the server does on its own.
    pub actor: Option<Actor>,
    pub event: E,
}
