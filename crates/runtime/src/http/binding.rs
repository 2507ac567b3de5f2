//! Each RPC as `POST /macp/v1/<method>`. The order of the checks is the binding's.

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, TryStreamExt, future::BoxFuture};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ALLOW, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use macp_types::{
    ErrorCode, Refusal,
    canonical::Codec,
    wire::{SendRequest, SendResponse, StreamSessionRequest},
};
use prost_reflect::ReflectMessage;
use serde_json::{Value, json};

use super::{body, delivery, media, sse};
use crate::{
    api::{self, Access, Api, Call, Routes, Unary, Watch},
    rpc::{CODE_HEADER, Rpc},
    telemetry,
};

pub(super) const PATH: &str = "/macp/v1/";

type Handler =
    for<'a> fn(&'a Call, &'a HeaderMap, &'a str) -> BoxFuture<'a, Result<Response, Refusal>>;

pub(super) struct Binding {
    api: Arc<Api>,
    routes: HashMap<&'static str, Route>,
}

struct Route {
    access: Access,
    streams: bool,
    handler: Handler,
}

impl Binding {
    pub(super) fn new(api: Arc<Api>) -> Self {
        let mut binding = Self { api, routes: HashMap::new() };
        api::add_routes(&mut binding);
        binding.add(SendRequest::METHOD, Access::Closed, false, |call, _, body| {
            send(call, body).boxed()
        });
        binding.add(StreamSessionRequest::METHOD, Access::Closed, true, |call, headers, body| {
            async move { sse::stream_session(call, headers, parse(call, body)?).await }.boxed()
        });
        binding
    }

    fn add(&mut self, method: &'static str, access: Access, streams: bool, handler: Handler) {
        self.routes.insert(method, Route { access, streams, handler });
    }

    pub(super) async fn handle(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();

        let Some((name, route)) =
            head.uri.path().strip_prefix(PATH).and_then(|method| self.routes.get_key_value(method))
        else {
            return StatusCode::NOT_FOUND.into_response();
        };
        let observed = telemetry::Request::begin("http", name, &head.headers);
        let mut sender = None;
        let mut response = if head.method != Method::POST {
            (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response()
        } else if media::content_type(&head.headers).as_deref() != Some("application/json") {
            StatusCode::UNSUPPORTED_MEDIA_TYPE.into_response()
        } else if route.streams && !media::accepts_event_stream(&head.headers) {
            StatusCode::NOT_ACCEPTABLE.into_response()
        } else {
            let answer = self.api.in_time(async {
                let call = delivery::call(&self.api, &head).await;
                sender = call.sender();
                self.answer(&call, route, &head.headers, body).await
            });
            answer.await.flatten().unwrap_or_else(|refusal| refused(refusal, ""))
        };
        delivery::address(&self.api, sender, head.version, &mut response);
        observed.end(&self.api.engine.metrics, &response);
        response
    }

    async fn answer(
        &self,
        call: &Call,
        route: &Route,
        headers: &HeaderMap,
        body: axum::body::Body,
    ) -> Result<Response, Refusal> {
        if route.access != Access::Open {
            call.caller()?;
        }
        let body = body::text(body, call, self.api.config.max_body_bytes()).await?;
        Ok((route.handler)(call, headers, &body.text).await.unwrap_or_else(|refusal| {
            let [named, subscribed] = texts(&body.text, ["/session_id", "/subscribe_session_id"]);
            refused(refusal, if route.streams { &subscribed } else { &named })
        }))
    }
}

impl Routes for Binding {
    fn unary<R: Unary>(&mut self, access: Access) {
        self.add(R::METHOD, access, false, |call, _, body| {
            async move { Ok(reply(call, &parse::<R>(call, body)?.answer(call).await?)) }.boxed()
        });
    }

    fn watch<R: Watch>(&mut self, access: Access) {
        self.add(R::METHOD, access, true, |call, _, body| {
            async move {
                let (items, engine) =
                    (parse::<R>(call, body)?.watch(call).await?, call.engine().clone());
                sse::respond(
                    call,
                    String::new(),
                    items.map_ok(move |item| (None, Codec::new(engine.modes()).render(&item))),
                )
            }
            .boxed()
        });
    }
}

/// A fault inside the envelope is answered as the envelope's own, in an Ack.
async fn send(call: &Call, body: &str) -> Result<Response, Refusal> {
    let response = match Codec::new(call.engine().modes()).parse::<SendRequest>(body) {
        Ok(request) => request.answer(call).await?,
        Err(error) if error.path.is_empty() => {
            return Err(Refusal::new(ErrorCode::InvalidRequest, error.to_string()));
        }
        Err(error) => {
            let [session_id, message_id] =
                texts(body, ["/envelope/session_id", "/envelope/message_id"]);
            let refusal = Refusal::new(ErrorCode::InvalidEnvelope, error.to_string());
            SendResponse {
                ack: Some(call.engine().sessions.ack(session_id, message_id, Err(refusal))),
            }
        }
    };
    Ok(reply(call, &response))
}

fn parse<R: Rpc>(call: &Call, body: &str) -> Result<R, Refusal> {
    Codec::new(call.engine().modes())
        .parse(body)
        .map_err(|error| Refusal::new(ErrorCode::InvalidRequest, error.to_string()))
}

fn reply(call: &Call, message: &impl ReflectMessage) -> Response {
    json_response(&Codec::new(call.engine().modes()).render(message))
}

/// The strings at some places in a request, each empty if there is none.
fn texts<const N: usize>(body: &str, pointers: [&str; N]) -> [String; N] {
    let json: Value = macp_types::json::parse(body).unwrap_or_default();
    pointers
        .map(|pointer| json.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned())
}

pub(super) fn json_response(json: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], json.to_string()).into_response()
}

pub(super) fn error_json(refusal: Refusal, session_id: &str) -> Value {
    json!({ "error": Codec::new(&()).render(&refusal.into_error(session_id, "")) })
}

pub(super) fn refused(refusal: Refusal, session_id: &str) -> Response {
    let code = refusal.code;
    let mut response = json_response(&error_json(refusal, session_id));
    *response.status_mut() =
        StatusCode::from_u16(code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CODE_HEADER, HeaderValue::from_static(code.as_str()));
    if code == ErrorCode::Unauthenticated {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
