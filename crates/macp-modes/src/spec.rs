use std::collections::BTreeMap;

use macp_types::{
    Refusal,
    wire::{ModeDescriptor, PROTOS, decode_payload, message_type},
};
use prost_reflect::{MessageDescriptor, ReflectMessage};

const PROTOCOL_SCHEMAS: &str = "buf.build/multiagentcoordinationprotocol/macp";

/// Who may send a type of message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Anyone on the roster.
    Member,
    /// Whoever started the session, on the roster or not.
    Initiator,
}

/// Describes a mode, and lists its messages with how each decodes into an `M`.
pub struct Spec<M> {
    pub(crate) shape: Shape,
    pub(crate) decoders: Vec<Decoder<M>>,
}

pub(crate) struct Decoder<M> {
    pub(crate) message_type: &'static str,
    pub(crate) decode: Box<Decode<M>>,
}

type Decode<M> = dyn Fn(&[u8]) -> Result<M, Refusal> + Send + Sync;

/// The part of a [`Spec`] that does not depend on the mode's Rust types.
pub(crate) struct Shape {
    pub(crate) descriptor: ModeDescriptor,
    pub(crate) messages: Vec<MessageType>,
    pub(crate) allows_empty_roster: bool,
    pub(crate) forbids_unknown_types: bool,
    pub(crate) reserved_id_prefix: Option<&'static str>,
    pub(crate) passthrough: bool,
}

impl Shape {
    pub(crate) fn new(descriptor: ModeDescriptor) -> Self {
        Self {
            descriptor,
            messages: Vec::new(),
            allows_empty_roster: false,
            forbids_unknown_types: false,
            reserved_id_prefix: None,
            passthrough: false,
        }
    }
}

pub(crate) struct MessageType {
    pub(crate) name: &'static str,
    pub(crate) from: Role,
    pub(crate) payload: MessageDescriptor,
}

impl<M: 'static> Spec<M> {
    /// Version `1.0.0` of a semantically deterministic mode among peers.
    pub fn new(mode: &str, title: &str, description: &str) -> Self {
        let descriptor = ModeDescriptor {
            mode: mode.into(),
            mode_version: "1.0.0".into(),
            title: title.into(),
            description: description.into(),
            determinism_class: "semantic-deterministic".into(),
            participant_model: "peer".into(),
            message_types: vec![
                message_type::SESSION_START.into(),
                message_type::COMMITMENT.into(),
            ],
            terminal_message_types: vec![message_type::COMMITMENT.into()],
            schema_uris: BTreeMap::new(),
        };
        Self { shape: Shape::new(descriptor), decoders: Vec::new() }
    }

    /// Changes the descriptor that clients discover.
    #[must_use]
    pub fn describe(mut self, change: impl FnOnce(&mut ModeDescriptor)) -> Self {
        change(&mut self.shape.descriptor);
        self
    }

    /// Adds a message whose payload is the protobuf message `P`.
    #[must_use]
    pub fn message<P>(self, name: &'static str, from: Role, wrap: fn(P) -> M) -> Self
    where
        P: ReflectMessage + Default + 'static,
    {
        self.decoded_by::<P>(name, from, move |bytes| decode_payload(bytes).map(wrap))
    }

    /// Adds a message whose payload `P` needs more decoding than protobuf gives it.
    ///
    /// Stored history goes through `decode` too, so it must never become stricter.
    #[must_use]
    pub fn decoded_by<P: ReflectMessage + Default>(
        mut self,
        name: &'static str,
        from: Role,
        decode: impl Fn(&[u8]) -> Result<M, Refusal> + Send + Sync + 'static,
    ) -> Self {
        let payload = P::default().descriptor();
        if payload.parent_pool() == &*PROTOS {
            self.shape.descriptor.schema_uris.insert("proto".into(), PROTOCOL_SCHEMAS.into());
        }
        let listed = &mut self.shape.descriptor.message_types;
        listed.insert(listed.len().saturating_sub(1), name.into());
        self.shape.messages.push(MessageType { name, from, payload });
        self.decoders.push(Decoder { message_type: name, decode: Box::new(decode) });
        self
    }

    #[must_use]
    pub fn allow_empty_roster(mut self) -> Self {
        self.shape.allows_empty_roster = true;
        self
    }

    /// Refuses a member's message of an unknown type as `FORBIDDEN`, not `INVALID_ENVELOPE`.
    #[must_use]
    pub fn forbid_unknown_types(mut self) -> Self {
        self.shape.forbids_unknown_types = true;
        self
    }

    /// Keeps clients from taking the message id of a [`Timer`](crate::Timer) before it fires.
    #[must_use]
    pub fn reserve_message_ids(mut self, prefix: &'static str) -> Self {
        self.shape.reserved_id_prefix = Some(prefix);
        self
    }
}
