//! A decision's history as a chain of evidence.

use macp_types::{
    gate::{Actor, Utc},
    json,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Decision, Entry};

/// What a policy's `requiredFields` may name. Each event then carries it.
pub(super) const FIELDS: [&str; 17] = [
    "actionDigest",
    "approvalAuthority",
    "approverRef",
    "contractVersion",
    "decision",
    "decisionId",
    "decisionUtc",
    "expiresUtc",
    "inputs",
    "issuedUtc",
    "policyId",
    "policyVersion",
    "reasonCodes",
    "requesterRef",
    "requiredApprovals",
    "scope",
    "status",
];

/// The evidence of the entry at `position`, which `decision` has just applied. It lacks its hashes.
pub fn evidence_of(decision: &Decision, position: u64, entry: &Entry) -> Map<String, Value> {
    let wanted = &decision.terms().record.evidence.required_fields;
    let mut event: Map<_, _> =
        wanted.iter().map(|name| (name.clone(), field(decision, name))).collect();
    event.insert("position".to_owned(), position.into());
    event.insert("utc".to_owned(), json!(Utc(entry.at)));
    event.insert("by".to_owned(), json!(entry.actor));
    event.insert("event".to_owned(), json!(entry.event));
    event
}

/// The opposite of [`evidence_of`].
pub(super) fn entry_of(event: &Map<String, Value>) -> Option<Entry> {
    Some(Entry {
        at: Utc::deserialize(event.get("utc")?).ok()?.0,
        actor: Option::<Actor>::deserialize(event.get("by")?).ok()?,
        event: Deserialize::deserialize(event.get("event")?).ok()?,
    })
}

fn field(decision: &Decision, name: &str) -> Value {
    let terms = decision.terms();
    match name {
        "actionDigest" => json!(terms.action_digest),
        "approverRef" => json!(decision.approver().map(|approver| &approver.person)),
        "decisionUtc" => json!(terms.record.issued_utc),
        "requesterRef" => json!(terms.requester.person),
        "status" => json!(decision.status()),
        _ => json::of(&terms.record).get(name).cloned().unwrap_or_default(),
    }
}
