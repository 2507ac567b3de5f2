//! Signing in with a token, and signing out.

use askama::Template;
use macp_types::{Timestamp, gate::GateError, gate_error};
use percent_encoding::percent_decode_str;

use super::{
    page::{self, Frame},
    sign_ins,
    visit::{Answer, SIGN_IN_COOKIE, Visit, Visitor, query},
};
use crate::{auth::Credential, keys, wording};

/// Ties the sign-in form, and each trip to the provider, to a browser, so that another site cannot sign
/// it in as someone else. All of its tabs share it.
pub(super) const BROWSER_COOKIE: &str = "macp_form";
pub(super) const PATIENCE_SECS: i64 = 3600;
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
    unsent: Vec<String>,
}

pub(super) async fn page(visit: Visit) -> Answer {
    let next = local(visit.field("next"));
    if !visit.is_post {
        return form(&visit, next, None);
    }
    let signed_in = async {
        visit.check_form(&visit.cookie(BROWSER_COOKIE).unwrap_or_default())?;
        let (credential, lapses) = visit.console.api.auth.remember(visit.field("token")).await?;
        welcome(&visit, credential, lapses, next).await
    };
    signed_in.await.or_else(|error| form(&visit, next, Some(&error)))
}

/// The answer to someone who is not signed in. If they sent a form, they must hear that it did nothing.
pub(super) fn required(visit: &Visit) -> Answer {
    if visit.is_post && visit.target != "/sign-out" {
        let lapsed = gate_error!(
            Unauthenticated,
            "your sign-in had ended, so nothing was changed. Sign in, and do it again"
        );
        return form(visit, local(&visit.target), Some(&lapsed));
    }
    Ok(visit.redirect(&format!("/sign-in?{}", query([("next", visit.target.as_str())]))))
}

fn form(visit: &Visit, next: &str, error: Option<&GateError>) -> Answer {
    let cookie = browser_cookie(visit)?;
    let form = Form {
        frame: Frame::bare(&visit.console),
        form_token: visit.form_token(&cookie),
        is_dev: visit.console.api.auth.is_dev(),
        has_provider: visit.console.provider.is_some(),
        unsent: visit.unsent(),
        next,
        error,
    };
    let shown = error.into_iter().fold(page::show(&form)?, page::refused);
    Ok(visit.with_cookie(BROWSER_COOKIE, &cookie, PATIENCE_SECS, shown))
}

/// The browser's own, or else a new one.
pub(super) fn browser_cookie(visit: &Visit) -> Result<String, GateError> {
    let own = visit.cookie(BROWSER_COOKIE).filter(|cookie| !cookie.is_empty());
    Ok(own.map_or_else(keys::random_token, Ok)?)
}

pub(super) async fn sign_out(visitor: Visitor) -> Answer {
    if !visitor.is_post {
        return Ok(visitor.redirect("/"));
    }
    sign_ins::note_sign_out(&visitor.console, visitor.identity.sender()).await?;
    sign_ins::remove(&visitor.console, &visitor.cookie).await?;
    // A sign-in that another tab has begun must not finish after this.
    let response = visitor.with_cookie(BROWSER_COOKIE, "", 0, visitor.redirect("/sign-in"));
    Ok(visitor.with_cookie(SIGN_IN_COOKIE, "", 0, response))
}

pub(super) async fn welcome(
    visit: &Visit,
    credential: Credential,
    lapses: Timestamp,
    next: &str,
) -> Answer {
    let browser = visit.cookie(BROWSER_COOKIE).unwrap_or_default();
    // The new cookie takes its place, and after that nobody could sign it out.
    if let Some(earlier) = visit.cookie(SIGN_IN_COOKIE) {
        sign_ins::remove(&visit.console, &earlier).await?;
    }
    let (cookie, seconds) = sign_ins::add(&visit.console, credential, lapses, &browser).await?;
    Ok(visit.with_cookie(SIGN_IN_COOKIE, &cookie, seconds, visit.redirect(next)))
}

/// Where to go after signing in, if that cannot lead out of the console.
pub(super) fn local(next: &str) -> &str {
    let path = next.split('?').next().unwrap_or_default();
    // Mail and chat programs write the colon of a decision's id as `%3A`.
    let is_plain = percent_decode_str(path)
        .all(|byte| byte.is_ascii_alphanumeric() || b"/-_:".contains(&byte));
    let fits = next.len() <= MAX_NEXT_BYTES && next.bytes().all(|byte| byte.is_ascii_graphic());
    if path.starts_with('/') && !path.starts_with("//") && is_plain && fits { next } else { "/" }
}
