//! Receipts: portable, signed statements that a Commitment resolved a session (RFC-MACP-0013).
//!
//! ```
//! use macp_types::{receipt, signing::{Signer, TrustedKeys}, wire::CommitmentPayload, Timestamp};
//! use prost::Message;
//!
//! // What a server does.
//! let signer = Signer::from_seed("key-1", &[7; 32]);
//! let commitment = CommitmentPayload { action: "refund.approved".into(), ..Default::default() };
//! let resolution = receipt::Resolution {
//!     session_id: "9c2e4b7a-1d3f-4e8a-a5b6-7f0c9d2e1a48",
//!     mode: "macp.mode.quorum.v1",
//!     payload: &commitment.encode_to_vec(),
//! };
//! let text = receipt::issue(resolution, "eu-1", Timestamp(0), &signer).unwrap();
//!
//! // What anyone can do, given the server's public keys.
//! let keys = TrustedKeys([("key-1".to_owned(), signer.public_key())].into());
//! let verdict = |text: &str| receipt::verify(&macp_types::json::parse(text).unwrap(), &keys).verdict;
//! assert_eq!(verdict(&text), receipt::Verdict::Attested);
//! assert_eq!(verdict(&text.replace("refund", "deploy")), receipt::Verdict::Unverified);
//! assert_eq!(verdict(&text.replace("eu-1", "eu-2")), receipt::Verdict::IntegrityOnly);
//! ```

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Timestamp,
    commitment::{self, Integrity},
    json,
    signing::{SignatureCheck, Signer, TrustedKeys},
    wire::{CommitmentPayload, CommitmentRef},
};

pub const FORMAT: &str = "macp-receipt/1";

const ATTESTATIONS: &str = "attestations";

/// Numbers the rules by which this server accepts a Commitment.
const SEMANTICS_REVISION: u32 = 1;

/// How a session was resolved.
#[derive(Clone, Copy, Debug)]
pub struct Resolution<'a> {
    pub session_id: &'a str,
    pub mode: &'a str,
    /// The Commitment's payload, as it was accepted.
    pub payload: &'a [u8],
}

/// The text of a signed receipt, unless the Commitment holds something that its hash cannot cover.
pub fn issue(
    resolution: Resolution<'_>,
    runtime_id: &str,
    at: Timestamp,
    signer: &Signer,
) -> Option<String> {
    let commitment = commitment::decode_hashable(resolution.payload)?;
    let mut receipt = json!({
        "receipt_format": FORMAT,
        "session_id": resolution.session_id,
        "mode": resolution.mode,
        "commitment": commitment.projection(),
        "commitment_hash": commitment.commitment_hash(),
        "commitment_wire_b64": STANDARD.encode(resolution.payload),
        "semantics_rev": { "implementation": "macp", "rev": SEMANTICS_REVISION },
        "issuer": format!("runtime:{runtime_id}"),
        "issued_at": at.whole_second().to_string(),
    });
    let attestations = json!([{ "type": "jws", "jws": signer.sign(&json::canonical(&receipt)) }]);
    receipt.as_object_mut()?.insert(ATTESTATIONS.to_owned(), attestations);
    Some(json::canonical(&receipt))
}

/// What checking a receipt found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    /// Nothing for a format that is not known.
    pub integrity: Option<Integrity>,
    /// One for each of the receipt's, unless its integrity failed.
    pub attestations: Vec<SignatureCheck>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A trusted key signed it. Act on no other verdict.
    Attested,
    /// It agrees with itself, which anyone can arrange.
    IntegrityOnly,
    /// Its Commitment is not the one that its hash names.
    Unverified,
    /// Its format is not known.
    Refused,
}

/// Checks a receipt. Read it with [`json::parse`], which refuses a repeated key.
pub fn verify(receipt: &Map<String, Value>, keys: &TrustedKeys) -> Verification {
    let failed = |integrity, verdict| Verification { integrity, attestations: Vec::new(), verdict };
    if receipt.get("receipt_format").and_then(Value::as_str) != Some(FORMAT) {
        return failed(None, Verdict::Refused);
    }
    let integrity = integrity(receipt).unwrap_or(Integrity::CannotVerify);
    if integrity != Integrity::Match {
        return failed(Some(integrity), Verdict::Unverified);
    }

    let mut body = receipt.clone();
    let listed = body.remove(ATTESTATIONS).unwrap_or_default();
    let body = json::canonical(&Value::Object(body));
    let check = |attestation: &Value| {
        let text = |name| attestation.get(name).and_then(Value::as_str).unwrap_or_default();
        if text("type") == "jws" {
            keys.check(text("jws"), &body)
        } else {
            SignatureCheck::Unsupported
        }
    };
    let attestations: Vec<_> = listed.as_array().into_iter().flatten().map(check).collect();
    let signed = attestations.contains(&SignatureCheck::Valid);
    let verdict = if signed { Verdict::Attested } else { Verdict::IntegrityOnly };
    Verification { integrity: Some(integrity), attestations, verdict }
}

/// Nothing if a part is malformed.
fn integrity(receipt: &Map<String, Value>) -> Option<Integrity> {
    let hash = from_projection(receipt.get("commitment")?)?.commitment_hash();
    if receipt.get("commitment_hash").and_then(Value::as_str) != Some(&hash) {
        return Some(Integrity::Mismatch);
    }
    let Some(wire) = receipt.get("commitment_wire_b64") else { return Some(Integrity::Match) };
    // Bytes with the same hash have the same projection.
    Some(commitment::verify(&STANDARD.decode(wire.as_str()?).ok()?, &hash))
}

/// Reads a [projection](CommitmentPayload::projection), in which a missing member is a default.
pub fn from_projection(projection: &Value) -> Option<CommitmentPayload> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let mut payload = CommitmentPayload::default();
    for (name, value) in projection.as_object()? {
        match name.as_str() {
            "action" => payload.action = text(value)?,
            "authority_scope" => payload.authority_scope = text(value)?,
            "commitment_id" => payload.commitment_id = text(value)?,
            "configuration_version" => payload.configuration_version = text(value)?,
            "mode_version" => payload.mode_version = text(value)?,
            "outcome_positive" => payload.outcome_positive = value.as_bool()?,
            "policy_version" => payload.policy_version = text(value)?,
            "reason" => payload.reason = text(value)?,
            "supersedes" => {
                let earlier = payload.supersedes.insert(CommitmentRef::default());
                for (name, value) in value.as_object()? {
                    match name.as_str() {
                        "commitment_hash" => earlier.commitment_hash = text(value)?,
                        "session_id" => earlier.session_id = text(value)?,
                        _ => return None,
                    }
                }
            }
            _ => return None,
        }
    }
    Some(payload)
}
