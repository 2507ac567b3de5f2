//! The commitment hash, which names a Commitment by its content (RFC-MACP-0013).

use prost_reflect::{DynamicMessage, ReflectMessage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    facts::Outcome,
    json,
    wire::{CommitmentPayload, CommitmentRef},
};

const LABEL: &str = "macp-commitment-hash/1:";
const ALGORITHM: &str = "sha256:";

/// Whether bytes are the Commitment that a hash claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Integrity {
    Match,
    Mismatch,
    /// The bytes are malformed, or hold something that the hash does not cover.
    CannotVerify,
}

impl CommitmentPayload {
    pub fn outcome(&self) -> Outcome {
        if self.outcome_positive { Outcome::Positive } else { Outcome::Negative }
    }

    /// The JSON object that is hashed.
    pub fn projection(&self) -> Value {
        let mut projection = json!({
            "action": self.action,
            "authority_scope": self.authority_scope,
            "commitment_id": self.commitment_id,
            "configuration_version": self.configuration_version,
            "mode_version": self.mode_version,
            "outcome_positive": self.outcome_positive,
            "policy_version": self.policy_version,
            "reason": self.reason,
        });
        if let (Some(earlier), Some(members)) = (&self.supersedes, projection.as_object_mut()) {
            let CommitmentRef { session_id, commitment_hash } = earlier;
            let earlier = json!({ "commitment_hash": commitment_hash, "session_id": session_id });
            members.insert("supersedes".to_owned(), earlier);
        }
        projection
    }

    /// The text whose SHA-256 is the hash.
    pub fn preimage(&self) -> String {
        format!("{LABEL}{}", json::canonical(&self.projection()))
    }

    /// `sha256:` and 64 lowercase hex digits. Invalid Commitments have a hash too.
    pub fn commitment_hash(&self) -> String {
        format!("{ALGORITHM}{}", hex::encode(Sha256::digest(self.preimage())))
    }
}

/// Whether `text` has the form of a commitment hash.
pub fn is_hash(text: &str) -> bool {
    text.strip_prefix(ALGORITHM).is_some_and(|digits| {
        digits.len() == 64 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    })
}

/// Decodes a Commitment only if the hash covers all of it.
///
/// An ordinary decoder drops unknown fields, which would let two different payloads match one hash.
pub fn decode_hashable(bytes: &[u8]) -> Option<CommitmentPayload> {
    let message = DynamicMessage::decode(CommitmentPayload::default().descriptor(), bytes).ok()?;
    let nested = message.fields().filter_map(|(_, value)| value.as_message());
    let all_known = nested.chain([&message]).all(|part| part.unknown_fields().next().is_none());
    all_known.then(|| message.transcode_to().ok())?
}

/// Checks a Commitment's payload bytes against the hash claimed for them.
pub fn verify(bytes: &[u8], claimed_hash: &str) -> Integrity {
    match decode_hashable(bytes) {
        Some(commitment) if commitment.commitment_hash() == claimed_hash => Integrity::Match,
        Some(_) => Integrity::Mismatch,
        None => Integrity::CannotVerify,
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn refund() -> CommitmentPayload {
        CommitmentPayload {
            commitment_id: "c1".into(),
            reason: "é\n\u{1f}".into(),
            outcome_positive: true,
            supersedes: Some(CommitmentRef::default()),
            ..Default::default()
        }
    }

    #[test]
    fn the_hash_covers_defaults_and_an_empty_supersedes() {
        let preimage = concat!(
            r#"macp-commitment-hash/1:{"action":"","authority_scope":"","commitment_id":"c1","#,
            r#""configuration_version":"","mode_version":"","outcome_positive":true,"#,
            r#""policy_version":"","reason":"é\n\u001f","#,
            r#""supersedes":{"commitment_hash":"","session_id":""}}"#,
        );
        assert_eq!(refund().preimage(), preimage);
        // From `sha256sum` over the text above.
        assert_eq!(
            refund().commitment_hash(),
            "sha256:786fa4bc8e6c7f7f09890ddec4cd71957ae1801152311dcde59a570aab83e0c0"
        );
    }

    #[test]
    fn only_bytes_that_the_hash_covers_can_match() {
        let (bytes, hash) = (refund().encode_to_vec(), refund().commitment_hash());
        let with = |extra: &[u8]| verify(&[&bytes, extra].concat(), &hash);

        assert_eq!(with(b""), Integrity::Match);
        assert_eq!(with(b"\x0a\x02c1"), Integrity::Match, "a repeated field merges");
        assert_eq!(with(b"\x0a\x02c2"), Integrity::Mismatch);
        assert_eq!(verify(&bytes, &hash.to_uppercase()), Integrity::Mismatch);
        for (fault, extra) in [
            ("unknown field", &b"\x50\x01"[..]),
            ("unknown field in supersedes", b"\x4a\x02\x18\x01"),
            ("the same, then merged over", b"\x4a\x02\x18\x01\x4a\x00"),
            ("wrong wire type", b"\x08\x01"),
            ("group", b"\x53\x54"),
            ("truncated", b"\x0a\x05c"),
            ("invalid UTF-8", b"\x0a\x01\xff"),
        ] {
            assert_eq!(with(extra), Integrity::CannotVerify, "{fault}");
        }
    }
}
