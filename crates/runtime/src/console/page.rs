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
    Console,
    visit::{Answer, Visitor},
};
use crate::{http::delivery, service::gate::Download, text::Visible, wording};

/// Escapes markup, and spells out the characters that cannot be seen or that turn text around.
#[derive(Clone, Copy)]
pub(crate) struct AsText;

impl Escaper for AsText {
    fn write_escaped_str<W: fmt::Write>(&self, page: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(page, &Visible(text).to_string())
    }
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
}

impl Frame {
    pub(super) const TABS: [(&str, &str); 6] = [
        ("Inbox", ""),
        ("Reviews", "/reviews"),
        ("Decisions", "/decisions"),
        ("Sessions", "/sessions"),
        ("Policies", "/policies"),
        ("Halts", "/halts"),
    ];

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

pub(super) fn failure(frame: Frame, error: &GateError) -> Response {
    let title = match error.code {
        GateCode::NotFound => "Nothing here",
        GateCode::Forbidden | GateCode::Unauthenticated => "Not allowed",
        GateCode::RateLimited | GateCode::Unavailable => "Try again shortly",
        _ => "That did not work",
    };
    refused(show(&Failure { frame, title, error }).unwrap_or_default(), error)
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
