//! What a gateway in front of MCP tools asks the gate, and what it is told.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Action, Ask, Status, Utc, contract::contract, scalar::*};
use crate::{Problems, json};

/// The `taskType` of every call of a tool.
pub const TOOL_CALL: &str = "tool-call";

/// What a policy pins of an MCP tool: a digest of all that a model reads of it.
pub fn tool_digest(tool: &Map<String, Value>) -> String {
    const PINNED: [&str; 6] =
        ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];
    let pinned = PINNED.iter().filter_map(|key| Some((*key, tool.get(*key)?)));
    json::digest_of("", &pinned.collect::<BTreeMap<_, _>>())
}

/// A call that runs at once if it is permitted. It needs no key, since it finds the decision of an
/// equal call that is still waiting, was approved or was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolCall {
    pub action: Action,
    /// The digest of the tool's definition, as the gateway last read it.
    #[schemars(with = "Digest")]
    pub definition: String,
    /// As in a `DecisionRequest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub justification: Option<String>,
    /// The decision that the call has waited for. If that cannot be redeemed, no new one is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Name>")]
    pub held_for: Option<String>,
}

impl ToolCall {
    pub fn new(action: Action, definition: String) -> Self {
        Self { action, definition, justification: None, held_for: None }
    }
}

/// How a call's decision stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CallAnswer {
    pub decision_id: String,
    /// This very request redeemed the decision. Nothing else permits calling the tool.
    pub granted: bool,
    pub status: Status,
    pub superseded: bool,
    pub reason_codes: Vec<String>,
    /// What was given as the reason of a rejection or a cancellation.
    pub reason: String,
    /// The roles that must approve.
    pub approver_roles: Vec<String>,
    pub expires_utc: Utc,
    /// It is pending, and has kept all of the call's arguments.
    pub is_resumable: bool,
}

impl CallAnswer {
    /// Not granted, and with no reasons.
    pub fn new(decision_id: String, status: Status, expires_utc: Utc) -> Self {
        Self {
            decision_id,
            granted: false,
            status,
            superseded: false,
            reason_codes: Vec::new(),
            reason: String::new(),
            approver_roles: Vec::new(),
            expires_utc,
            is_resumable: false,
        }
    }
}

/// Calls the tool of a redeemed decision again, with the answers that it has asked its user for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct RoundRequest {
    /// The one that was redeemed.
    pub action: Action,
    /// Counted from 1. Each succeeds once, and only after the one before.
    pub round: u32,
}

impl RoundRequest {
    pub fn new(action: Action, round: u32) -> Self {
        Self { action, round }
    }
}

/// The tools that a server has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolOffer {
    #[schemars(with = "Name")]
    pub tenant_ref: String,
    /// The digest of each one's definition, by its `toolRef`.
    #[schemars(with = "BTreeMap<String, Digest>", extend("maxProperties" = 1000))]
    pub tools: BTreeMap<String, String>,
}

impl ToolOffer {
    pub const MAX_TOOLS: usize = 1000;

    pub fn new(tenant_ref: String, tools: BTreeMap<String, String>) -> Self {
        Self { tenant_ref, tools }
    }
}

/// The tools of an offer that an active policy covers, and that fit their pins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CoveredTools {
    pub tool_refs: BTreeSet<String>,
    /// One of their policies can ask for approval.
    pub may_need_approval: bool,
}

contract!(
    ToolCall,
    fn check(&self, problems: &mut Problems) {
        Ask::check_justification(self.justification.as_deref(), problems);
    }
);
contract!(RoundRequest);
contract!(ToolOffer);
