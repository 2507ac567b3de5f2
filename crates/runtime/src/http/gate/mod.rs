//! The gate's API. One table of [`routes`] makes both the router and the OpenAPI document.

mod audit;
mod openapi;
mod route;
mod routes;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, RawPathParams, Request, State},
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use http::{HeaderValue, Method, StatusCode, header::*, request::Parts};
use macp_types::{
    gate::{Contract, ErrorBody, GateCode, GateError},
    gate_ensure, gate_error, json,
};
use serde::Serialize;

pub use openapi::openapi;

use super::{
    body::{self, Text},
    delivery, media,
};
use crate::{
    api::{Api, Call},
    auth::Identity,
    engine::Engine,
    telemetry,
};
use route::Route;

pub(super) const PATH: &str = "/gate/v1";

/// One authenticated request.
struct GateCall {
    call: Call,
    caller: Arc<Identity>,
    /// The values of the path's parameters, in order.
    path: Vec<String>,
    query: String,
    content_type: String,
    body: String,
}

pub(super) fn router() -> Router<Arc<Api>> {
    let keys = async |State(api): State<Arc<Api>>| {
        ([(CONTENT_TYPE, "application/json")], api.engine.keys().jwks())
    };
    let description = async |State(api): State<Arc<Api>>| {
        reply(StatusCode::OK, &openapi::openapi_under(api.config.http.prefix()))
    };
    let open = Router::new().route("/keys", get(keys)).route("/openapi.json", get(description));
    let router = routes::all().fold(open, |router, route| {
        let (path, method) = (
            route.path,
            if route.method == Method::GET { MethodFilter::GET } else { MethodFilter::POST },
        );
        let route = Arc::new(route);
        router.route(
            path,
            on(method, async move |State(api): State<Arc<Api>>, request| {
                handle(api, &route, request).await
            }),
        )
    });
    let unknown =
        async || refused(gate_error!(NotFound, "no such route; {PATH}/openapi.json lists them"));
    let wrong_method = async |method: Method| {
        refused(gate_error!(MethodNotAllowed, "this route does not take {}", method.as_str()))
    };
    router.fallback(unknown).method_not_allowed_fallback(wrong_method)
}

async fn handle(api: Arc<Api>, route: &Route, request: Request) -> Response {
    let observed = telemetry::Request::begin("gate", route.name, request.headers());
    let ((mut head, body), mut sender) = (request.into_parts(), None);

    let answer = async {
        let reading = api.in_time(async {
            let call = delivery::call(&api, &head).await;
            sender = call.sender();
            read(call, route, &mut head, body).await
        });
        let (call, body) = reading.await??;
        if route.waits {
            drop(body);
            return (route.handler)(call).await;
        }
        api.in_time((route.handler)(call)).await?
    };
    let mut response = answer.await.unwrap_or_else(refused);
    delivery::address(&api, sender, head.version, &mut response);
    observed.end(&api.engine.metrics, &response);
    response
}

/// The request is counted in the budget for large ones until the second part is dropped.
async fn read(
    call: Call,
    route: &Route,
    head: &mut Parts,
    body: Body,
) -> Result<(GateCall, Text), GateError> {
    let caller = call.caller()?.clone();
    let path = RawPathParams::from_request_parts(head, &()).await;
    let path = path.map_err(|_| gate_error!(NotFound, "the path is not UTF-8"))?;
    let limit = call.engine().sessions.limits.payload_bytes.saturating_mul(route.payloads);
    let mut body = body::text(body, &call, limit).await?;
    let request = GateCall {
        call,
        caller,
        path: path.iter().map(|(_, value)| value.to_owned()).collect(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        content_type: media::content_type(&head.headers).unwrap_or_default(),
        body: if route.waits { String::new() } else { std::mem::take(&mut body.text) },
    };
    Ok((request, body))
}

impl GateCall {
    fn engine(&self) -> &Arc<Engine> {
        self.call.engine()
    }

    /// The path's first parameter.
    fn id(&self) -> &str {
        self.path.first().map_or("", String::as_str)
    }

    /// No body at all is an empty object.
    fn parse<T: Contract>(&self) -> Result<T, GateError> {
        if self.body.is_empty() {
            return Ok(T::parse("{}")?);
        }
        gate_ensure!(
            self.content_type == "application/json",
            ContractValidationFailed,
            "send `content-type: application/json`"
        );
        Ok(T::parse(&self.body)?)
    }

    /// The query's value for each of `names`. An empty one is absent, and any other name is a mistake.
    fn query<const N: usize>(&self, names: [&str; N]) -> Result<[Option<String>; N], GateError> {
        let mut values = [const { None }; N];
        for (name, value) in url::form_urlencoded::parse(self.query.as_bytes()) {
            let slot = names
                .iter()
                .zip(&mut values)
                .find(|(known, slot)| **known == name && slot.is_none());
            let unknown = || {
                gate_error!(
                    ContractValidationFailed,
                    "the query's {} is repeated, or is not one of {}",
                    name,
                    names.join(", ")
                )
            };
            *slot.ok_or_else(unknown)?.1 =
                Some(value.into_owned()).filter(|value| !value.is_empty());
        }
        Ok(values)
    }
}

fn reply(status: StatusCode, body: &impl Serialize) -> Response {
    let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
    (status, headers, json::to_bytes(body)).into_response()
}

fn refused(error: GateError) -> Response {
    let code = error.code;
    let status =
        StatusCode::from_u16(code.http_status()).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    let mut response = reply(status, &ErrorBody::from(error));
    response.extensions_mut().insert(code);
    if code == GateCode::Unauthenticated {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
