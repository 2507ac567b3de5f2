//! The published policies: which one governs an action, and which versions are superseded.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, OnceLock},
};

use macp_types::{
    Problem, Timestamp,
    gate::{Action, Actor, DecisionEvent, Deed, GateError, PolicyView},
    gate_ensure, gate_error,
};
use prost::Message;

use super::{ActivePolicy, Decision, Halts, PolicyVersion, Published, authority_key, scope::Named};

/// Each decision looks through all active policies.
const MAX_ACTIVE: usize = 1000;
/// Bounds the memory of the registry: active documents, and a summary of every version.
const MAX_REGISTRY_BYTES: usize = 64 * 1024 * 1024;

/// What a change to the policies or the halts calls for in an open decision.
pub enum Consequence<'a> {
    Record(DecisionEvent),
    /// This version may keep it open. See [`Decision::keep_under`].
    Reconsider(&'a Arc<ActivePolicy>),
}

#[derive(Clone, Debug, Default)]
pub struct PolicySet {
    /// They share the policies' stream, so whatever relies on a policy asserts them too.
    pub halts: Halts,
    /// By id, the oldest first.
    versions: BTreeMap<String, Vec<Arc<PolicyVersion>>>,
    active: BTreeMap<String, Arc<ActivePolicy>>,
    /// Every authority scope that a policy has claimed and nobody has released, by its key.
    gated: BTreeSet<String>,
    /// By the position of the version that was retired.
    retirements: BTreeMap<u64, Deed>,
    summary_bytes: usize,
}

impl PolicySet {
    /// Folds in the publication that the log holds at `position`.
    pub fn add(&mut self, published: &Published, by: Option<Actor>, at: Timestamp, position: u64) {
        self.summary_bytes += 512 + published.encoded_len() - published.document.len();
        let Published { policy_id, meaning, document, .. } = published.clone();
        let authority_keys: HashSet<_> =
            published.authority_scopes.iter().map(|scope| authority_key(scope)).collect();
        self.gated.extend(authority_keys.iter().cloned());
        let keeps_open = published.keep_open && self.active.contains_key(&policy_id);
        let version = Arc::new(PolicyVersion {
            summary: published.summary(by, at),
            position,
            meaning,
            keeps_open,
        });
        self.versions.entry(policy_id.clone()).or_default().push(version.clone());
        let active = ActivePolicy { version, authority_keys, document, compiled: OnceLock::new() };
        self.active.insert(policy_id, Arc::new(active));
    }

    /// Folds in a retirement.
    pub fn retire(&mut self, id: &str) {
        self.active.remove(id);
    }

    /// The same, and remembers who did that and when.
    pub fn retire_as(&mut self, id: &str, deed: Deed) {
        self.retirements.extend(self.active.get(id).map(|active| (active.version.position, deed)));
        self.retire(id);
    }

    /// Folds in the release of an authority scope.
    pub fn release(&mut self, authority_key: &str) {
        self.gated.remove(authority_key);
    }

    pub fn active(&self) -> impl Iterator<Item = &Arc<ActivePolicy>> {
        self.active.values()
    }

    pub fn active_version(&self, id: &str) -> Option<&Arc<ActivePolicy>> {
        self.active.get(id)
    }

    /// The one active policy whose scope holds `action`.
    pub fn governing(&self, action: &Action) -> Option<&Arc<ActivePolicy>> {
        self.active().find(|active| active.version.summary.scope.covers(action))
    }

    /// Whether a lenient reader could take `subject` for an action that an active policy governs, of those that `count`.
    pub(super) fn may_govern(
        &self,
        subject: &[u8],
        counts: impl Fn(&ActivePolicy) -> bool,
    ) -> bool {
        let named = LazyCell::new(|| Named::in_subject(subject));
        self.active().any(|active| counts(active) && named.is_in(&active.version.summary.scope))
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

    /// Whether the version that a decision was made or kept under is no longer the active one.
    pub fn supersedes(&self, decision: &Decision) -> bool {
        let terms = decision.terms();
        terms.policy.is_some()
            && !decision
                .version()
                .is_some_and(|(version, _)| self.is_active(&terms.record.policy_id, version))
    }

    /// What must be recorded in a decision before anything else is judged.
    pub fn consequence_for(&self, decision: &Decision) -> Option<Consequence<'_>> {
        let terms = decision.terms();
        if !decision.status().is_open() {
            return None;
        }
        if let Some(halt) = self.halts.cancelling(&terms.action, &terms.requester) {
            let reason = format!("{} cancelled it: {}", halt.halt_id, halt.reason);
            return Some(Consequence::Record(DecisionEvent::Cancelled { reason }));
        }
        let (version, _) = decision.version().filter(|_| self.supersedes(decision))?;
        let id = &terms.record.policy_id;
        let mut later = self
            .versions(id)
            .iter()
            .rev()
            .take_while(|known| known.summary.policy_version != version);
        Some(match self.active.get(id) {
            Some(active) if later.all(|known| known.keeps_open) => Consequence::Reconsider(active),
            _ => Consequence::Record(DecisionEvent::Superseded),
        })
    }

    /// Every version that is not the active one.
    pub fn inactive(&self) -> impl Iterator<Item = &Arc<PolicyVersion>> {
        let all = self.versions.values().flatten();
        all.filter(|known| !self.is_active(&known.summary.policy_id, &known.summary.policy_version))
    }

    /// How many [`inactive`](Self::inactive) gives. It only ever grows.
    pub fn inactive_count(&self) -> usize {
        self.versions.values().map(Vec::len).sum::<usize>() - self.active.len()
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
        view.retired = self.retirements.get(&version.position).cloned();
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
