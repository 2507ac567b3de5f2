//! Static tokens. Only their hashes are kept, so neither memory nor timing gives one away.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, bail, ensure};
use macp_types::{Quoted, json};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Grants, Identity};

pub(crate) type TokenHash = [u8; 32];

pub(crate) fn hash(token: &str) -> TokenHash {
    Sha256::digest(token).into()
}

const ENTRY_KEYS: [&str; 15] = [
    "token",
    "token_sha256",
    "sender",
    "allowed_modes",
    "can_start_sessions",
    "max_open_sessions",
    "can_manage_mode_registry",
    "can_manage_policies",
    "is_observer",
    "confine_to_tenants",
    "roles",
    "tenants",
    "acts_for",
    "can_redeem",
    "can_halt",
];

#[derive(Default)]
pub(crate) struct Tokens(pub(super) HashMap<TokenHash, Arc<Identity>>);

impl Tokens {
    /// Reads an array of entries, bare or under `tokens`. No error repeats a token.
    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        let file: Value = json::parse_file(text).context("it is not JSON")?;
        let entries = file.get("tokens").unwrap_or(&file).as_array();
        let entries = entries.context("it is not an array of entries, bare or under `tokens`")?;
        let mut tokens = HashMap::new();
        for (number, entry) in (1..).zip(entries) {
            let read = entry.as_object().context("it is not an object").and_then(read_entry);
            let (hash, identity) = read.with_context(|| format!("entry {number}"))?;
            ensure!(
                tokens.insert(hash, identity).is_none(),
                "entry {number} repeats an earlier token"
            );
        }
        Ok(Self(tokens))
    }
}

pub(crate) fn read_entry(entry: &Map<String, Value>) -> anyhow::Result<(TokenHash, Arc<Identity>)> {
    // A mistyped restriction would otherwise leave the token stronger than was meant.
    for key in
        entry.keys().filter(|key| !ENTRY_KEYS.contains(&key.as_str()) && !key.starts_with('_'))
    {
        match misspelled(key) {
            Some(known) => bail!("{} is not an option; did you mean `{known}`?", Quoted(key)),
            None => tracing::warn!("a token's entry has the key {}, which is ignored", Quoted(key)),
        }
    }
    let text = |name| {
        entry
            .get(name)
            .map(|value| value.as_str().with_context(|| format!("`{name}` is not a string")))
            .transpose()
    };
    let hash = match (text("token")?, text("token_sha256")?) {
        (Some(token), None) => {
            let sendable =
                !token.is_empty() && token.trim() == token && !token.contains(char::is_control);
            ensure!(
                sendable,
                "`token` is empty, has space around it, or holds a control character"
            );
            hash(token)
        }
        (None, Some(digits)) => {
            hex::FromHex::from_hex(digits).ok().context("`token_sha256` is not 64 hex digits")?
        }
        _ => bail!("it needs exactly one of `token` and `token_sha256`"),
    };
    let mut grants: Grants = serde_path_to_error::deserialize(entry)?;
    // Here, unlike in a JWT, an empty list allows every mode.
    grants.allowed_modes.take_if(|modes| modes.is_empty());
    let identity = Identity::new(text("sender")?.context("it has no `sender`")?, grants);
    Ok((hash, identity.map_err(|refusal| anyhow::anyhow!(refusal.message))?))
}

/// The option that a key is nearly. Ignoring `act_for` would let a person approve their own agent.
pub(super) fn misspelled(key: &str) -> Option<&'static str> {
    let is_near = |known: &&str| {
        strsim::levenshtein(known, &key.trim().to_lowercase()) <= 3.min(known.len() / 4)
    };
    ENTRY_KEYS.into_iter().find(is_near).filter(|_| !ENTRY_KEYS.contains(&key))
}
