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
        decode_payload::<CommitmentPayload>(payload).ok().map(|fields| fields.projection())
    };
    let event = match &record.event {
        SessionEvent::Started(started) => json!({
            "type": "started",
            "envelope": envelope(&started.envelope),
            "mode": started.mode.mode,
            "policy": { "policyId": started.policy.policy_id, "schemaVersion": started.policy.schema_version, "rules": started.policy.rules },
        }),
        SessionEvent::Accepted(accepted)
            if accepted.envelope.message_type == message_type::COMMITMENT =>
        {
            json!({
                "type": "resolved",
                "envelope": envelope(&accepted.envelope),
                "commitment": commitment(&accepted.envelope.payload),
                "decisionId": accepted.decision_id,
            })
        }
        SessionEvent::Accepted(accepted) => {
            json!({ "type": "accepted", "envelope": envelope(&accepted.envelope) })
        }
        SessionEvent::Suspended(suspended) => {
            json!({ "type": "suspended", "reason": suspended.reason })
        }
        SessionEvent::Resumed(resumed) => json!({ "type": "resumed", "reason": resumed.reason }),
        SessionEvent::Cancelled(cancelled) => {
            json!({ "type": "cancelled", "reason": cancelled.reason })
        }
        SessionEvent::Expired(expired) => json!({ "type": "expired", "reason": expired.reason }),
        SessionEvent::ReceiptIssued(text) => json!({ "type": "receipt-issued", "receipt": text }),
        SessionEvent::GateAsked(id) => json!({ "type": "gate-asked", "decisionId": id }),
        SessionEvent::GateRefused(reason) => json!({ "type": "gate-refused", "reason": reason }),
        SessionEvent::Discarded(summary) => json!({
            "type": "discarded",
            "state": summary.metadata.state().word(),
            "commitment": summary.resolution.as_deref().and_then(commitment),
            "decisionId": summary.decision_id,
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

/// Whether a session has ended by this event of its evidence.
pub(crate) fn is_final_evidence(entry: &Map<String, Value>) -> bool {
    let kind = entry.get("event").and_then(|event| event.get("type")?.as_str());
    !matches!(
        kind,
        Some("started" | "accepted" | "suspended" | "resumed" | "gate-asked" | "gate-refused")
    )
}

fn envelope(envelope: &Envelope) -> Value {
    json!({
        "messageType": envelope.message_type,
        "messageId": envelope.message_id,
        "sender": envelope.sender,
        "timestamp": Utc(Timestamp(envelope.timestamp_unix_ms)),
        "payloadBase64": STANDARD.encode(&envelope.payload),
    })
}
