//! `StreamSession`: one stream, bound to one session, that sends to it, listens to it, or both.

use std::sync::Arc;

use async_stream::try_stream;
use macp_types::{
    ErrorCode, Refusal, SessionId, ensure, is_blank,
    wire::{
        Envelope, MacpError, StreamSessionRequest, StreamSessionResponse,
        stream_session_response::Response,
    },
};
use tonic::{Streaming, codegen::BoxStream};

use super::status::status;
use crate::{
    auth::Identity,
    engine::{Delivery, Engine, Subscription},
};

pub(super) fn session_stream(
    engine: Arc<Engine>,
    caller: Arc<Identity>,
    mut frames: Streaming<StreamSessionRequest>,
) -> BoxStream<StreamSessionResponse> {
    let mut stream = SessionStream { engine, caller, bound: None };
    Box::pin(try_stream! {
        let mut open = true;
        while open {
            let frame = tokio::select! {
                frame = frames.message() => Some(frame),
                () = stream.changed() => None,
            };
            let inline_error = match frame.transpose()? {
                Some(Some(frame)) => stream.handle(frame).await.map_err(status)?,
                // The client has half-closed. It still gets what the log holds by now.
                Some(None) => { open = false; None }
                None => None,
            };
            while let Some(response) = stream.next_stored().await.map_err(status)? {
                yield StreamSessionResponse { response: Some(response) };
            }
            if let Some(error) = inline_error {
                yield StreamSessionResponse { response: Some(Response::Error(error)) };
            }
        }
    })
}

struct SessionStream {
    engine: Arc<Engine>,
    caller: Arc<Identity>,
    bound: Option<(String, Subscription)>,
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
        match self.engine.subscribe(&self.caller, &id, after_sequence).await {
            Ok(subscription) => {
                self.bound = Some((id, subscription));
                Ok(None)
            }
            Err(refusal) if refusal.code == ErrorCode::Forbidden => {
                Ok(Some(refusal.into_error(&id, "")))
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn send(&mut self, envelope: Envelope) -> Option<MacpError> {
        if let Err(refusal) = self.bind(&envelope.session_id).await {
            let session_id = self.bound.as_ref().map_or(&envelope.session_id, |(id, _)| id);
            return Some(refusal.into_error(session_id, &envelope.message_id));
        }
        self.engine.send(Ok(self.caller.clone()), envelope).await.error
    }

    async fn bind(&mut self, session_id: &str) -> Result<(), Refusal> {
        ensure!(
            !is_blank(session_id),
            InvalidEnvelope,
            "an envelope without a session goes by Send"
        );
        self.check_bound_to(session_id)?;
        // An id that no session can have binds nothing, and is refused when it is sent.
        if self.bound.is_none()
            && let Ok(id) = SessionId::parse(session_id)
        {
            self.bound =
                Some((session_id.to_owned(), self.engine.follow(&self.caller, &id).await?));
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

    async fn changed(&mut self) {
        match &mut self.bound {
            Some((_, subscription)) => subscription.changed().await,
            None => std::future::pending().await,
        }
    }

    async fn next_stored(&mut self) -> Result<Option<Response>, Refusal> {
        let Some((_, subscription)) = &mut self.bound else { return Ok(None) };
        Ok(match subscription.next_stored().await? {
            Some(Delivery::Envelope { envelope, .. }) => Some(Response::Envelope(envelope)),
            Some(Delivery::Ended(_)) | None => None,
        })
    }
}
