//! The keys that JWTs are checked against: given once, or fetched and kept fresh.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use jsonwebtoken::{
    DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use macp_types::json;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::outbound;

/// How long past their time keys still serve, while they cannot be fetched.
const GRACE: Duration = Duration::from_hours(1);

/// The least time between two fetches, since any caller can name an unknown key.
const FETCH_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Key {
    pub(super) id: Option<String>,
    /// The one algorithm that it is for, if it says.
    pub(super) algorithm: Option<String>,
    pub(super) key: DecodingKey,
}

pub(super) enum Jwks {
    Fixed(Arc<[Key]>),
    Fetched(Arc<Source>),
}

pub(super) struct Source {
    url: Url,
    ttl: Duration,
    client: reqwest::Client,
    current: Mutex<Option<(Arc<[Key]>, Instant)>>,
    /// Held during a fetch. It holds when the last one ended.
    fetching: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Jwks {
    pub(super) fn fetched(url: Url, ttl: Duration) -> anyhow::Result<Self> {
        let client = outbound::client(&url)?;
        Ok(Self::Fetched(Arc::new(Source {
            url,
            ttl,
            client,
            current: Mutex::default(),
            fetching: Arc::default(),
        })))
    }

    /// The keys, fetched first if they are old or lack `wanted`. Nothing if there are none to trust.
    pub(super) async fn keys(&self, wanted: Option<&str>) -> Option<Arc<[Key]>> {
        let source = match self {
            Self::Fixed(keys) => return Some(keys.clone()),
            Self::Fetched(source) => source,
        };
        let usable = |keys: &Arc<[Key]>| {
            wanted.is_none() || keys.iter().any(|key| key.id.as_deref() == wanted)
        };
        if let Some(keys) = source.younger_than(source.ttl).filter(usable) {
            return Some(keys);
        }
        let stale = source.younger_than(source.ttl.saturating_add(GRACE)).filter(usable);
        let mut turn = match (source.fetching.clone().try_lock_owned(), stale) {
            (Ok(turn), _) => turn,
            // While a provider hangs, only one caller at a time waits for it.
            (Err(_), Some(stale)) => return Some(stale),
            (Err(_), None) => source.fetching.clone().lock_owned().await,
        };
        if turn.is_none_or(|ended| ended.elapsed() >= FETCH_PAUSE) {
            let source = source.clone();
            // In a task, so that callers who hang up cannot get round the pause.
            let _ = tokio::spawn(async move {
                match source.fetch().await {
                    Ok(keys) => *source.current.lock() = Some((keys, Instant::now())),
                    Err(error) => {
                        tracing::error!("MACP_AUTH_JWKS_URL cannot be fetched: {error:#}")
                    }
                }
                *turn = Some(Instant::now());
            })
            .await;
        }
        source.younger_than(source.ttl.saturating_add(GRACE))
    }
}

impl Source {
    fn younger_than(&self, age: Duration) -> Option<Arc<[Key]>> {
        self.current
            .lock()
            .as_ref()
            .filter(|(_, fetched)| fetched.elapsed() < age)
            .map(|(keys, _)| keys.clone())
    }

    async fn fetch(&self) -> anyhow::Result<Arc<[Key]>> {
        parse(&outbound::text(self.client.get(self.url.clone())).await?)
    }
}

/// Leaves out keys that are for encryption, or of a kind that is not known.
pub(super) fn parse(text: &str) -> anyhow::Result<Arc<[Key]>> {
    let set: Value = json::parse_file(text).context("it is not JSON")?;
    let listed = set.get("keys").and_then(Value::as_array).context("it has no array `keys`")?;
    let keys = listed.iter().filter_map(|json| {
        let jwk = Jwk::deserialize(json)
            .ok()
            .filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption))?;
        let algorithm = json.get("alg").and_then(Value::as_str).map(String::from);
        Some(Key { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id, algorithm })
    });
    let keys: Arc<[Key]> = keys.collect();
    ensure!(listed.is_empty() || !keys.is_empty(), "none of its keys can check a signature");
    Ok(keys)
}
