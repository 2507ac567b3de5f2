//! `StreamSession`: one stream, bound to one session, that sends to it, listens to it, or both.

use std::{ops::RangeInclusive, sync::Arc};

use async_stream::try_stream;
use futures_util::Stream;
use macp_types::{
    ErrorCode, Refusal, SessionId, ensure,
    wire::{
        Envelope, MacpError, SessionState, StreamSessionRequest, StreamSessionResponse,
        stream_session_response::Response,
    },
};
use tonic::{Status, Streaming};

use crate::{
    api::driven_step,
    auth::Identity,
    engine::{Delivery, Engine, Subscription},
    kernel::{Scope, check_envelope, not_open},
    rpc::status,
};

pub(super) fn run(
    engine: Arc<Engine>,
    caller: Arc<Identity>,
    mut frames: Streaming<StreamSessionRequest>,
) -> impl Stream<Item = Result<StreamSessionResponse, Status>> {
    // Boxed, since each step takes it along.
    let mut stream =
        Box::new(SessionStream { engine, caller, bound: None, subscribed: false, delivered: None });
    try_stream! {
        let mut open = true;
        while open {
            let frame = tokio::select! {
                frame = frames.message() => Some(frame.map_err(super::explained)),
                () = stream.changed() => None,
            };
            let inline_error = match frame.transpose()? {
                Some(Some(frame)) => {
                    let step = async move { Ok((stream.handle(frame).await?, stream)) };
                    let (error, returned) = driven_step(step).await.map_err(status)?;
                    stream = returned;
                    error
                }
                // The client has half-closed. It still gets what the log holds by now.
                Some(None) => { open = false; stream.refresh(); None }
                None => None,
            };
            loop {
                let step = async move { Ok((stream.next_stored().await?, stream)) };
                let (response, returned) = driven_step(step).await.map_err(status)?;
                stream = returned;
                let Some(response) = response else { break };
                // The Python SDK only logs an inline error. It stops waiting when the stream ends.
                open &= !(stream.subscribed && matches!(response, Response::Error(_)));
                yield StreamSessionResponse { response: Some(response) };
            }
            if let Some(error) = inline_error {
                yield StreamSessionResponse { response: Some(Response::Error(error)) };
            }
        }
    }
}

struct SessionStream {
    engine: Arc<Engine>,
    caller: Arc<Identity>,
    bound: Option<(String, Subscription)>,
    /// The client asked to listen, and did not just send.
    subscribed: bool,
    /// The ordinals sent so far. Clients count what they get, so a late subscribe repeats none.
    delivered: Option<RangeInclusive<u64>>,
}

impl SessionStream {
    /// Returns the inline error that the frame earns, if any. A refusal ends the stream.
    async fn handle(&mut self, frame: StreamSessionRequest) -> Result<Option<MacpError>, Refusal> {
        let StreamSessionRequest { envelope, subscribe_session_id: id, after_sequence } = frame;
        if let Some(envelope) = envelope {
            ensure!(
                id.is_empty(),
                InvalidRequest,
                "a frame has both `envelope` and `subscribe_session_id`"
            );
            return Ok(self.send(envelope).await);
        }
        ensure!(
            !id.is_empty(),
            InvalidEnvelope,
            "a frame has neither `envelope` nor `subscribe_session_id`"
        );
        self.check_bound_to(&id)?;
        if self.subscribed {
            return Ok(None);
        }
        match Subscription::replaying(&self.engine.sessions, &self.caller, &id, after_sequence)
            .await
        {
            Ok(subscription) => {
                (self.bound, self.subscribed) =
                    (Some((id, subscription.charged_to(&self.engine.answers))), true);
                Ok(None)
            }
            Err(refusal) if refusal.code == ErrorCode::Forbidden => {
                Ok(Some(refusal.into_error(&id, "")))
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn send(&mut self, envelope: Envelope) -> Option<MacpError> {
        if let Err(refusal) = self.bind(&envelope).await {
            let session_id = self.bound.as_ref().map_or(&envelope.session_id, |(id, _)| id);
            return Some(refusal.into_error(session_id, &envelope.message_id));
        }
        self.engine.sessions.send(Ok(&self.caller), envelope).await.error
    }

    async fn bind(&mut self, envelope: &Envelope) -> Result<(), Refusal> {
        let scope = check_envelope(envelope, &self.engine.sessions.limits)?;
        ensure!(
            scope != Scope::Ambient,
            InvalidEnvelope,
            "an envelope without a session goes by Send"
        );
        let session_id = envelope.session_id.as_str();
        self.check_bound_to(session_id)?;
        // An id that no session can have binds nothing, and is refused when it is sent.
        if self.bound.is_none()
            && let Ok(id) = SessionId::parse(session_id)
        {
            let subscription = Subscription::live(&self.engine.sessions, &self.caller, &id).await?;
            self.bound =
                Some((session_id.to_owned(), subscription.charged_to(&self.engine.answers)));
        }
        Ok(())
    }

    fn check_bound_to(&self, session_id: &str) -> Result<(), Refusal> {
        if let Some((bound, _)) = &self.bound {
            ensure!(
                bound == session_id,
                InvalidEnvelope,
                "this stream is bound to session {}",
                bound
            );
        }
        Ok(())
    }

    fn refresh(&mut self) {
        if let Some((_, subscription)) = &mut self.bound {
            subscription.refresh();
        }
    }

    async fn changed(&mut self) {
        match &mut self.bound {
            Some((_, subscription)) => subscription.changed().await,
            None => std::future::pending().await,
        }
    }

    /// The next envelope, or the error that says that the session was cancelled or has expired.
    async fn next_stored(&mut self) -> Result<Option<Response>, Refusal> {
        let Some((id, subscription)) = &mut self.bound else { return Ok(None) };
        while let Some(delivery) = subscription.next_stored().await? {
            match delivery {
                Delivery::Envelope { ordinal, envelope } => {
                    let sent = self.delivered.get_or_insert(ordinal..=0);
                    if !sent.contains(&ordinal) {
                        *sent = *sent.start()..=ordinal.max(*sent.end());
                        return Ok(Some(Response::Envelope(envelope)));
                    }
                }
                // The Commitment has said it.
                Delivery::Ended(SessionState::Resolved) => {}
                Delivery::Ended(state) => {
                    return Ok(Some(Response::Error(not_open(id, state).into_error(id, ""))));
                }
            }
        }
        Ok(None)
    }
}
