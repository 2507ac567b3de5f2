//! What can happen to a decision. In JSON, these types are part of the store's format and of evidence.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Action, ActionOutcome, Addendum, DecisionRecord, GateCode, ParameterType, Reassessment, Utc,
    words,
};
use crate::{AgentId, Timestamp, json};

/// Who did something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    pub sender: AgentId,
    /// The person whom the sender acts for, or else the sender itself.
    pub person: AgentId,
}

impl Actor {
    /// Whether the two share a name, as sender or as person.
    pub fn overlaps(&self, other: &Self) -> bool {
        [&self.sender, &self.person]
            .into_iter()
            .any(|name| [&other.sender, &other.person].contains(&name))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum DecisionEvent {
    /// The first event, and only that.
    Decided(Box<Terms>),
    Approved {
        /// Those of the required roles, and of their deputies, that the approver held.
        roles: Vec<String>,
        reason: String,
        /// Every seat is now filled.
        complete: bool,
    },
    Rejected {
        roles: Vec<String>,
        reason: String,
    },
    Cancelled {
        reason: String,
    },
    Expired,
    Redeemed {
        /// A hash of the attempt's key. A Commitment has none.
        attempt: Option<String>,
    },
    Outcome {
        outcome: ActionOutcome,
        detail: String,
    },
    Overridden {
        by_decision_id: String,
    },
    ReviewOpened {
        reason: String,
        due_utc: Utc,
    },
    ReviewOverdue,
    ReviewClosed {
        finding: String,
    },
    Refused {
        attempt: Attempt,
        code: GateCode,
    },
    /// The second event, if the decision has any of this.
    Addendum(Box<Addendum>),
    Reminded,
    /// Its policy's version is no longer the active one.
    Superseded,
    /// A new version of its policy answers alike, so it stays usable.
    Kept(Box<Reassessment>),
    /// Time and tallies were worked out again, for the redemption that follows.
    Rechecked(Box<Reassessment>),
    /// An executor has taken on a Commitment's action.
    Claimed {
        /// A hash of the attempt's key.
        attempt: String,
    },
    /// The temporary values and the justification are erased.
    Forgotten {
        reason: String,
    },
    /// A tool that had asked its user something is called again, with the answer.
    Continued {
        round: u32,
    },
}

words! {
    /// What is recorded also when it is refused.
    #[non_exhaustive]
    pub enum Attempt {
        Approve = "approve",
        Reject = "reject",
        Override = "override",
        Redeem = "redeem",
        Claim = "claim",
    }
}

/// All that a decision is bound to, so that its later life consults no policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub record: DecisionRecord,
    /// Redacted.
    pub action: Action,
    /// A keyed hash of the whole action.
    pub fingerprint: String,
    /// The parameters that the fingerprint takes as numbers.
    pub numbers: BTreeMap<String, ParameterType>,
    pub action_digest: String,
    pub requester: Actor,
    pub requester_roles: Vec<String>,
    /// Nothing under `default-abstain`.
    pub policy: Option<PolicyOrigin>,
    /// The decision's approval, override and reviewer roles.
    pub reader_roles: BTreeSet<String>,
    pub reviewer_roles: Vec<String>,
    pub session: Option<SessionBinding>,
    pub overrides: Option<Override>,
}

impl Terms {
    /// What `action_digest` must be.
    pub fn digest(&self) -> String {
        let record = &self.record;
        let covered = json!({
            "contractVersion": record.contract_version,
            "decisionId": record.decision_id,
            "policyId": record.policy_id,
            "policyVersion": record.policy_version,
            "issuedUtc": record.issued_utc,
            "expiresUtc": record.expires_utc,
            "fingerprint": self.fingerprint,
            "requester": self.requester,
            "session": self.session.as_ref().map(|binding| json!([binding.session_id, binding.commitment])),
        });
        json::digest("macp-action-digest/1:", &covered)
    }

    /// The first moment at which the decision no longer holds.
    pub fn expires(&self) -> Timestamp {
        self.record.expires_utc.unwrap_or(self.record.issued_utc).0
    }
}

/// The published version that a decision was made under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyOrigin {
    pub digest: String,
    pub publisher: Actor,
    pub window_seconds: u32,
}

/// Ties a decision to one Commitment in one session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionBinding {
    pub session_id: String,
    /// Every field of the Commitment but `commitment_id`.
    pub commitment: Value,
    /// Whom separation of duties bars too: the roster, and the person behind each envelope.
    pub participants: BTreeSet<AgentId>,
}

/// How a decision came to take the place of one that refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The decision that refused.
    pub decision_id: String,
    #[serde(flatten)]
    pub by: Actor,
    /// Those of the override roles that were held.
    pub roles: Vec<String>,
    pub reason: String,
    pub evidence_refs: Vec<String>,
}
