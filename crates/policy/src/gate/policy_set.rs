//! The published policies: which one governs an action, and which versions are superseded.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, OnceLock},
};

use macp_types::{
    Pointer, Problem, Refusal, Timestamp,
    gate::{Action, Actor, Deed, GateError, PolicyOrigin, PolicyScope, PolicyView, Terms, Utc},
    gate_ensure, gate_error, json, refuse,
};
use prost::Message;

use super::{
    Policy, Publication, authority_key,
    scope::{self, Named},
};

/// Each decision looks through all active policies.
const MAX_ACTIVE: usize = 1000;
/// Bounds the memory of the registry: active documents, and a summary of every version.
const MAX_REGISTRY_BYTES: usize = 64 * 1024 * 1024;

/// A publication as the store holds it, so its tags never change. It repeats from the document what
/// a [`PolicySet`] needs, so that start-up parses none.
#[derive(Clone, PartialEq, Message)]
pub struct Published {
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
pub struct PolicySet {
    /// By id, the oldest first.
    versions: BTreeMap<String, Vec<Arc<PolicyVersion>>>,
    active: BTreeMap<String, Arc<ActivePolicy>>,
    /// Every authority scope that a policy has claimed and nobody has released, by its key.
    gated: BTreeSet<String>,
    summary_bytes: usize,
}

#[derive(Debug)]
pub struct PolicyVersion {
    /// Without its document, and not marked as active.
    pub summary: PolicyView,
    /// Where the registry's stream holds the document.
    pub position: u64,
    meaning: String,
}

#[derive(Debug)]
pub struct ActivePolicy {
    pub version: Arc<PolicyVersion>,
    authority_keys: HashSet<String>,
    document: String,
    /// Made at the first use.
    compiled: OnceLock<Result<Policy, Refusal>>,
}

impl From<&Publication> for Published {
    fn from(publication: &Publication) -> Self {
        let document = publication.policy.document();
        Self {
            policy_id: document.policy_id.clone(),
            policy_version: document.policy_version.clone(),
            digest: publication.digest(),
            meaning: publication.meaning(),
            task_types: document.scope.task_types.clone(),
            tenant_refs: document.scope.tenant_refs.clone(),
            tool_refs: document.scope.tool_refs.clone(),
            authority_scopes: document.commitments.authority_scopes.clone(),
            document: publication.document.to_string(),
        }
    }
}

impl Published {
    fn scope(&self) -> PolicyScope {
        let mut scope = PolicyScope::default();
        scope.task_types.clone_from(&self.task_types);
        scope.tenant_refs.clone_from(&self.tenant_refs);
        scope.tool_refs.clone_from(&self.tool_refs);
        scope
    }
}

impl PolicySet {
    /// Folds in the publication that the log holds at `position`.
    pub fn add(&mut self, published: &Published, by: Option<Actor>, at: Timestamp, position: u64) {
        self.summary_bytes += 512 + published.encoded_len() - published.document.len();
        let Published { policy_id, policy_version, digest, meaning, document, .. } =
            published.clone();
        let authority_keys: HashSet<_> =
            published.authority_scopes.iter().map(|scope| authority_key(scope)).collect();
        self.gated.extend(authority_keys.iter().cloned());
        let deed = Deed { by, utc: Utc(at), roles: Vec::new(), reason: String::new() };
        let mut summary = PolicyView::new(policy_id.clone(), policy_version, digest, deed);
        summary.scope = published.scope();
        summary.authority_scopes.clone_from(&published.authority_scopes);
        let version = Arc::new(PolicyVersion { summary, position, meaning });
        self.versions.entry(policy_id.clone()).or_default().push(version.clone());
        let active = ActivePolicy { version, authority_keys, document, compiled: OnceLock::new() };
        self.active.insert(policy_id, Arc::new(active));
    }

    /// Folds in a retirement.
    pub fn retire(&mut self, id: &str) {
        self.active.remove(id);
    }

    /// Folds in the release of an authority scope.
    pub fn release(&mut self, authority_key: &str) {
        self.gated.remove(authority_key);
    }

    pub fn active(&self) -> impl Iterator<Item = &Arc<ActivePolicy>> {
        self.active.values()
    }

    /// The one active policy whose scope holds `action`.
    pub fn governing(&self, action: &Action) -> Option<&Arc<ActivePolicy>> {
        self.active().find(|active| active.version.summary.scope.covers(action))
    }

    /// Whether a lenient reader could take `subject` for an action that an active policy governs.
    pub(super) fn may_govern(&self, subject: &[u8]) -> bool {
        let named = LazyCell::new(|| Named::in_subject(subject));
        self.active().any(|active| named.is_in(&active.version.summary.scope))
    }

    pub(super) fn is_gated(&self, authority_key: &str) -> bool {
        self.gated.contains(authority_key)
    }

    pub(super) fn claiming(&self, authority_key: &str) -> Option<&Arc<ActivePolicy>> {
        self.active().find(|active| active.authority_keys.contains(authority_key))
    }

    /// Authority scopes that are gated although no active policy claims them.
    pub fn orphaned(&self) -> Vec<String> {
        self.gated.iter().filter(|key| self.claiming(key).is_none()).cloned().collect()
    }

    /// Whether the version that a decision was made under is no longer the active one.
    pub fn supersedes(&self, terms: &Terms) -> bool {
        terms.policy.is_some()
            && !self.is_active(&terms.record.policy_id, &terms.record.policy_version)
    }

    /// The oldest first.
    pub fn versions(&self, id: &str) -> &[Arc<PolicyVersion>] {
        self.versions.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn version(&self, id: &str, version: &str) -> Option<&Arc<PolicyVersion>> {
        self.versions(id).iter().rfind(|known| known.summary.policy_version == version)
    }

    /// The last version of each policy, by id.
    pub fn latest(&self) -> impl Iterator<Item = &Arc<PolicyVersion>> {
        self.versions.values().filter_map(|versions| versions.last())
    }

    pub fn view(&self, version: &PolicyVersion) -> PolicyView {
        let mut view = version.summary.clone();
        view.active = self.is_active(&view.policy_id, &view.policy_version);
        view
    }

    /// Judges a publication, and says whether it is new. One that is not changes nothing.
    pub fn check_publication(&self, published: &Published) -> Result<bool, GateError> {
        let (id, version) = (&published.policy_id, &published.policy_version);
        if let Some(known) = self.version(id, version) {
            let differs = || {
                gate_error!(
                    PolicyVersionExists,
                    "version {} of {} has other content; choose a new version",
                    version,
                    id
                )
            };
            return if known.meaning == published.meaning {
                Ok(false)
            } else {
                Err(differs().at("/policyVersion"))
            };
        }
        let others = || self.active().filter(|active| active.version.summary.policy_id != *id);
        let scope = published.scope();
        for other in others() {
            other.check_apart(&scope, &published.authority_scopes)?;
        }
        let bytes = self.summary_bytes
            + published.encoded_len()
            + others().map(|active| active.document.len()).sum::<usize>();
        if others().count() >= MAX_ACTIVE || bytes > MAX_REGISTRY_BYTES {
            let full = format!(
                "does not fit: the registry is full at {MAX_ACTIVE} active policies or {MAX_REGISTRY_BYTES} bytes; retire some"
            );
            return Err(Problem::new("", full).into());
        }
        Ok(true)
    }

    /// Judges a retirement, and says whether the policy is still active.
    pub fn check_retirement(&self, id: &str) -> Result<bool, GateError> {
        gate_ensure!(self.versions.contains_key(id), NotFound, "no policy {}", id);
        Ok(self.active.contains_key(id))
    }

    /// Judges the release of an authority scope, and returns its key.
    pub fn check_release(&self, authority_scope: &str) -> Result<String, GateError> {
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
        Ok(key)
    }

    fn is_active(&self, id: &str, version: &str) -> bool {
        self.active.get(id).is_some_and(|active| active.version.summary.policy_version == version)
    }
}

impl ActivePolicy {
    /// The size of the document that [`compiled`](Self::compiled) has yet to compile.
    pub fn uncompiled_bytes(&self) -> usize {
        if self.compiled.get().is_some() { 0 } else { self.document.len() }
    }

    /// The policy, and what a decision records of where it came from. The first call compiles it.
    pub fn compiled(&self) -> Result<(&Policy, PolicyOrigin), Refusal> {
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
                .and_then(|document| Policy::load(&document).ok())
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
        if scope::overlap(own, scope) {
            return Err(gate_error!(
                ScopeOverlap,
                "the active policy {} covers some of the same actions",
                id
            )
            .at("/scope"));
        }
        match authority_scopes
            .iter()
            .position(|scope| self.authority_keys.contains(&authority_key(scope)))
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
