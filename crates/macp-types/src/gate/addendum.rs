//! What a decision records beyond its [`Terms`](super::Terms), whose shape is fixed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ParameterType, PolicyOrigin, Utc, Verdict, words};
use crate::Pointer;

/// The roles that stand in for each role.
pub type Deputies = BTreeMap<String, Vec<String>>;

/// Each tally's total with this action, in digits, by the input's name.
pub type Totals = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Addendum {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tallies: Totals,
    /// Only under a policy that observes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_be: Option<WouldBe>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub deputies: Deputies,
    /// When approvers are reminded, if it is still pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remind_utc: Option<Utc>,
    /// The keyed hash of the requester's justification.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub justification: Option<String>,
    /// The keyed hash of all that is kept beside the log: the temporary values and the justification.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temporary: Option<String>,
    /// When that is forgotten.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forget_utc: Option<Utc>,
    /// What the fingerprint takes as numbers inside lists and objects. A pointer has no step for a list.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub numbers: BTreeMap<Pointer, ParameterType>,
    /// For a call through the gateway: the digest of the tool's definition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_definition: Option<String>,
}

/// What a policy that only observes would have answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WouldBe {
    pub decision: Answer,
    pub reason_codes: Vec<String>,
}

impl WouldBe {
    pub fn new(decision: Answer, reason_codes: Vec<String>) -> Self {
        Self { decision, reason_codes }
    }
}

words! {
    /// A verdict, or `invalid` for parameters that are not as the policy declares them.
    #[non_exhaustive]
    pub enum Answer {
        Allow = "allow",
        Deny = "deny",
        ApprovalRequired = "approval-required",
        Abstain = "abstain",
        Invalid = "invalid",
    }
}

impl Answer {
    pub fn verdict(self) -> Option<Verdict> {
        Verdict::ALL.iter().copied().find(|verdict| Self::from(*verdict) == self)
    }
}

impl From<Verdict> for Answer {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Allow,
            Verdict::Deny => Self::Deny,
            Verdict::ApprovalRequired => Self::ApprovalRequired,
            Verdict::Abstain => Self::Abstain,
        }
    }
}

/// What one version of a policy saw when it judged a decision's action again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Reassessment {
    pub policy_version: String,
    pub policy: PolicyOrigin,
    pub inputs: Map<String, Value>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tallies: Totals,
    /// That version's, for the decision's roles.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub deputies: Deputies,
}

impl Reassessment {
    /// With no tallies and no deputies.
    pub fn new(policy_version: String, policy: PolicyOrigin, inputs: Map<String, Value>) -> Self {
        Self { policy_version, policy, inputs, tallies: Totals::new(), deputies: Deputies::new() }
    }
}
