//! A decision's history as a chain of evidence.

use macp_types::{
    gate::{Actor, Utc, evidence::Chain},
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

/// The chain of a decision whose whole history is `entries`.
pub fn chain_of(entries: &[Entry]) -> Result<Chain, &'static str> {
    let (mut chain, mut decision) = (Chain::new(""), None);
    for (position, entry) in (1_u64..).zip(entries) {
        Decision::apply(&mut decision, entry.clone())?;
        let Some(decision) = &decision else { continue };
        let wanted = &decision.terms().record.evidence.required_fields;
        let mut event: Map<_, _> =
            wanted.iter().map(|name| (name.clone(), field(decision, name))).collect();
        event.insert("position".to_owned(), position.into());
        event.insert("utc".to_owned(), json!(Utc(entry.at)));
        event.insert("by".to_owned(), json!(entry.by));
        event.insert("event".to_owned(), json!(entry.event));
        decision.id().clone_into(&mut chain.id);
        chain.push(event);
    }
    Ok(chain)
}

/// The opposite of [`chain_of`], for one event.
pub(super) fn entry_of(event: &Map<String, Value>) -> Option<Entry> {
    Some(Entry {
        at: Utc::deserialize(event.get("utc")?).ok()?.0,
        by: Option::<Actor>::deserialize(event.get("by")?).ok()?,
        event: Deserialize::deserialize(event.get("event")?).ok()?,
    })
}

fn field(decision: &Decision, name: &str) -> Value {
    let terms = decision.terms();
    match name {
        "actionDigest" => json!(terms.action_digest),
        "approverRef" => json!(decision.approver().map(|it| &it.person)),
        "decisionUtc" => json!(terms.record.issued_utc),
        "requesterRef" => json!(terms.requester.person),
        "status" => json!(decision.status()),
        _ => json::of(&terms.record).get(name).cloned().unwrap_or_default(),
    }
}
