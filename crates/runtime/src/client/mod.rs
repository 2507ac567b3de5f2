//! Clients: one for any MACP server, over either transport, and one for the gate.

mod gate;
mod grpc;
mod http;

use futures_util::stream::BoxStream;
use macp_modes::Modes;
use macp_types::Refusal;

pub use gate::Gate;

pub use crate::{
    query::{DecisionQuery, SessionQuery},
    rpc::Rpc,
};

/// What a stream yields. An error ends it.
pub type Replies<T> = BoxStream<'static, Result<T, ClientError>>;

#[derive(Debug, thiserror::Error)]
pub enum ClientError<Answer = Refusal> {
    /// The server's answer.
    #[error(transparent)]
    Refused(Answer),
    /// There was no answer in the protocol's terms.
    #[error("{0:#}")]
    Transport(anyhow::Error),
}

/// Cheap to clone, and clones share their connections.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    token: Option<String>,
}

#[derive(Clone)]
enum Transport {
    Grpc(tonic::transport::Channel),
    Http(http::Http),
}

impl Client {
    /// Connects over gRPC. An `https` URL is checked against `authority_pem`, or else the system's roots.
    pub async fn grpc(url: &str, authority_pem: Option<&str>) -> Result<Self, ClientError> {
        let channel = grpc::connect(url, authority_pem).await.map_err(ClientError::Transport)?;
        Ok(Self { transport: Transport::Grpc(channel), token: None })
    }

    /// The same over HTTP, where `modes` tells which payloads have a JSON form.
    pub fn http(
        base_url: &str,
        authority_pem: Option<&str>,
        modes: Modes,
    ) -> Result<Self, ClientError> {
        let http =
            http::Http::new(base_url, authority_pem, modes).map_err(ClientError::Transport)?;
        Ok(Self { transport: Transport::Http(http), token: None })
    }

    #[must_use]
    pub fn with_token(&self, token: &str) -> Self {
        Self { transport: self.transport.clone(), token: Some(token.to_owned()) }
    }

    pub fn is_grpc(&self) -> bool {
        matches!(self.transport, Transport::Grpc(_))
    }

    pub async fn call<R: Rpc>(&self, request: R) -> Result<R::Reply, ClientError> {
        match &self.transport {
            Transport::Grpc(channel) => grpc::call(channel, self.token.as_deref(), request).await,
            Transport::Http(http) => http.call(self.token.as_deref(), &request).await,
        }
    }

    /// Opens a stream with one request. Over gRPC, `StreamSession` then ends after its replay.
    pub async fn watch<R: Rpc>(&self, request: R) -> Result<Replies<R::Reply>, ClientError> {
        match &self.transport {
            Transport::Grpc(_) => self.converse(futures_util::stream::iter([request])).await,
            Transport::Http(http) => http.watch(self.token.as_deref(), &request).await,
        }
    }

    /// Opens a stream in both directions, which only gRPC can.
    pub async fn converse<R: Rpc>(
        &self,
        requests: impl futures_util::Stream<Item = R> + Send + 'static,
    ) -> Result<Replies<R::Reply>, ClientError> {
        match &self.transport {
            Transport::Grpc(channel) => {
                grpc::converse(channel, self.token.as_deref(), requests).await
            }
            Transport::Http(_) => {
                Err(transport(anyhow::anyhow!("HTTP has no streams of requests")))
            }
        }
    }
}

fn transport<Answer>(error: impl Into<anyhow::Error>) -> ClientError<Answer> {
    ClientError::Transport(error.into())
}

/// An answer that no `macp` server gives.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {0}")]
pub(crate) struct Foreign(pub(crate) ::http::StatusCode);
