//! What a route of the gate is, for the router and for the OpenAPI document.

use axum::response::Response;
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Method, StatusCode};
use macp_policy::gate::Command;
use macp_types::gate::{Contract, GateError};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

use super::{GateCall, reply};

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    pub(super) query: &'static [(&'static str, &'static str)],
    pub(super) body: Option<(String, fn() -> Schema)>,
    pub(super) answer: fn(&mut SchemaGenerator) -> Schema,
    /// That of its answer.
    pub(super) media_type: &'static str,
    /// It answers 201 when it makes something.
    pub(super) creates: bool,
    /// The request timeout does not bound it.
    pub(super) waits: bool,
    /// The limit of its body, as a multiple of the largest payload.
    pub(super) payloads: usize,
    pub(super) handler: Handler,
}

type Handler =
    Box<dyn Fn(GateCall) -> BoxFuture<'static, Result<Response, GateError>> + Send + Sync>;

pub(super) fn creating<T: Serialize + JsonSchema, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    handler: impl Fn(GateCall) -> A + Send + Sync + 'static,
) -> Route
where
    A: Future<Output = Result<(T, bool), GateError>> + Send + 'static,
{
    let status = |is_new| if is_new { StatusCode::CREATED } else { StatusCode::OK };
    let handler: Handler = Box::new(move |request| {
        handler(request).map_ok(move |(body, is_new)| reply(status(is_new), &body)).boxed()
    });
    Route { method: Method::POST, creates: true, ..Route::new::<T>(path, name, summary, handler) }
}

pub(super) fn post<T: Serialize + JsonSchema, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    handler: impl Fn(GateCall) -> A + Send + Sync + 'static,
) -> Route
where
    A: Future<Output = Result<T, GateError>> + Send + 'static,
{
    Route {
        creates: false,
        ..creating(path, name, summary, move |call| handler(call).map_ok(|body| (body, false)))
    }
}

pub(super) fn get<T: Serialize + JsonSchema, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    handler: impl Fn(GateCall) -> A + Send + Sync + 'static,
) -> Route
where
    A: Future<Output = Result<T, GateError>> + Send + 'static,
{
    Route { method: Method::GET, ..post(path, name, summary, handler) }
}

/// A route that makes its own response, which holds a `T`.
pub(super) fn raw<T: JsonSchema, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    handler: impl Fn(GateCall) -> A + Send + Sync + 'static,
) -> Route
where
    A: Future<Output = Result<Response, GateError>> + Send + 'static,
{
    Route::new::<T>(path, name, summary, Box::new(move |request| handler(request).boxed()))
}

pub(super) fn command<B: Contract + 'static>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    wrap: fn(B) -> Command,
) -> Route {
    let act = move |request: GateCall| async move {
        let command = wrap(request.parse()?);
        request.engine().decisions.act(&request.caller, request.id(), &command).await
    };
    post(path, name, summary, act).body::<B>()
}

impl Route {
    fn new<T: JsonSchema>(
        path: &'static str,
        name: &'static str,
        summary: &'static str,
        handler: Handler,
    ) -> Self {
        Self {
            method: Method::GET,
            path,
            name,
            summary,
            query: &[],
            body: None,
            answer: SchemaGenerator::subschema_for::<T>,
            media_type: "application/json",
            creates: false,
            waits: false,
            payloads: 1,
            handler,
        }
    }

    pub(super) fn body<B: Contract>(self) -> Self {
        Self { body: Some((B::schema_name().into_owned(), B::schema)), ..self }
    }
}
