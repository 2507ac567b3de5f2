//! A gate policy, as its author writes it. Publication checks more than its schema can state.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Action, Decimal, EvidencePolicy, OverridePolicy, Redaction, RequiredApproval, ReviewPath,
    Verdict, contract::contract, record::approvals_if_required, scalar::*, words,
};
use crate::json::whole;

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
    /// Every parameter that an action may have.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 256, "propertyNames" = { "minLength": 1, "maxLength": 256 }))]
    pub parameters: BTreeMap<String, Parameter>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Parameter {
    #[serde(rename = "type")]
    pub kind: ParameterType,
    #[serde(default)]
    pub optional: bool,
    /// Inclusive, for a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Decimal>,
    /// Inclusive, for a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Decimal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub one_of: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redact: Option<Redact>,
    /// The one of `redaction.rules` under which it is redacted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
}

words! {
    #[non_exhaustive]
    pub enum ParameterType {
        String = "string",
        Integer = "integer",
        Decimal = "decimal",
        Boolean = "boolean",
        Json = "json",
    }
}

impl ParameterType {
    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal)
    }
}

words! {
    /// `omit` drops the value, and `hash` replaces it by a keyed hash.
    pub enum Redact {
        Omit = "omit",
        Hash = "hash",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "from", rename_all = "lowercase", rename_all_fields = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub enum Input {
    /// Looked up by the action's tool.
    Tool {
        /// All strings, all whole numbers, or all booleans.
        #[schemars(extend("minProperties" = 1))]
        values: Map<String, Value>,
    },
    /// A parameter's band, or else its hash if it is hashed, or else the parameter as it is.
    Parameter {
        parameter: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 256))]
        bands: Option<Vec<Band>>,
    },
    /// The first of these roles that the caller holds.
    Role {
        #[schemars(with = "Vec<Name>", length(min = 1, max = 256))]
        one_of: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Band {
    #[schemars(with = "Name")]
    pub name: String,
    /// Inclusive. The last band may have no bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub up_to: Option<Decimal>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct PolicyTest {
    #[schemars(with = "Name")]
    pub name: String,
    /// The first of the scope's, if absent. So are the next two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_ref: Option<String>,
    /// The caller's.
    #[serde(default)]
    pub roles: Vec<String>,
    #[serde(default)]
    pub parameters: Map<String, Value>,
    pub expect: Verdict,
}
