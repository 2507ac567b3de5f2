//! Making a decision: from a question and a policy to all that the answer is bound to.

use std::collections::{BTreeMap, BTreeSet};

use macp_types::{
    Problems, Timestamp,
    gate::{
        Action, Addendum, Answer, CONTRACT_VERSION, DecisionRecord, Deputies, EvidencePolicy,
        OnAbstain, OverridePolicy, PolicyDocument, PolicyOrigin, RecordScope, Redaction,
        RequiredApproval, ReviewPath, SessionBinding, Terms, Totals, Utc, Verdict, WouldBe,
    },
};
use serde_json::Map;

use super::{
    Caller, Circumstances, Decision, Edition, Entry, KeyedHash, Policy, Ruling,
    decision::new_review,
    parameters::{Declarations, Fingerprint, Numbers, Redacted, redaction_hash, with_parameters},
    policy::Evaluation,
    temporary::{DEFAULT_FORGET_AFTER_SECONDS, TemporaryValues},
    tool_call::TOOL_CHANGED,
};

/// Answers when no policy is in scope.
pub(super) const DEFAULT_POLICY_ID: &str = "default-abstain";
const DEFAULT_POLICY_VERSION: &str = "1";
const DEFAULT_WINDOW_SECONDS: u32 = 900;

/// Whether an action may run.
pub struct Question<'a> {
    pub decision_id: &'a str,
    pub action: &'a Action,
    pub justification: Option<&'a str>,
    /// For a call through the gateway: the digest of the tool's definition.
    pub tool_definition: Option<&'a str>,
    pub requester: Caller<'a>,
    pub session: Option<SessionBinding>,
    pub now: Timestamp,
    /// Those of the policy's [counts](Policy::counts).
    pub totals: Totals,
}

/// A new decision.
#[derive(Clone, Debug)]
pub struct Made {
    pub decision: Decision,
    pub entries: Vec<Entry>,
    /// What the store must keep beside the log, until the decision forgets it.
    pub temporary: Option<String>,
}

impl Question<'_> {
    /// The decision, under the policy in scope if there is one.
    pub fn answer(
        self,
        policy: Option<(&Policy, PolicyOrigin)>,
        key: &dyn KeyedHash,
    ) -> Result<Made, Problems> {
        let (policy, origin) = policy.unzip();
        let (document, action) = (policy.map(Policy::document), self.action);
        let observes = document.is_some_and(|document| !document.enforcement.enforces());
        let circumstances = Circumstances {
            roles: self.requester.roles,
            now: Some(self.now),
            totals: &self.totals,
        };
        // The policy's declarations describe another tool, so they say nothing of this one's arguments.
        let is_changed =
            policy.is_some_and(|policy| policy.is_changed(&action.tool_ref, self.tool_definition));
        let judge = policy.filter(|_| !is_changed);
        let evaluation = match judge.map(|policy| policy.evaluate(action, circumstances, key)) {
            Some(Err(_)) if observes => None,
            evaluation => evaluation.transpose()?,
        };
        let numbers = document
            .filter(|_| evaluation.is_some())
            .map(|document| Numbers::of(Declarations::of(document, &action.tool_ref)))
            .unwrap_or_default();
        let fingerprint = Fingerprint::new(action, &numbers.top, &numbers.nested, key);
        if !observes {
            fingerprint.problems.or(())?;
        }
        let (Redacted { shown, temporary }, inputs, ruling) = match evaluation {
            Some(Evaluation { redacted, inputs, ruling }) => (redacted, inputs, Some(ruling)),
            // Nothing says which parameters are secret, so none is kept.
            None => {
                let shown = with_parameters(action, Map::new());
                let ruling = is_changed.then(|| Ruling::abstain(TOOL_CHANGED));
                (Redacted { shown, temporary: BTreeMap::new() }, Map::new(), ruling)
            }
        };
        let (record, reader_roles, mut addendum) =
            derive(policy, self.decision_id, &shown, inputs, ruling, self.now);

        let justification = self.justification.filter(|text| !text.is_empty()).map(String::from);
        addendum.justification = (justification.as_deref())
            .map(|text| redaction_hash(&action.tenant_ref, &text.into(), key));
        let decision_id = self.decision_id.to_owned();
        let temporary =
            TemporaryValues { decision_id, parameters: temporary, justification }.to_text();
        addendum.temporary = temporary.as_deref().map(|text| TemporaryValues::hash(text, key));
        addendum.forget_utc = temporary.is_some().then(|| forget_utc(document, self.now));
        addendum.numbers = numbers.nested;
        addendum.tallies = if is_changed { Totals::new() } else { self.totals };
        addendum.tool_definition = self.tool_definition.map(String::from);

        let reviewed = record.decision == Verdict::Abstain
            && document.is_some_and(|document| document.on_abstain == OnAbstain::Review);
        let review = reviewed.then(|| new_review(&record, "the policy abstained", self.now));
        let mut terms = Terms {
            fingerprint: Edition::fingerprint(&fingerprint.hash),
            record,
            action: shown,
            numbers: numbers.top,
            action_digest: String::new(),
            requester: self.requester.actor.clone(),
            requester_roles: self.requester.roles.to_vec(),
            policy: origin,
            reader_roles,
            reviewer_roles: document
                .map(|document| document.reviewer_roles.clone())
                .unwrap_or_default(),
            session: self.session,
            overrides: None,
        };
        terms.action_digest = terms.digest();
        let (decision, entries) = Decision::begin(terms, addendum, self.requester.actor, review);
        Ok(Made { decision, entries, temporary })
    }
}

/// All that follows from a policy and its rules' answer: the record, the roles that read it, and
/// part of the addendum. There is no `ruling` without a policy, or for parameters that are invalid.
pub(super) fn derive(
    policy: Option<&Policy>,
    decision_id: &str,
    action: &Action,
    inputs: Map<String, serde_json::Value>,
    ruling: Option<Ruling>,
    now: Timestamp,
) -> (DecisionRecord, BTreeSet<String>, Addendum) {
    let mut addendum = Addendum::default();
    let Some(policy) = policy else {
        return (
            record(None, decision_id, action, inputs, no_policy(), now),
            BTreeSet::new(),
            addendum,
        );
    };
    let document = policy.document();
    let overriders = document.override_policy.roles().filter(|_| document.override_policy.allowed);
    let seats = ruling.iter().flat_map(|ruling| &ruling.required_approvals);
    let approvers = seats.map(|seats| seats.role.as_str());
    let reader_roles = approvers
        .chain(overriders)
        .map(String::from)
        .chain(document.reviewer_roles.clone())
        .collect();
    addendum.deputies = deputies(document, &reader_roles);
    addendum.would_be = (!document.enforcement.enforces()).then(|| match &ruling {
        Some(ruling) => WouldBe::new(ruling.verdict.into(), ruling.reason_codes.clone()),
        None => WouldBe::new(Answer::Invalid, vec!["invalid-parameters".to_owned()]),
    });
    let ruling = policy.enforced(ruling.unwrap_or_else(no_policy));
    let reminder =
        document.remind_after_seconds.filter(|_| ruling.verdict == Verdict::ApprovalRequired);
    addendum.remind_utc = reminder.map(|seconds| after(now, seconds));
    (record(Some(document), decision_id, action, inputs, ruling, now), reader_roles, addendum)
}

/// The deputies of those `roles` that have any.
pub(super) fn deputies(document: &PolicyDocument, roles: &BTreeSet<String>) -> Deputies {
    let mut deputies = document.deputies.clone();
    deputies.retain(|role, _| roles.contains(role));
    deputies
}

pub(super) fn forget_utc(policy: Option<&PolicyDocument>, now: Timestamp) -> Utc {
    let seconds = policy.and_then(|document| document.forget_after_seconds);
    after(now, seconds.unwrap_or(DEFAULT_FORGET_AFTER_SECONDS))
}

fn after(now: Timestamp, seconds: u32) -> Utc {
    Utc(now.plus(i64::from(seconds) * 1000))
}

fn no_policy() -> Ruling {
    Ruling::abstain("no-applicable-policy")
}

fn record(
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
        expires_utc: Some(after(now, window)),
        override_policy: policy
            .map_or_else(OverridePolicy::default, |document| document.override_policy.clone()),
        evidence: policy.map_or_else(EvidencePolicy::default, |document| document.evidence.clone()),
        redaction: policy.map_or_else(Redaction::default, |document| document.redaction.clone()),
        review_path: policy
            .map_or_else(ReviewPath::default, |document| document.review_path.clone()),
    }
}
