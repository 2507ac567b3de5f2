//! OpenID Connect: the authorization code flow, with PKCE.

mod description;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use description::Description;
use http::header::{ACCEPT, CONTENT_TYPE};
use macp_types::{Quoted, json};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use super::visit::{query, same};
use crate::{
    auth::{Claims, Credential, Grants, Mapping},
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

pub(crate) struct Provider {
    issuer: String,
    client_id: String,
    client_secret: Option<String>,
    scope: String,
    callback: String,
    insecure: bool,
    web: reqwest::Client,
    discovered: Mutex<Option<(Instant, Discovered)>>,
}

type Discovered = Result<Arc<Description>, String>;

#[derive(Deserialize)]
#[serde(untagged)]
enum TokenAnswer {
    Refusal { error: String, error_description: Option<String> },
    Tokens { id_token: String, access_token: String },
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
        let url: Url = issuer.parse().context("MACP_OIDC_ISSUER")?;
        outbound::check_url(&url, insecure).context("MACP_OIDC_ISSUER")?;
        let base = public_url.context("the identity provider sends people back to the console, so it needs MACP_HTTP_PUBLIC_URL")?;
        let scopes = ["openid"].into_iter().chain(self.oidc_scopes.iter().map(|it| it.trim()));
        Ok(Some(Provider {
            client_secret: self.oidc_client_secret.clone(),
            scope: scopes.collect::<Vec<_>>().join(" "),
            callback: format!("{base}{}/oidc/callback", super::PATH),
            web: outbound::client(&url)?,
            discovered: Mutex::default(),
            issuer,
            client_id,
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
        let mut url = self.description().await?.authorization.clone();
        let max_age = if login == Login::Again { 0 } else { OLDEST_LOGIN.as_secs() };
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.client_id),
                ("redirect_uri", &self.callback),
                ("scope", &self.scope),
                ("state", &secrets.state),
                ("nonce", &secrets.nonce),
                ("code_challenge", &BASE64URL.encode(Sha256::digest(&secrets.verifier))),
                ("code_challenge_method", "S256"),
                ("max_age", &max_age.to_string()),
            ])
            .extend_pairs((login == Login::Again).then_some(("prompt", "login")));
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
        let description = self.description().await.map_err(Unavailable)?;
        let answer = self.exchange(&description, code, secrets).await;
        let answer = answer.context("the provider gave no usable answer to the code");
        let (id_token, access_token) = match answer.map_err(Unavailable)? {
            TokenAnswer::Tokens { id_token, access_token } => (id_token, access_token),
            TokenAnswer::Refusal { error, error_description } => {
                return Err(Failure::answered(&error, &error_description.unwrap_or_default()));
            }
        };
        let mut claims = self.verify(&description, &id_token, secrets).map_err(Refused)?;
        let seconds = |name| claims.0.get(name)?.as_i64();
        // Both are by the provider's clock, so it does not matter how far that is from ours.
        let login_age_ms = seconds("iat")
            .zip(seconds("auth_time"))
            .map(|(now, then)| now.saturating_sub(then).saturating_mul(1000));
        if let Some(url) = description.user_info.as_ref().filter(|_| mapping.misses(&claims)) {
            let more = self.user_info(url, &access_token, &claims).await;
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
        description: &Description,
        code: &str,
        secrets: &Secrets,
    ) -> anyhow::Result<TokenAnswer> {
        let mut request = self.web.post(description.token.clone());
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &secrets.verifier),
            ("redirect_uri", &self.callback),
        ];
        match self.client_secret.as_deref() {
            Some(secret) if !description.takes_only_posted_secrets => {
                // RFC 6749, section 2.3.1: both are encoded as in a form first.
                let encoded = |text: &str| {
                    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
                };
                request = request.basic_auth(encoded(&self.client_id), Some(encoded(secret)));
            }
            secret => {
                form.push(("client_id", &self.client_id));
                form.extend(secret.map(|secret| ("client_secret", secret)));
            }
        }
        let response = request
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(query(form))
            .send()
            .await?;
        let status = response.status();
        // The parser's own message could repeat a token.
        let answer = serde_json::from_slice(&outbound::body(response).await?).ok();
        answer
            .filter(|answer| status.is_success() || matches!(answer, TokenAnswer::Refusal { .. }))
            .with_context(|| format!("it answered {status}, with neither an ID token nor an error"))
    }

    /// OpenID Connect Core, section 3.1.3.7.
    fn verify(
        &self,
        description: &Description,
        token: &str,
        secrets: &Secrets,
    ) -> anyhow::Result<Claims> {
        let claims = description.signed_claims(self, token).context("the ID token is not valid")?;
        let text = |name| claims.0.get(name).and_then(Value::as_str).unwrap_or_default();
        ensure!(same(text("nonce"), &secrets.nonce), "the ID token is not for this sign-in");
        // Otherwise it may have been issued to one of the other audiences.
        let mut audiences = claims.0.get("aud").and_then(Value::as_array).into_iter().flatten();
        ensure!(
            audiences.all(|audience| *audience == self.client_id) || text("azp") == self.client_id,
            "the ID token has further audiences, and its `azp` is not MACP_OIDC_CLIENT_ID"
        );
        Ok(claims)
    }

    /// Nothing if the provider will not tell the console more, however often it is asked.
    async fn user_info(
        &self,
        url: &Url,
        token: &str,
        known: &Claims,
    ) -> anyhow::Result<Option<Claims>> {
        outbound::check_url(url, self.insecure)?;
        let response = self.web.get(url.clone()).bearer_auth(token).send().await?;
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
        self.description().await.map(|_| self.callback.as_str())
    }

    async fn description(&self) -> anyhow::Result<Arc<Description>> {
        let mut discovered = self.discovered.lock().await;
        let (_, description) = match &mut *discovered {
            Some(known) if known.0.elapsed() < FRESH => known,
            stale => {
                let fetched = Description::fetch(self).await.map_err(|error| format!("{error:#}"));
                stale.insert((Instant::now(), fetched.map(Arc::new)))
            }
        };
        description
            .clone()
            .map_err(anyhow::Error::msg)
            .context("the provider's description cannot be fetched")
    }
}
