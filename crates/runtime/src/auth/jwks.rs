//! The keys that JWTs are checked against: given once, or fetched and kept fresh.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT};
use jsonwebtoken::{
    Algorithm, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use macp_types::json;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::{outbound, text::Visible};

/// How long past their time keys still serve, while they cannot be fetched.
const GRACE: Duration = Duration::from_hours(1);

/// The least time between two fetches, since any caller can name an unknown key.
const FETCH_PAUSE: Duration = Duration::from_secs(1);

const LEAST_RSA_BITS: usize = 2048;

pub(crate) struct Key {
    pub(super) id: Option<String>,
    /// The one algorithm that it is for, if it says.
    algorithm: Option<String>,
    pub(super) key: DecodingKey,
}

impl Key {
    pub(crate) fn shared(secret: &str) -> Option<Self> {
        let key = DecodingKey::from_secret(secret.as_bytes()).ok()?;
        Some(Self { id: None, algorithm: None, key })
    }

    pub(super) fn is_for(&self, algorithm: Algorithm) -> bool {
        self.key.family() == algorithm.family()
            && self.algorithm.as_ref().is_none_or(|own| own.parse().ok() == Some(algorithm))
    }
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
    /// Held during a fetch.
    fetching: Arc<tokio::sync::Mutex<Option<LastFetch>>>,
}

#[derive(Clone, Copy)]
struct LastFetch {
    ended: Instant,
    failed: bool,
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

    /// The keys, fetched first if they are old or lack `wanted`. Nothing if there are none to trust,
    /// or if `wanted` may be a new one that cannot be fetched.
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
        let mut last = *turn;
        if last.is_none_or(|last| last.ended.elapsed() >= FETCH_PAUSE) {
            let source = source.clone();
            // In a task, so that callers who hang up cannot get round the pause.
            let fetch = tokio::spawn(async move {
                let fetched = source.fetch().await;
                *turn = Some(LastFetch { ended: Instant::now(), failed: fetched.is_err() });
                match fetched {
                    Ok(keys) => *source.current.lock() = Some((keys, Instant::now())),
                    Err(error) => tracing::error!("{error:#}"),
                }
                *turn
            });
            last = fetch.await.ok().flatten();
        }
        let is_current = last.is_some_and(|last| !last.failed);
        source
            .younger_than(source.ttl.saturating_add(GRACE))
            .filter(|keys| is_current || usable(keys))
    }

    /// The keys as they are now, or why they cannot be had.
    pub(super) async fn probe(&self) -> anyhow::Result<Arc<[Key]>> {
        match self {
            Self::Fixed(keys) => Ok(keys.clone()),
            Self::Fetched(source) => source.fetch().await,
        }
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
        let text = outbound::text(self.client.get(self.url.clone())).await;
        text.and_then(|text| parse(&text)).context("MACP_AUTH_JWKS_URL cannot be fetched")
    }
}

/// Leaves out keys that are for encryption, too weak, or of a kind that is not known.
pub(crate) fn parse(text: &str) -> anyhow::Result<Arc<[Key]>> {
    let set: Value = json::parse_file(text).context("it is not JSON")?;
    let listed = set.get("keys").and_then(Value::as_array).context("it has no array `keys`")?;
    let keys = listed.iter().filter(|json| !is_weak(json)).filter_map(|json| {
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

/// Whether this is an RSA key that is smaller than RFC 7518 allows, which is then logged.
fn is_weak(jwk: &Value) -> bool {
    let text = |name| jwk.get(name).and_then(Value::as_str).unwrap_or_default();
    let modulus = URL_SAFE_NO_PAD_INDIFFERENT.decode(text("n")).unwrap_or_default();
    let mut digits = modulus.iter().skip_while(|byte| **byte == 0);
    let bits = digits.next().map_or(0, |first| first.ilog2() as usize + 1) + 8 * digits.count();
    let is_weak = text("kty") == "RSA" && bits < LEAST_RSA_BITS;
    if is_weak {
        let id = Visible(text("kid"));
        tracing::warn!(
            "the issuer's RSA key `{id}` has {bits} bits and is left out, since it needs {LEAST_RSA_BITS}"
        );
    }
    is_weak
}
