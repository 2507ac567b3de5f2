//! Detached Ed25519 signatures in JWS form, and the key sets that check them.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Quoted, json};

const ALGORITHM: &str = "EdDSA";

/// The members of a JWK that hold a secret, whatever its type of key.
const PRIVATE_MEMBERS: [&str; 8] = ["d", "p", "q", "dp", "dq", "qi", "oth", "k"];

/// A private key, with the id that its signatures name.
#[derive(Clone, Debug)]
pub struct Signer {
    key_id: String,
    key: SigningKey,
}

impl Signer {
    pub fn from_seed(key_id: impl Into<String>, seed: &[u8; 32]) -> Self {
        Self { key_id: key_id.into(), key: SigningKey::from_bytes(seed) }
    }

    pub fn key_id(&self) -> &str {
        &self.key_id
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.key.verifying_key())
    }

    /// A compact JWS over `body`, with the body left out.
    pub fn sign(&self, body: &str) -> String {
        let header = json::canonical(&json!({ "alg": ALGORITHM, "kid": self.key_id }));
        let header = BASE64URL.encode(header);
        let signature = self.sign_bytes(signing_input(&header, body).as_bytes());
        format!("{header}..{}", BASE64URL.encode(signature))
    }

    /// One key signs notes and JWS. Neither can pass for the other, since only a note has a line break.
    pub(crate) fn sign_bytes(&self, message: &[u8]) -> [u8; 64] {
        self.key.sign(message).to_bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(VerifyingKey);

impl PublicKey {
    /// Reads a JWK's `x`.
    pub fn parse(x: &str) -> Option<Self> {
        Self::from_bytes(&BASE64URL.decode(x).ok()?)
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        VerifyingKey::try_from(bytes).ok().map(Self)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.0.verify_strict(message, &signature).is_ok())
    }

    /// The key as a JWK's `x`.
    pub fn encoded(&self) -> String {
        BASE64URL.encode(self.0)
    }

    pub fn jwk(&self, key_id: &str) -> Value {
        let x = self.encoded();
        json!({ "kty": "OKP", "crv": "Ed25519", "kid": key_id, "x": x, "alg": ALGORITHM, "use": "sig" })
    }
}

/// What checking one signature found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignatureCheck {
    Valid,
    Invalid,
    /// It names no key, or one that is not trusted.
    UnknownKey,
    /// It is of a kind that is not checked here.
    Unsupported,
}

/// Why some text is not a set of Ed25519 public keys.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct KeySetError(String);

/// The public keys whose signatures count, by key id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TrustedKeys(pub BTreeMap<String, PublicKey>);

impl TrustedKeys {
    /// Reads a JWKS, such as `GetReceiptKeys` returns.
    pub fn from_jwks(text: &str) -> Result<Self, KeySetError> {
        #[derive(Deserialize)]
        struct Jwks {
            keys: Vec<serde_json::Map<String, Value>>,
        }

        let jwks: Jwks =
            json::parse_file(text).map_err(|error| KeySetError(format!("not a JWKS: {error}")))?;
        let mut keys = BTreeMap::new();
        for jwk in &jwks.keys {
            let text = |name| jwk.get(name).and_then(Value::as_str).unwrap_or_default();
            let fault = |fault| KeySetError(format!("key {} {fault}", Quoted(text("kid"))));
            if text("kid").is_empty() {
                return Err(KeySetError("a key has no `kid`".into()));
            }
            if PRIVATE_MEMBERS.iter().any(|member| jwk.contains_key(*member)) {
                return Err(fault("holds its private part"));
            }
            let key = PublicKey::parse(text("x"))
                .filter(|_| (text("kty"), text("crv")) == ("OKP", "Ed25519"))
                .ok_or_else(|| fault("is not an Ed25519 public key"))?;
            if keys.insert(text("kid").to_owned(), key).is_some() {
                return Err(fault("is listed twice"));
            }
        }
        Ok(Self(keys))
    }

    /// Checks a JWS from [`Signer::sign`] against the body that it should cover.
    pub fn check(&self, jws: &str, body: &str) -> SignatureCheck {
        let Some((encoded_header, header, signature)) = split(jws) else {
            return SignatureCheck::Invalid;
        };
        let text = |name| header.get(name).and_then(Value::as_str);
        if text("alg") != Some(ALGORITHM) {
            return SignatureCheck::Unsupported;
        }
        let Some(key) = text("kid").and_then(|id| self.0.get(id)) else {
            return SignatureCheck::UnknownKey;
        };
        if key.has_signed(signing_input(encoded_header, body).as_bytes(), &signature) {
            SignatureCheck::Valid
        } else {
            SignatureCheck::Invalid
        }
    }
}

/// A detached JWS's header, as sent and as JSON, and its signature.
fn split(jws: &str) -> Option<(&str, serde_json::Map<String, Value>, Vec<u8>)> {
    let (header, signature) = jws.split_once("..")?;
    let text = String::from_utf8(BASE64URL.decode(header).ok()?).ok()?;
    Some((header, json::parse(&text).ok()?, BASE64URL.decode(signature).ok()?))
}

fn signing_input(header: &str, body: &str) -> String {
    format!("{header}.{}", BASE64URL.encode(body))
}
