//! Who is calling, and what their credential allows.

mod credential;
mod identity;
mod jwks;
mod jwt;
mod presented;
pub(crate) mod tokens;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use macp_types::{Refusal, refuse};

pub(crate) use credential::Credential;
pub use identity::{Grants, Identity};
pub(crate) use presented::Presented;

pub use crate::config::AuthSettings;
use crate::{outbound, reload::Reloading};
use jwks::Jwks;
use jwt::Jwt;
use tokens::Tokens;

/// Turns credentials into identities. With no source of them, any token names its sender.
pub(crate) struct Authenticator {
    tokens: Option<Reloading<Tokens>>,
    jwt: Option<Jwt>,
}

impl Authenticator {
    pub(crate) fn new(settings: &AuthSettings, insecure: bool) -> anyhow::Result<Self> {
        let tokens = match (&settings.auth_tokens_json, &settings.auth_tokens_file) {
            (Some(text), _) => {
                Some(Reloading::fixed(Tokens::parse(text).context("MACP_AUTH_TOKENS_JSON")?))
            }
            (None, Some(path)) => {
                Some(Reloading::from_files([("MACP_AUTH_TOKENS_FILE", path.clone())], |[text]| {
                    Tokens::parse(text)
                })?)
            }
            (None, None) => None,
        };
        let jwks = match (&settings.auth_jwks_json, &settings.auth_jwks_url) {
            (Some(text), _) => Some(Jwks::Fixed(jwks::parse(text).context("MACP_AUTH_JWKS_JSON")?)),
            (None, Some(url)) => {
                let ttl = Duration::from_secs(settings.auth_jwks_ttl_secs.into());
                let jwks = outbound::check_url(url, insecure)
                    .and_then(|()| Jwks::fetched(url.clone(), ttl));
                Some(jwks.context("MACP_AUTH_JWKS_URL")?)
            }
            (None, None) => None,
        };
        let jwt = match (settings.auth_issuer.clone(), jwks) {
            (Some(issuer), Some(jwks)) => Some(Jwt::new(
                issuer,
                settings.auth_audience.clone(),
                settings.auth_jwt_algs.clone(),
                jwks,
            )),
            (None, None) => None,
            _ => bail!(
                "JWTs need MACP_AUTH_ISSUER, and MACP_AUTH_JWKS_URL or MACP_AUTH_JWKS_JSON; only one is set"
            ),
        };
        Ok(Self { tokens, jwt })
    }

    pub(crate) fn is_dev(&self) -> bool {
        self.tokens.is_none() && self.jwt.is_none()
    }

    fn without_jwt(&self, token: &str) -> Result<Arc<Identity>, Refusal> {
        if self.is_dev() {
            return identity::check_name("the token", token).map(|()| Identity::dev(token));
        }
        let known = self
            .tokens
            .as_ref()
            .and_then(|tokens| tokens.current().0.get(&tokens::hash(token)).cloned());
        known.ok_or_else(|| refuse!(Unauthenticated, "the token is not known"))
    }
}
