use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Utc,
    contract::{contract, require_when},
    scalar::*,
    words,
};
use crate::{Problems, json::whole};

/// What a policy answered about one action. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(title = "aruntime.policy-approval.v1", deny_unknown_fields, transform = approvals_if_required, transform = expiry_is_required)]
pub struct DecisionRecord {
    #[schemars(with = "Version")]
    pub contract_version: String,
    #[schemars(length(min = 1))]
    pub policy_id: String,
    #[schemars(length(min = 1))]
    pub policy_version: String,
    #[schemars(length(min = 1))]
    pub decision_id: String,
    pub scope: RecordScope,
    /// The minimized values that the rules saw.
    pub inputs: Map<String, Value>,
    pub decision: Verdict,
    #[schemars(with = "Vec<ReasonCode>", length(min = 1), extend("uniqueItems" = true))]
    pub reason_codes: Vec<String>,
    pub required_approvals: Vec<RequiredApproval>,
    /// One reference for each required role.
    #[schemars(with = "Vec<RoleRef>")]
    pub approval_authority: Vec<String>,
    #[schemars(with = "ZuluTime")]
    pub issued_utc: Utc,
    /// Later than `issuedUtc`. This server always sets it.
    #[schemars(with = "ZuluTimeOrNull")]
    pub expires_utc: Option<Utc>,
    pub override_policy: OverridePolicy,
    pub evidence: EvidencePolicy,
    pub redaction: Redaction,
    pub review_path: ReviewPath,
}

contract!(
    DecisionRecord,
    fn check(&self, problems: &mut Problems) {
        problems.require(
            self.expires_utc.is_none_or(|expiry| expiry > self.issued_utc),
            "/expiresUtc",
            "must be later than `issuedUtc`",
        );
        let required: std::collections::BTreeSet<_> =
            self.required_approvals.iter().map(RequiredApproval::authority).collect();
        let named = self.approval_authority.iter().cloned().collect();
        problems.require(
            required == named,
            "/approvalAuthority",
            "must name each role of `requiredApprovals`, and no other",
        );
    }
);

/// In this server's records, each list holds the action's own value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct RecordScope {
    pub task_types: Vec<String>,
    pub tenant_refs: Vec<String>,
    pub tool_refs: Vec<String>,
}

words! {
    /// Only `allow` permits by itself.
    pub enum Verdict {
        Allow = "allow",
        Deny = "deny",
        ApprovalRequired = "approval-required",
        Abstain = "abstain",
    }
}

/// Seats that holders of a role must fill, each by a different person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct RequiredApproval {
    #[schemars(with = "Name")]
    pub role: String,
    #[serde(deserialize_with = "whole")]
    #[schemars(range(min = 1, max = u32::MAX))]
    pub count: u32,
    /// The requester's person can never approve.
    pub separation_of_duties: bool,
}

impl RequiredApproval {
    pub fn authority(&self) -> String {
        format!("role:{}", self.role)
    }
}

/// Who may turn a denial, an abstention or a rejection into a permission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct OverridePolicy {
    pub allowed: bool,
    #[schemars(with = "Vec<RoleRef>")]
    pub authority_refs: Vec<String>,
    /// This server asks for a reason either way.
    pub requires_reason: bool,
}

impl OverridePolicy {
    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.authority_refs.iter().filter_map(|reference| reference.strip_prefix("role:"))
    }
}

impl Default for OverridePolicy {
    fn default() -> Self {
        Self { allowed: false, authority_refs: Vec::new(), requires_reason: true }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct EvidencePolicy {
    pub record_decision: bool,
    /// What each event of the evidence carries.
    pub required_fields: Vec<String>,
}

impl Default for EvidencePolicy {
    fn default() -> Self {
        Self {
            record_decision: true,
            required_fields: ["decisionId", "reasonCodes", "decisionUtc"].map(String::from).into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Redaction {
    /// The names of the rules under which parameters are redacted.
    pub rules: Vec<String>,
}

/// Where a review waits, and for how long.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct ReviewPath {
    pub available: bool,
    pub destination: String,
    #[serde(deserialize_with = "whole")]
    #[schemars(range(max = u32::MAX))]
    pub sla_seconds: u32,
}

pub(super) fn approvals_if_required(schema: &mut Schema) {
    let then = json!({ "required": ["requiredApprovals"], "properties": { "requiredApprovals": { "minItems": 1 } } });
    require_when(schema, "decision", Verdict::ApprovalRequired.as_str(), then);
}

/// It may be null, but not absent.
fn expiry_is_required(schema: &mut Schema) {
    if let Some(Value::Array(required)) = schema.get_mut("required")
        && !required.iter().any(|name| name == "expiresUtc")
    {
        required.push("expiresUtc".into());
    }
}
