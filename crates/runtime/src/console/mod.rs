//! Pages for approvers, auditors and operators. They are a skin over the engine, which makes every
//! judgement: a page only asks it what the visitor may do.

mod audit;
mod decision;
mod halts;
mod lists;
mod live;
mod oidc;
mod page;
mod paging;
mod policies;
mod rows;
mod session;
mod sessions;
mod sign_in;
mod sign_ins;
mod trip;
mod visit;

use std::{future::ready, sync::Arc};

use axum::{
    Router, middleware,
    response::{Redirect, Response},
    routing::get,
};
use http::{
    HeaderValue,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use lists::List;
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

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 6] = [
    ("console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("console.js", SCRIPT, include_str!("assets/console.js")),
    ("draft.js", SCRIPT, include_str!("assets/draft.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    // Idiomorph 0.8.0 from npm, unchanged. Its licence is 0BSD.
    ("idiomorph.min.js", SCRIPT, include_str!("assets/idiomorph.min.js")),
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
            .route("/", private("inbox", |visitor| lists::page(visitor, List::Inbox)))
            .route(
                "/inbox.csv",
                private("decisionsCsv", |visitor| ready(lists::csv(&visitor, List::Inbox))),
            )
            .route("/reviews", private("reviews", |visitor| lists::page(visitor, List::Reviews)))
            .route(
                "/reviews.csv",
                private("decisionsCsv", |visitor| ready(lists::csv(&visitor, List::Reviews))),
            )
            .route(
                "/decisions",
                private("decisions", |visitor| lists::page(visitor, List::Decisions)),
            )
            .route(
                "/decisions.csv",
                private("decisionsCsv", |visitor| ready(lists::csv(&visitor, List::Decisions))),
            )
            .route("/decisions/{id}", private("decision", decision::page))
            .route("/decisions/{id}/evidence", private("evidence", decision::evidence))
            .route("/sessions", private("sessions", sessions::page))
            .route("/sessions/{id}", private("session", session::page))
            .route("/sessions/{id}/evidence", private("evidence", session::evidence))
            .route("/policies", private("policies", policies::list))
            .route("/policy", private("policy", policies::one))
            .route("/halts", private("halts", halts::page))
            .route("/audit", private("audit", audit::page))
            .route("/audit/evidence", private("evidence", audit::evidence))
            .route("/live", private("live", live::ticks))
            .route("/sign-in", public("signIn", sign_in::page))
            .route("/sign-out", private("signOut", sign_in::sign_out))
            .route("/oidc/start", public("oidcStart", trip::to_provider))
            .route("/oidc/callback", public("oidcCallback", trip::from_provider))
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
