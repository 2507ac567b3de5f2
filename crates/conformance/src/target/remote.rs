use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use macp_modes::Modes;
use macp_runtime::{
    client::{Client, ClientError, Replies, Rpc},
    kernel::Control,
};
use macp_types::wire::{stream_session_response::Response, *};
use serde_json::Value;

use super::Target;

/// Over HTTP a live session's replay has no end. Once the envelopes that its senders account for
/// have come, this much silence is taken for one.
const SILENCE: Duration = Duration::from_millis(20);

/// A server on which an agent's token is its name, as in dev mode.
#[derive(Clone)]
pub struct Remote(pub Client);

impl Remote {
    /// Over gRPC.
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        Ok(Self(Client::grpc(url, None).await?))
    }

    pub fn http(base_url: &str, modes: &Modes) -> anyhow::Result<Self> {
        Ok(Self(Client::http(base_url, None, modes.clone())?))
    }

    pub async fn call<R: Rpc>(&self, agent: &str, request: R) -> anyhow::Result<R::Reply> {
        self.0.with_token(agent).call(request).await.map_err(unwrap_error)
    }

    /// Follows a session over gRPC. Its own side stays open, since closing that would end the stream.
    pub async fn subscribe(
        &self,
        agent: &str,
        session_id: &str,
        after_sequence: u64,
    ) -> anyhow::Result<Replies<StreamSessionResponse>> {
        let request = StreamSessionRequest {
            subscribe_session_id: session_id.to_owned(),
            after_sequence,
            envelope: None,
        };
        self.0
            .with_token(agent)
            .converse(stream::iter([request]).chain(stream::pending()))
            .await
            .map_err(unwrap_error)
    }

    async fn metadata(&self, agent: &str, session_id: &str) -> anyhow::Result<SessionMetadata> {
        let reply =
            self.call(agent, GetSessionRequest { session_id: session_id.to_owned() }).await?;
        reply.metadata.context("the reply has no metadata")
    }
}

fn unwrap_error(error: ClientError) -> anyhow::Error {
    match error {
        ClientError::Refused(refusal) => refusal.into(),
        ClientError::Transport(error) => error,
    }
}

#[async_trait]
impl Target for Remote {
    async fn register_policy(&self, agent: &str, policy: PolicyDescriptor) -> anyhow::Result<()> {
        let reply = self
            .call(agent, RegisterPolicyRequest { policy_descriptor: Some(policy.clone()) })
            .await?;
        if !reply.ok {
            let found =
                self.call(agent, GetPolicyRequest { policy_id: policy.policy_id.clone() }).await;
            let meaning = |descriptor: PolicyDescriptor| {
                (descriptor.schema_version, descriptor.rules.parse::<Value>().ok())
            };
            let found = found.ok().and_then(|response| response.policy_descriptor);
            ensure!(found.map(meaning) == Some(meaning(policy)), "{}", reply.error);
        }
        Ok(())
    }

    async fn send(&self, agent: &str, envelope: Envelope) -> anyhow::Result<Ack> {
        self.call(agent, SendRequest { envelope: Some(envelope) })
            .await?
            .ack
            .context("the reply has no Ack")
    }

    async fn control(
        &self,
        agent: &str,
        session_id: &str,
        control: Control,
    ) -> anyhow::Result<Ack> {
        let (session_id, reason) = (session_id.to_owned(), String::new());
        let ack = match control {
            Control::Cancel => {
                self.call(agent, CancelSessionRequest { session_id, reason }).await?.ack
            }
            Control::Suspend => {
                self.call(agent, SuspendSessionRequest { session_id, reason }).await?.ack
            }
            Control::Resume => {
                self.call(agent, ResumeSessionRequest { session_id, reason }).await?.ack
            }
        };
        ack.context("the reply has no Ack")
    }

    async fn state(&self, agent: &str, session_id: &str) -> anyhow::Result<SessionState> {
        Ok(self.metadata(agent, session_id).await?.state())
    }

    async fn history(&self, agent: &str, session_id: &str) -> anyhow::Result<Vec<Envelope>> {
        let at_least = if self.0.is_grpc() {
            usize::MAX
        } else {
            self.metadata(agent, session_id)
                .await?
                .participant_activity
                .iter()
                .map(|activity| activity.message_count as usize)
                .sum()
        };
        let subscribe = StreamSessionRequest {
            subscribe_session_id: session_id.to_owned(),
            ..Default::default()
        };
        let mut frames = self.0.with_token(agent).watch(subscribe).await.map_err(unwrap_error)?;
        let mut history = Vec::new();
        loop {
            let frame = if history.len() < at_least {
                frames.try_next().await
            } else {
                tokio::time::timeout(SILENCE, frames.try_next()).await.unwrap_or(Ok(None))
            };
            match frame {
                Ok(Some(StreamSessionResponse {
                    response: Some(Response::Envelope(envelope)),
                })) => history.push(envelope),
                Err(ClientError::Refused(refusal))
                    if refusal.code == macp_types::ErrorCode::SessionNotOpen =>
                {
                    return Ok(history);
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(history),
                Err(error) => return Err(unwrap_error(error)),
            }
        }
    }
}
