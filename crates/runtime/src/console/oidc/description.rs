//! What a provider publishes of itself, and checking its signatures by that.

use std::sync::Arc;

use anyhow::{Context, ensure};
use jsonwebtoken::{Algorithm, AlgorithmFamily};
use macp_types::{Quoted, json};
use serde::Deserialize;
use url::Url;

use super::Provider;
use crate::{
    auth::{
        Claims,
        jwks::{self, Key},
        signed,
    },
    outbound,
};

pub(super) struct Description {
    pub(super) authorization: Url,
    pub(super) token: Url,
    pub(super) user_info: Option<Url>,
    pub(super) takes_only_posted_secrets: bool,
    algorithms: Vec<Algorithm>,
    keys: Arc<[Key]>,
}

/// The members of OpenID Connect Discovery that the console uses.
#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    jwks_uri: String,
    id_token_signing_alg_values_supported: Vec<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl Description {
    pub(super) async fn fetch(provider: &Provider) -> anyhow::Result<Self> {
        let Provider { issuer, web, insecure, .. } = provider;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let metadata: Metadata = json::parse(&outbound::text(web.get(url)).await?)?;
        ensure!(
            metadata.issuer == *issuer,
            "its issuer is {}, which MACP_OIDC_ISSUER must be exactly",
            Quoted(&metadata.issuer)
        );
        let secure = |name: &'static str, url: &str| {
            let url = url.parse().context(name)?;
            outbound::check_url(&url, *insecure).context(name).map(|()| url)
        };
        let keys = outbound::text(web.get(secure("jwks_uri", &metadata.jwks_uri)?)).await;
        let methods = metadata.token_endpoint_auth_methods_supported.unwrap_or_default();
        let takes = |method: &str| methods.iter().any(|taken| taken == method);
        let algorithms = &metadata.id_token_signing_alg_values_supported;
        Ok(Self {
            authorization: secure("authorization_endpoint", &metadata.authorization_endpoint)?,
            token: secure("token_endpoint", &metadata.token_endpoint)?,
            // Few sign-ins need it, so it is checked only when one does.
            user_info: metadata.userinfo_endpoint.map(|url| url.parse()).transpose()?,
            takes_only_posted_secrets: takes("client_secret_post") && !takes("client_secret_basic"),
            algorithms: algorithms.iter().filter_map(|name| name.parse().ok()).collect(),
            keys: keys.and_then(|text| jwks::parse(&text)).context("jwks_uri")?,
        })
    }

    /// Checks an ID token's signature, issuer, audience and times.
    pub(super) fn signed_claims(&self, provider: &Provider, token: &str) -> anyhow::Result<Claims> {
        let header = jsonwebtoken::decode_header(token).context("it is not a signed JWT")?;
        let algorithm = header.alg;
        ensure!(self.algorithms.contains(&algorithm), "the provider does not list {algorithm:?}");
        // A shared key is the client's secret, and never one that is published.
        let secret = provider.client_secret.as_deref().and_then(Key::shared);
        let is_shared = algorithm.family() == AlgorithmFamily::Hmac;
        let keys = if is_shared { secret.as_slice() } else { &self.keys };
        let claims = signed::claims(token, &header, keys, &provider.issuer, &[&provider.client_id]);
        claims.map_err(|refusal| anyhow::Error::msg(refusal.message))
    }
}
