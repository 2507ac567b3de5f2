//! Signing in with a token or through the identity provider, and signing out.

use askama::Template;
use axum::response::{IntoResponse, Redirect};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use macp_types::{
    Timestamp,
    gate::{GateCode, GateError},
    gate_error,
};

use super::{
    oidc::{Failure, Provider, Secrets},
    page::{self, Frame},
    sign_ins,
    visit::{Answer, SIGN_IN_COOKIE, Visit, Visitor, same},
};
use crate::{auth::Credential, keys, text::Visible};

/// Ties the sign-in form to a browser, so that another site cannot sign it in as someone else.
const FORM_COOKIE: &str = "macp_form";
/// Does the same for a trip to the provider, and holds where to go afterwards.
const TRIP_COOKIE: &str = "macp_trip";
const PATIENCE_SECS: i64 = 3600;
const MAX_NEXT_BYTES: usize = 2048;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Form<'a> {
    frame: Frame,
    form_token: String,
    next: &'a str,
    is_dev: bool,
    has_provider: bool,
    error: Option<&'a GateError>,
}

pub(super) async fn page(visit: Visit) -> Answer {
    if !visit.is_post {
        return form(&visit, None);
    }
    let signed_in = async {
        visit.check_form(&visit.cookie(FORM_COOKIE).unwrap_or_default())?;
        let (credential, lapses) = visit.console.api.auth.remember(visit.field("token")).await?;
        welcome(&visit, credential, lapses, visit.field("next")).await
    };
    signed_in.await.or_else(|error| Ok(page::refused(form(&visit, Some(&error))?, &error)))
}

fn form(visit: &Visit, error: Option<&GateError>) -> Answer {
    let cookie = visit
        .cookie(FORM_COOKIE)
        .filter(|cookie| !cookie.is_empty())
        .map_or_else(keys::random_token, Ok)?;
    let form = Form {
        frame: Frame::bare(&visit.console),
        form_token: visit.form_token(&cookie),
        next: local(visit.field("next")),
        is_dev: visit.console.api.auth.is_dev(),
        has_provider: visit.console.provider.is_some(),
        error,
    };
    Ok(visit.with_cookie(FORM_COOKIE, &cookie, PATIENCE_SECS, page::show(&form)?))
}

pub(super) async fn to_provider(visit: Visit) -> Answer {
    let trip =
        format!("{}.{}", keys::random_token()?, BASE64URL.encode(local(visit.field("next"))));
    let url = provider(&visit)?
        .authorization_url(&secrets(&visit, &trip))
        .await
        .map_err(Failure::Unavailable)?;
    Ok(visit.with_cookie(
        TRIP_COOKIE,
        &trip,
        PATIENCE_SECS,
        Redirect::to(url.as_str()).into_response(),
    ))
}

pub(super) async fn from_provider(visit: Visit) -> Answer {
    let trip = visit.cookie(TRIP_COOKIE).unwrap_or_default();
    let secrets = secrets(&visit, &trip);
    let next = trip.split_once('.').filter(|_| same(visit.field("state"), &secrets.state));
    let (_, next) = next.ok_or_else(|| {
        gate_error!(
            Forbidden,
            "this sign-in did not start in this browser, or took too long; start again"
        )
    })?;
    if !visit.field("error").is_empty() {
        return Err(
            Failure::answered(visit.field("error"), visit.field("error_description")).into()
        );
    }
    let mapping = &visit.console.api.auth.sign_in_mapping;
    let credential = provider(&visit)?.redeem(visit.field("code"), &secrets, mapping).await?;
    let next = String::from_utf8(BASE64URL.decode(next).unwrap_or_default()).unwrap_or_default();
    Ok(visit.with_cookie(
        TRIP_COOKIE,
        "",
        0,
        welcome(&visit, credential, Timestamp::MAX, &next).await?,
    ))
}

pub(super) async fn sign_out(visitor: Visitor) -> Answer {
    if !visitor.is_post {
        return Ok(visitor.redirect("/"));
    }
    sign_ins::remove(&visitor.console, &visitor.cookie).await?;
    Ok(visitor.with_cookie(SIGN_IN_COOKIE, "", 0, visitor.redirect("/sign-in")))
}

async fn welcome(visit: &Visit, credential: Credential, lapses: Timestamp, next: &str) -> Answer {
    let (cookie, seconds) = sign_ins::add(&visit.console, credential, lapses).await?;
    Ok(visit.with_cookie(SIGN_IN_COOKIE, &cookie, seconds, visit.redirect(local(next))))
}

fn provider(visit: &Visit) -> Result<&Provider, GateError> {
    visit
        .console
        .provider
        .as_ref()
        .ok_or_else(|| gate_error!(NotFound, "this server has no identity provider"))
}

/// They follow from the cookie, so a stranger's trip costs the store nothing and can end on any node.
fn secrets(visit: &Visit, trip: &str) -> Secrets {
    let derived = |purpose| visit.engine().keys().hash(purpose, trip);
    Secrets {
        state: derived("oidc-state"),
        nonce: derived("oidc-nonce"),
        verifier: derived("oidc-verifier"),
    }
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

/// Where to go after signing in, if that cannot lead out of the console.
fn local(next: &str) -> &str {
    let path = next.split('?').next().unwrap_or_default();
    let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_:".contains(&byte));
    let fits = next.len() <= MAX_NEXT_BYTES && next.bytes().all(|byte| byte.is_ascii_graphic());
    if path.starts_with('/') && is_plain && fits { next } else { "/" }
}
