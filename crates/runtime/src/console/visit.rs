//! A request for a page: its fields, its cookies, and who makes it.

use std::{
    collections::HashMap, fmt::Display, ops::Deref, str::FromStr, sync::Arc, time::Duration,
};

use axum::{
    extract::{FromRequestParts, RawPathParams, Request, State},
    response::{IntoResponse, Redirect, Response},
    routing::{MethodFilter, MethodRouter, on},
};
use cookie::{Cookie, SameSite};
use futures_util::{Stream, StreamExt};
use http::{
    HeaderMap, Method,
    header::{COOKIE, SET_COOKIE},
};
use macp_types::{
    Refusal, Timestamp,
    gate::{Deed, GateError},
    gate_ensure, gate_error,
};
use subtle::ConstantTimeEq;
use tokio_util::task::AbortOnDropHandle;
use url::form_urlencoded;

use super::{
    Console,
    page::{self, Frame, Retry},
    sign_in, sign_ins,
};
use crate::{
    api::{Call, Recipient, Turn},
    auth::Identity,
    engine::Engine,
    http::{body, delivery},
    telemetry,
};

const MAX_FORM_BYTES: usize = 128 * 1024;
pub(super) const SIGN_IN_COOKIE: &str = "macp_sign_in";

pub(super) type Answer = Result<Response, GateError>;

pub(super) struct Visit {
    pub(super) console: Arc<Console>,
    pub(super) is_post: bool,
    /// The path below the console's root, with its query.
    pub(super) target: String,
    /// What the route's `{id}` stands for.
    pub(super) id: String,
    headers: HeaderMap,
    turn: Option<Arc<Turn>>,
    /// Of the form if one was posted, and otherwise of the query.
    fields: HashMap<String, String>,
}

/// A visit by someone who is signed in. If it posts a form, that came from one of their pages.
pub(super) struct Visitor {
    visit: Visit,
    pub(super) identity: Arc<Identity>,
    pub(super) cookie: String,
}

/// A route for anyone.
pub(super) fn public<A>(
    name: &'static str,
    handler: impl Fn(Visit) -> A + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Console>>
where
    A: Future<Output = Answer> + Send + 'static,
{
    on(
        MethodFilter::GET.or(MethodFilter::POST),
        async move |State(console): State<Arc<Console>>, request: Request| {
            let observed = telemetry::Request::begin("console", name, request.headers());
            let version = request.version();
            let answer = console
                .api
                .in_time(async { handler(Visit::read(console.clone(), request).await?).await });
            let answer = answer.await.unwrap_or_else(|refusal| Err(refusal.into()));
            let mut response = answer.unwrap_or_else(|error| {
                page::failure(Frame::bare(&console), &error, Retry::default())
            });
            let sender = response
                .extensions_mut()
                .remove::<Recipient>()
                .and_then(|signed_in| signed_in.sender);
            delivery::address(&console.api, sender, version, &mut response);
            observed.end(&console.api.engine.metrics, &response);
            response
        },
    )
}

/// A route that sends a stranger to sign in first.
pub(super) fn private<A>(
    name: &'static str,
    handler: fn(Visitor) -> A,
) -> MethodRouter<Arc<Console>>
where
    A: Future<Output = Answer> + Send + 'static,
{
    public(name, move |visit| async move {
        let cookie = visit.cookie(SIGN_IN_COOKIE).unwrap_or_default();
        let Some(identity) = sign_ins::find(&visit.console, &cookie).await? else {
            return sign_in::required(&visit);
        };
        let visitor = Visitor { visit, identity, cookie };
        let (frame, sender) = (Frame::of(&visitor, ""), Some(visitor.identity.sender().clone()));
        let retry = Retry::of(&visitor);
        let answer = async {
            if visitor.is_post {
                visitor.check_form(&visitor.cookie)?;
            }
            handler(visitor).await
        };
        let mut response = answer.await.unwrap_or_else(|error| page::failure(frame, &error, retry));
        response.extensions_mut().insert(Recipient { sender, ..Recipient::default() });
        Ok(response)
    })
}

impl Visit {
    async fn read(console: Arc<Console>, request: Request) -> Result<Self, GateError> {
        let (mut head, body) = request.into_parts();
        let (api, turn) = (console.api.clone(), head.extensions.get().cloned());
        // Who sends a form is known only once it has been read.
        let form =
            body::text(body, &Call::new(api, None, Option::clone(&turn)).await, MAX_FORM_BYTES)
                .await?
                .text;
        let is_post = head.method == Method::POST;
        let fields = if is_post { &form } else { head.uri.query().unwrap_or_default() };
        // Browsers send every line break as CRLF.
        let fields = form_urlencoded::parse(fields.as_bytes())
            .map(|(name, value)| (name.into_owned(), value.replace("\r\n", "\n")))
            .collect();
        let path = RawPathParams::from_request_parts(&mut head, &()).await.ok();
        Ok(Self {
            id: path.iter().flatten().map(|(_, value)| value).collect(),
            target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            turn,
            headers: head.headers,
            console,
            is_post,
            fields,
        })
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.console.api.engine
    }

    /// A field without the space around it. One that is absent is empty.
    pub(super) fn field(&self, name: &str) -> &str {
        self.exact(name).trim()
    }

    /// A field that holds a name which the page gave, and which may have space around it.
    pub(super) fn exact(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    /// What someone typed into a form that then had no effect. Another site must not get its words shown.
    pub(super) fn unsent(&self) -> Vec<String> {
        let typed = ["reason", "evidence"].map(|name| self.field(name).to_owned());
        typed
            .into_iter()
            .filter(|text| self.is_post && self.is_from_here() && !text.is_empty())
            .collect()
    }

    fn is_from_here(&self) -> bool {
        self.headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin")
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, GateError> {
        let value =
            Some(self.field(name)).filter(|text| !text.is_empty()).map(str::parse).transpose();
        value.map_err(|cause| {
            gate_error!(ContractValidationFailed, "`{name}` is not valid: {cause}")
        })
    }

    /// A browser's field for a time leaves out the zone, and mostly the seconds, and our forms say UTC.
    pub(super) fn time(&self, name: &str) -> Result<Option<Timestamp>, GateError> {
        [":00Z", "Z"]
            .iter()
            .find_map(|rest| Timestamp::parse(&[self.field(name), rest].concat()))
            .map_or_else(|| self.parsed(name), |time| Ok(Some(time)))
    }

    /// That time again, as such a field takes it.
    pub(super) fn time_in_field(&self, name: &str) -> String {
        self.time(name)
            .ok()
            .flatten()
            .map(|time| time.to_string().replace('Z', ""))
            .unwrap_or_default()
    }

    /// The query of a listing, without its page.
    pub(super) fn search(&self) -> String {
        let kept = self.fields.iter().filter(|(name, value)| *name != "page" && !value.is_empty());
        let mut fields: Vec<_> =
            kept.map(|(name, value)| (name.as_str(), value.as_str())).collect();
        fields.sort_unstable();
        query(fields)
    }

    pub(super) fn cookie(&self, name: &str) -> Option<String> {
        let name = self.cookie_name(name);
        let lines = self
            .headers
            .get_all(COOKIE)
            .iter()
            .map(|header| String::from_utf8_lossy(header.as_bytes()));
        lines
            .flat_map(Cookie::split_parse)
            .flatten()
            .find(|cookie| cookie.name() == name)
            .map(|cookie| cookie.value().to_owned())
    }

    /// Sets a cookie that scripts cannot read and that only the console is sent. `Lax` lets a link
    /// from a notification or an identity provider arrive signed in; no GET changes anything.
    pub(super) fn with_cookie(
        &self,
        name: &str,
        value: &str,
        seconds: i64,
        response: Response,
    ) -> Response {
        let cookie = Cookie::build((self.cookie_name(name), value))
            .path(&self.console.root)
            .http_only(true)
            .secure(self.console.api.config.is_public_https())
            .same_site(SameSite::Lax)
            .max_age(cookie::time::Duration::seconds(seconds));
        (axum::response::AppendHeaders([(SET_COOKIE, cookie.to_string())]), response)
            .into_response()
    }

    fn cookie_name(&self, name: &str) -> String {
        [name, &self.console.api.config.console.cookie_suffix].concat()
    }

    /// What a form must carry. Another site can make a browser send the cookie, but cannot learn this.
    pub(super) fn form_token(&self, cookie: &str) -> String {
        self.engine().keys().hash("console-form", cookie)
    }

    pub(super) fn check_form(&self, cookie: &str) -> Result<(), GateError> {
        gate_ensure!(
            self.is_post
                && self.is_from_here()
                && !cookie.is_empty()
                && same(self.field("csrf"), &self.form_token(cookie)),
            Forbidden,
            "nothing was changed, since this browser has signed in again after the form was shown, or the form is not from this console"
        );
        Ok(())
    }

    /// To a path below the console's root.
    pub(super) fn redirect(&self, target: &str) -> Response {
        Redirect::to(&self.url(target)).into_response()
    }

    pub(super) fn url(&self, target: &str) -> String {
        let is_root = target == "/" || target.starts_with("/?");
        [&self.console.root, target.strip_prefix('/').filter(|_| is_root).unwrap_or(target)]
            .concat()
    }
}

impl Visitor {
    /// Whether a deed is what this form asks for: the visitor's, and with the same reason.
    pub(super) fn has_done(&self, deed: &Deed) -> bool {
        deed.by.as_ref() == Some(&self.identity.actor) && deed.reason == self.field("reason")
    }

    /// For a response that lasts. It has no token to check again, so see [`Self::until_signed_out`].
    pub(super) fn call(&self) -> Call {
        let (api, turn) = (self.console.api.clone(), self.turn.clone());
        Call { api, caller: Ok(self.identity.clone()), credential: None, turn }
    }

    /// Ends `items` once the sign-in no longer stands for the same person with the same rights.
    pub(super) fn until_signed_out<T, Items: Stream<Item = Result<T, Refusal>>>(
        &self,
        items: Items,
    ) -> impl Stream<Item = Result<T, Refusal>> + use<T, Items> {
        let (console, cookie, identity) =
            (self.console.clone(), self.cookie.clone(), self.identity.clone());
        let lapse = async move {
            while sign_ins::find(&console, &cookie)
                .await
                .is_ok_and(|found| found.as_ref() == Some(&identity))
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        items.take_until(AbortOnDropHandle::new(tokio::spawn(lapse)))
    }
}

impl Deref for Visitor {
    type Target = Visit;

    fn deref(&self) -> &Visit {
        &self.visit
    }
}

pub(super) fn query<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

/// Compares secrets without showing, by its timing, how far they agree.
pub(super) fn same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}
