//! One authenticated HTTP request to a tool server's endpoint.

use std::sync::Arc;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use http::{HeaderValue, StatusCode, header::ALLOW, request::Parts};
use macp_types::Refusal;

use super::{
    Gateway,
    response::{self, Messages, Refused, refused, refused_for},
};
use crate::{
    api::Call,
    auth::Identity,
    budget::{Share, parsed_bytes},
    http::{body, media},
    mcp::{
        driver::{Caller, Driver, Session},
        gate::Local,
        hub::Hub,
        outlet::{self, Inlet, Outlet},
        relay::{Input, OutgoingKind},
        wire::{Greeting, Message, Method, Revision, RpcError, headers, notice},
    },
    telemetry,
};

/// A request of up to this size is not counted. The limit on streams bounds those.
const SMALL_REQUEST_BYTES: usize = 16 * 1024;

pub(super) struct Visit<'a> {
    pub(super) gateway: &'a Gateway,
    pub(super) hub: &'a Arc<Hub>,
    pub(super) call: &'a Call,
    pub(super) caller: &'a Arc<Identity>,
    pub(super) head: &'a Parts,
}

/// A message, and its room in memory if it is large.
struct Posted {
    message: Message,
    share: Option<Share>,
}

impl Visit<'_> {
    pub(super) async fn serve(self, body: Body) -> Result<Response, Refused> {
        let has_session = self.head.headers.contains_key(headers::SESSION);
        match self.head.method {
            http::Method::POST => self.post(body).await,
            http::Method::GET if has_session => self.open_stream(),
            http::Method::DELETE if has_session => {
                self.gateway.sessions.end(self.session(None)?.0);
                Ok(StatusCode::OK.into_response())
            }
            _ => {
                let mut response = refused(
                    StatusCode::METHOD_NOT_ALLOWED,
                    None,
                    &RpcError::request(
                        "only a session has GET and DELETE; send messages with POST",
                    ),
                );
                response.0.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                Err(response)
            }
        }
    }

    async fn post(self, body: Body) -> Result<Response, Refused> {
        let posted = self.read(body).await?;
        let message = &posted.message;
        let bad = |error: RpcError| {
            let status = if error.code == RpcError::INTERNAL {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::BAD_REQUEST
            };
            refused(status, message.id.clone(), &error)
        };
        let version = self
            .head
            .headers
            .get(headers::VERSION)
            .map(|version| version.to_str().unwrap_or_default());
        let is_initialize = message.is(Method::Initialize.name());
        let is_stateless = Greeting::is_in(message)
            || (!is_initialize && version.is_some_and(|named| !Revision::has_sessions(named)));
        let mut mirrors = headers::mirrors(message);
        if is_stateless && message.is_request() {
            let unknown =
                version.filter(|named| Revision::parse(named).is_none()).map(Revision::unknown);
            mirrors.insert(
                0,
                (
                    headers::VERSION,
                    Some(
                        Greeting::named_in(message)
                            .map_err(|error| bad(unknown.unwrap_or(error)))?,
                    ),
                ),
            );
        }
        headers::check(&self.head.headers, &mirrors, is_stateless && message.is_request())
            .map_err(bad)?;
        self.count(message)?;

        if is_stateless && message.is_request() {
            let counted = || {
                self.call
                    .engine()
                    .rates
                    .count_request(self.caller)
                    .map_err(|refusal| RpcError::internal(refusal.message))
            };
            let driver = self.hub.driver_for(&self.caller.actor, message, counted).map_err(bad)?;
            self.exchange(&driver, None, posted).await
        } else if is_stateless {
            // Closing a response is how such a client cancels, and it is never sent a request.
            Ok(StatusCode::ACCEPTED.into_response())
        } else if is_initialize {
            let session = self.hub.begin_session(&self.caller.actor, message).map_err(bad)?;
            self.initialize(Arc::new(session), posted).await
        } else if message.is_request() {
            let (_, session) = self.session(Some(message))?;
            self.exchange(&session.driver.clone(), Some(session), posted).await
        } else {
            let (_, session) = self.session(Some(message))?;
            session.driver.feed(Input::FromCaller(Some(session.id), posted.message));
            Ok(StatusCode::ACCEPTED.into_response())
        }
    }

    async fn read(&self, body: Body) -> Result<Posted, Refused> {
        if media::content_type(&self.head.headers).as_deref() != Some("application/json") {
            return Err(refused(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                None,
                &RpcError::request("send `content-type: application/json`"),
            ));
        }
        let reading = async {
            let body =
                body::text(body, self.call, self.call.engine().sessions.limits.payload_bytes)
                    .await?;
            let mut share = None;
            if body.text.len() > SMALL_REQUEST_BYTES {
                share = Some(
                    self.gateway
                        .large_requests
                        .take(&self.call.sender(), parsed_bytes(body.text.as_bytes()))
                        .await,
                );
            }
            Ok::<_, Refusal>((Message::parse_strictly(&body.text), share))
        };
        let (parsed, share) = self
            .call
            .api
            .in_time(reading)
            .await
            .flatten()
            .map_err(|refusal| refused_for(None, refusal))?;
        let message =
            parsed.map_err(|refusal| response::json(StatusCode::BAD_REQUEST, refusal.to_line()))?;
        Ok(Posted { message, share })
    }

    /// The gate counts what reaches it. An answer or a cancellation must get through also at the limit.
    fn count(&self, message: &Message) -> Result<(), Refused> {
        let uncounted = [
            Method::CallTool.name(),
            Method::ListTools.name(),
            notice::CANCELLED,
            notice::INITIALIZED,
        ];
        if message.method.as_deref().is_none_or(|method| uncounted.contains(&method)) {
            return Ok(());
        }
        self.call
            .engine()
            .rates
            .count_request(self.caller)
            .map_err(|refusal| refused_for(message.id.clone(), refusal))
    }

    /// The request's session, and its id.
    fn session(&self, message: Option<&Message>) -> Result<(&str, Arc<Session>), Refused> {
        let no = |status, text| {
            refused(
                status,
                message.and_then(|message| message.id.clone()),
                &RpcError::request(text),
            )
        };
        let id = self.head.headers.get(headers::SESSION).and_then(|id| id.to_str().ok());
        let id = id.ok_or_else(|| no(StatusCode::BAD_REQUEST, "send the `Mcp-Session-Id` that `initialize` gave, or else the `_meta` and headers of 2026-07-28"))?;
        let session = self.gateway.sessions.find(id, &self.caller.actor, self.hub);
        Ok((
            id,
            session.ok_or_else(|| {
                no(StatusCode::NOT_FOUND, "the session is not known here; send `initialize` again")
            })?,
        ))
    }

    async fn initialize(&self, session: Arc<Session>, posted: Posted) -> Result<Response, Refused> {
        let id = posted.message.id.clone();
        let no = |refusal| refused_for(id.clone(), refusal);
        let mut messages =
            self.send(&session.driver.clone(), Some(session.clone()), posted).map_err(no)?;
        let Some(answer) = messages.next().await.transpose().map_err(no)? else {
            return Ok(StatusCode::ACCEPTED.into_response());
        };
        let mut response = response::json(StatusCode::OK, answer.line);
        if answer.kind == OutgoingKind::Response(None) {
            let session_id = self.gateway.sessions.add(&self.caller.actor, session).map_err(no)?;
            response
                .headers_mut()
                .extend(HeaderValue::try_from(session_id).map(|value| (headers::SESSION, value)));
        }
        Ok(response)
    }

    async fn exchange(
        &self,
        driver: &Arc<Driver>,
        session: Option<Arc<Session>>,
        posted: Posted,
    ) -> Result<Response, Refused> {
        let (id, is_stateless) = (posted.message.id.clone(), session.is_none());
        let no = |refusal| refused_for(id.clone(), refusal);
        let _waiting = self.call.begin_wait().map_err(no)?;
        let messages = self.send(driver, session, posted).map_err(no)?;
        response::answer(
            id,
            messages,
            media::accepts_event_stream(&self.head.headers),
            is_stateless,
        )
        .await
    }

    /// Gives the request to its relay, once it is within the caller's limits. Dropping the messages says
    /// that the caller has left, and so does a credential that no longer holds.
    fn send(
        &self,
        driver: &Arc<Driver>,
        session: Option<Arc<Session>>,
        Posted { message, share }: Posted,
    ) -> Result<Messages, Refusal> {
        let (engine, (outlet, inlet)) = (self.call.engine(), self.channel());
        let admission = self.call.admit_lasting()?;
        let observed = message
            .is(Method::CallTool.name())
            .then(|| telemetry::ToolCall::begin(&self.head.headers));
        let (metrics, hub) = (engine.metrics.clone(), self.hub.clone());
        let caller = Caller {
            gate: Arc::new(Local::new(engine.decisions.clone(), self.caller.clone())),
            outlet,
            on_end: Box::new(move |result| {
                drop(share);
                if let Some(observed) = observed {
                    observed.end(&metrics, &hub.rules().name, result.as_str());
                }
            }),
        };
        let headers = Some(headers::of_parameters(&self.head.headers));
        let pending =
            driver.request(session.as_ref().map(|session| session.id), message, headers, caller);
        Ok(admission
            .guard(response::messages(inlet, (pending, session)), |refusal| refusal)
            .fuse()
            .boxed())
    }

    fn open_stream(&self) -> Result<Response, Refused> {
        let ((_, session), (outlet, inlet)) = (self.session(None)?, self.channel());
        let messages =
            self.call.admit_stream(response::messages(inlet, session.clone()), |refusal| refusal);
        let messages = messages.map_err(|refusal| refused_for(None, refusal))?;
        session.stream_to(outlet);
        Ok(response::events(None, None, messages.boxed()))
    }

    fn channel(&self) -> (Outlet, Inlet) {
        outlet::channel(self.call.engine().answers.clone(), self.call.sender())
    }
}
