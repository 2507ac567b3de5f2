//! Making a decision: from a question and a policy to all that the answer is bound to.

use std::collections::BTreeMap;

use macp_types::{
    Problems, Timestamp,
    gate::{
        Action, CONTRACT_VERSION, DecisionRecord, EvidencePolicy, OnAbstain, OverridePolicy,
        PolicyDocument, PolicyOrigin, RecordScope, Redaction, RequiredApproval, ReviewPath,
        SessionBinding, Terms, Utc, Verdict,
    },
};
use serde_json::Map;

use super::{
    Caller, Decision, Edition, Entry, KeyedHash, Policy, Ruling, action, decision::new_review,
    policy::Evaluation,
};

/// Answers when no policy is in scope.
pub(super) const DEFAULT_POLICY_ID: &str = "default-abstain";
const DEFAULT_POLICY_VERSION: &str = "1";
const DEFAULT_WINDOW_SECONDS: u32 = 900;

/// Whether an action may run.
pub struct Question<'a> {
    pub decision_id: &'a str,
    pub action: &'a Action,
    pub requester: Caller<'a>,
    pub session: Option<SessionBinding>,
    pub now: Timestamp,
}

impl Question<'_> {
    /// The decision and the entries that make it, under the policy in scope if there is one.
    pub fn answer(
        self,
        policy: Option<(&Policy, PolicyOrigin)>,
        key: &dyn KeyedHash,
    ) -> Result<(Decision, Vec<Entry>), Problems> {
        let (policy, origin) = policy.unzip();
        let document = policy.map(Policy::document);
        let Evaluation { shown, inputs, ruling } = match policy {
            Some(policy) => policy.evaluate(self.action, self.requester.roles, key)?,
            // Nothing says which parameters are secret, so none is kept.
            None => Evaluation {
                shown: action::with_parameters(self.action, Map::new()),
                inputs: Map::new(),
                ruling: no_policy(),
            },
        };
        let declared = document.iter().flat_map(|document| &document.parameters);
        let numbers: BTreeMap<_, _> = declared
            .filter(|(_, declared)| declared.kind.is_number())
            .map(|(name, declared)| (name.clone(), declared.kind))
            .collect();
        let record = record(document, self.decision_id, &shown, inputs, ruling, self.now);
        let reviewer_roles =
            document.map(|document| document.reviewer_roles.clone()).unwrap_or_default();
        let approvers = record.required_approvals.iter().map(|approval| approval.role.as_str());
        let overriders = record.override_policy.roles().filter(|_| record.override_policy.allowed);
        let reader_roles =
            approvers.chain(overriders).map(String::from).chain(reviewer_roles.clone()).collect();

        let reviewed = record.decision == Verdict::Abstain
            && document.is_some_and(|document| document.on_abstain == OnAbstain::Review);
        let review = reviewed.then(|| new_review(&record, "the policy abstained", self.now));
        let mut terms = Terms {
            fingerprint: Edition::fingerprint(&action::fingerprint(self.action, &numbers, key)?),
            record,
            action: shown,
            numbers,
            action_digest: String::new(),
            requester: self.requester.actor.clone(),
            requester_roles: self.requester.roles.to_vec(),
            policy: origin,
            reader_roles,
            reviewer_roles,
            session: self.session,
            overrides: None,
        };
        terms.action_digest = terms.digest();
        Ok(Decision::begin(terms, self.requester.actor, review))
    }
}

pub(super) fn no_policy() -> Ruling {
    Ruling::abstain("no-applicable-policy")
}

pub(super) fn record(
    policy: Option<&PolicyDocument>,
    decision_id: &str,
    action: &Action,
    inputs: Map<String, serde_json::Value>,
    ruling: Ruling,
    now: Timestamp,
) -> DecisionRecord {
    let window = policy.map_or(DEFAULT_WINDOW_SECONDS, |document| document.expires_after_seconds);
    DecisionRecord {
        contract_version: CONTRACT_VERSION.to_owned(),
        policy_id: policy.map_or(DEFAULT_POLICY_ID, |document| &document.policy_id).to_owned(),
        policy_version: policy
            .map_or(DEFAULT_POLICY_VERSION, |document| &document.policy_version)
            .to_owned(),
        decision_id: decision_id.to_owned(),
        scope: RecordScope {
            task_types: vec![action.task_type.clone()],
            tenant_refs: vec![action.tenant_ref.clone()],
            tool_refs: vec![action.tool_ref.clone()],
        },
        inputs,
        decision: ruling.verdict,
        reason_codes: ruling.reason_codes,
        approval_authority: ruling
            .required_approvals
            .iter()
            .map(RequiredApproval::authority)
            .collect(),
        required_approvals: ruling.required_approvals,
        issued_utc: Utc(now),
        expires_utc: Some(Utc(now.plus(i64::from(window) * 1000))),
        override_policy: policy
            .map_or_else(OverridePolicy::default, |document| document.override_policy.clone()),
        evidence: policy.map_or_else(EvidencePolicy::default, |document| document.evidence.clone()),
        redaction: policy.map_or_else(Redaction::default, |document| document.redaction.clone()),
        review_path: policy
            .map_or_else(ReviewPath::default, |document| document.review_path.clone()),
    }
}
