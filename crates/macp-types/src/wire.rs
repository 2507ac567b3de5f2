//! The protocol's protobuf messages, generated from the `macp-proto` crate.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, MessageDescriptor, ReflectMessage};

use crate::{Refusal, refuse};

macro_rules! generated {
    ($($(#[$doc:meta])* $module:ident = $package:literal;)*) => {$(
        $(#[$doc])*
        #[allow(clippy::all, clippy::pedantic, clippy::expect_used, rustdoc::all)]
        pub mod $module {
            include!(concat!(env!("OUT_DIR"), "/", $package, ".rs"));
        }
    )*};
}

generated! {
    #[doc(hidden)]
    v1 = "macp.v1";
    /// Payloads of the Decision mode.
    decision = "macp.modes.decision.v1";
    /// Payloads of the Proposal mode.
    proposal = "macp.modes.proposal.v1";
    /// Payloads of the Task mode.
    task = "macp.modes.task.v1";
    /// Payloads of the Handoff mode.
    handoff = "macp.modes.handoff.v1";
    /// Payloads of the Quorum mode.
    quorum = "macp.modes.quorum.v1";
    /// Payloads of the Multi-round mode.
    multi_round = "macp.modes.multi_round.v1";
}

#[doc(inline)]
pub use v1::*;

/// The encoded `FileDescriptorSet` of every message and of the service.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/protos.bin"));

/// Descriptors of every message and of the service.
#[expect(clippy::expect_used, reason = "the bytes come from the build script, not from input")]
pub static PROTOS: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(FILE_DESCRIPTOR_SET).expect("valid descriptors"));

/// The message types that mean the same in every mode.
pub mod message_type {
    pub const SESSION_START: &str = "SessionStart";
    pub const SESSION_CANCEL: &str = "SessionCancel";
    pub const SESSION_SUSPEND: &str = "SessionSuspend";
    pub const SESSION_RESUME: &str = "SessionResume";
    pub const COMMITMENT: &str = "Commitment";
    pub const PROGRESS: &str = "Progress";
    pub const SIGNAL: &str = "Signal";

    pub const CORE: &[&str] = &[
        SESSION_START,
        SESSION_CANCEL,
        SESSION_SUSPEND,
        SESSION_RESUME,
        COMMITMENT,
        PROGRESS,
        SIGNAL,
    ];
}

/// The payload of a [core message type](message_type::CORE).
pub fn core_payload_type(message_type: &str) -> Option<MessageDescriptor> {
    message_type::CORE
        .contains(&message_type)
        .then(|| PROTOS.get_message_by_name(&format!("macp.v1.{message_type}Payload")))?
}

/// Decodes an envelope's payload, or refuses it naming the message it should have been.
pub fn decode_payload<P: ReflectMessage + Default>(bytes: &[u8]) -> Result<P, Refusal> {
    <P as Message>::decode(bytes).map_err(|error| {
        let expected = P::default().descriptor();
        refuse!(InvalidEnvelope, "the payload is not a {}: {error}", expected.full_name())
    })
}

impl SessionState {
    /// Every state that a session can be in.
    pub const ALL: [Self; 5] =
        [Self::Open, Self::Suspended, Self::Resolved, Self::Expired, Self::Cancelled];

    /// Whether a session in this state can never change again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Resolved | Self::Expired | Self::Cancelled)
    }

    /// The state as a word in a sentence.
    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "unspecified",
            Self::Open => "open",
            Self::Resolved => "resolved",
            Self::Expired => "expired",
            Self::Suspended => "suspended",
            Self::Cancelled => "cancelled",
        }
    }
}

impl std::str::FromStr for SessionState {
    type Err = String;

    /// The reverse of [`SessionState::word`].
    fn from_str(word: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|state| state.word() == word);
        found.ok_or_else(|| format!("must be one of {}", Self::ALL.map(Self::word).join(", ")))
    }
}
