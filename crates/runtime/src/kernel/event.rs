//! What a session's stream holds. These types and their tags are part of the store's format.

use macp_types::wire::{
    Envelope, ModeDescriptor, PolicyDescriptor, SessionMetadata, SessionState, message_type,
};
use prost::{Message, Oneof};

use crate::log::event_enum;

event_enum! {
    pub(crate) enum SessionEvent {
        /// The first record, and only that.
        Started(Box<Started>) = 1,
        Accepted(Box<Accepted>) = 2,
        Suspended(Reason) = 3,
        Resumed(Resumed) = 4,
        Cancelled(Reason) = 5,
        Expired(Reason) = 6,
        /// Holds the receipt's text, which is then served unchanged.
        ReceiptIssued(String) = 7,
        /// Stands in for all records before it, once retention has deleted them.
        Discarded(Box<Summary>) = 8,
        /// A Commitment was refused, and the decision with this id was made about it.
        GateAsked(String) = 9,
        /// A Commitment was refused for this reason before any decision could be made.
        GateRefused(String) = 10,
    }
}

/// Holds all that the session is bound to, so that replaying it consults no registry or setting.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Started {
    #[prost(message, required, tag = 1)]
    pub envelope: Envelope,
    #[prost(message, required, tag = 2)]
    pub policy: PolicyDescriptor,
    #[prost(message, required, tag = 3)]
    pub mode: ModeDescriptor,
    /// The mode was known only by its descriptor.
    #[prost(bool, tag = 4)]
    pub passthrough: bool,
    #[prost(int64, tag = 5)]
    pub deadline_unix_ms: i64,
    #[prost(int64, tag = 6)]
    pub max_suspend_ms: i64,
    /// Those of the credential that started it. The first release did not record them.
    #[prost(string, repeated, tag = 7)]
    pub tenants: Vec<String>,
}

/// What is kept of a session that ended longer ago than history is retained.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Summary {
    #[prost(message, required, tag = 1)]
    pub metadata: SessionMetadata,
    /// How many envelopes were accepted.
    #[prost(uint64, tag = 2)]
    pub envelopes: u64,
    #[prost(bytes, optional, tag = 3)]
    pub resolution: Option<Vec<u8>>,
    #[prost(string, optional, tag = 4)]
    pub receipt: Option<String>,
    /// The decision that the Commitment redeemed.
    #[prost(string, optional, tag = 5)]
    pub decision_id: Option<String>,
    /// See [`Started::tenants`].
    #[prost(string, repeated, tag = 6)]
    pub tenants: Vec<String>,
    /// The people behind its envelopes, where they are not the senders.
    #[prost(string, repeated, tag = 7)]
    pub persons: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Accepted {
    /// As it was sent, but for an empty `sender`, which is filled in.
    #[prost(message, required, tag = 1)]
    pub envelope: Envelope,
    /// The envelope's number among those accepted. The SessionStart is 1.
    #[prost(uint64, tag = 2)]
    pub ordinal: u64,
    #[prost(oneof = "TimerEvent", tags = "3, 4")]
    pub timer: Option<TimerEvent>,
    /// For a gated Commitment, the decision that it redeemed.
    #[prost(string, optional, tag = 5)]
    pub decision_id: Option<String>,
}

/// What an accepted envelope did to the mode's timer.
#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum TimerEvent {
    #[prost(message, tag = 3)]
    Set(Box<TimerSet>),
    #[prost(message, tag = 4)]
    Cleared(()),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TimerSet {
    #[prost(int64, tag = 1)]
    pub after_ms: i64,
    /// What the server will append, once it has a timestamp.
    #[prost(message, required, tag = 2)]
    pub envelope: Envelope,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Reason {
    #[prost(string, tag = 1)]
    pub reason: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Resumed {
    #[prost(string, tag = 1)]
    pub reason: String,
    /// The time that the session had left when it was suspended.
    #[prost(int64, tag = 2)]
    pub banked_ms: i64,
}

impl SessionEvent {
    /// The envelope that this event adds to the session's history, with its ordinal.
    pub(crate) fn envelope(&self) -> Option<(u64, &Envelope)> {
        match self {
            Self::Started(started) => Some((1, &started.envelope)),
            Self::Accepted(accepted) => Some((accepted.ordinal, &accepted.envelope)),
            _ => None,
        }
    }

    /// Whether it comes only after its session has ended.
    pub(crate) fn follows_the_end(&self) -> bool {
        matches!(self, Self::ReceiptIssued(_) | Self::Discarded(_))
    }

    /// The state that this event leaves its session in.
    pub(crate) fn state(&self) -> SessionState {
        match self {
            Self::Accepted(accepted)
                if accepted.envelope.message_type == message_type::COMMITMENT =>
            {
                SessionState::Resolved
            }
            Self::Started(_)
            | Self::Accepted(_)
            | Self::Resumed(_)
            | Self::GateAsked(_)
            | Self::GateRefused(_) => SessionState::Open,
            Self::Suspended(_) => SessionState::Suspended,
            Self::Cancelled(_) => SessionState::Cancelled,
            Self::Expired(_) => SessionState::Expired,
            Self::ReceiptIssued(_) => SessionState::Resolved,
            Self::Discarded(summary) => summary.metadata.state(),
        }
    }
}
