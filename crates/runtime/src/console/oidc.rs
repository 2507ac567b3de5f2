//! OpenID Connect: the authorization code flow, with PKCE.

use std::{
    io,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use macp_types::Quoted;
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
    core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata},
};
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use crate::{
    auth::{Credential, Grants},
    config::ConsoleSettings,
    outbound,
};

/// How long the provider's description and keys are used. It also spaces out failed fetches, since
/// anyone can start a sign-in.
const FRESH: Duration = Duration::from_secs(10);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub(crate) struct Provider {
    settings: ConsoleSettings,
    issuer: IssuerUrl,
    client_id: ClientId,
    callback: RedirectUrl,
    insecure: bool,
    web: reqwest::Client,
    discovered: Mutex<Option<(Instant, Result<Client, String>)>>,
}

/// What ties one trip to the provider to one browser.
pub(super) struct Secrets {
    pub(super) state: String,
    pub(super) nonce: String,
    pub(super) verifier: String,
}

impl ConsoleSettings {
    pub(crate) fn provider(
        &self,
        public_url: Option<&str>,
        insecure: bool,
    ) -> anyhow::Result<Option<Provider>> {
        ensure!(
            self.oidc_issuer.is_some() == self.oidc_client_id.is_some(),
            "OpenID Connect needs both MACP_OIDC_ISSUER and MACP_OIDC_CLIENT_ID"
        );
        let Some((issuer, client_id)) = self.oidc_issuer.clone().zip(self.oidc_client_id.clone())
        else {
            return Ok(None);
        };
        let issuer = IssuerUrl::new(issuer).context("MACP_OIDC_ISSUER")?;
        outbound::check_url(issuer.url(), insecure).context("MACP_OIDC_ISSUER")?;
        let base = public_url.context("the identity provider sends people back to the console, so it needs MACP_HTTP_PUBLIC_URL")?;
        Ok(Some(Provider {
            settings: self.clone(),
            client_id: ClientId::new(client_id),
            callback: RedirectUrl::new(format!("{base}{}/oidc/callback", super::PATH))?,
            web: outbound::client(issuer.url())?,
            discovered: Mutex::default(),
            issuer,
            insecure,
        }))
    }

    /// What a verified ID token says of a person. It grants nothing but the console's pages.
    fn person(&self, claims: &Value) -> anyhow::Result<(String, Grants)> {
        let claim = |name: &str| {
            if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) }
        };
        let list = |name: &str| match claim(name) {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::String(one)) => Ok(vec![one.clone()]),
            Some(many) => serde_json::from_value(many.clone())
                .ok()
                .with_context(|| format!("the claim {} is not a list of strings", Quoted(name))),
        };
        let name = claim(&self.oidc_name_claim).and_then(Value::as_str);
        let name = name.with_context(|| {
            format!("the ID token has no claim {}", Quoted(&self.oidc_name_claim))
        })?;
        // Otherwise anyone could take a second name, and approve their own request.
        let is_verified = claims
            .get("email_verified")
            .is_some_and(|verified| *verified == true || *verified == "true");
        ensure!(
            is_verified || self.oidc_name_claim.trim_start_matches('/') != "email",
            "the provider has not verified the email address"
        );
        let (roles, mut tenants) = (list(&self.oidc_roles_claim)?, list(&self.oidc_tenants_claim)?);
        if roles.is_empty() {
            tracing::info!(
                "the ID token of {} has no roles at MACP_OIDC_ROLES_CLAIM",
                Quoted(name)
            );
        }
        tenants.extend(self.oidc_tenants.iter().map(|tenant| tenant.trim().to_owned()));
        let is_observer = self.oidc_observer_role.as_ref().is_some_and(|role| roles.contains(role));
        Ok((
            name.to_owned(),
            Grants {
                roles,
                tenants,
                is_observer,
                confine_to_tenants: self.oidc_confine_to_tenants,
                can_start_sessions: false,
                ..Grants::default()
            },
        ))
    }
}

impl Provider {
    pub(super) fn issuer(&self) -> &str {
        &self.issuer
    }

    pub(super) async fn authorization_url(&self, secrets: &Secrets) -> anyhow::Result<Url> {
        let (client, state, nonce) =
            (self.client().await?, secrets.state.clone(), secrets.nonce.clone());
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
            secrets.verifier.clone(),
        ));
        let scopes =
            self.settings.oidc_scopes.iter().map(|scope| Scope::new(scope.trim().to_owned()));
        let request = client.authorize_url(
            CoreAuthenticationFlow::AuthorizationCode,
            || CsrfToken::new(state),
            || Nonce::new(nonce),
        );
        let (url, ..) = request.add_scopes(scopes).set_pkce_challenge(challenge).url();
        outbound::check_url(&url, self.insecure).context("the provider's page is not secure")?;
        Ok(url)
    }

    /// Trades the code for an ID token, and checks its signature, issuer, audience, expiry and nonce.
    pub(super) async fn redeem(&self, code: &str, secrets: &Secrets) -> anyhow::Result<Credential> {
        let (client, fetch) = (self.client().await?, self.fetcher());
        let request = client.exchange_code(AuthorizationCode::new(code.to_owned()))?;
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(secrets.verifier.clone()));
        let response =
            request.request_async(&fetch).await.context("the provider did not accept the code")?;
        let token = response.id_token().context("the provider gave no ID token")?;
        token
            .claims(&client.id_token_verifier(), &Nonce::new(secrets.nonce.clone()))
            .context("the ID token is not valid")?;
        // The library's own type drops the claims that it does not know, such as roles.
        let claims = jsonwebtoken::dangerous::insecure_decode::<Value>(token.to_string())?.claims;
        let (sender, grants) = self.settings.person(&claims)?;
        Ok(Credential::Vouched { issuer: self.issuer().to_owned(), sender, grants })
    }

    async fn client(&self) -> anyhow::Result<Client> {
        let mut discovered = self.discovered.lock().await;
        let (_, client) = match &mut *discovered {
            Some(known) if known.0.elapsed() < FRESH => known,
            stale => {
                let client = self.discover().await.map_err(|error| format!("{error:#}"));
                stale.insert((Instant::now(), client))
            }
        };
        client
            .clone()
            .map_err(anyhow::Error::msg)
            .context("the provider's description cannot be fetched")
    }

    async fn discover(&self) -> anyhow::Result<Client> {
        let metadata =
            CoreProviderMetadata::discover_async(self.issuer.clone(), &self.fetcher()).await?;
        let secret = self.settings.oidc_client_secret.clone().map(ClientSecret::new);
        Ok(CoreClient::from_provider_metadata(metadata, self.client_id.clone(), secret)
            .set_redirect_uri(self.callback.clone()))
    }

    /// Puts the library's requests under the same rules as our own.
    fn fetcher(
        &self,
    ) -> impl Fn(HttpRequest) -> futures_util::future::BoxFuture<'static, io::Result<HttpResponse>> + use<>
    {
        let (web, insecure) = (self.web.clone(), self.insecure);
        move |request| {
            let web = web.clone();
            let fetched = async move {
                let request = reqwest::Request::try_from(request)?;
                outbound::check_url(request.url(), insecure)?;
                let response = web.execute(request).await?;
                let mut answer = HttpResponse::default();
                (*answer.status_mut(), *answer.headers_mut()) =
                    (response.status(), response.headers().clone());
                *answer.body_mut() = outbound::body(response).await?;
                anyhow::Ok(answer)
            };
            Box::pin(async { fetched.await.map_err(io::Error::other) })
        }
    }
}
