//! The evidence of every decision of a period, as JSON Lines: a [`Period`], an [`Item`] for each
//! decision, and a signed [`Statement`]. It is written and checked one line at a time.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Proofs, Utc,
    evidence::{Chain, policy_digest},
};
use crate::{
    Pointer, Problem, Problems, Timestamp, json,
    signing::{SignatureCheck, Signer, TrustedKeys},
};

pub const FORMAT: &str = "macp-period/1";

/// Once the policies that a reader remembers are larger than this, the next item makes it forget them.
pub const REMEMBERED_POLICY_BYTES: usize = 1024 * 1024;

/// The size that counts towards [`REMEMBERED_POLICY_BYTES`].
pub fn policy_bytes(policies: &[Value]) -> usize {
    policies.iter().map(|document| json::canonical(document).len()).sum()
}

/// The first line: which decisions the file holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Period {
    pub format: String,
    pub issuer: String,
    pub issued_utc: Utc,
    /// The decisions were made at this time or later.
    pub from: Utc,
    /// They were made before this time.
    pub to: Utc,
    /// `*` is all.
    pub tenants: Vec<String>,
    /// The sender that asked for the file.
    pub reader: String,
    /// That sender reads every decision of its tenants, and not only those that it has a part in.
    pub reads_all: bool,
}

impl Period {
    /// With no tenants and no reader.
    pub fn new(runtime_id: &str, issued: Timestamp, from: Timestamp, to: Timestamp) -> Self {
        Self {
            format: FORMAT.to_owned(),
            issuer: format!("runtime:{runtime_id}"),
            issued_utc: Utc(issued),
            from: Utc(from),
            to: Utc(to),
            tenants: Vec::new(),
            reader: String::new(),
            reads_all: false,
        }
    }
}

/// One decision's line.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Item {
    pub about: String,
    /// Its chain, after that of the decision which it overrides. There is none if the server could not read it.
    pub decisions: Vec<Chain>,
    /// No later line needs the policies of earlier ones.
    #[serde(default)]
    pub forget_policies: bool,
    /// The policy versions that it names and that the reader does not have yet.
    pub policies: Vec<Value>,
    pub proofs: Option<Proofs>,
}

/// The last line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Statement {
    pub period: Period,
    /// How many items there are.
    pub count: u64,
    /// Covers each item's id, the last hash of each of its chains, and its policies.
    pub digest: String,
    /// A detached JWS over the other three members.
    pub signature: String,
}

impl Statement {
    fn signed_text(&self) -> String {
        let Self { period, count, digest, .. } = self;
        json::canonical(&serde_json::json!({ "period": period, "count": count, "digest": digest }))
    }
}

/// What the items so far add up to. The writer and the reader of a file each keep one.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    count: u64,
    hasher: Sha256,
}

impl Contents {
    /// Counts an item that is being written.
    pub fn add(&mut self, about: &str, chains: &[Chain], policies: &[Value]) {
        let heads: Vec<_> = chains.iter().map(Chain::head).collect();
        let digests: Vec<_> = policies.iter().map(policy_digest).collect();
        self.hasher.update(json::canonical_of(&(about, heads, digests)));
        self.count += 1;
    }

    /// Checks the hashes of an item that is being read, and counts it.
    pub fn check(&mut self, item: &Item) -> Result<(), Problem> {
        for (index, chain) in item.decisions.iter().enumerate() {
            chain.check_links(&Pointer::new("/decisions").join(index))?;
        }
        self.add(&item.about, &item.decisions, &item.policies);
        Ok(())
    }

    pub fn sign(self, period: Period, signer: &Signer) -> Statement {
        let (count, digest) = (self.count, self.digest());
        let mut statement = Statement { period, count, digest, signature: String::new() };
        statement.signature = signer.sign(&statement.signed_text());
        statement
    }

    /// Checks that one of `keys` has signed exactly these items for `period`.
    pub fn close(
        self,
        period: &Period,
        statement: &Statement,
        keys: &TrustedKeys,
    ) -> Result<(), Problems> {
        let (found, signed) = (self.count, statement.count);
        let (path, fault) = match keys.check(&statement.signature, &statement.signed_text()) {
            SignatureCheck::UnknownKey => {
                ("/signature", "names a key that is not trusted".to_owned())
            }
            SignatureCheck::Invalid | SignatureCheck::Unsupported => {
                ("/signature", "does not match the statement".to_owned())
            }
            _ if statement.period != *period => {
                ("/period", "is not the one in the first line".to_owned())
            }
            _ if found != signed => {
                let verb = if found < signed { "taken out" } else { "put in" };
                let fault =
                    format!("is {signed}, but the file holds {found} decisions: some were {verb}");
                ("/count", fault)
            }
            _ if self.digest() != statement.digest => (
                "/digest",
                "does not match the decisions: one was changed, replaced or moved".to_owned(),
            ),
            SignatureCheck::Valid => return Ok(()),
        };
        Err(Problem::new(path, fault).into())
    }

    fn digest(&self) -> String {
        format!("sha256:{}", hex::encode(self.hasher.clone().finalize()))
    }
}
