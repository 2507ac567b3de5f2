//! Finding the keys, and making them at the first start.

use std::{io, path::Path};

use anyhow::{Context, bail, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use ed25519_dalek::{SigningKey, pkcs8::DecodePrivateKey};
use macp_types::{
    json,
    signing::{Signer, TrustedKeys},
};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{IF_LOST, Keys, random};
use crate::{config::KeySettings, files};

const SIGNING_FILE: &str = "signing.jwk";
const HASHING_FILE: &str = "hashing.key";

/// What becomes of a key that has no file yet.
#[derive(Clone, Copy)]
pub(crate) enum IfMissing {
    Make,
    /// Only see that its file could be written.
    Pretend,
}

/// Makes both keys in a folder that has neither.
pub(crate) fn make(folder: &Path) -> anyhow::Result<Keys> {
    if let Some(taken) = [SIGNING_FILE, HASHING_FILE].iter().find(|name| folder.join(name).exists())
    {
        bail!(
            "{} has a {taken} already, which a store may depend on; name a new folder",
            folder.display()
        );
    }
    let settings = KeySettings { keys_dir: Some(folder.to_owned()), ..KeySettings::default() };
    settings.load(None, false, IfMissing::Make)
}

impl KeySettings {
    /// With no folder, here or in `data_dir`, keys that are not supplied last only until the server stops.
    ///
    /// A store that `has_had_keys` would refuse new ones, which would then lie there looking like its own.
    pub(crate) fn load(
        &self,
        data_dir: Option<&Path>,
        has_had_keys: bool,
        if_missing: IfMissing,
    ) -> anyhow::Result<Keys> {
        let folder = self.keys_dir.clone().or_else(|| data_dir.map(|data| data.join("keys")));
        let folder = folder.as_deref();
        if let Some(folder) = folder.filter(|_| has_had_keys && !self.accept_new_keys) {
            ensure!(
                folder.join(HASHING_FILE).exists(),
                "this store was used with keys, and {} has no {HASHING_FILE}; \
                 put the keys there or name their folder in MACP_KEYS_DIR, {IF_LOST}",
                folder.display()
            );
        }
        let mut public = match &self.receipt_public_keys_path {
            Some(path) => files::read_text(path)
                .and_then(|text| Ok(TrustedKeys::from_jwks(&text)?))
                .context("MACP_RECEIPT_PUBLIC_KEYS_PATH")?,
            None => TrustedKeys::default(),
        };
        let own = || {
            let text = kept(folder, SIGNING_FILE, if_missing, |seed| private_jwk(&seed))?;
            read_signer(&text, None).with_context(|| format!("{SIGNING_FILE} in MACP_KEYS_DIR"))
        };
        let signer = match self.supplied_signer()? {
            // A key that was made here before one was supplied has retired.
            Some(signer) if folder.is_some_and(|folder| folder.join(SIGNING_FILE).exists()) => {
                let retired = own()?;
                public.0.insert(retired.key_id().to_owned(), retired.public_key());
                signer
            }
            Some(signer) => signer,
            None => own()?,
        };
        let mut hashing_key = [0; 32];
        hex::decode_to_slice(
            kept(folder, HASHING_FILE, if_missing, hex::encode)?
                .trim_start_matches('\u{feff}')
                .trim(),
            &mut hashing_key,
        )
        .ok()
        .with_context(|| format!("{HASHING_FILE} in MACP_KEYS_DIR is not 64 hex digits"))?;
        Keys::new(signer, public, &hashing_key)
    }

    fn supplied_signer(&self) -> anyhow::Result<Option<Signer>> {
        let key_id = self.receipt_signing_kid.as_deref();
        match (&self.receipt_signing_key_path, &self.receipt_signing_key) {
            (Some(_), Some(_)) => {
                bail!("set MACP_RECEIPT_SIGNING_KEY_PATH or MACP_RECEIPT_SIGNING_KEY, not both")
            }
            (Some(path), None) => files::read_text(path)
                .and_then(|text| read_signer(&text, key_id))
                .context("MACP_RECEIPT_SIGNING_KEY_PATH")
                .map(Some),
            (None, Some(text)) => {
                read_signer(text, key_id).context("MACP_RECEIPT_SIGNING_KEY").map(Some)
            }
            (None, None) if key_id.is_some() => {
                bail!("MACP_RECEIPT_SIGNING_KID is set, but no signing key is")
            }
            (None, None) => Ok(None),
        }
    }
}

/// The text of a key's file, which is first made from random bytes if it is not there.
fn kept(
    folder: Option<&Path>,
    name: &str,
    if_missing: IfMissing,
    make: impl FnOnce([u8; 32]) -> String,
) -> anyhow::Result<String> {
    let Some(folder) = folder else { return Ok(make(random()?)) };
    let path = folder.join(name);
    if !path.exists() {
        let text = make(random()?) + "\n";
        let cannot_write = || {
            format!(
                "cannot write {} (MACP_KEYS_DIR); `macp keys make` makes keys elsewhere",
                path.display()
            )
        };
        if let IfMissing::Pretend = if_missing {
            return files::check_writable(folder).map(|()| text).with_context(cannot_write);
        }
        match files::create_private_folder(folder)
            .and_then(|()| files::create_private(&path, &text))
        {
            Ok(()) => tracing::info!("made the key {}", path.display()),
            // Another node that shares the folder got there first.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.exists() => {}
            Err(error) => return Err(error).with_context(cannot_write),
        }
    }
    files::read_text(&path).context("MACP_KEYS_DIR")
}

/// Names the key by its RFC 7638 thumbprint, so that no id is ever reused.
pub(super) fn new_signer(seed: &[u8; 32]) -> Signer {
    let x = Signer::from_seed("", seed).public_key().encoded();
    let thumbprint =
        Sha256::digest(json::canonical(&json!({ "crv": "Ed25519", "kty": "OKP", "x": x })));
    Signer::from_seed(BASE64URL.encode(thumbprint), seed)
}

fn private_jwk(seed: &[u8; 32]) -> String {
    let signer = new_signer(seed);
    let (kid, x, d) = (signer.key_id(), signer.public_key().encoded(), BASE64URL.encode(seed));
    json::canonical(&json!({ "kty": "OKP", "crv": "Ed25519", "kid": kid, "x": x, "d": d }))
}

/// No error repeats any of the text.
fn read_signer(text: &str, key_id: Option<&str>) -> anyhow::Result<Signer> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if !text.starts_with('{') {
        let key = SigningKey::from_pkcs8_pem(text)
            .ok()
            .context("it is neither an Ed25519 key in PKCS#8 PEM nor a JWK")?;
        return Ok(Signer::from_seed(
            key_id.context("a PEM key needs MACP_RECEIPT_SIGNING_KID")?,
            key.as_bytes(),
        ));
    }
    let jwk: Map<String, Value> = json::parse(text).context("it is not JSON")?;
    let member = |name| jwk.get(name).and_then(Value::as_str);
    ensure!(
        (member("kty"), member("crv")) == (Some("OKP"), Some("Ed25519")),
        "it is not an Ed25519 JWK"
    );
    let seed = member("d").and_then(|d| BASE64URL.decode(d).ok()?.try_into().ok());
    let id = member("kid")
        .or(key_id)
        .filter(|id| !id.is_empty())
        .context("it has no `kid`; set MACP_RECEIPT_SIGNING_KID")?;
    ensure!(key_id.is_none_or(|given| given == id), "its `kid` is not MACP_RECEIPT_SIGNING_KID");
    let signer = Signer::from_seed(id, &seed.context("its `d` is not 32 bytes in base64url")?);
    ensure!(
        member("x").is_none_or(|x| x == signer.public_key().encoded()),
        "its `x` does not belong to its `d`"
    );
    Ok(signer)
}
