//! Who is calling, and what their credential allows.

mod credential;
mod identity;
mod jwks;
mod jwt;
pub(crate) mod tokens;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use http::HeaderMap;
use jsonwebtoken::Algorithm;
use macp_types::{Refusal, refuse};
use url::Url;

pub(crate) use credential::Credential;
pub use identity::{Grants, Identity};

use crate::{outbound, reload::Reloading};
use jwks::Jwks;
use jwt::Jwt;
use tokens::Tokens;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Identity")]
#[non_exhaustive]
pub struct AuthSettings {
    /// A JSON file of static tokens. A change takes effect within two seconds
    #[arg(long, env = "MACP_AUTH_TOKENS_FILE", value_name = "FILE")]
    pub auth_tokens_file: Option<PathBuf>,

    /// The same, as text. It wins over the file
    #[arg(long, env = "MACP_AUTH_TOKENS_JSON", value_name = "JSON")]
    pub auth_tokens_json: Option<String>,

    /// Accept JWTs with this `iss`
    #[arg(long, env = "MACP_AUTH_ISSUER", value_name = "ISSUER")]
    pub auth_issuer: Option<String>,

    /// The `aud` that a JWT must have
    #[arg(
        long,
        env = "MACP_AUTH_AUDIENCE",
        value_name = "AUDIENCE",
        default_value = "macp-runtime"
    )]
    pub auth_audience: String,

    /// Where the issuer's keys are fetched
    #[arg(long, env = "MACP_AUTH_JWKS_URL", value_name = "URL")]
    pub auth_jwks_url: Option<Url>,

    /// The issuer's keys, as text. It wins over the URL
    #[arg(long, env = "MACP_AUTH_JWKS_JSON", value_name = "JSON")]
    pub auth_jwks_json: Option<String>,

    /// How long fetched keys are used before they are fetched again
    #[arg(long, env = "MACP_AUTH_JWKS_TTL_SECS", value_name = "SECS", default_value = "300")]
    pub auth_jwks_ttl_secs: u32,

    /// The algorithms that a JWT may be signed with
    #[arg(long, env = "MACP_AUTH_JWT_ALGS", value_name = "LIST", default_value = "RS256,ES256", value_delimiter = ',', value_parser = algorithm)]
    pub auth_jwt_algs: Vec<Algorithm>,
}

fn algorithm(name: &str) -> Result<Algorithm, &'static str> {
    let name = name.trim().to_uppercase().replace("EDDSA", "EdDSA");
    name.parse().map_err(|_| "it is not an algorithm such as RS256, PS256, ES256, EdDSA or HS256")
}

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

    /// `authorization: Bearer`, which every transport takes.
    pub(crate) async fn bearer(&self, headers: &HeaderMap) -> Result<Arc<Identity>, Refusal> {
        self.token(bearer_token(headers).ok_or_else(no_credential)?).await
    }

    /// The same, or else `x-macp-token`, which only gRPC takes and which is never a JWT.
    pub(crate) async fn grpc(&self, headers: &HeaderMap) -> Result<Arc<Identity>, Refusal> {
        match (bearer_token(headers), text(headers, "x-macp-token")) {
            (Some(token), _) => self.token(token).await,
            (None, Some(token)) => self.without_jwt(token),
            (None, None) => Err(no_credential()),
        }
    }

    pub(crate) async fn token(&self, token: &str) -> Result<Arc<Identity>, Refusal> {
        match (self.without_jwt(token), &self.jwt) {
            (Err(_), Some(jwt)) if token.contains('.') => {
                Ok(Box::pin(jwt.verify(token, tokens::hash(token))).await?.identity)
            }
            (outcome, _) => outcome,
        }
    }

    fn without_jwt(&self, token: &str) -> Result<Arc<Identity>, Refusal> {
        if self.is_dev() {
            return identity::check_name("the token", token).map(|()| Identity::dev(token));
        }
        let known =
            self.tokens.as_ref().and_then(|it| it.current().0.get(&tokens::hash(token)).cloned());
        known.ok_or_else(|| refuse!(Unauthenticated, "the token is not known"))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    text(headers, "authorization")?.strip_prefix("Bearer ")
}

fn no_credential() -> Refusal {
    refuse!(Unauthenticated, "no credential; send `authorization: Bearer <token>`")
}
