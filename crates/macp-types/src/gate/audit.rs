//! What auditors ask for and get: searches, proofs about the audit tree, and the list of restores.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Utc, contract::contract, words};
use crate::tlog::Hash;

words! {
    /// Something that decisions are found by. A value matches only when it is given whole.
    #[non_exhaustive]
    pub enum Facet {
        /// The sender that asked.
        Requester = "requester",
        /// The person whom that sender acts for.
        Person = "person",
        /// Someone who approved, rejected or overrode, as sender or as person.
        Approver = "approver",
        Tenant = "tenant",
        Tool = "tool",
        Resource = "resource",
        /// A policy's id.
        Policy = "policy",
        /// A reason code of the answer, or of the answer that a policy which observes would have given.
        Reason = "reason",
    }
}

/// Shows that one tree extends another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ConsistencyProof {
    pub hashes: Vec<Hash>,
}

impl ConsistencyProof {
    pub fn new(hashes: Vec<Hash>) -> Self {
        Self { hashes }
    }
}

/// Shows that some evidence is what the audit tree holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Proofs {
    /// A signed note.
    pub checkpoint: String,
    /// Those of each chain in their order, and those that published the policy versions.
    pub records: Vec<ProvenRecord>,
}

contract!(Proofs);

/// A record as the store holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct ProvenRecord {
    pub stream: String,
    #[schemars(range(min = 1))]
    pub position: u64,
    /// In base64.
    pub body: String,
    /// A record before a session's end has none, since the records after it hold its hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inclusion: Option<InclusionProof>,
}

impl ProvenRecord {
    pub fn new(
        stream: String,
        position: u64,
        body: String,
        inclusion: Option<InclusionProof>,
    ) -> Self {
        Self { stream, position, body, inclusion }
    }
}

/// Shows that a leaf is in a tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct InclusionProof {
    /// The leaf's place, counted from 0.
    pub index: u64,
    pub hashes: Vec<Hash>,
}

impl InclusionProof {
    pub fn new(index: u64, hashes: Vec<Hash>) -> Self {
        Self { index, hashes }
    }
}

/// A store was put back to an earlier state, and its tree went on under a new origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Restore {
    pub utc: Utc,
    pub previous_origin: String,
    pub origin: String,
    /// How many leaves the restored tree had.
    pub size: u64,
}

impl Restore {
    pub fn new(utc: Utc, previous_origin: String, origin: String, size: u64) -> Self {
        Self { utc, previous_origin, origin, size }
    }
}

/// The restores that a store remembers, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RestoreList {
    pub restores: Vec<Restore>,
}
