//! What all pages share: the frame, the escaping and the page for a refusal.

use std::fmt;

use askama::{
    Template,
    filters::{Escaper, Html},
};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::{StatusCode, header::CONTENT_DISPOSITION};
use macp_types::{
    gate::{GateCode, GateError},
    gate_error,
};

use super::{
    Console, page,
    visit::{Answer, Visit, Visitor},
};
use crate::{
    http::delivery,
    service::gate::{Download, Proven},
    text::{Prose, Visible},
    wording,
};

/// Escapes markup, and spells out the characters that cannot be seen or that turn text around.
#[derive(Clone, Copy)]
pub(crate) struct AsText;

impl Escaper for AsText {
    fn write_escaped_str<W: fmt::Write>(&self, page: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(page, &Visible(text).to_string())
    }
}

/// Escapes running text, which keeps its lines. A template marks the result as safe.
pub(super) fn prose(text: &str) -> String {
    verbatim(&Prose(text).to_string())
}

/// Escapes a value that a form sends back, and that must therefore stay as it is.
pub(super) fn verbatim(text: &str) -> String {
    let mut escaped = String::new();
    // Writing to a string cannot fail.
    let _ = Html.write_escaped_str(&mut escaped, text);
    escaped
}

pub(super) struct Frame {
    pub(super) root: String,
    /// The tab that is lit.
    pub(super) section: &'static str,
    pub(super) badge: Option<Badge>,
}

/// Who is signed in.
pub(super) struct Badge {
    pub(super) name: String,
    pub(super) roles: String,
    pub(super) form_token: String,
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure<'a> {
    frame: Frame,
    title: &'static str,
    error: &'a GateError,
    retry: Retry,
}

/// The way on from a page that tells of a failure.
#[derive(Default)]
pub(super) struct Retry {
    /// The page to go back to, if not the inbox.
    pub(super) url: Option<String>,
    pub(super) unsent: Vec<String>,
}

impl Retry {
    pub(super) fn of(visit: &Visit) -> Self {
        Self { url: visit.is_post.then(|| visit.url(&visit.target)), unsent: visit.unsent() }
    }
}

impl Frame {
    pub(super) const TABS: [(&str, &str); 7] = [
        ("Inbox", ""),
        ("Reviews", "/reviews"),
        ("Decisions", "/decisions"),
        ("Sessions", "/sessions"),
        ("Policies", "/policies"),
        ("Halts", "/halts"),
        ("Audit", "/audit"),
    ];

    /// Where the keys that evidence is checked with are served.
    pub(super) fn keys_url(&self) -> String {
        format!("{}/gate/v1/keys", self.root.strip_suffix(super::PATH).unwrap_or_default())
    }

    pub(super) fn bare(console: &Console) -> Self {
        Self { root: console.root.clone(), section: "", badge: None }
    }

    pub(super) fn of(visitor: &Visitor, section: &'static str) -> Self {
        let identity = &visitor.identity;
        let badge = Badge {
            name: wording::who(identity.sender(), &identity.actor.person),
            roles: identity.grants.roles.join(", "),
            form_token: visitor.form_token(&visitor.cookie),
        };
        Self { section, badge: Some(badge), ..Self::bare(&visitor.console) }
    }
}

pub(super) fn show(page: &impl Template) -> Answer {
    let html = page
        .render()
        .map_err(|error| gate_error!(Unavailable, "the page could not be made: {error}"))?;
    Ok(axum::response::Html(html).into_response())
}

/// Gives a page the status of the refusal that it tells of.
pub(super) fn refused(mut page: Response, error: &GateError) -> Response {
    *page.status_mut() =
        StatusCode::from_u16(error.code.http_status()).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    page.extensions_mut().insert(error.code);
    page
}

pub(super) fn failure(frame: Frame, error: &GateError, retry: Retry) -> Response {
    let title = match error.code {
        GateCode::NotFound => "Nothing here",
        GateCode::Forbidden | GateCode::Unauthenticated => "Not allowed",
        GateCode::RateLimited | GateCode::Unavailable => "Try again shortly",
        _ => "That did not work",
    };
    refused(show(&Failure { frame, title, error, retry }).unwrap_or_default(), error)
}

/// What became of a form that was refused. A commit that fails may still have been made.
pub(super) fn consequence(error: &GateError) -> &'static str {
    match error.code {
        GateCode::Unavailable => {
            "It is not known whether this took effect, so look at the page before you try again"
        }
        _ => "Nothing was changed",
    }
}

/// The protocol tells an outsider that a session exists. The console does not.
pub(super) fn unless_forbidden<T>(
    session_id: &str,
    outcome: Result<T, impl Into<GateError>>,
) -> Result<T, GateError> {
    outcome.map_err(|error| match error.into() {
        GateError { code: GateCode::Forbidden, .. } => {
            gate_error!(NotFound, "no session {}", session_id)
        }
        other => other,
    })
}

/// Whether the visitor asks for evidence with the audit tree's proofs.
pub(super) fn proven(visitor: &Visitor) -> Proven {
    if visitor.field("proofs") == "true" { Proven::Yes } else { Proven::No }
}

pub(super) async fn unknown(_: Visitor) -> Answer {
    Err(gate_error!(NotFound, "the console has no such page"))
}

pub(super) fn download(visitor: &Visitor, download: Download) -> Answer {
    let attachment = format!("attachment; filename=\"{}\"", download.file_name);
    let response = delivery::download(&visitor.call(), download, |pieces| {
        visitor.until_signed_out(pieces).boxed()
    })?;
    Ok(([(CONTENT_DISPOSITION, attachment)], response).into_response())
}
