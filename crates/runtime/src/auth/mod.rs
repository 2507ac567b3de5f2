//! Who is calling, and what their credential allows.

mod claims;
mod credential;
mod identity;
pub(crate) mod jwks;
mod jwt;
mod mapping;
mod presented;
pub(crate) mod signed;
pub(crate) mod tokens;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use macp_types::{Quoted, Refusal};

pub(crate) use claims::Claims;
pub(crate) use credential::Credential;
pub use identity::{Grants, Identity};
pub(crate) use mapping::Mapping;
pub(crate) use presented::Presented;

pub use crate::config::AuthSettings;
use crate::{config::Config, files, outbound, reload::Reloading};
use jwks::Jwks;
use jwt::Jwt;
use tokens::{TokenHash, Tokens};

/// Turns credentials into identities. With no source of them, any token names its sender.
pub(crate) struct Authenticator {
    tokens: Option<Reloading<Tokens>>,
    jwt: Option<Jwt>,
    /// For those who sign in to the console through its identity provider.
    pub(crate) sign_in_mapping: Mapping,
}

impl Authenticator {
    pub(crate) fn new(config: &Config) -> anyhow::Result<Self> {
        let (settings, insecure) = (&config.auth, config.is_insecure());
        let [jwt_mapping, sign_in_mapping] = mappings(config).context("MACP_AUTH_CLAIMS_FILE")?;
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
            (Some(issuer), Some(jwks)) => Some(Jwt::new(issuer, settings, jwks, jwt_mapping)),
            (None, None) => None,
            _ => bail!(
                "JWTs need MACP_AUTH_ISSUER, and MACP_AUTH_JWKS_URL or MACP_AUTH_JWKS_JSON; only one is set"
            ),
        };
        Ok(Self { tokens, jwt, sign_in_mapping })
    }

    /// Fetches the keys that JWTs are checked against, and counts them. Nothing if JWTs are not accepted.
    pub(crate) async fn probe_issuer(&self) -> Option<anyhow::Result<usize>> {
        Some(self.jwt.as_ref()?.probe().await)
    }

    /// Nothing if there is no token file.
    pub(crate) fn usable_tokens(&self) -> Option<usize> {
        Some(self.tokens.as_ref()?.current().usable())
    }

    pub(crate) fn is_dev(&self) -> bool {
        self.tokens.is_none() && self.jwt.is_none()
    }

    fn without_jwt(&self, token: &str) -> Result<Arc<Identity>, Refusal> {
        if self.is_dev() {
            return identity::check_name("the token", token).map(|()| Identity::dev(token));
        }
        self.static_token(&tokens::hash(token))
    }

    fn static_token(&self, hash: &TokenHash) -> Result<Arc<Identity>, Refusal> {
        self.tokens.as_ref().map(Reloading::current).unwrap_or_default().identify(hash)
    }
}

/// For JWTs, and for sign-ins.
fn mappings(config: &Config) -> anyhow::Result<[Mapping; 2]> {
    let text = config.auth.auth_claims_file.as_deref().map(files::read_text).transpose()?;
    let by_issuer = text.as_deref().map(mapping::parse).transpose()?.unwrap_or_default();
    let issuers = [&config.auth.auth_issuer, &config.console.oidc_issuer].map(Option::as_ref);
    // After a slip in its name, what an entry requires would not be checked.
    if let Some(stray) = by_issuer.keys().find(|issuer| !issuers.contains(&Some(issuer))) {
        bail!(
            "{} is neither MACP_AUTH_ISSUER nor MACP_OIDC_ISSUER, letter for letter",
            Quoted(stray)
        );
    }
    let [for_jwts, for_sign_ins] = issuers.map(|issuer| by_issuer.get(issuer?).cloned());
    ensure!(
        for_sign_ins.is_none() || !config.console.maps_claims(),
        "it has an entry for MACP_OIDC_ISSUER, so move the MACP_OIDC_* settings about claims, tenants and observers into that entry"
    );
    let from_settings = || Mapping::of_settings(&config.console);
    Ok([for_jwts.unwrap_or_default(), for_sign_ins.unwrap_or_else(from_settings)])
}
