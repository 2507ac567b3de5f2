//! The HTTP listener: the protocol's JSON binding, the gate, discovery and the operator's probes.

mod binding;
pub(crate) mod body;
mod cors;
pub(crate) mod delivery;
mod gate;
pub(crate) mod media;
pub(crate) mod sse;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    handler::Handler,
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::FutureExt;
use http::{StatusCode, header::CONTENT_TYPE};
use macp_types::canonical::Codec;
use tower::ServiceExt;

pub use gate::openapi;

use crate::api::{self, Api};

/// Each tool server of the MCP gateway is under it.
pub(crate) const MCP_PATH: &str = "/mcp";

/// The answer at `/healthz`.
pub(crate) const ALIVE: &str = "alive\n";

/// Everything that the HTTP listener serves. `others` are the console and the MCP gateway.
pub(crate) fn router(api: &Arc<Api>, others: Router) -> Router {
    let binding = Arc::new(binding::Binding::new(api.clone()));
    let routes = probes()
        .nest(gate::PATH, gate::router())
        .route(
            "/.well-known/macp.json",
            get(manifest).fallback((StatusCode::METHOD_NOT_ALLOWED, [("allow", "GET, HEAD")])),
        )
        .fallback(move |request| async move { binding.handle(request).await })
        .with_state(api.clone())
        .merge(others);
    // These come before a route is chosen. As layers, they would box each request several times more.
    let serve = async move |State(api): State<Arc<Api>>, request| {
        let route = |request| routes.oneshot(strip_prefix(&api, request)).map(|Ok(answer)| answer);
        cors::apply(&api, request, route).await
    };
    // `fallback` would give an answer to HEAD the length of its empty body.
    Router::new().fallback_service(serve.with_state(api.clone()))
}

/// Everything that the metrics listener serves.
pub(crate) fn metrics_router(api: &Arc<Api>) -> Router {
    let metrics = async |State(api): State<Arc<Api>>| {
        (
            [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            api.engine.metrics(),
        )
    };
    probes().route("/metrics", get(metrics)).with_state(api.clone())
}

fn probes() -> Router<Arc<Api>> {
    let ready = async |State(api): State<Arc<Api>>| match api.readiness().await {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    };
    Router::new().route("/healthz", get(ALIVE)).route("/readyz", get(ready))
}

async fn manifest(State(api): State<Arc<Api>>) -> Response {
    match api::manifest(&api).await {
        Ok(manifest) => (
            [(CONTENT_TYPE, "application/macp-manifest+json")],
            Codec::new(&()).render(&manifest).to_string(),
        )
            .into_response(),
        Err(refusal) => binding::refused(refusal, ""),
    }
}

/// A proxy may or may not have removed the public URL's path.
fn strip_prefix(api: &Api, mut request: Request) -> Request {
    let (prefix, uri) = (api.config.http.prefix(), request.uri());
    // A prefix such as `/macp` is also how the unprefixed paths begin.
    let is_bare =
        uri.path().strip_prefix(binding::PATH).is_some_and(|method| !method.contains('/'));
    let rest = uri.path_and_query().and_then(|target| target.as_str().strip_prefix(prefix));
    if let Some(uri) = rest
        .filter(|rest| !prefix.is_empty() && !is_bare && rest.starts_with('/'))
        .and_then(|rest| rest.parse().ok())
    {
        *request.uri_mut() = uri;
    }
    request
}
