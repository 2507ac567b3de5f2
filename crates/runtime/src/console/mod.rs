//! Pages for approvers, auditors and operators. They are a skin over the engine, which makes every
//! judgement: a page only asks it what the visitor may do.

mod decision;
mod decisions;
mod halts;
mod live;
mod oidc;
mod page;
mod policies;
mod queues;
mod session;
mod sessions;
mod sign_in;
mod sign_ins;
mod visit;

use std::sync::Arc;

use axum::{
    Router, middleware,
    response::{Redirect, Response},
    routing::get,
};
use http::{
    HeaderValue,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
pub(crate) use oidc::Provider;
use page::AsText;
use visit::{private, public};

use crate::api::Api;

pub(crate) const PATH: &str = "/console";

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub(crate) struct Console {
    api: Arc<Api>,
    /// The console's path as browsers see it, which a proxy's prefix is part of.
    root: String,
    provider: Option<Provider>,
}

impl Console {
    pub(crate) fn new(api: Arc<Api>, provider: Option<Provider>) -> Self {
        Self { root: format!("{}{PATH}", api.config.http.prefix()), api, provider }
    }

    pub(crate) fn router(self) -> Router {
        let home = Redirect::to(&self.root);
        let pages = Router::new()
            .route("/", private("inbox", queues::inbox))
            .route("/reviews", private("reviews", queues::reviews))
            .route("/decisions", private("decisions", decisions::page))
            .route("/decisions.csv", private("decisionsCsv", decisions::csv))
            .route("/decisions/{id}", private("decision", decision::page))
            .route("/decisions/{id}/evidence", private("evidence", decision::evidence))
            .route("/sessions", private("sessions", sessions::page))
            .route("/sessions/{id}", private("session", session::page))
            .route("/sessions/{id}/evidence", private("evidence", session::evidence))
            .route("/policies", private("policies", policies::list))
            .route("/policy", private("policy", policies::one))
            .route("/halts", private("halts", halts::page))
            .route("/live", private("live", live::ticks))
            .route("/sign-in", public("signIn", sign_in::page))
            .route("/sign-out", private("signOut", sign_in::sign_out))
            .route("/oidc/start", public("oidcStart", sign_in::to_provider))
            .route("/oidc/callback", public("oidcCallback", sign_in::from_provider))
            .fallback(private("unknown", page::unknown));
        let pages = ASSETS.into_iter().fold(pages, |pages, (name, kind, text)| {
            let headers = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=300")];
            pages.route(&format!("/assets/{name}"), get((headers, text)))
        });
        Router::new()
            .nest(PATH, pages.layer(middleware::map_response(protect)))
            .route(&format!("{PATH}/"), get(home))
            .with_state(Arc::new(self))
    }
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
