//! The registry of extension modes, which are known only by their descriptors.

use std::collections::{BTreeMap, BTreeSet};

use macp_modes::{ModeDef, Modes};
use macp_types::{
    Refusal, ensure, is_blank, mode_id, refuse,
    wire::{ModeDescriptor, PromoteModeRequest, message_type::COMMITMENT},
};
use prost::Message;

use super::{Aggregate, Registry};
use crate::log::{Fault, Record, event_enum};

/// The registry is held in memory, and `ListExtModes` returns it whole.
const MAX_MODES: usize = 256;

/// Every session in a mode stores a copy of its descriptor.
const MAX_DESCRIPTOR_BYTES: usize = 12 * 1024;

event_enum! {
    pub(crate) enum ExtensionEvent {
        Registered(ModeDescriptor) = 1,
        Unregistered(String) = 2,
        /// Both names are filled in.
        Promoted(PromoteModeRequest) = 3,
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Extensions {
    registered: BTreeMap<String, ModeDef>,
    /// May name built-in extensions too.
    promoted: BTreeSet<String>,
    /// Names that promotion replaced. They stay taken, and their sessions go on.
    former_names: BTreeSet<String>,
}

impl Registry for Extensions {
    const STREAM: &str = "registry/modes";
}

impl Aggregate for Extensions {
    type Event = ExtensionEvent;

    fn apply(
        state: &mut Option<Self>,
        _: u64,
        record: &Record<ExtensionEvent>,
        _: &Modes,
    ) -> Result<(), Fault> {
        let extensions = state.get_or_insert_default();
        match record.event.clone() {
            ExtensionEvent::Registered(descriptor) => extensions.insert(descriptor),
            ExtensionEvent::Unregistered(name) => drop(extensions.registered.remove(&name)),
            ExtensionEvent::Promoted(PromoteModeRequest { mode: old, promoted_mode_name: new }) => {
                if old != new
                    && let Some(mode) = extensions.registered.remove(&old)
                {
                    extensions
                        .insert(ModeDescriptor { mode: new.clone(), ..mode.descriptor().clone() });
                    extensions.former_names.insert(old);
                }
                extensions.promoted.insert(new);
            }
        }
        Ok(())
    }
}

impl Extensions {
    /// The standard modes and then the promoted ones; and the other extensions. Extensions are sorted.
    pub(crate) fn list(&self, built_in: &Modes) -> (Vec<ModeDescriptor>, Vec<ModeDescriptor>) {
        let registered =
            self.registered.values().filter(|mode| built_in.get(mode.name()).is_none());
        let all = built_in.iter().chain(registered).map(|mode| mode.descriptor().clone());
        let (mut listed, mut others): (Vec<_>, Vec<_>) =
            all.partition(|descriptor| is_standard(&descriptor.mode));
        others.sort_by(|a, b| a.mode.cmp(&b.mode));
        listed.extend(others.extract_if(.., |descriptor| self.promoted.contains(&descriptor.mode)));
        (listed, others)
    }

    /// A mode, and whether it is promoted and so holds a SessionStart to the standard checks.
    pub(super) fn for_new_session(&self, name: &str) -> Result<(&ModeDef, bool), Refusal> {
        let unknown = || refuse!(ModeNotSupported, "mode {} is not registered", name);
        Ok((self.registered.get(name).ok_or_else(unknown)?, self.promoted.contains(name)))
    }

    /// Whether sessions that started under this name may go on.
    pub(super) fn serves(&self, name: &str) -> bool {
        self.registered.contains_key(name) || self.former_names.contains(name)
    }

    pub(crate) fn register(
        &self,
        built_in: &Modes,
        mode: &ModeDescriptor,
    ) -> Result<ExtensionEvent, Refusal> {
        self.check_free(built_in, &mode.mode)?;
        ensure!(!is_blank(&mode.mode_version), InvalidRequest, "`mode_version` is blank");
        ensure!(
            !mode.terminal_message_types.is_empty()
                && mode.terminal_message_types.iter().all(|name| name == COMMITMENT),
            InvalidRequest,
            "`terminal_message_types` must be just {COMMITMENT}"
        );
        let listed = mode.message_types.iter().any(|name| name == COMMITMENT);
        ensure!(listed, InvalidRequest, "`message_types` must include {COMMITMENT}");
        let size = mode.encoded_len();
        ensure!(
            size <= MAX_DESCRIPTOR_BYTES,
            InvalidRequest,
            "the descriptor is {size} bytes, over the limit of {MAX_DESCRIPTOR_BYTES}"
        );
        ensure!(
            self.registered.len() < MAX_MODES,
            InvalidRequest,
            "the registry is full at {MAX_MODES} modes; unregister some"
        );
        Ok(ExtensionEvent::Registered(mode.clone()))
    }

    pub(crate) fn unregister(
        &self,
        built_in: &Modes,
        name: &str,
    ) -> Result<ExtensionEvent, Refusal> {
        ensure!(built_in.get(name).is_none(), InvalidRequest, "mode {} is built in", name);
        let (_, promoted) = self.for_new_session(name)?;
        ensure!(!promoted, InvalidRequest, "mode {} has been promoted", name);
        Ok(ExtensionEvent::Unregistered(name.to_owned()))
    }

    pub(crate) fn promote(
        &self,
        built_in: &Modes,
        old: &str,
        new: &str,
    ) -> Result<ExtensionEvent, Refusal> {
        ensure!(
            !is_standard(old) && !self.promoted.contains(old),
            InvalidRequest,
            "mode {} is not an extension",
            old
        );
        if built_in.get(old).is_some() {
            ensure!(new == old, InvalidRequest, "mode {} is built in, and keeps its name", old);
        } else {
            self.for_new_session(old)?;
            if new != old {
                self.check_free(built_in, new)?;
            }
        }
        Ok(ExtensionEvent::Promoted(PromoteModeRequest {
            mode: old.into(),
            promoted_mode_name: new.into(),
        }))
    }

    fn check_free(&self, built_in: &Modes, name: &str) -> Result<(), Refusal> {
        const MAX_NAME_BYTES: usize = 256;
        ensure!(!is_blank(name), InvalidRequest, "the mode's name is blank");
        ensure!(
            name.len() <= MAX_NAME_BYTES,
            InvalidRequest,
            "the mode's name is over {MAX_NAME_BYTES} bytes"
        );
        ensure!(
            !is_standard(name),
            InvalidRequest,
            "{} is in the namespace of the standard modes",
            name
        );
        let taken = built_in.get(name).is_some() || self.serves(name);
        ensure!(!taken, InvalidRequest, "mode {} is already registered", name);
        Ok(())
    }

    fn insert(&mut self, descriptor: ModeDescriptor) {
        self.registered.insert(descriptor.mode.clone(), ModeDef::passthrough(descriptor));
    }
}

fn is_standard(name: &str) -> bool {
    name.starts_with(mode_id::STANDARD_PREFIX)
}
