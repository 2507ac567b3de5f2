//! The registry of the gate's policies.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, OnceLock},
};

use macp_policy::gate::{Policy, Publication, authority_key};
use macp_types::{
    Pointer, Problem, Refusal,
    gate::{Action, Deed, GateError, PolicyOrigin, PolicyScope, PolicyView, Terms, Utc},
    gate_ensure, gate_error, json, refuse,
};
use prost::Message;

use super::subject::Named;
use crate::{
    kernel::Registry,
    log::{Actor, Record, event_enum},
};

/// Each decision looks through all active policies.
const MAX_ACTIVE: usize = 1000;
/// Bounds the memory of the registry: active documents, and a summary of every version.
const MAX_REGISTRY_BYTES: usize = 64 * 1024 * 1024;

event_enum! {
    pub(crate) enum GateEvent {
        Published(Box<Published>) = 1,
        /// Holds the policy's id.
        Retired(String) = 2,
        /// Holds an authority scope that is no longer gated.
        Released(String) = 3,
    }
}

/// Repeats from the document what the registry needs, so that start-up parses none.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Published {
    #[prost(string, tag = 1)]
    pub policy_id: String,
    #[prost(string, tag = 2)]
    pub policy_version: String,
    #[prost(string, tag = 3)]
    pub digest: String,
    /// See [`Publication::meaning`].
    #[prost(string, tag = 4)]
    pub meaning: String,
    #[prost(string, repeated, tag = 5)]
    pub task_types: Vec<String>,
    #[prost(string, repeated, tag = 6)]
    pub tenant_refs: Vec<String>,
    #[prost(string, repeated, tag = 7)]
    pub tool_refs: Vec<String>,
    #[prost(string, repeated, tag = 8)]
    pub authority_scopes: Vec<String>,
    /// JSON.
    #[prost(string, tag = 9)]
    pub document: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GatePolicies {
    /// By id, the oldest first.
    versions: BTreeMap<String, Vec<Arc<Version>>>,
    active: BTreeMap<String, Arc<Active>>,
    /// Every authority scope that a policy has claimed and nobody has released, by its key.
    gated: BTreeSet<String>,
    summary_bytes: usize,
    position: u64,
}

#[derive(Debug)]
pub(crate) struct Version {
    /// Without its document, and not marked as active.
    pub summary: PolicyView,
    /// Where the registry's stream holds the document.
    pub position: u64,
    meaning: String,
}

#[derive(Debug)]
pub(crate) struct Active {
    pub version: Arc<Version>,
    authority_keys: HashSet<String>,
    document: String,
    /// Made at the first use.
    compiled: OnceLock<Result<Policy, Refusal>>,
}

impl Registry for GatePolicies {
    type Event = GateEvent;
    const STREAM: &str = "registry/gate";

    fn apply(&mut self, record: Record<GateEvent>) {
        self.position += 1;
        match record.event {
            GateEvent::Published(it) => self.add(
                *it,
                Deed {
                    by: record.actor,
                    utc: Utc(record.at),
                    roles: Vec::new(),
                    reason: String::new(),
                },
            ),
            GateEvent::Retired(id) => drop(self.active.remove(&id)),
            GateEvent::Released(scope) => drop(self.gated.remove(&scope)),
        }
    }
}

impl GatePolicies {
    fn add(&mut self, it: Published, published: Deed) {
        self.summary_bytes += 512 + it.encoded_len() - it.document.len();
        let authority_keys: HashSet<_> =
            it.authority_scopes.iter().map(|it| authority_key(it)).collect();
        self.gated.extend(authority_keys.iter().cloned());
        let mut summary =
            PolicyView::new(it.policy_id.clone(), it.policy_version, it.digest, published);
        summary.scope.task_types = it.task_types;
        summary.scope.tenant_refs = it.tenant_refs;
        summary.scope.tool_refs = it.tool_refs;
        summary.authority_scopes = it.authority_scopes;
        let version = Arc::new(Version { summary, position: self.position, meaning: it.meaning });
        self.versions.entry(it.policy_id.clone()).or_default().push(version.clone());
        let active =
            Active { version, authority_keys, document: it.document, compiled: OnceLock::new() };
        self.active.insert(it.policy_id, Arc::new(active));
    }

    /// The one active policy whose scope holds `action`.
    pub(crate) fn governing(&self, action: &Action) -> Option<&Active> {
        self.naming(&Named::by(action))
    }

    pub(super) fn naming(&self, named: &Named) -> Option<&Active> {
        self.all_active().find(|it| named.is_in(&it.version.summary.scope))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.active.is_empty() && self.gated.is_empty()
    }

    pub(super) fn is_gated(&self, authority_key: &str) -> bool {
        self.gated.contains(authority_key)
    }

    pub(super) fn claiming(&self, authority_key: &str) -> Option<&Active> {
        self.all_active().find(|it| it.authority_keys.contains(authority_key))
    }

    /// Authority scopes that are gated although no active policy claims them.
    pub(crate) fn orphaned(&self) -> Vec<String> {
        self.gated.iter().filter(|it| self.claiming(it).is_none()).cloned().collect()
    }

    /// Whether the version that a decision was made under is no longer the active one.
    pub(crate) fn supersedes(&self, terms: &Terms) -> bool {
        terms.policy.is_some()
            && !self.is_active(&terms.record.policy_id, &terms.record.policy_version)
    }

    /// The oldest first.
    pub(crate) fn versions(&self, id: &str) -> &[Arc<Version>] {
        self.versions.get(id).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn version(&self, id: &str, version: &str) -> Option<&Arc<Version>> {
        self.versions(id).iter().rfind(|it| it.summary.policy_version == version)
    }

    /// The last version of each policy, by id.
    pub(crate) fn latest(&self) -> impl Iterator<Item = &Arc<Version>> {
        self.versions.values().filter_map(|versions| versions.last())
    }

    pub(crate) fn view(&self, version: &Version) -> PolicyView {
        let mut view = version.summary.clone();
        view.active = self.is_active(&view.policy_id, &view.policy_version);
        view
    }

    /// Nothing, if that version is there already.
    pub(crate) fn publish(
        &self,
        publication: &Publication,
    ) -> Result<Option<GateEvent>, GateError> {
        let document = publication.policy.document();
        let (id, version, meaning) =
            (&document.policy_id, &document.policy_version, publication.meaning());
        if let Some(known) = self.version(id, version) {
            let differs = || {
                gate_error!(
                    PolicyVersionExists,
                    "version {} of {} has other content; choose a new version",
                    version,
                    id
                )
            };
            return if known.meaning == meaning {
                Ok(None)
            } else {
                Err(differs().at("/policyVersion"))
            };
        }
        let others = || self.all_active().filter(|it| it.version.summary.policy_id != *id);
        for other in others() {
            other.check_apart(&document.scope, &document.commitments.authority_scopes)?;
        }
        let published = Published {
            policy_id: id.clone(),
            policy_version: version.clone(),
            digest: publication.digest(),
            meaning,
            task_types: document.scope.task_types.clone(),
            tenant_refs: document.scope.tenant_refs.clone(),
            tool_refs: document.scope.tool_refs.clone(),
            authority_scopes: document.commitments.authority_scopes.clone(),
            document: publication.document.to_string(),
        };
        let bytes = self.summary_bytes
            + published.encoded_len()
            + others().map(|it| it.document.len()).sum::<usize>();
        if others().count() >= MAX_ACTIVE || bytes > MAX_REGISTRY_BYTES {
            let full = format!(
                "does not fit: the registry is full at {MAX_ACTIVE} active policies or {MAX_REGISTRY_BYTES} bytes; retire some"
            );
            return Err(Problem::new("", full).into());
        }
        Ok(Some(GateEvent::Published(Box::new(published))))
    }

    /// Nothing, if it is retired already.
    pub(crate) fn retire(&self, id: &str) -> Result<Option<GateEvent>, GateError> {
        gate_ensure!(self.versions.contains_key(id), NotFound, "no policy {}", id);
        Ok(self.active.contains_key(id).then(|| GateEvent::Retired(id.to_owned())))
    }

    pub(crate) fn release(&self, authority_scope: &str) -> Result<Option<GateEvent>, GateError> {
        let key = authority_key(authority_scope);
        gate_ensure!(
            self.is_gated(&key),
            NotFound,
            "the authority scope {} is not gated",
            authority_scope
        );
        if let Some(holder) = self.claiming(&key) {
            let id = &holder.version.summary.policy_id;
            return Err(gate_error!(
                ScopeOverlap,
                "the active policy {} claims it; retire that, or publish a version that does not",
                id
            ));
        }
        Ok(Some(GateEvent::Released(key)))
    }

    fn all_active(&self) -> impl Iterator<Item = &Active> {
        self.active.values().map(AsRef::as_ref)
    }

    fn is_active(&self, id: &str, version: &str) -> bool {
        self.active.get(id).is_some_and(|it| it.version.summary.policy_version == version)
    }
}

impl Active {
    /// The policy, and what a decision records of where it came from.
    pub(crate) fn policy(&self) -> Result<(&Policy, PolicyOrigin), Refusal> {
        let summary = &self.version.summary;
        let unusable = || {
            refuse!(
                InternalError,
                "this release cannot evaluate the policy {}; publish a new version",
                summary.policy_id
            )
        };
        let compile = || {
            json::parse(&self.document)
                .ok()
                .and_then(|it| Policy::load(&it).ok())
                .ok_or_else(unusable)
        };
        let policy = self.compiled.get_or_init(compile).as_ref().map_err(Clone::clone)?;
        let publisher: Actor = summary.published.by.clone().ok_or_else(unusable)?;
        Ok((
            policy,
            PolicyOrigin {
                digest: summary.digest.clone(),
                publisher,
                window_seconds: policy.document().expires_after_seconds,
            },
        ))
    }

    fn check_apart(
        &self,
        scope: &PolicyScope,
        authority_scopes: &[String],
    ) -> Result<(), GateError> {
        let PolicyView { policy_id: id, scope: own, .. } = &self.version.summary;
        let meet = |(one, other): (&[String], &[String])| {
            let one: HashSet<_> = one.iter().map(String::as_str).collect();
            one.contains(PolicyScope::ANY)
                || other.iter().any(|it| it == PolicyScope::ANY || one.contains(it.as_str()))
        };
        if own.lists().into_iter().zip(scope.lists()).all(meet) {
            return Err(gate_error!(
                ScopeOverlap,
                "the active policy {} covers some of the same actions",
                id
            )
            .at("/scope"));
        }
        match authority_scopes
            .iter()
            .position(|it| self.authority_keys.contains(&authority_key(it)))
        {
            Some(index) => Err(gate_error!(
                ScopeOverlap,
                "the active policy {} claims that authority scope",
                id
            )
            .at(Pointer::new("/commitments/authorityScopes").join(index))),
            None => Ok(()),
        }
    }
}
