//! Modes with their Rust types erased, as the kernel meets them.

use std::{fmt, sync::Arc};

use macp_types::{
    AgentId, Parties, Refusal,
    canonical::PayloadTypes,
    ensure, refuse, rules,
    wire::{ModeDescriptor, PolicyDescriptor},
};
use prost_reflect::MessageDescriptor;

use crate::{
    Mode, ModeState, Role,
    spec::{MessageType, Shape},
};

/// The modes that a server is built with.
#[derive(Clone, Debug)]
pub struct Modes(Vec<ModeDef>);

impl Modes {
    pub fn empty() -> Self {
        Self(Vec::new())
    }

    /// Adds a mode, in place of any of the same name.
    #[must_use]
    pub fn with<M: Mode>(mut self) -> Self {
        let mode = ModeDef::of::<M>();
        self.0.retain(|other| other.name() != mode.name());
        self.0.push(mode);
        self
    }

    pub fn get(&self, name: &str) -> Option<&ModeDef> {
        self.iter().find(|mode| mode.name() == name)
    }

    /// Checks that the mode which a policy names, if it is one of these, can read the policy's rules.
    pub fn check_rules(&self, policy: &PolicyDescriptor) -> Result<(), Refusal> {
        self.get(&policy.mode).map_or(Ok(()), |mode| (mode.check_rules)(&policy.rules))
    }

    /// The modes in the order they were added.
    pub fn iter(&self) -> impl Iterator<Item = &ModeDef> {
        self.0.iter()
    }
}

impl PayloadTypes for Modes {
    fn payload_type(&self, mode: &str, message_type: &str) -> Option<MessageDescriptor> {
        Some(self.get(mode)?.message(message_type)?.payload.clone())
    }
}

/// One mode. Cheap to clone.
#[derive(Clone)]
pub struct ModeDef {
    shape: Arc<Shape>,
    check_rules: fn(&str) -> Result<(), Refusal>,
    check_parties: fn(&Parties) -> Result<(), Refusal>,
    open: Arc<dyn Fn(&str) -> ModeState + Send + Sync>,
}

impl ModeDef {
    pub fn of<M: Mode>() -> Self {
        let spec = M::spec();
        let decoders: Arc<[_]> = spec.decoders.into();
        Self {
            shape: Arc::new(spec.shape),
            check_rules: |rules| {
                rules::read::<M::Rules>(rules).map(drop).map_err(|error| {
                    refuse!(
                        InvalidPolicyDefinition,
                        "the mode cannot read the rules: {}",
                        error.to_string()
                    )
                })
            },
            check_parties: M::check_parties,
            open: Arc::new(move |rules| ModeState::new::<M>(decoders.clone(), rules)),
        }
    }

    /// A mode known only by its descriptor. Its listed messages pass unread, and a valid Commitment
    /// resolves a session at any time.
    pub fn passthrough(descriptor: ModeDescriptor) -> Self {
        let listed: Arc<[String]> = descriptor.message_types.as_slice().into();
        Self {
            shape: Arc::new(Shape { passthrough: true, ..Shape::new(descriptor) }),
            check_rules: |_| Ok(()),
            check_parties: |_| Ok(()),
            open: Arc::new(move |_| ModeState::passthrough(listed.clone())),
        }
    }

    pub fn is_passthrough(&self) -> bool {
        self.shape.passthrough
    }

    pub fn name(&self) -> &str {
        &self.shape.descriptor.mode
    }

    pub fn descriptor(&self) -> &ModeDescriptor {
        &self.shape.descriptor
    }

    /// The mode's own message types, each with its payload.
    pub fn payload_types(&self) -> impl Iterator<Item = (&str, &MessageDescriptor)> {
        self.shape.messages.iter().map(|message| (message.name, &message.payload))
    }

    pub fn allows_empty_roster(&self) -> bool {
        self.shape.allows_empty_roster
    }

    /// The mode's own conditions on a new session, whose policy has these `rules`.
    pub fn check_start(&self, parties: &Parties, rules: &str) -> Result<(), Refusal> {
        (self.check_rules)(rules).and_then(|()| (self.check_parties)(parties))
    }

    /// The state of a session that has just started under a policy with these `rules`.
    pub fn open(&self, rules: &str) -> ModeState {
        (self.open)(rules)
    }

    /// Checks that `sender` holds the role for a message type that is not a core one.
    pub fn authorize(
        &self,
        parties: &Parties,
        sender: &AgentId,
        name: &str,
    ) -> Result<(), Refusal> {
        match self.message(name).map(|message| message.from) {
            Some(Role::Initiator) => {
                ensure!(
                    sender == parties.initiator(),
                    Forbidden,
                    "only the initiator may send {}, and {} is not the initiator",
                    name,
                    sender
                );
            }
            None if self.shape.passthrough && parties.roster().is_empty() => {}
            None if self.shape.forbids_unknown_types => {
                return Err(refuse!(Forbidden, "{} has no message type {}", self.name(), name));
            }
            Some(Role::Member) | None => {
                ensure!(parties.is_member(sender), Forbidden, "{} is not a participant", sender);
            }
        }
        Ok(())
    }

    /// Checks that a client's message id is not one that the server keeps for itself.
    pub fn check_message_id(&self, id: &str) -> Result<(), Refusal> {
        if let Some(prefix) = self.shape.reserved_id_prefix {
            ensure!(
                !id.starts_with(prefix),
                InvalidEnvelope,
                "message id {} starts with `{prefix}`, which only the server may use",
                id
            );
        }
        Ok(())
    }

    fn message(&self, name: &str) -> Option<&MessageType> {
        self.shape.messages.iter().find(|message| message.name == name)
    }
}

impl fmt::Debug for ModeDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
