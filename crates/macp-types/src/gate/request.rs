//! The bodies of requests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{CONTRACT_VERSION, Utc, contract::contract, scalar::*, words};
use crate::Problems;

/// Something that is about to happen, exactly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Action {
    #[schemars(with = "Name")]
    pub task_type: String,
    #[schemars(with = "Name")]
    pub tenant_ref: String,
    #[schemars(with = "Name")]
    pub tool_ref: String,
    /// What is acted on. It is never redacted.
    #[schemars(length(min = 1, max = 2048))]
    pub resource: String,
    /// As the policy declares them.
    pub parameters: Map<String, Value>,
}

/// Asks whether an action may run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct DecisionRequest {
    #[schemars(with = "Version")]
    pub contract_version: String,
    /// The same requester, key and action get the same decision.
    #[schemars(with = "Name")]
    pub idempotency_key: String,
    pub action: Action,
}

impl DecisionRequest {
    pub fn new(idempotency_key: impl Into<String>, action: Action) -> Self {
        Self {
            contract_version: CONTRACT_VERSION.to_owned(),
            idempotency_key: idempotency_key.into(),
            action,
        }
    }
}

/// Asks whether an action may run, perhaps with the requester's reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DecisionRequest", deny_unknown_fields)]
#[non_exhaustive]
pub struct Ask {
    #[serde(flatten)]
    pub request: DecisionRequest,
    /// Up to 2 KiB. Approvers see it as the requester's own claim, until it is forgotten. No rule sees it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub justification: Option<String>,
}

impl Ask {
    pub const MAX_JUSTIFICATION_BYTES: usize = 2048;

    pub(super) fn check_justification(text: Option<&str>, problems: &mut Problems) {
        let limit = Self::MAX_JUSTIFICATION_BYTES;
        problems.require(
            text.is_none_or(|text| text.len() <= limit),
            "/justification",
            format!("must be at most {limit} bytes"),
        );
    }
}

impl From<DecisionRequest> for Ask {
    fn from(request: DecisionRequest) -> Self {
        Self { request, justification: None }
    }
}

/// An approval or a rejection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Ballot {
    /// The digest of the view that the approver was shown.
    #[schemars(with = "Name")]
    pub action_digest: String,
    #[serde(default)]
    #[schemars(length(max = 4096))]
    pub reason: String,
}

/// Why a decision is cancelled or forgotten, a review is opened, or a halt is lifted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Remark {
    #[serde(default)]
    #[schemars(length(max = 4096))]
    pub reason: String,
}

/// Uses up a permission, just before acting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct RedeemRequest {
    /// The whole action, with the values that were redacted.
    pub action: Action,
    /// One for each attempt. Only a retry of that attempt repeats it.
    #[schemars(with = "Name")]
    pub idempotency_key: String,
}

/// Makes one executor the one that carries out a Commitment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct ClaimRequest {
    /// One for each attempt. Only a retry of that attempt repeats it.
    #[schemars(with = "Name")]
    pub idempotency_key: String,
}

impl ClaimRequest {
    pub fn new(idempotency_key: impl Into<String>) -> Self {
        Self { idempotency_key: idempotency_key.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct OutcomeReport {
    pub outcome: ActionOutcome,
    /// Such as the id of the payment. It is not redacted.
    #[serde(default)]
    #[schemars(length(max = 4096))]
    pub detail: String,
}

words! {
    pub enum ActionOutcome {
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct OverrideRequest {
    #[schemars(with = "Reason")]
    pub reason: String,
    /// No further off than the policy's window.
    pub expires_utc: Utc,
    /// Such as a ticket.
    #[schemars(with = "Vec<Reason>", length(min = 1, max = 16))]
    pub evidence_refs: Vec<String>,
}

/// Closes a review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Finding {
    #[schemars(with = "Reason")]
    pub finding: String,
}

contract!(Action);
contract!(DecisionRequest);
contract!(
    Ask,
    fn check(&self, problems: &mut Problems) {
        Self::check_justification(self.justification.as_deref(), problems);
    }
);
contract!(Ballot);
contract!(ClaimRequest);
contract!(Remark);
contract!(RedeemRequest);
contract!(OutcomeReport);
contract!(OverrideRequest);
contract!(Finding);
