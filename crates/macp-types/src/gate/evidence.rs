//! Evidence bundles: hash-chained events under one signature, which can be checked without a server.
//!
//! This module checks that a bundle is what its server signed. Whether the decisions in it follow
//! from their policies is for `macp_policy::gate::verify` to say.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Contract, Proofs, Utc, contract::contract};
use crate::{
    Pointer, Problem, Problems, Timestamp, json,
    signing::{SignatureCheck, Signer, TrustedKeys},
};

pub const FORMAT: &str = "macp-evidence/1";
const EVENT_LABEL: &str = "macp-evidence/1:";
const HASH: &str = "hash";
const PREVIOUS_HASH: &str = "previousHash";

/// Signed evidence about a decision or a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Bundle {
    #[schemars(extend("const" = FORMAT))]
    pub format: String,
    pub issuer: String,
    /// Kept as text, since the signature covers its spelling.
    pub issued_utc: String,
    /// The id of the decision or session.
    pub about: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Chain>,
    pub decisions: Vec<Chain>,
    /// The policy versions that the decisions name by digest.
    pub policies: Vec<Value>,
    /// The hash of the last event of each chain, by the chain's id.
    pub heads: BTreeMap<String, String>,
    /// A detached JWS over `format`, `issuer`, `issuedUtc`, `about` and `heads`.
    pub signature: String,
}

contract!(Bundle);

/// A bundle, and the proofs that were asked for with it. In JSON they are one more member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProvenBundle {
    #[serde(flatten)]
    pub bundle: Bundle,
    /// Only with `proofs=true`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proofs: Option<Proofs>,
}

impl ProvenBundle {
    /// Checks the bundle as [`Bundle::open`] does, and only the form of the proofs. `macp verify` checks those.
    pub fn open(text: &str, keys: &TrustedKeys) -> Result<Self, Problems> {
        let mut value = json::parse_exact(text, json::MAX_DEPTH)?;
        let proofs = value.as_object_mut().and_then(|members| members.remove("proofs"));
        let bundle = Bundle::open_json(&value, keys)?;
        let proofs = proofs.as_ref().map(Proofs::from_json).transpose().map_err(|problems| {
            problems.into_iter().map(|problem| problem.under("/proofs")).collect::<Problems>()
        })?;
        Ok(Self { bundle, proofs })
    }
}

/// Events, each of which holds its own hash and that of the one before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Chain {
    pub id: String,
    pub events: Vec<Map<String, Value>>,
}

/// The digest by which a decision names its policy's document.
pub fn policy_digest(document: &Value) -> String {
    json::digest("macp-gate-policy/1:", document)
}

impl Chain {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), events: Vec::new() }
    }

    pub fn push(&mut self, mut event: Map<String, Value>) {
        Self::link(&mut event, self.head());
        self.events.push(event);
    }

    /// Adds the hashes that make `event` follow the one whose hash is `previous`, and returns its
    /// own. It is for writing a chain that is too long to hold.
    pub fn link(event: &mut Map<String, Value>, previous: Option<&str>) -> String {
        event.insert(PREVIOUS_HASH.to_owned(), previous.into());
        let hash = hash_of(event);
        event.insert(HASH.to_owned(), hash.clone().into());
        hash
    }

    /// The hash of the last event.
    pub fn head(&self) -> Option<&str> {
        self.events.last()?.get(HASH)?.as_str()
    }

    /// The digests of the policy versions that the events name.
    pub fn policy_digests(&self) -> impl Iterator<Item = &str> {
        let events = self.events.iter().filter_map(|entry| entry.get("event"));
        events.filter_map(|event| event.pointer("/policy/digest")?.as_str())
    }

    pub(super) fn check_links(&self, path: &Pointer) -> Result<(), Problem> {
        let mut previous = &Value::Null;
        for (index, event) in self.events.iter().enumerate() {
            let at = || path.join("events").join(index);
            let hash = event.get(HASH).unwrap_or(&Value::Null);
            if *hash != hash_of(event) {
                return Err(Problem::new(at(), "does not match its hash"));
            }
            if event.get(PREVIOUS_HASH) != Some(std::mem::replace(&mut previous, hash)) {
                return Err(Problem::new(at(), "does not follow from the event before it"));
            }
        }
        Ok(())
    }

    fn check(&self, path: &Pointer, signed_head: Option<&String>, problems: &mut Problems) {
        if let Err(problem) = self.check_links(path) {
            return problems.extend([problem]);
        }
        let signed = signed_head.is_some_and(|head| Some(head.as_str()) == self.head());
        problems.require(
            signed,
            path.clone(),
            "does not end in the head that is signed for its id",
        );
    }
}

fn hash_of(event: &Map<String, Value>) -> String {
    let covered = event.iter().filter(|(key, _)| *key != HASH);
    json::digest_of(EVENT_LABEL, &covered.collect::<BTreeMap<_, _>>())
}

impl Bundle {
    /// An unsigned bundle with nothing in it.
    pub fn new(about: impl Into<String>, runtime_id: &str, at: Timestamp) -> Self {
        Self {
            format: FORMAT.to_owned(),
            issuer: format!("runtime:{runtime_id}"),
            issued_utc: Utc(at).to_string(),
            about: about.into(),
            session: None,
            decisions: Vec::new(),
            policies: Vec::new(),
            heads: BTreeMap::new(),
            signature: String::new(),
        }
    }

    pub fn sign(&mut self, signer: &Signer) {
        let heads = self
            .chains()
            .map(|(_, chain)| (chain.id.clone(), chain.head().unwrap_or_default().to_owned()));
        self.sign_heads(heads.collect(), signer);
    }

    /// Signs chains that were [linked](Chain::link) elsewhere, given the last hash of each by its id.
    pub fn sign_heads(&mut self, heads: BTreeMap<String, String>, signer: &Signer) {
        self.heads = heads;
        self.signature = signer.sign(&self.signed_text());
    }

    /// Reads a bundle, and checks that all of it is as one of `keys` signed it.
    pub fn open(text: &str, keys: &TrustedKeys) -> Result<Self, Problems> {
        Self::open_json(&json::parse_exact(text, json::MAX_DEPTH)?, keys)
    }

    fn open_json(value: &Value, keys: &TrustedKeys) -> Result<Self, Problems> {
        let bundle = Self::from_json(value)?;
        let mut problems = Problems::default();
        json::check_portable(value, &Pointer::default(), &mut problems);
        match keys.check(&bundle.signature, &bundle.signed_text()) {
            SignatureCheck::Valid => {}
            SignatureCheck::UnknownKey => {
                problems.add("/signature", "names a key that is not trusted")
            }
            SignatureCheck::Invalid | SignatureCheck::Unsupported => {
                problems.add(
                    "/signature",
                    "does not match `format`, `issuer`, `issuedUtc`, `about` and `heads`",
                );
            }
        }
        let mut unseen = bundle.heads.clone();
        for (path, chain) in bundle.chains() {
            chain.check(&path, unseen.remove(&chain.id).as_ref(), &mut problems);
        }
        problems.extend(
            unseen.keys().map(|id| Problem::new(Pointer::new("/heads").join(id), "has no chain")),
        );
        bundle.check_policies(&mut problems);
        problems.or(bundle)
    }

    fn check_policies(&self, problems: &mut Problems) {
        let mut named: BTreeSet<_> =
            self.decisions.iter().flat_map(Chain::policy_digests).collect();
        for (index, document) in self.policies.iter().enumerate() {
            let is_named = named.remove(policy_digest(document).as_str());
            problems.require(
                is_named,
                Pointer::new("/policies").join(index),
                "is not a policy version that a decision names",
            );
        }
        if problems.is_empty() {
            problems.require(
                named.is_empty(),
                "/policies",
                "lacks a policy version that a decision names",
            );
        }
    }

    fn chains(&self) -> impl Iterator<Item = (Pointer, &Chain)> {
        let decisions = self
            .decisions
            .iter()
            .enumerate()
            .map(|(index, chain)| (Pointer::new("/decisions").join(index), chain));
        self.session.iter().map(|chain| (Pointer::new("/session"), chain)).chain(decisions)
    }

    fn signed_text(&self) -> String {
        let Self { format, issuer, issued_utc, about, heads, .. } = self;
        json::canonical(
            &json!({ "format": format, "issuer": issuer, "issuedUtc": issued_utc, "about": about, "heads": heads }),
        )
    }
}
