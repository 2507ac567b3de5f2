//! The log: named streams of hash-chained records, and the only source of truth.

mod chain;
mod event;
mod fault;
mod index;
mod series;
mod tree;

use std::{fmt, sync::Arc};

use macp_types::SessionId;

pub(crate) use chain::Head;
pub use chain::{Hash, Sealed};
pub(crate) use event::{Event, event_enum};
pub(crate) use fault::{Fault, Unreadable};
pub use index::{IndexEntry, IndexUpdate};
pub(crate) use macp_types::Record;
pub use macp_types::gate::Actor;
pub use series::{Level, Scope, Series, SeriesNumber};
pub use tree::Leaf;
pub(crate) use tree::{Frontier, Span, leaf_data};

/// The name of a stream. A transaction holds it in many places, so copies share it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(Arc<str>);

impl StreamId {
    pub(crate) const SESSION_PREFIX: &str = "session/";

    pub(crate) const DECISION_PREFIX: &str = "gate/";

    const TALLY_PREFIX: &str = "tally/";

    const CALL_PREFIX: &str = "call/";

    pub fn new(name: impl AsRef<str>) -> Self {
        Self(name.as_ref().into())
    }

    pub fn session(id: &SessionId) -> Self {
        Self::new([Self::SESSION_PREFIX, id].concat())
    }

    /// The session whose history this is, if it is one's.
    pub fn session_id(&self) -> Option<SessionId> {
        SessionId::parse(self.0.strip_prefix(Self::SESSION_PREFIX)?).ok()
    }

    pub fn decision(id: &str) -> Self {
        Self::new([Self::DECISION_PREFIX, id].concat())
    }

    /// The decision whose history this is, if it is one's.
    pub fn decision_id(&self) -> Option<&str> {
        self.0.strip_prefix(Self::DECISION_PREFIX)
    }

    pub(crate) fn tally(key: &str) -> Self {
        Self::new([Self::TALLY_PREFIX, key].concat())
    }

    pub fn is_tally(&self) -> bool {
        self.0.starts_with(Self::TALLY_PREFIX)
    }

    pub(crate) fn call(key: &str) -> Self {
        Self::new([Self::CALL_PREFIX, key].concat())
    }

    pub(crate) fn is_call(&self) -> bool {
        self.0.starts_with(Self::CALL_PREFIX)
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
