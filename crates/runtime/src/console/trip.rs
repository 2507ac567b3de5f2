//! A browser's trip to the identity provider, and back.
//!
//! All of a trip is in its `state`, sealed for one browser. So a stranger's trip costs the store nothing,
//! it can end on any node, and each tab can be on a trip of its own.

use axum::response::{IntoResponse, Redirect};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use macp_types::{
    Timestamp,
    gate::{GateCode, GateError},
    gate_ensure, gate_error,
};

use super::{
    oidc::{Failure, Login, Person, Provider, Secrets},
    page::{self, Frame, Retry},
    sign_in::{BROWSER_COOKIE, PATIENCE_SECS, browser_cookie, local, welcome},
    sign_ins,
    visit::{Answer, Visit, query, same},
};
use crate::{keys, text::Visible};

/// The provider counts in seconds, and its answer takes a moment to arrive.
const IMPRECISION_MS: i64 = 2000;

struct Trip {
    random: String,
    login: Login,
    /// The page that the person came for.
    next: String,
}

impl Trip {
    /// Whoever made it. Only [`Self::secrets`] tells whether that was this server, for this browser.
    fn read(state: &str) -> Option<Self> {
        let [random, login, next, _seal] = state.split('.').collect::<Vec<_>>().try_into().ok()?;
        let next = String::from_utf8(BASE64URL.decode(next).ok()?).ok()?;
        let login = if login == "again" { Login::Again } else { Login::Any };
        Some(Self { random: random.to_owned(), login, next: local(&next).to_owned() })
    }

    fn secrets(&self, visit: &Visit, browser: &str) -> Secrets {
        let login = if self.login == Login::Again { "again" } else { "any" };
        let plain = format!("{}.{login}.{}", self.random, BASE64URL.encode(&self.next));
        let derived = |purpose| visit.engine().keys().hash(purpose, &format!("{plain} {browser}"));
        Secrets {
            state: format!("{plain}.{}", derived("oidc-state")),
            nonce: derived("oidc-nonce"),
            verifier: derived("oidc-verifier"),
        }
    }
}

pub(super) async fn to_provider(visit: Visit) -> Answer {
    let next = local(visit.field("next"));
    or_start_again(&visit, next, leave(&visit, next, Login::Any).await)
}

pub(super) async fn from_provider(visit: Visit) -> Answer {
    let trip = Trip::read(visit.field("state"));
    let next = trip.as_ref().map_or("/", |trip| &trip.next);
    or_start_again(&visit, next, arrive(&visit, trip.as_ref()).await)
}

async fn leave(visit: &Visit, next: &str, login: Login) -> Answer {
    let (trip, browser) = (
        Trip { random: keys::random_token()?, login, next: next.to_owned() },
        browser_cookie(visit)?,
    );
    let url = provider(visit)?.authorization_url(&trip.secrets(visit, &browser), login).await;
    let redirect = Redirect::to(url.map_err(Failure::Unavailable)?.as_str()).into_response();
    Ok(visit.with_cookie(BROWSER_COOKIE, &browser, PATIENCE_SECS, redirect))
}

async fn arrive(visit: &Visit, trip: Option<&Trip>) -> Answer {
    let browser = visit.cookie(BROWSER_COOKIE).filter(|cookie| !cookie.is_empty());
    let sealed = trip.zip(browser).map(|(trip, browser)| (trip, trip.secrets(visit, &browser)));
    let (trip, secrets) = sealed
        .filter(|(_, secrets)| same(visit.field("state"), &secrets.state))
        .ok_or_else(|| {
            gate_error!(Forbidden, "this sign-in did not start in this browser, or took too long")
        })?;
    if !visit.field("error").is_empty() {
        return Err(
            Failure::answered(visit.field("error"), visit.field("error_description")).into()
        );
    }
    let mapping = &visit.console.api.auth.sign_in_mapping;
    let Person { name, credential, login_age_ms } =
        provider(visit)?.redeem(visit.field("code"), &secrets, mapping).await?;

    // After a sign-out, the provider's own session must not let the next person at this browser in.
    if let Some(signed_out) = sign_ins::last_sign_out(&visit.console, &name).await? {
        let after_ms =
            login_age_ms.map(|age| visit.engine().now().since(signed_out).saturating_sub(age));
        if trip.login == Login::Any && after_ms.is_none_or(|after| after < IMPRECISION_MS) {
            return leave(visit, &trip.next, Login::Again).await;
        }
        gate_ensure!(
            after_ms.is_none_or(|after| after > -IMPRECISION_MS),
            Unauthenticated,
            "you signed out, and the identity provider has not asked who you are since; sign out there too"
        );
    }
    welcome(visit, credential, Timestamp::MAX, &trip.next).await
}

fn or_start_again(visit: &Visit, next: &str, answer: Answer) -> Answer {
    answer.or_else(|error| {
        let url = Some(visit.url(&format!("/sign-in?{}", query([("next", next)]))));
        Ok(page::failure(Frame::bare(&visit.console), &error, Retry { url, ..Retry::default() }))
    })
}

fn provider(visit: &Visit) -> Result<&Provider, GateError> {
    visit
        .console
        .provider
        .as_ref()
        .ok_or_else(|| gate_error!(NotFound, "this server has no identity provider"))
}

impl From<Failure> for GateError {
    /// The page gets the outermost cause, and the log all of them.
    fn from(failure: Failure) -> Self {
        let (code, error) = match failure {
            Failure::Unavailable(error) => (GateCode::Unavailable, error),
            Failure::Refused(error) => (GateCode::Unauthenticated, error),
        };
        tracing::warn!(
            "a sign-in through MACP_OIDC_ISSUER failed: {}",
            Visible(&format!("{error:#}"))
        );
        Self::new(code, format!("signing in through the identity provider failed: {error}"))
    }
}
