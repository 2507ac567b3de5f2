//! Cross-origin requests, exactly as the binding fixes them, and as MCP needs them.

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, Method, StatusCode, header::*};

use crate::{api::Api, config::origin};

/// Answers a preflight itself, and hands any other request to `route`.
pub(super) async fn apply<Answer: Future<Output = Response>>(
    api: &Api,
    request: Request,
    route: impl FnOnce(Request) -> Answer,
) -> Response {
    let listed = &api.config.http.http_cors_origins;
    let is_listed = |header: &&HeaderValue| {
        header.to_str().is_ok_and(|text| origin(text).is_ok_and(|normal| listed.contains(&normal)))
    };
    let allowed = request.headers().get(ORIGIN).filter(is_listed).cloned();
    let methods =
        if request.uri().path().contains(super::gate::PATH) { "GET, POST" } else { "POST" };
    let is_mcp = request
        .uri()
        .path()
        .rsplit_once('/')
        .is_some_and(|(start, _)| start.ends_with(super::MCP_PATH));
    // A tool's schema can name any number of headers.
    let asked_headers =
        request.headers().get(ACCESS_CONTROL_REQUEST_HEADERS).filter(|_| is_mcp).cloned();
    let preflight = request.method() == Method::OPTIONS;
    let mut response =
        if preflight { StatusCode::NO_CONTENT.into_response() } else { route(request).await };

    let mut add =
        |name, value| response.headers_mut().append(name, HeaderValue::from_static(value));
    if !listed.is_empty() {
        add(VARY, "Origin");
    }
    let Some(origin) = allowed else { return response };
    if is_mcp {
        add(ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE");
        add(ACCESS_CONTROL_EXPOSE_HEADERS, "Mcp-Session-Id, WWW-Authenticate");
        response
            .headers_mut()
            .extend(asked_headers.map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names)));
    } else if preflight {
        add(ACCESS_CONTROL_ALLOW_METHODS, methods);
        add(
            ACCESS_CONTROL_ALLOW_HEADERS,
            "Authorization, Content-Type, Last-Event-ID, traceparent, tracestate",
        );
        add(ACCESS_CONTROL_MAX_AGE, "600");
    } else {
        add(ACCESS_CONTROL_EXPOSE_HEADERS, "MACP-Error-Code");
    }
    response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response
}
