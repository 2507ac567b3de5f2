use anyhow::{Context, ensure};
use async_trait::async_trait;
use futures_util::stream;
use macp_runtime::{
    grpc::{Client, refusal_of, with_token},
    kernel::Control,
};

use macp_types::wire::*;
use serde_json::Value;
use tonic::{Response, Status};

use super::Target;

/// A server in dev mode, where an agent's token is its name.
#[derive(Clone)]
pub struct Remote(Client);

impl Remote {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let channel = tonic::transport::Endpoint::from_shared(url.to_owned())?.connect().await;
        Ok(Self(Client::new(channel.with_context(|| format!("cannot connect to {url}"))?)))
    }

    pub fn client(&self) -> Client {
        self.0.clone()
    }
}

fn answer<T>(reply: Result<Response<T>, Status>) -> anyhow::Result<T> {
    reply.map(Response::into_inner).map_err(|status| match refusal_of(&status) {
        Some(refusal) => refusal.into(),
        None => status.into(),
    })
}

#[async_trait]
impl Target for Remote {
    async fn register_policy(&self, agent: &str, policy: PolicyDescriptor) -> anyhow::Result<()> {
        let request = RegisterPolicyRequest { policy_descriptor: Some(policy.clone()) };
        let reply = answer(self.client().register_policy(with_token(agent, request)?).await)?;
        if !reply.ok {
            let request = GetPolicyRequest { policy_id: policy.policy_id.clone() };
            let found = answer(self.client().get_policy(with_token(agent, request)?).await);
            let meaning =
                |it: PolicyDescriptor| (it.schema_version, it.rules.parse::<Value>().ok());
            let found = found.ok().and_then(|it| it.policy_descriptor);
            ensure!(found.map(meaning) == Some(meaning(policy)), "{}", reply.error);
        }
        Ok(())
    }

    async fn send(&self, agent: &str, envelope: Envelope) -> anyhow::Result<Ack> {
        let request = with_token(agent, SendRequest { envelope: Some(envelope) })?;
        answer(self.client().send(request).await)?.ack.context("the reply has no Ack")
    }

    async fn control(
        &self,
        agent: &str,
        session_id: &str,
        control: Control,
    ) -> anyhow::Result<Ack> {
        let (mut client, session_id, reason) =
            (self.client(), session_id.to_owned(), String::new());
        let ack = match control {
            Control::Cancel => {
                answer(
                    client
                        .cancel_session(with_token(
                            agent,
                            CancelSessionRequest { session_id, reason },
                        )?)
                        .await,
                )?
                .ack
            }
            Control::Suspend => {
                answer(
                    client
                        .suspend_session(with_token(
                            agent,
                            SuspendSessionRequest { session_id, reason },
                        )?)
                        .await,
                )?
                .ack
            }
            Control::Resume => {
                answer(
                    client
                        .resume_session(with_token(
                            agent,
                            ResumeSessionRequest { session_id, reason },
                        )?)
                        .await,
                )?
                .ack
            }
        };
        ack.context("the reply has no Ack")
    }

    async fn state(&self, agent: &str, session_id: &str) -> anyhow::Result<SessionState> {
        let request = with_token(agent, GetSessionRequest { session_id: session_id.to_owned() })?;
        let reply = answer(self.client().get_session(request).await)?;
        Ok(reply.metadata.context("the reply has no metadata")?.state())
    }

    async fn history(&self, agent: &str, session_id: &str) -> anyhow::Result<Vec<Envelope>> {
        let subscribe = StreamSessionRequest {
            subscribe_session_id: session_id.to_owned(),
            ..Default::default()
        };
        // Closing our half of the stream makes the server end its own after the replay.
        let request = with_token(agent, stream::iter([subscribe]))?;
        let mut frames = answer(self.client().stream_session(request).await)?;
        let mut history = Vec::new();
        while let Some(frame) = answer(frames.message().await.map(Response::new))? {
            if let Some(stream_session_response::Response::Envelope(envelope)) = frame.response {
                history.push(envelope);
            }
        }
        Ok(history)
    }
}
