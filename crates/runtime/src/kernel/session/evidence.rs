//! A session's records as events of evidence.

use base64::{Engine, engine::general_purpose::STANDARD};
use macp_types::{
    Timestamp,
    gate::Utc,
    wire::{CommitmentPayload, Envelope, decode_payload, message_type},
};
use serde_json::{Map, Value, json};

use crate::{
    kernel::SessionEvent,
    log::{Head, Record},
};

/// The evidence of the record that `head` has just passed. Payloads are as they were sent.
pub(crate) fn evidence_of(head: &Head, record: &Record<SessionEvent>) -> Map<String, Value> {
    let commitment = |payload: &[u8]| {
        decode_payload::<CommitmentPayload>(payload).ok().map(|it| it.projection())
    };
    let event = match &record.event {
        SessionEvent::Started(it) => json!({
            "type": "started",
            "envelope": envelope(&it.envelope),
            "mode": it.mode.mode,
            "policy": { "policyId": it.policy.policy_id, "schemaVersion": it.policy.schema_version, "rules": it.policy.rules },
        }),
        SessionEvent::Accepted(it) if it.envelope.message_type == message_type::COMMITMENT => {
            json!({
                "type": "resolved",
                "envelope": envelope(&it.envelope),
                "commitment": commitment(&it.envelope.payload),
                "decisionId": it.decision_id,
            })
        }
        SessionEvent::Accepted(it) => {
            json!({ "type": "accepted", "envelope": envelope(&it.envelope) })
        }
        SessionEvent::Suspended(it) => json!({ "type": "suspended", "reason": it.reason }),
        SessionEvent::Resumed(it) => json!({ "type": "resumed", "reason": it.reason }),
        SessionEvent::Cancelled(it) => json!({ "type": "cancelled", "reason": it.reason }),
        SessionEvent::Expired(it) => json!({ "type": "expired", "reason": it.reason }),
        SessionEvent::ReceiptIssued(text) => json!({ "type": "receipt-issued", "receipt": text }),
        SessionEvent::GateAsked(id) => json!({ "type": "gate-asked", "decisionId": id }),
        SessionEvent::Discarded(it) => json!({
            "type": "discarded",
            "state": it.metadata.state().word(),
            "commitment": it.resolution.as_deref().and_then(commitment),
            "decisionId": it.decision_id,
        }),
    };
    let members = [
        ("position", json!(head.position())),
        ("utc", json!(Utc(record.at))),
        ("by", json!(record.actor)),
        ("event", event),
        ("logHash", json!(head.hash().map(hex::encode))),
    ];
    members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn envelope(it: &Envelope) -> Value {
    json!({
        "messageType": it.message_type,
        "messageId": it.message_id,
        "sender": it.sender,
        "timestamp": Utc(Timestamp(it.timestamp_unix_ms)),
        "payloadBase64": STANDARD.encode(&it.payload),
    })
}
