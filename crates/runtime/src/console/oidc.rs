//! OpenID Connect: the authorization code flow, with PKCE.

use std::{
    io,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use macp_types::{Quoted, json};
use openidconnect::{
    AccessToken, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, JsonWebKeySet, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError,
    Scope, TokenResponse,
    core::{
        CoreAuthPrompt, CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod,
        CoreErrorResponseType, CoreIdToken, CoreProviderMetadata,
    },
};
use tokio::sync::Mutex;
use url::Url;

use crate::{
    auth::{self, Claims, Credential, Grants, Mapping},
    config::ConsoleSettings,
    http::media,
    outbound,
    text::Visible,
};

/// How long the provider's description and keys are used. It also spaces out failed fetches, since
/// anyone can start a sign-in.
const FRESH: Duration = Duration::from_secs(10);

/// The oldest login that is taken, and so also how long a sign-out must be remembered. Asking for
/// any limit makes the provider say when the login was.
pub(super) const OLDEST_LOGIN: Duration = Duration::from_hours(30 * 24);

const MAX_DESCRIPTION_CHARS: usize = 300;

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

/// Whether the provider may go by a login that it remembers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Login {
    Any,
    Again,
}

pub(super) struct Person {
    pub(super) name: String,
    pub(super) credential: Credential,
    /// How long ago they proved who they are, if the provider says.
    pub(super) login_age_ms: Option<i64>,
}

/// Why nobody was signed in.
#[derive(Debug)]
pub(super) enum Failure {
    /// The provider is away or talks nonsense, so another try may work.
    Unavailable(anyhow::Error),
    Refused(anyhow::Error),
}

impl Failure {
    /// From an OAuth `error` and its `error_description`.
    pub(super) fn answered(code: &str, description: &str) -> Self {
        let explained = if description.is_empty() { "" } else { ": " };
        let error = anyhow!(
            "the provider answered {code:.64}{explained}{description:.MAX_DESCRIPTION_CHARS$}"
        );
        match code {
            "server_error" | "temporarily_unavailable" => Self::Unavailable(error),
            _ => Self::Refused(error),
        }
    }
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
}

impl Provider {
    pub(super) fn issuer(&self) -> &str {
        &self.issuer
    }

    pub(super) async fn authorization_url(
        &self,
        secrets: &Secrets,
        login: Login,
    ) -> anyhow::Result<Url> {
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
        let request = match login {
            Login::Any => request.set_max_age(OLDEST_LOGIN),
            Login::Again => request.set_max_age(Duration::ZERO).add_prompt(CoreAuthPrompt::Login),
        };
        let (url, ..) = request.add_scopes(scopes).set_pkce_challenge(challenge).url();
        outbound::check_url(&url, self.insecure).context("the provider's page is not secure")?;
        Ok(url)
    }

    /// Trades the code for an ID token, and gives the person that it stands for.
    pub(super) async fn redeem(
        &self,
        code: &str,
        secrets: &Secrets,
        mapping: &Mapping,
    ) -> Result<Person, Failure> {
        use Failure::{Refused, Unavailable};
        let client = self.client().await.map_err(Unavailable)?;
        let (id_token, access_token) = self.exchange(&client, code, secrets).await?;
        let mut claims = self.verify(&client, &id_token, secrets).map_err(Refused)?;
        let seconds = |name| claims.0.get(name)?.as_i64();
        // Both are by the provider's clock, so it does not matter how far that is from ours.
        let login_age_ms = seconds("iat")
            .zip(seconds("auth_time"))
            .map(|(now, then)| now.saturating_sub(then).saturating_mul(1000));
        if let Some(url) = client.user_info_url().filter(|_| mapping.misses(&claims)) {
            let more = self.user_info(url.url(), &access_token, &claims).await;
            match more.context("the provider's UserInfo cannot be used").map_err(Unavailable)? {
                Some(more) => claims.fill_from(more),
                None if mapping.has_best_name(&claims) => {
                    tracing::warn!(
                        "the provider's UserInfo is closed to the console, or signed, so only the ID token is read"
                    )
                }
                None => {
                    return Err(Refused(anyhow!(
                        "the ID token lacks the claim that gives the name, and UserInfo is closed to the console"
                    )));
                }
            }
        }
        // A sign-in reaches nothing but the console's pages.
        let base = Grants { can_start_sessions: false, ..Grants::default() };
        let (sender, grants) =
            mapping.apply(&claims, base).map_err(|refusal| Refused(anyhow!(refusal.message)))?;
        if grants.roles.is_empty() {
            let names = claims.0.keys().map(String::as_str).collect::<Vec<_>>().join(" ");
            tracing::info!(
                "{} has signed in with no roles; the claims were: {}",
                Quoted(&sender),
                Visible(&names)
            );
        }
        let credential = Credential::Vouched {
            issuer: self.issuer().to_owned(),
            sender: sender.clone(),
            grants,
        };
        Ok(Person { name: sender, credential, login_age_ms })
    }

    async fn exchange(
        &self,
        client: &Client,
        code: &str,
        secrets: &Secrets,
    ) -> Result<(CoreIdToken, AccessToken), Failure> {
        let request = client.exchange_code(AuthorizationCode::new(code.to_owned()));
        let request = request.map_err(|error| Failure::Unavailable(error.into()))?;
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(secrets.verifier.clone()));
        let response =
            request.request_async(&self.fetcher()).await.map_err(|error| match error {
                RequestTokenError::ServerResponse(answer) => {
                    let code: &CoreErrorResponseType = answer.error();
                    Failure::answered(
                        code.as_ref(),
                        answer.error_description().map_or("", |text| text),
                    )
                }
                other => Failure::Unavailable(
                    anyhow!(other).context("the provider gave no usable answer to the code"),
                ),
            })?;
        let id_token = response.id_token().context("the provider gave no ID token");
        Ok((id_token.map_err(Failure::Unavailable)?.clone(), response.access_token().clone()))
    }

    /// Checks the signature, issuer, audience, expiry and nonce.
    fn verify(
        &self,
        client: &Client,
        token: &CoreIdToken,
        secrets: &Secrets,
    ) -> anyhow::Result<Claims> {
        let verifier = client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let known = token.claims(&verifier, &Nonce::new(secrets.nonce.clone()));
        let known = known.context("the ID token is not valid")?;
        // Otherwise it may have been issued to one of the other audiences.
        ensure!(
            known.audiences().iter().all(|audience| **audience == *self.client_id)
                || known.authorized_party() == Some(&self.client_id),
            "the ID token has further audiences, and its `azp` is not MACP_OIDC_CLIENT_ID"
        );
        // The library's own type drops the claims that it does not know, such as roles.
        Ok(Claims(jsonwebtoken::dangerous::insecure_decode(token.to_string())?.claims))
    }

    /// Nothing if the provider will not tell the console more, however often it is asked.
    async fn user_info(
        &self,
        url: &Url,
        token: &AccessToken,
        known: &Claims,
    ) -> anyhow::Result<Option<Claims>> {
        outbound::check_url(url, self.insecure)?;
        let response = self.web.get(url.clone()).bearer_auth(token.secret()).send().await?;
        let (status, kind) = (response.status(), media::content_type(response.headers()));
        if matches!(status.as_u16(), 401 | 403) || kind.as_deref() == Some("application/jwt") {
            return Ok(None);
        }
        ensure!(status.is_success(), "it answered {status}");
        let text = String::from_utf8(outbound::body(response).await?)?;
        let claims = Claims(json::parse(&text).context("it is not a JSON object")?);
        ensure!(claims.0.get("sub") == known.0.get("sub"), "its `sub` is not the ID token's");
        Ok(Some(claims))
    }

    /// Fetches the provider's description and keys, and gives the redirect URI that it must know.
    pub(crate) async fn probe(&self) -> anyhow::Result<&str> {
        self.client().await.map(|_| self.callback.as_str())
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
        let strong = metadata.jwks().keys().iter().filter(|key| !auth::is_weak(&json::of(key)));
        let keys = JsonWebKeySet::new(strong.cloned().collect());
        let methods =
            metadata.token_endpoint_auth_methods_supported().map_or(&[][..], Vec::as_slice);
        let only_posts = methods.contains(&CoreClientAuthMethod::ClientSecretPost)
            && !methods.contains(&CoreClientAuthMethod::ClientSecretBasic);
        let secret = self.settings.oidc_client_secret.clone().map(ClientSecret::new);
        Ok(CoreClient::from_provider_metadata(
            metadata.set_jwks(keys),
            self.client_id.clone(),
            secret,
        )
        .set_auth_type(if only_posts { AuthType::RequestBody } else { AuthType::BasicAuth })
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
