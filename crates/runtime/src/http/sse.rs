//! Server-sent events.

use std::{convert::Infallible, time::Duration};

use async_stream::{stream, try_stream};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt};
use http::HeaderMap;
use macp_types::{
    Refusal,
    canonical::Codec,
    ensure, refuse,
    wire::{SessionState, StreamSessionRequest},
};
use serde_json::{Value, json};

use super::binding::error_json;
use crate::{
    api::{Call, driven},
    engine::{Delivery, Subscription},
    kernel::not_open,
};

const KEEPALIVE: Duration = Duration::from_secs(30);

/// An event's id, if it has one, and its data.
pub(crate) type Event = (Option<u64>, Value);

/// Streams `events` until they end or are refused.
pub(crate) fn respond(
    call: &Call,
    session_id: String,
    events: impl Stream<Item = Result<Event, Refusal>> + Send + 'static,
) -> Result<Response, Refusal> {
    let mut events = call.admit_stream(driven(events), |refusal| refusal)?.boxed();
    let text = stream! {
        loop {
            let (text, is_last) = match tokio::time::timeout(KEEPALIVE, events.next()).await {
                Ok(Some(Ok((Some(id), data)))) => (format!("id: {id}\ndata: {data}\n\n"), false),
                Ok(Some(Ok((None, data)))) => (format!("data: {data}\n\n"), false),
                Ok(Some(Err(refusal))) => (format!("event: error\ndata: {}\n\n", error_json(refusal, &session_id)), true),
                Ok(None) => break,
                Err(_) => (": keepalive\n\n".to_owned(), false),
            };
            yield text;
            if is_last {
                break;
            }
        }
    };
    Ok(response(text))
}

/// Every stream of events goes out through here.
pub(crate) fn response(text: impl Stream<Item = String> + Send + 'static) -> Response {
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store"),
        // Without it, nginx holds events back until its buffer is full.
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(text.map(Ok::<_, Infallible>))).into_response()
}

/// Over HTTP, `StreamSession` only subscribes, and ends with its session.
pub(super) async fn stream_session(
    call: &Call,
    headers: &HeaderMap,
    request: StreamSessionRequest,
) -> Result<Response, Refusal> {
    let StreamSessionRequest { envelope, subscribe_session_id: id, after_sequence } = request;
    ensure!(
        envelope.is_none(),
        InvalidRequest,
        "over HTTP a stream only subscribes; send envelopes with Send"
    );
    ensure!(!id.is_empty(), InvalidRequest, "`subscribe_session_id` is empty");
    let after = last_event_id(headers)?.unwrap_or(after_sequence);
    ensure!(
        after_sequence == 0 || after_sequence == after,
        InvalidRequest,
        "Last-Event-ID disagrees with `after_sequence`"
    );

    let engine = call.engine().clone();
    let subscription =
        Subscription::replaying(&engine.sessions, call.caller()?, &id, after).await?;
    let mut subscription = subscription.charged_to(&engine.answers);
    respond(
        call,
        id.clone(),
        try_stream! {
            loop {
                match subscription.next().await? {
                    Delivery::Envelope { ordinal, envelope } => {
                        let data = json!({ "envelope": Codec::new(engine.modes()).render(&envelope) });
                        // It is not kept while the client takes its time.
                        drop(envelope);
                        yield (Some(ordinal), data);
                    }
                    Delivery::Ended(SessionState::Resolved) => break,
                    Delivery::Ended(state) => Err(not_open(&id, state))?,
                }
            }
        },
    )
}

pub(super) fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, Refusal> {
    let malformed = || refuse!(InvalidRequest, "Last-Event-ID is not one number of up to 64 bits");
    match Vec::from_iter(headers.get_all("last-event-id"))[..] {
        [] => Ok(None),
        [id] if id.as_bytes().iter().all(u8::is_ascii_digit) => {
            id.to_str().ok().and_then(|id| id.parse().ok()).map(Some).ok_or_else(malformed)
        }
        _ => Err(malformed()),
    }
}
