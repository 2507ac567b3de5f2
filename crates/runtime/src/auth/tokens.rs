//! Static tokens. Only their hashes are kept, so neither memory nor timing gives one away.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, bail, ensure};
use macp_types::{Quoted, Refusal, Timestamp, json, refuse};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Grants, Identity};
use crate::clock::{Clock, SystemClock};

pub(crate) type TokenHash = [u8; 32];

pub(crate) fn hash(token: &str) -> TokenHash {
    Sha256::digest(token).into()
}

/// The fields of [`Grants`].
pub(super) const OPTIONS: [&str; 12] = [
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

fn entry_keys() -> impl Iterator<Item = &'static str> {
    ["token", "token_sha256", "sender", "expires_at"].into_iter().chain(OPTIONS)
}

#[derive(Default)]
pub(crate) struct Tokens(HashMap<TokenHash, Entry>);

pub(crate) struct Entry {
    pub(crate) identity: Arc<Identity>,
    pub(crate) expires_at: Option<Timestamp>,
}

impl Tokens {
    /// Reads an array of entries, bare or under `tokens`. No error repeats a token.
    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        let file: Value = json::parse_file(text).context("it is not JSON")?;
        let entries = file.get("tokens").unwrap_or(&file).as_array();
        let entries = entries.context("it is not an array of entries, bare or under `tokens`")?;
        let mut tokens = HashMap::new();
        for (number, entry) in (1..).zip(entries) {
            let read = entry.as_object().context("it is not an object").and_then(read_entry);
            let (hash, entry) = read.with_context(|| format!("entry {number}"))?;
            ensure!(
                tokens.insert(hash, entry).is_none(),
                "entry {number} repeats an earlier token"
            );
        }
        Ok(Self(tokens))
    }

    /// How many have not expired.
    pub(super) fn usable(&self) -> usize {
        self.0.keys().filter(|hash| self.identify(hash).is_ok()).count()
    }

    pub(super) fn identify(&self, hash: &TokenHash) -> Result<Arc<Identity>, Refusal> {
        let entry =
            self.0.get(hash).ok_or_else(|| refuse!(Unauthenticated, "the token is not known"))?;
        match entry.expires_at.filter(|time| *time <= SystemClock.now()) {
            Some(time) => Err(refuse!(Unauthenticated, "the token expired at {time}")),
            None => Ok(entry.identity.clone()),
        }
    }
}

pub(crate) fn read_entry(entry: &Map<String, Value>) -> anyhow::Result<(TokenHash, Entry)> {
    // A mistyped restriction would otherwise leave the token stronger than was meant.
    for key in
        entry.keys().filter(|key| entry_keys().all(|known| known != *key) && !key.starts_with('_'))
    {
        let is_about_expiry = key.to_lowercase().starts_with("expir")
            || ["exp", "valid_until", "not_after"].contains(&key.as_str());
        match misspelled(key).or(is_about_expiry.then_some("expires_at")) {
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
    let identity = identity.map_err(|refusal| anyhow::anyhow!(refusal.message))?;
    let expires_at =
        entry.get("expires_at").filter(|time| !time.is_null()).map(expiry).transpose()?;
    Ok((hash, Entry { identity, expires_at }))
}

fn expiry(value: &Value) -> anyhow::Result<Timestamp> {
    // The year 5138. A larger number is surely in milliseconds, and would never be reached.
    const MAX_SECONDS: i64 = 100_000_000_000;
    let seconds = value.as_i64().filter(|seconds| (0..MAX_SECONDS).contains(seconds));
    let time = value.as_str().and_then(|text| text.trim().parse().ok());
    time.or(seconds.map(|seconds| Timestamp(seconds * 1000))).context(
        "`expires_at` is not a date such as 2027-06-30, a time such as 2027-06-30T17:00:00Z, or seconds since 1970",
    )
}

/// The option that a key is nearly. Ignoring `act_for` would let a person approve their own agent.
pub(super) fn misspelled(key: &str) -> Option<&'static str> {
    let is_near = |known: &&str| {
        strsim::levenshtein(known, &key.trim().to_lowercase()) <= 3.min(known.len() / 4)
    };
    entry_keys().find(is_near).filter(|_| entry_keys().all(|known| known != key))
}
