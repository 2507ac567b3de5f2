use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{CommitmentRules, closed, roles_required, when};
use crate::json::whole;

/// Rules of the Decision mode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = closed)]
#[non_exhaustive]
pub struct DecisionRules {
    pub voting: Voting,
    pub objection_handling: ObjectionHandling,
    pub evaluation: Evaluation,
    pub commitment: DecisionCommitment,
}

/// How votes are counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = closed, transform = algorithm_needs)]
#[non_exhaustive]
pub struct Voting {
    pub algorithm: Algorithm,
    /// The share of decisive votes, or of their weight, that must approve.
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    pub threshold: f64,
    /// Each voter's weight under `weighted`. A voter without one is not counted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "minProperties" = 1,
        "additionalProperties" = { "type": "number", "exclusiveMinimum": 0 },
    ))]
    pub weights: BTreeMap<String, f64>,
    pub quorum: Turnout,
}

impl Default for Voting {
    fn default() -> Self {
        Self {
            algorithm: Algorithm::None,
            threshold: 0.5,
            weights: BTreeMap::new(),
            quorum: Turnout::default(),
        }
    }
}

fn algorithm_needs(schema: &mut Schema) {
    let majority = json!({ "properties": { "threshold": { "minimum": 0.5 } } });
    let supermajority = json!({
        "required": ["threshold"],
        "properties": { "threshold": { "exclusiveMinimum": 0.5 } },
    });
    let weighted = json!({ "required": ["weights"] });
    let cases = [("majority", majority), ("supermajority", supermajority), ("weighted", weighted)];
    when(schema, "algorithm", &cases);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Algorithm {
    None,
    Majority,
    Supermajority,
    Unanimous,
    Weighted,
    Plurality,
}

/// How many must vote. Read only with `commitment.require_vote_quorum`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = closed)]
#[non_exhaustive]
pub struct Turnout {
    #[serde(rename = "type")]
    pub unit: TurnoutUnit,
    /// Voters, or a percentage of the roster on a scale of 0 to 100.
    #[schemars(range(min = 0))]
    pub value: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnoutUnit {
    #[default]
    Count,
    Percentage,
}

/// What critical objections do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = closed)]
#[non_exhaustive]
pub struct ObjectionHandling {
    pub critical_severity_vetoes: bool,
    /// How many critical objections make a veto.
    #[serde(deserialize_with = "whole")]
    #[schemars(range(min = 1))]
    pub veto_threshold: u64,
    pub critical_objection_action: VetoAction,
}

impl Default for ObjectionHandling {
    fn default() -> Self {
        Self {
            critical_severity_vetoes: false,
            veto_threshold: 1,
            critical_objection_action: VetoAction::Deny,
        }
    }
}

/// A veto denies either outcome, except that `finalize_decline` allows a negative one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VetoAction {
    Deny,
    FinalizeDecline,
    Hold,
}

/// Whether a Commitment needs an evaluation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = closed)]
#[non_exhaustive]
pub struct Evaluation {
    pub required_before_voting: bool,
    /// Read only with `required_before_voting`.
    #[schemars(range(min = 0, max = 1))]
    pub minimum_confidence: f64,
}

/// Who may commit, and on what vote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = closed, transform = roles_required)]
#[non_exhaustive]
pub struct DecisionCommitment {
    #[serde(flatten)]
    pub who: CommitmentRules,
    /// Enforces `voting.quorum`.
    pub require_vote_quorum: bool,
    /// Allows a negative outcome after a vote that passed, if someone voted to reject.
    pub allow_decline_over_approval: bool,
}
