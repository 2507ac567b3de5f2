//! Test vectors for the commitment hash and for receipts. They need no server.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use macp_types::{
    commitment::{self, Integrity},
    json,
    receipt::{self, Verification},
    signing::{PublicKey, TrustedKeys},
};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a scenario, a hash vector or a receipt vector")]
pub(crate) enum Vector {
    Hash {
        name: String,
        payload: Value,
        jcs_utf8_hex: String,
        preimage_utf8_hex: String,
        hash: String,
        must_differ_from: Option<String>,
    },
    Wire {
        wire_hex: String,
        claimed_hash: String,
        expected_outcome: Integrity,
    },
    Receipt {
        receipt: Map<String, Value>,
        trusted_keys: BTreeMap<String, String>,
        expected: Verification,
    },
}

impl Vector {
    /// `all` holds the vectors that this one may name.
    pub(crate) fn check(&self, all: &[&Self]) -> anyhow::Result<()> {
        match self {
            Self::Hash {
                payload, jcs_utf8_hex, preimage_utf8_hex, hash, must_differ_from, ..
            } => {
                let commitment = receipt::from_projection(payload).context("not a Commitment")?;
                let (jcs, preimage) =
                    (json::canonical(&commitment.projection()), commitment.preimage());
                ensure!(hex::encode(&jcs) == *jcs_utf8_hex, "the canonical JSON is {jcs}");
                ensure!(hex::encode(&preimage) == *preimage_utf8_hex, "the preimage is {preimage}");
                let found = commitment.commitment_hash();
                ensure!(found == *hash, "the hash is {found}");
                if let Some(other) = must_differ_from {
                    let theirs = all.iter().find_map(|vector| vector.hash_if_named(other));
                    let theirs = theirs.with_context(|| format!("no vector is named {other:?}"))?;
                    ensure!(theirs != found, "the hash is that of {other:?}");
                }
            }
            Self::Wire { wire_hex, claimed_hash, expected_outcome } => {
                let found = commitment::verify(&hex::decode(wire_hex)?, claimed_hash);
                ensure!(found == *expected_outcome, "the outcome is {found:?}");
            }
            Self::Receipt { receipt, trusted_keys, expected } => {
                let keys =
                    trusted_keys.iter().map(|(id, x)| Some((id.clone(), PublicKey::parse(x)?)));
                let keys = keys.collect::<Option<_>>().context("a trusted key is malformed")?;
                let found = receipt::verify(receipt, &TrustedKeys(keys));
                ensure!(found == *expected, "the outcome is {found:?}");
            }
        }
        Ok(())
    }

    fn hash_if_named(&self, wanted: &str) -> Option<&str> {
        match self {
            Self::Hash { name, hash, .. } if name == wanted => Some(hash),
            _ => None,
        }
    }
}
