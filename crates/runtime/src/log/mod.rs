//! The log: named streams of hash-chained records, and the only source of truth.

mod chain;
mod record;

use std::fmt;

use macp_types::SessionId;

pub use chain::{Damage, Hash, Head, Sealed};
pub(crate) use record::event_enum;
pub use record::{Actor, Event, Record};

/// The name of a stream.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(String);

impl StreamId {
    pub const SESSION_PREFIX: &str = "session/";

    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    pub fn session(id: &SessionId) -> Self {
        Self([Self::SESSION_PREFIX, id].concat())
    }

    /// The session whose history this is, if it is one's.
    pub fn session_id(&self) -> Option<SessionId> {
        SessionId::parse(self.0.strip_prefix(Self::SESSION_PREFIX)?).ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
