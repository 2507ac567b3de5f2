//! The bodies of answers. Later releases may add members.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Action, ActionOutcome, Actor, Attempt, DecisionRecord, Deputies, Enforcement, GateCode,
    Override, PolicyScope, SessionBinding, Terms, Totals, Utc, WouldBe, words,
};
use crate::{AgentId, Pointer, Problem};

words! {
    pub enum Status {
        Allowed = "allowed",
        Denied = "denied",
        Abstained = "abstained",
        Pending = "pending",
        Approved = "approved",
        Rejected = "rejected",
        Cancelled = "cancelled",
        Expired = "expired",
        Redeemed = "redeemed",
    }
}

impl Status {
    /// Whether the action may yet run under this decision.
    pub fn is_open(self) -> bool {
        self.permits() || self == Self::Pending
    }

    /// Whether the decision can be redeemed.
    pub fn permits(self) -> bool {
        matches!(self, Self::Allowed | Self::Approved)
    }
}

/// A decision, and what has happened to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct View {
    pub record: DecisionRecord,
    pub status: Status,
    /// What an approver quotes.
    pub action_digest: String,
    /// Redacted. Temporary values are here until they are forgotten, and their hashes after that.
    pub action: Action,
    pub requester: AgentId,
    pub requester_person: AgentId,
    pub requester_roles: Vec<String>,
    /// The policy's version is no longer the active one, so nothing more can be permitted.
    pub superseded: bool,
    pub seats: Vec<Seat>,
    pub approvals: Vec<Deed>,
    pub rejection: Option<Deed>,
    pub cancellation: Option<Deed>,
    pub redemption: Option<Deed>,
    pub outcome: Option<Reported>,
    pub session: Option<SessionBinding>,
    pub overrides: Option<Override>,
    /// The decision that takes this one's place.
    pub overridden_by: Option<String>,
    pub reviews: Vec<Review>,
    /// In the answer to a redemption or a claim: it is a retry's, and no new grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replayed: Option<bool>,
    /// The requester's own claim, until it is forgotten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub justification: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temporary: Option<Temporary>,
    /// Each tally's total when the decision was made, with this action.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tallies: Totals,
    /// Under a policy that only observes: its real answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub would_be: Option<WouldBe>,
    /// With the reason `input-unavailable`: the cause, by the input's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unavailable_inputs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub deputies: Deputies,
    /// The later version of its policy under which it was kept open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_under: Option<String>,
    /// The executor that carries out a Commitment's action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Deed>,
    /// For an open decision about a Commitment: when its session ends, which closes it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_ends_utc: Option<Utc>,
    /// For a call through the gateway: the digest of the tool's definition, as it was then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_definition: Option<String>,
    /// For such a call: how often its tool was called again, with answers that it had asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rounds: Option<u32>,
    /// The attempts that were refused and kept as evidence, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<RefusedAttempt>,
}

impl View {
    /// With no seats, and nothing that has happened since it was made.
    pub fn new(terms: Terms, status: Status) -> Self {
        Self {
            record: terms.record,
            status,
            action_digest: terms.action_digest,
            action: terms.action,
            requester: terms.requester.sender,
            requester_person: terms.requester.person,
            requester_roles: terms.requester_roles,
            superseded: false,
            seats: Vec::new(),
            approvals: Vec::new(),
            rejection: None,
            cancellation: None,
            redemption: None,
            outcome: None,
            session: terms.session,
            overrides: terms.overrides,
            overridden_by: None,
            reviews: Vec::new(),
            replayed: None,
            justification: None,
            temporary: None,
            tallies: Totals::new(),
            would_be: None,
            unavailable_inputs: BTreeMap::new(),
            deputies: Deputies::new(),
            kept_under: None,
            claim: None,
            session_ends_utc: None,
            tool_definition: None,
            rounds: None,
            refused: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RefusedAttempt {
    /// Such as `approve`. It and the code are text, so that a client can read those of a later release.
    pub attempt: String,
    pub code: String,
    #[serde(flatten)]
    pub by: Option<Actor>,
    pub utc: Utc,
}

impl RefusedAttempt {
    pub fn new(attempt: Attempt, code: GateCode, by: Option<Actor>, utc: Utc) -> Self {
        Self { attempt: attempt.as_str().to_owned(), code: code.as_str().to_owned(), by, utc }
    }
}

/// What became of a decision's temporary values and its justification.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Temporary {
    pub forget_utc: Utc,
    pub forgotten: Option<Deed>,
    /// Where `action.parameters` shows a temporary value in place of its hash.
    pub shown: Vec<Pointer>,
    /// What was kept is gone, or does not match its hashes, although it was not forgotten.
    pub is_lost: bool,
}

impl Temporary {
    /// With nothing shown.
    pub fn new(forget_utc: Utc, forgotten: Option<Deed>) -> Self {
        Self { forget_utc, forgotten, shown: Vec::new(), is_lost: false }
    }
}

/// The answer to forgetting, which tells nothing of the action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Forgotten {
    pub decision_id: String,
    pub forgotten: Deed,
}

impl Forgotten {
    pub fn new(decision_id: String, forgotten: Deed) -> Self {
        Self { decision_id, forgotten }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Seat {
    pub role: String,
    pub filled_by: Option<AgentId>,
}

/// Who did something, when and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deed {
    /// Absent for what the server did on its own.
    #[serde(flatten)]
    pub by: Option<Actor>,
    pub utc: Utc,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reported {
    pub outcome: ActionOutcome,
    pub detail: String,
    pub utc: Utc,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub destination: String,
    pub opened: Deed,
    pub due_utc: Utc,
    /// It was still open when it fell due.
    pub overdue: bool,
    /// Its reason is the finding.
    pub closed: Option<Deed>,
}

/// Decisions, the newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionPage {
    pub decisions: Vec<View>,
    /// Empty on the last page. A page before that may be short, or empty.
    pub next_page_token: String,
}

/// One published version of a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PolicyView {
    pub policy_id: String,
    pub policy_version: String,
    pub active: bool,
    pub digest: String,
    pub published: Deed,
    pub scope: PolicyScope,
    pub authority_scopes: Vec<String>,
    /// As it was published. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub document: Option<Value>,
    /// In the answer to a publication: what may be a mistake.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Problem>,
    /// With `observe`, it enforces nothing.
    #[serde(default, skip_serializing_if = "Enforcement::enforces")]
    pub enforcement: Enforcement,
    /// In the answer to a publication with `keepOpen` or `dryRun`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_decisions: Option<OpenDecisions>,
    /// If its policy was retired while this was the active version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retired: Option<Deed>,
}

/// What a publication does to the decisions that were open under the version before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OpenDecisions {
    pub kept: u64,
    pub superseded: u64,
}

/// How a policy is published. By default it supersedes all open decisions of the version before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublishOptions {
    /// Open decisions that the new version answers alike, with the same seats, stay usable.
    pub keep_open: bool,
    /// Publishes nothing, and says what would become of the open decisions.
    pub dry_run: bool,
}

impl PublishOptions {
    pub const KEEP_OPEN: Self = Self { keep_open: true, dry_run: false };
}

impl PolicyView {
    /// Not active, and with nothing in its scope.
    pub fn new(policy_id: String, policy_version: String, digest: String, published: Deed) -> Self {
        Self {
            policy_id,
            policy_version,
            active: false,
            digest,
            published,
            scope: PolicyScope::default(),
            authority_scopes: Vec::new(),
            document: None,
            warnings: Vec::new(),
            enforcement: Enforcement::Enforce,
            open_decisions: None,
            retired: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PolicyList {
    pub policies: Vec<PolicyView>,
    /// Gated, and abstaining, although no active policy claims them.
    pub orphaned_authority_scopes: Vec<String>,
}

/// Some of the stored sessions, the newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionPage {
    /// Each is a `macp.v1.SessionMetadata`, in the protocol's JSON form.
    pub sessions: Vec<Value>,
    /// Empty on the last page.
    pub next_page_token: String,
}
