//! Rules of the Proposal, Task, Handoff and Quorum modes.

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{CommitmentRules, closed, when};
use crate::json::whole;

/// Declares closed objects whose keys are all optional.
macro_rules! rule_objects {
    ($($object:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        #[schemars(transform = closed)]
        #[non_exhaustive]
        $object
    )*};
}

rule_objects! {
    /// Rules of the Proposal mode.
    pub struct ProposalRules {
        pub acceptance: ProposalAcceptance,
        pub counter_proposal: CounterProposals,
        pub rejection: Rejection,
        pub commitment: CommitmentRules,
    }

    pub struct ProposalAcceptance {
        /// Who must accept a proposal for it to be agreed.
        pub criterion: Criterion,
    }

    pub struct CounterProposals {
        /// The most counter-proposals in a session. 0 is unlimited.
        #[serde(deserialize_with = "whole")]
        pub max_rounds: u64,
    }

    pub struct Rejection {
        /// Treats every rejection as terminal.
        pub terminal_on_any_reject: bool,
    }

    /// Rules of the Task mode.
    pub struct TaskRules {
        pub assignment: Assignment,
        pub completion: Completion,
        pub commitment: CommitmentRules,
    }

    pub struct Assignment {
        /// Lets the assignee hand the task back.
        pub allow_reassignment_on_reject: bool,
    }

    pub struct Completion {
        /// A positive outcome needs a completion with an output.
        pub require_output: bool,
    }

    /// Rules of the Handoff mode.
    pub struct HandoffRules {
        pub acceptance: HandoffAcceptance,
        pub commitment: CommitmentRules,
    }

    pub struct HandoffAcceptance {
        /// An offer unanswered for this long is accepted. 0 is off.
        #[serde(deserialize_with = "whole")]
        pub implicit_accept_timeout_ms: u64,
    }

    /// Rules of the Quorum mode.
    pub struct QuorumRules {
        pub threshold: Threshold,
        pub abstention: Abstention,
        pub commitment: CommitmentRules,
    }

    /// The approvals needed, in place of the request's `required_approvals`.
    #[schemars(transform = percentage_bound)]
    pub struct Threshold {
        #[serde(rename = "type")]
        pub unit: ThresholdUnit,
        #[serde(deserialize_with = "some_whole", skip_serializing_if = "Option::is_none")]
        #[schemars(with = "u64", range(min = 1))]
        pub value: Option<u64>,
    }

    /// Admitted, but changes no outcome: an abstention is always a lost approval.
    pub struct Abstention {
        pub counts_toward_quorum: bool,
        pub interpretation: Interpretation,
    }
}

fn percentage_bound(schema: &mut Schema) {
    let bound = json!({ "properties": { "value": { "maximum": 100 } } });
    when(schema, "type", &[("percentage", bound)]);
}

impl Threshold {
    /// The approvals that the policy demands of a roster, if it demands any.
    pub fn bar(&self, roster_size: u64) -> Option<u64> {
        self.value.map(|value| match self.unit {
            ThresholdUnit::NOfM => value,
            ThresholdUnit::Percentage => value.saturating_mul(roster_size).div_ceil(100),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Criterion {
    #[default]
    AllParties,
    Counterparty,
    Initiator,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ThresholdUnit {
    #[default]
    NOfM,
    Percentage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Interpretation {
    #[default]
    Neutral,
    ImplicitReject,
    Ignored,
}

fn some_whole<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    whole(deserializer).map(Some)
}
