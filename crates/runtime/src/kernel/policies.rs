//! The registry of governance policies.

use std::{collections::BTreeMap, sync::Arc};

use macp_modes::Modes;
use macp_policy::{built_in, built_in_policies};
use macp_types::{Refusal, ensure, mode_id, refuse, wire::PolicyDescriptor};
use prost::Message;

use super::{Aggregate, Registry};
use crate::log::{Fault, Record, event_enum};

/// The registry is held in memory, and `ListPolicies` returns it whole, in a message that clients
/// accept up to 4 MiB.
const MAX_POLICIES: usize = 10_000;
const MAX_REGISTRY_BYTES: usize = 3 * 1024 * 1024 + 512 * 1024;

event_enum! {
    pub(crate) enum PolicyEvent {
        Registered(PolicyDescriptor) = 1,
        /// Holds the id. Sessions keep the copy that they started with.
        Unregistered(String) = 2,
    }
}

/// The built-in policies, and those that have been registered.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policies {
    registered: BTreeMap<Arc<str>, Arc<PolicyDescriptor>>,
    /// They come from files, and the log has no say.
    read_only: bool,
}

impl Registry for Policies {
    const STREAM: &str = "registry/policies";
}

impl Aggregate for Policies {
    type Event = PolicyEvent;

    fn apply(
        state: &mut Option<Self>,
        _: u64,
        record: &Record<PolicyEvent>,
        _: &Modes,
    ) -> Result<(), Fault> {
        let policies = state.get_or_insert_default();
        match record.event.clone() {
            _ if policies.read_only => {}
            PolicyEvent::Registered(policy) => {
                let policy = PolicyDescriptor { registered_at_unix_ms: record.at.0, ..policy };
                policies.registered.insert(policy.policy_id.as_str().into(), Arc::new(policy));
            }
            PolicyEvent::Unregistered(id) => {
                policies.registered.remove(id.as_str());
            }
        }
        Ok(())
    }
}

impl Policies {
    /// A registry of just these policies, which are already admitted.
    pub(crate) fn read_only(policies: Vec<PolicyDescriptor>) -> Self {
        let entries =
            policies.into_iter().map(|policy| (policy.policy_id.as_str().into(), Arc::new(policy)));
        Self { registered: entries.collect(), read_only: true }
    }

    pub(crate) fn read_only_refusal() -> Refusal {
        refuse!(RegistryReadOnly, "this server's policies come from MACP_POLICIES_DIR")
    }

    fn check_writable(&self) -> Result<(), Refusal> {
        if self.read_only { Err(Self::read_only_refusal()) } else { Ok(()) }
    }

    pub(crate) fn get(&self, id: &str) -> Result<&PolicyDescriptor, Refusal> {
        let found = built_in(id).or_else(|| self.registered.get(id).map(AsRef::as_ref));
        found.ok_or_else(|| refuse!(UnknownPolicyVersion, "policy {} is not registered", id))
    }

    /// The policies that can bind in `mode`, or all if it is empty, sorted by id.
    pub(crate) fn list(&self, mode: &str) -> Vec<PolicyDescriptor> {
        let all = built_in_policies().iter().chain(self.registered.values().map(AsRef::as_ref));
        let binds = |policy: &&PolicyDescriptor| {
            mode.is_empty() || policy.mode == mode || policy.mode == mode_id::ANY
        };
        let mut list: Vec<_> = all.filter(binds).cloned().collect();
        list.sort_by(|a, b| a.policy_id.cmp(&b.policy_id));
        list
    }

    /// Checks a policy on its own, wherever it comes from.
    pub(crate) fn admit(modes: &Modes, policy: &PolicyDescriptor) -> Result<(), Refusal> {
        // This comes first, since it bounds the size, and says more about a standard mode's rules.
        macp_policy::admit(policy)?;
        modes.check_rules(policy)
    }

    pub(crate) fn register(
        &self,
        modes: &Modes,
        policy: &PolicyDescriptor,
    ) -> Result<PolicyEvent, Refusal> {
        self.check_writable()?;
        Self::admit(modes, policy)?;
        let id = &policy.policy_id;
        ensure!(self.get(id).is_err(), InvalidRequest, "policy {} is already registered", id);
        let bytes: usize =
            self.registered.values().map(|registered| registered.encoded_len()).sum();
        ensure!(
            self.registered.len() < MAX_POLICIES
                && bytes + policy.encoded_len() <= MAX_REGISTRY_BYTES,
            InvalidRequest,
            "the registry is full at {MAX_POLICIES} policies or {MAX_REGISTRY_BYTES} bytes; unregister some"
        );
        Ok(PolicyEvent::Registered(PolicyDescriptor { registered_at_unix_ms: 0, ..policy.clone() }))
    }

    pub(crate) fn unregister(&self, id: &str) -> Result<PolicyEvent, Refusal> {
        self.check_writable()?;
        ensure!(built_in(id).is_none(), InvalidRequest, "policy {} is built in", id);
        self.get(id)?;
        Ok(PolicyEvent::Unregistered(id.to_owned()))
    }
}
