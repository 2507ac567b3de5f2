//! Who is signed in. It is kept in the store, so it holds across restarts and on every node.
//!
//! A cookie is a bucket and a secret. The bucket names the one stored value that holds a sender's
//! sign-ins, which bounds what anyone can make the store keep. Only the secret's hash is stored.

use std::sync::Arc;

use macp_types::{Refusal, Timestamp, refuse};
use serde::{Deserialize, Serialize};

use super::{
    Console,
    oidc::{OLDEST_LOGIN, Provider},
    visit::same,
};
use crate::{
    auth::{Credential, Identity},
    keys,
    store::Expiring,
};

/// One more signs the oldest out.
const MAX_PER_SENDER: usize = 16;
const MAX_ATTEMPTS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
struct SignIn {
    secret_hash: String,
    credential: Credential,
    expires: Timestamp,
    /// Two tabs that sign in at once each get a cookie, and the browser keeps only one.
    #[serde(default)]
    browser_hash: Option<String>,
}

/// Gives the new sign-in's cookie, and for how many seconds it holds.
pub(super) async fn add(
    console: &Console,
    credential: Credential,
    lapses: Timestamp,
    browser: &str,
) -> Result<(String, i64), Refusal> {
    let engine = &console.api.engine;
    let identity = recall(console, &credential)
        .ok_or_else(|| refuse!(Unauthenticated, "the credential names nobody"))?;
    engine.rates.count_request(&identity)?;
    let (bucket, secret, now) = (
        engine.keys().hash("console-shelf", identity.sender()),
        keys::random_token()?,
        engine.now(),
    );
    let expires = lapses
        .min(now.plus(i64::from(console.api.config.console.console_sign_in_secs.get()) * 1000));
    let sign_in = SignIn {
        secret_hash: hash(console, &secret),
        credential,
        expires,
        browser_hash: Some(hash(console, browser)),
    };
    change(console, &bucket, |all| {
        all.insert(0, sign_in.clone());
        all.truncate(MAX_PER_SENDER);
    })
    .await?;
    Ok((format!("{bucket}.{secret}"), expires.since(now) / 1000))
}

pub(super) async fn find(
    console: &Console,
    cookie: &str,
) -> Result<Option<Arc<Identity>>, Refusal> {
    let Some((bucket, secret)) = parts(cookie) else { return Ok(None) };
    let (wanted, (_, all)) = (hash(console, secret), read(console, bucket).await?);
    Ok(all
        .iter()
        .find(|sign_in| same(&sign_in.secret_hash, &wanted))
        .and_then(|sign_in| recall(console, &sign_in.credential)))
}

/// Ends this sign-in, and any other of the same sender that its browser was given.
pub(super) async fn remove(console: &Console, cookie: &str) -> Result<(), Refusal> {
    let Some((bucket, secret)) = parts(cookie) else { return Ok(()) };
    let (unwanted, (_, all)) = (hash(console, secret), read(console, bucket).await?);
    let Some(found) = all.iter().find(|sign_in| same(&sign_in.secret_hash, &unwanted)) else {
        return Ok(());
    };
    let is_ended = |other: &SignIn| {
        other.secret_hash == unwanted
            || (other.browser_hash.is_some() && other.browser_hash == found.browser_hash)
    };
    change(console, bucket, |all| all.retain(|other| !is_ended(other))).await
}

/// Only a server with an identity provider needs to know.
pub(super) async fn note_sign_out(console: &Console, sender: &str) -> Result<(), Refusal> {
    if console.provider.is_none() {
        return Ok(());
    }
    let (store, now, name) =
        (console.api.engine.store(), console.api.engine.now(), sign_out_name(console, sender));
    let expires = now.plus(OLDEST_LOGIN.as_millis().try_into().unwrap_or(i64::MAX));
    let noted = Expiring { value: now.0.to_be_bytes().into(), expires };
    // If this loses a race, the other sign-out has noted the same time.
    store.compare_and_swap(&name, store.get(&name, now).await?, Some(noted), now).await?;
    Ok(())
}

pub(super) async fn last_sign_out(
    console: &Console,
    sender: &str,
) -> Result<Option<Timestamp>, Refusal> {
    let engine = &console.api.engine;
    let noted = engine.store().get(&sign_out_name(console, sender), engine.now()).await?;
    Ok(noted
        .and_then(|bytes| bytes.try_into().ok())
        .map(|bytes| Timestamp(i64::from_be_bytes(bytes))))
}

fn sign_out_name(console: &Console, sender: &str) -> String {
    format!("sign-outs/{}", console.api.engine.keys().hash("console-shelf", sender))
}

fn parts(cookie: &str) -> Option<(&str, &str)> {
    cookie.split_once('.').filter(|(bucket, _)| bucket.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn recall(console: &Console, credential: &Credential) -> Option<Arc<Identity>> {
    console.api.auth.recall(credential, console.provider.as_ref().map(Provider::issuer))
}

fn hash(console: &Console, secret: &str) -> String {
    console.api.engine.keys().hash("console-secret", secret)
}

fn stored_name(bucket: &str) -> String {
    format!("sign-ins/{bucket}")
}

/// The value as it is stored, and the sign-ins on it that still hold.
async fn read(console: &Console, bucket: &str) -> Result<(Option<Vec<u8>>, Vec<SignIn>), Refusal> {
    let (engine, now) = (&console.api.engine, console.api.engine.now());
    let value = engine.store().get(&stored_name(bucket), now).await?;
    let mut all: Vec<SignIn> =
        value.as_deref().and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default();
    all.retain(|sign_in| now < sign_in.expires);
    Ok((value, all))
}

async fn change(
    console: &Console,
    bucket: &str,
    edit: impl Fn(&mut Vec<SignIn>),
) -> Result<(), Refusal> {
    let engine = &console.api.engine;
    for _ in 0..MAX_ATTEMPTS {
        let (before, mut all) = read(console, bucket).await?;
        edit(&mut all);
        let after = all
            .iter()
            .map(|sign_in| sign_in.expires)
            .max()
            .map(|expires| Expiring { value: macp_types::json::to_bytes(&all), expires });
        if engine
            .store()
            .compare_and_swap(&stored_name(bucket), before, after, engine.now())
            .await?
        {
            return Ok(());
        }
    }
    Err(refuse!(RateLimited, "too many sign-ins at once"))
}
