//! A gate policy, as its author writes it. Publication checks more than its schema can state.

mod input;
mod parameter;
mod written;

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use input::*;
pub use parameter::*;
use written::WrittenTest;

use super::{
    Action, Answer, Decimal, Deputies, EvidencePolicy, OverridePolicy, Redaction, RequiredApproval,
    ReviewPath, Utc, Verdict, contract::contract, record::approvals_if_required, scalar::*, words,
};
use crate::json::{some_whole, whole};

/// Decides which actions in its scope may run, and who must approve them first.
// A hash of its serialized form is stored, so a new field at any depth needs `skip_serializing_if`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct PolicyDocument {
    /// For editors. It is no part of the policy.
    #[serde(rename = "$schema", default, skip_serializing)]
    pub schema: String,
    #[schemars(with = "Name")]
    pub policy_id: String,
    /// Once published, a version never changes.
    #[schemars(with = "Name")]
    pub policy_version: String,
    pub scope: PolicyScope,
    #[serde(default)]
    pub commitments: Commitments,
    #[serde(default, skip_serializing_if = "Enforcement::enforces")]
    pub enforcement: Enforcement,
    /// The parameters of every tool.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 256, "propertyNames" = { "minLength": 1, "maxLength": 256 }))]
    pub parameters: BTreeMap<String, Parameter>,
    /// Further parameters, for each of the scope's `toolRefs` that has its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1000))]
    pub tools: BTreeMap<String, Tool>,
    /// All that the rules see.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 256, "propertyNames" = { "minLength": 1, "maxLength": 256 }))]
    pub inputs: BTreeMap<String, Input>,
    #[schemars(length(max = 1000))]
    pub rules: Vec<Rule>,
    #[serde(default)]
    pub on_abstain: OnAbstain,
    /// How long a decision can be approved and redeemed. At most a year.
    #[serde(deserialize_with = "whole")]
    #[schemars(range(min = 1, max = 31_622_400))]
    pub expires_after_seconds: u32,
    /// When approvers are reminded of a decision that is still pending.
    #[serde(default, deserialize_with = "some_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 31_622_400))]
    pub remind_after_seconds: Option<u32>,
    /// How long `temporary` values and justifications are kept: 30 days if absent, and at most ten years.
    #[serde(default, deserialize_with = "some_whole", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 316_224_000))]
    pub forget_after_seconds: Option<u32>,
    /// For each role, the roles that read what it reads and fill its seats.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Roles>", extend("maxProperties" = 256))]
    pub deputies: Deputies,
    #[serde(default)]
    pub override_policy: OverridePolicy,
    #[serde(default)]
    pub evidence: EvidencePolicy,
    #[serde(default)]
    pub redaction: Redaction,
    #[serde(default)]
    pub review_path: ReviewPath,
    /// Who closes reviews.
    #[serde(default)]
    #[schemars(with = "Vec<Name>", length(max = 32))]
    pub reviewer_roles: Vec<String>,
    /// Run at publication.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub tests: Vec<PolicyTest>,
}

contract!(PolicyDocument);

/// The actions that a policy governs. `*` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct PolicyScope {
    #[schemars(with = "Vec<Name>", length(min = 1))]
    pub task_types: Vec<String>,
    #[schemars(with = "Vec<Name>", length(min = 1))]
    pub tenant_refs: Vec<String>,
    #[schemars(with = "Vec<Name>", length(min = 1))]
    pub tool_refs: Vec<String>,
}

impl PolicyScope {
    pub const ANY: &str = "*";

    /// Task types, tenants and tools.
    pub fn lists(&self) -> [&[String]; 3] {
        [&self.task_types, &self.tenant_refs, &self.tool_refs]
    }

    pub fn covers(&self, action: &Action) -> bool {
        let values = [&action.task_type, &action.tenant_ref, &action.tool_ref];
        self.lists().iter().zip(values).all(|(list, value)| Self::matches(list, value))
    }

    /// Whether a list of task types, tenants or tools names `value`, itself or by `*`.
    pub fn matches(list: &[String], value: &str) -> bool {
        list.iter().any(|name| name == Self::ANY || name == value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Commitments {
    /// A positive Commitment that claims one of these, in any letter case, passes through this policy.
    #[schemars(with = "Vec<Name>", length(max = 256))]
    pub authority_scopes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields, transform = approvals_if_required, transform = rules_do_not_abstain)]
#[non_exhaustive]
pub struct Rule {
    #[schemars(with = "Name")]
    pub id: String,
    /// One Cedar expression over `context`, which holds the inputs.
    #[schemars(length(min = 1, max = 8192))]
    pub when: String,
    pub decision: Verdict,
    #[schemars(with = "Vec<ReasonCode>", length(min = 1, max = 32))]
    pub reason_codes: Vec<String>,
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub required_approvals: Vec<RequiredApproval>,
}

fn rules_do_not_abstain(schema: &mut Schema) {
    if let Some(decision) = schema.pointer_mut("/properties/decision") {
        *decision = json!({ "enum": [Verdict::Allow, Verdict::Deny, Verdict::ApprovalRequired] });
    }
}

words! {
    /// An abstention never permits. With `review`, it also opens a review.
    #[derive(Default)]
    pub enum OnAbstain {
        #[default]
        Deny = "deny",
        Review = "review",
    }
}

words! {
    /// With `observe`, every action is allowed, and its decision says what the answer would be.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Enforcement {
        #[default]
        Enforce = "enforce",
        Observe = "observe",
    }
}

impl Enforcement {
    pub fn enforces(&self) -> bool {
        *self == Self::Enforce
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "WrittenTest", into = "WrittenTest")]
#[schemars(with = "WrittenTest")]
#[non_exhaustive]
pub struct PolicyTest {
    pub name: String,
    /// The first of the scope's, if absent. So are the next two.
    pub task_type: Option<String>,
    pub tenant_ref: Option<String>,
    pub tool_ref: Option<String>,
    /// The caller's.
    pub roles: Vec<String>,
    pub parameters: Map<String, Value>,
    /// The start of 2000, if absent.
    pub at: Option<Utc>,
    /// Each tally's total before this action, by the input's name.
    pub tallies: BTreeMap<String, Decimal>,
    /// `expect: invalid` reads here as a denial.
    pub expect: Verdict,
    pub expects_invalid: bool,
    pub reason_codes: Option<Vec<String>>,
    pub required_approvals: Option<Vec<RequiredApproval>>,
}

impl PolicyTest {
    pub fn expected(&self) -> Answer {
        if self.expects_invalid { Answer::Invalid } else { self.expect.into() }
    }
}
