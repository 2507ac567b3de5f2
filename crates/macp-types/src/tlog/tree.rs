//! The hashes of an RFC 6962 tree, and checking its proofs.

use std::{borrow::Cow, fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use ct_merkle::{ConsistencyProof, InclusionProof, RootHash};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use sha2::{Digest, Sha256};

/// No store counts further, and the arithmetic of proofs overflows past it.
pub(super) const MAX_SIZE: u64 = i64::MAX.unsigned_abs();

/// The SHA-256 hash of a leaf or a subtree. As text, it is in base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// The root of a tree with no leaves.
    pub fn of_nothing() -> Self {
        Self(Sha256::digest([]).into())
    }

    pub fn of_leaf(data: &[u8]) -> Self {
        Self(Sha256::new_with_prefix([0]).chain_update(data).finalize().into())
    }

    pub fn of_children(left: &Self, right: &Self) -> Self {
        let hasher = Sha256::new_with_prefix([1]).chain_update(left.0).chain_update(right.0);
        Self(hasher.finalize().into())
    }
}

/// A tree, as a checkpoint names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeHead {
    /// The number of its leaves.
    pub size: u64,
    pub root: Hash,
}

impl TreeHead {
    /// Whether `proof` shows that the leaf at `index`, counted from 0, holds `data`.
    pub fn includes(&self, data: &[u8], index: u64, proof: &[Hash]) -> bool {
        self.size <= MAX_SIZE
            && InclusionProof::try_from_bytes(joined(proof))
                .is_ok_and(|proof| self.root_hash().verify_inclusion(&data, index, &proof).is_ok())
    }

    /// Whether `proof` shows that this tree begins with all the leaves of `earlier`, unchanged.
    pub fn extends(&self, earlier: &Self, proof: &[Hash]) -> bool {
        if earlier.size == 0 {
            return proof.is_empty() && earlier.root == Hash::of_nothing();
        }
        ConsistencyProof::try_from_bytes(joined(proof)).is_ok_and(|proof| {
            self.root_hash().verify_consistency(&earlier.root_hash(), &proof).is_ok()
        })
    }

    fn root_hash(&self) -> RootHash<Sha256> {
        RootHash::new(self.root.0.into(), self.size)
    }
}

fn joined(proof: &[Hash]) -> Vec<u8> {
    proof.iter().flat_map(|hash| hash.0).collect()
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode(self.0))
    }
}

impl FromStr for Hash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = BASE64.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("must be 32 bytes in base64")
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

impl JsonSchema for Hash {
    fn schema_name() -> Cow<'static, str> {
        "Hash".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "description": "32 bytes in base64" })
    }
}
