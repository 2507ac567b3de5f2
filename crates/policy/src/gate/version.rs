//! One published version of a policy: as the store holds it, and as a node keeps it.

use super::{
    Policy, Publication, authority_key,
    scope::{self},
};
use macp_types::{
    Pointer, Refusal, Timestamp,
    gate::{Actor, Deed, Enforcement, GateError, PolicyOrigin, PolicyScope, PolicyView, Utc},
    gate_error, json, refuse,
};
use prost::Message;
use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

/// A publication as the store holds it, so its tags never change. It repeats from the document what
/// a [`PolicySet`](super::PolicySet) needs, so that start-up parses none.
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
    /// `enforcement: observe`.
    #[prost(bool, tag = 10)]
    pub observes: bool,
    /// Open decisions that this version answers alike stay usable.
    #[prost(bool, tag = 11)]
    pub keep_open: bool,
}

#[derive(Debug)]
pub struct PolicyVersion {
    /// Without its document, and not marked as active.
    pub summary: PolicyView,
    /// Where the registry's stream holds the document.
    pub position: u64,
    pub(super) meaning: String,
    /// It was published with `keepOpen`, in the place of an active version.
    pub(super) keeps_open: bool,
}

#[derive(Debug)]
pub struct ActivePolicy {
    pub version: Arc<PolicyVersion>,
    pub(super) authority_keys: HashSet<String>,
    pub(super) document: String,
    /// Made at the first use.
    pub(super) compiled: OnceLock<Result<Arc<Policy>, Refusal>>,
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
            observes: !document.enforcement.enforces(),
            keep_open: false,
        }
    }
}

impl Published {
    /// Without its document, and not marked as active.
    pub fn summary(&self, by: Option<Actor>, at: Timestamp) -> PolicyView {
        let deed = Deed { by, utc: Utc(at), roles: Vec::new(), reason: String::new() };
        let mut summary = PolicyView::new(
            self.policy_id.clone(),
            self.policy_version.clone(),
            self.digest.clone(),
            deed,
        );
        summary.scope = self.scope();
        summary.authority_scopes.clone_from(&self.authority_scopes);
        summary.enforcement =
            if self.observes { Enforcement::Observe } else { Enforcement::Enforce };
        summary
    }
    pub(super) fn scope(&self) -> PolicyScope {
        let mut scope = PolicyScope::default();
        scope.task_types.clone_from(&self.task_types);
        scope.tenant_refs.clone_from(&self.tenant_refs);
        scope.tool_refs.clone_from(&self.tool_refs);
        scope
    }
}

impl PolicyVersion {
    /// `document` is this version's.
    pub fn compile(&self, document: &serde_json::Value) -> Result<Arc<Policy>, Refusal> {
        Policy::load(document).map(Arc::new).map_err(|_| self.unusable())
    }

    /// What a decision records of where `policy`, which is this version, came from.
    pub fn origin(&self, policy: &Policy) -> Result<PolicyOrigin, Refusal> {
        let publisher = self.summary.published.by.clone().ok_or_else(|| self.unusable())?;
        Ok(policy.origin(self.summary.digest.clone(), publisher))
    }

    fn unusable(&self) -> Refusal {
        refuse!(
            InternalError,
            "this release cannot evaluate the policy {}; publish a new version",
            self.summary.policy_id
        )
    }
}

impl ActivePolicy {
    /// The size of the document that [`compiled`](Self::compiled) has yet to compile.
    pub fn uncompiled_bytes(&self) -> usize {
        if self.compiled.get().is_some() { 0 } else { self.document.len() }
    }

    /// The first call compiles it.
    pub fn compiled(&self) -> Result<&Arc<Policy>, Refusal> {
        let compile = || self.version.compile(&json::parse(&self.document).unwrap_or_default());
        self.compiled.get_or_init(compile).as_ref().map_err(Clone::clone)
    }

    pub(super) fn enforces(&self) -> bool {
        self.version.summary.enforcement.enforces()
    }

    pub(super) fn check_apart(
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
