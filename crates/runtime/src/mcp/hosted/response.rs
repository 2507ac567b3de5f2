//! Answering over HTTP: with one JSON message if that is all, or else with a stream of events.

use std::time::Duration;

use async_stream::stream;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream::BoxStream};
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use macp_types::Refusal;
use serde_json::Value;
use tokio::time::timeout;

use crate::mcp::{
    outlet::Inlet,
    relay::{Outgoing, OutgoingKind},
    wire::{Message, RpcError},
};

/// After this much silence a response becomes a stream, and a stream gets a comment. Proxies cut silent ones.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub(super) type Messages = BoxStream<'static, Result<Outgoing, Refusal>>;

/// A response that ends a request early. It is boxed, since every step returns it.
pub(super) struct Refused(pub(super) Box<Response>);

impl From<Response> for Refused {
    fn from(response: Response) -> Self {
        Self(Box::new(response))
    }
}

pub(super) fn refused(status: StatusCode, id: Option<Value>, error: &RpcError) -> Refused {
    json(status, Message::error(id, error).to_line()).into()
}

/// For what the gateway shares with the rest of the server: credentials and limits.
pub(super) fn refused_for(id: Option<Value>, refusal: Refusal) -> Refused {
    let status =
        StatusCode::from_u16(refusal.code.http_status()).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    let code =
        if status.is_server_error() { RpcError::INTERNAL } else { RpcError::INVALID_REQUEST };
    refused(status, id, &RpcError::new(code, refusal.message))
}

pub(super) fn json(status: StatusCode, line: String) -> Response {
    (status, [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], line)
        .into_response()
}

/// What comes through `inlet`, up to a response. `held` is dropped with the stream.
pub(super) fn messages(
    mut inlet: Inlet,
    held: impl Send + 'static,
) -> impl Stream<Item = Result<Outgoing, Refusal>> + Send + 'static {
    stream! {
        let _held = held;
        while let Some(message) = inlet.next().await {
            let is_last = message.is_last();
            yield Ok(message);
            if is_last {
                break;
            }
        }
    }
}

/// Since 2026-07-28, some errors have a status of their own.
fn status(kind: OutgoingKind, is_stateless: bool) -> StatusCode {
    match kind {
        _ if !is_stateless => StatusCode::OK,
        OutgoingKind::Response(Some(RpcError::NO_METHOD)) => StatusCode::NOT_FOUND,
        OutgoingKind::Response(Some(
            RpcError::HEADER_MISMATCH | RpcError::NO_CAPABILITY | RpcError::UNKNOWN_REVISION,
        )) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

/// The answer to the request with this id. If the client takes no stream, it gets only the response.
pub(super) async fn answer(
    id: Option<Value>,
    mut messages: Messages,
    takes_stream: bool,
    is_stateless: bool,
) -> Result<Response, Refused> {
    loop {
        match timeout(KEEPALIVE, messages.next()).await {
            Ok(Some(Ok(message))) if message.is_last() => {
                return Ok(json(status(message.kind, is_stateless), message.line));
            }
            Ok(Some(Err(refusal))) => return Err(refused_for(id, refusal)),
            // It was cancelled, and so has no response.
            Ok(None) => return Ok(events(None, None, messages)),
            first if takes_stream => return Ok(events(id, first.ok().flatten(), messages)),
            _ => {}
        }
    }
}

/// The events have no ids, since nothing is kept to resume from.
pub(super) fn events(
    id: Option<Value>,
    first: Option<Result<Outgoing, Refusal>>,
    messages: Messages,
) -> Response {
    let mut messages = futures_util::stream::iter(first).chain(messages);
    let text = stream! {
        // Some clients and proxies pass on no header before the first byte of the body.
        yield ": open\n\n".to_owned();
        loop {
            match timeout(KEEPALIVE, messages.next()).await {
                Ok(Some(Ok(message))) => yield ["event: message\ndata: ", &message.line, "\n\n"].concat(),
                Ok(Some(Err(refusal))) if id.is_some() => {
                    let error = Message::error(id.clone(), &RpcError::request(refusal.message));
                    yield format!("event: message\ndata: {}\n\n", error.to_line());
                }
                Ok(_) => break,
                Err(_) => yield ": keepalive\n\n".to_owned(),
            }
        }
    };
    crate::http::sse::response(text)
}
