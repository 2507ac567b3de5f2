//! The server's secrets: the key that signs, and the key that hashes. Neither is ever in the store.

mod ledger;
mod load;

use hmac::{Hmac, KeyInit, Mac};
use macp_types::{
    json,
    signing::{Signer, TrustedKeys},
};
use serde_json::json;
use sha2::Sha256;

pub(crate) use ledger::KeyLedger;
pub(crate) use load::{IfMissing, make};

const IF_LOST: &str = "or, after a loss for good, start once with MACP_ACCEPT_NEW_KEYS=1";

pub struct Keys {
    signer: Signer,
    /// The signer's public key, and retired ones.
    public: TrustedKeys,
    hasher: Hmac<Sha256>,
}

impl Keys {
    /// Keys made of these random bytes, for an engine inside another program.
    pub fn from_secrets(signing: &[u8; 32], hashing: &[u8; 32]) -> anyhow::Result<Self> {
        Self::new(load::new_signer(signing), TrustedKeys::default(), hashing)
    }

    fn new(
        signer: Signer,
        mut public: TrustedKeys,
        hashing_key: &[u8; 32],
    ) -> anyhow::Result<Self> {
        let retired = public.0.insert(signer.key_id().to_owned(), signer.public_key());
        anyhow::ensure!(
            retired.is_none_or(|retired_key| retired_key == signer.public_key()),
            "the signing key has the `kid` of another key in MACP_RECEIPT_PUBLIC_KEYS_PATH"
        );
        Ok(Self { signer, public, hasher: Hmac::new_from_slice(hashing_key)? })
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    pub fn public(&self) -> &TrustedKeys {
        &self.public
    }

    /// The public keys as a JWKS, the one in use first.
    pub fn jwks(&self) -> String {
        let mut keys: Vec<_> = self.public.0.iter().collect();
        keys.sort_by_key(|(id, _)| *id != self.signer.key_id());
        json::canonical(
            &json!({ "keys": keys.iter().map(|(id, key)| key.jwk(id)).collect::<Vec<_>>() }),
        )
    }

    /// A hash that nobody can guess without the key. Each `purpose` has hashes of its own.
    pub fn hash(&self, purpose: &str, text: &str) -> String {
        let hasher = self.hasher.clone().chain_update(purpose).chain_update([0]).chain_update(text);
        hex::encode(hasher.finalize().into_bytes())
    }
}

pub(crate) fn random() -> Result<[u8; 32], getrandom::Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map(|()| bytes)
}

/// 256 random bits, as text that is safe in a header, a cookie or a URL.
pub(crate) fn random_token() -> Result<String, macp_types::Refusal> {
    let bytes = random().map_err(|error| {
        macp_types::refuse!(InternalError, "the system gives no random bytes: {error}")
    })?;
    Ok(hex::encode(bytes))
}

impl macp_policy::gate::KeyedHash for Keys {
    fn hash(&self, purpose: &str, text: &str) -> String {
        self.hash(purpose, text)
    }
}
