//! The protocol's RPCs, apart from any transport.

mod call;
mod connection;
mod discovery;
mod driven;
mod lingering;
mod outflow;
mod registries;
mod routes;
mod sessions;

use std::{sync::Arc, time::Duration};

use futures_util::stream::BoxStream;
use macp_types::{Refusal, refuse};
use tokio_util::sync::CancellationToken;

pub(crate) use call::Call;
pub(crate) use connection::{Connection, Turn};
pub(crate) use discovery::manifest;
pub(crate) use driven::{driven, driven_step};
pub(crate) use lingering::linger;
pub(crate) use outflow::{Outflow, Recipient};
pub(crate) use routes::{Access, Routes, Unary, Watch, add_routes};

use crate::{
    auth::Authenticator,
    budget::Budget,
    config::Config,
    engine::Engine,
    kernel::{Policies, Registry},
    log::StreamId,
};

/// What a stream yields. A refusal ends it.
pub(crate) type Items<T> = BoxStream<'static, Result<T, Refusal>>;

/// What every request is served from.
pub(crate) struct Api {
    pub(crate) engine: Arc<Engine>,
    pub(crate) auth: Authenticator,
    pub(crate) config: Config,
    pub(crate) stopping: CancellationToken,
    pub(crate) outflow: Arc<Outflow>,
    streams: Budget,
    /// HTTP connections with a stream, a download, a wait or a slow body. A quarter is always left for the rest.
    held_connections: Budget,
    /// Large bodies as they were sent.
    uploads: Budget,
    /// Large bodies that wait for room. The transport holds the start of each.
    queued_uploads: Budget,
    /// Large bodies once they are parsed. It is apart, since a request needs it while it holds an upload.
    parsing: Budget,
}

impl Api {
    pub(crate) fn new(engine: Arc<Engine>, auth: Authenticator, config: Config) -> Arc<Self> {
        let (limits, connections) =
            (&config.limits, config.http.http_max_connections.get() as usize);
        let [streams, streams_each] =
            [limits.max_streams, limits.max_streams_per_sender].map(|limit| limit.get() as usize);
        Arc::new(Self {
            stopping: CancellationToken::new(),
            outflow: Outflow::new(engine.answers.clone()),
            streams: Budget::new("open streams", streams, streams_each),
            held_connections: Budget::new(
                "HTTP connections that stream or wait",
                connections - connections / 4,
                connections.div_ceil(2),
            ),
            uploads: Budget::of_bytes(limits.buffer_bytes.get()),
            queued_uploads: Budget::new("large requests that wait for room", 512, 256),
            parsing: Budget::of_bytes(limits.buffer_bytes.get()),
            engine,
            auth,
            config,
        })
    }

    /// Gives up on `work` after the request timeout. An append under way is still finished.
    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        let seconds = self.config.limits.request_timeout_secs.get();
        let outcome = tokio::time::timeout(Duration::from_secs(seconds.into()), work).await;
        outcome.map_err(|_| {
            refuse!(
                InternalError,
                "the request was not done in {seconds} s; it may still take effect"
            )
        })
    }

    /// Whether traffic should be sent here, or else why not.
    pub(crate) async fn readiness(&self) -> Result<(), &'static str> {
        const PATIENCE: Duration = Duration::from_secs(2);
        let any_stream = [StreamId::new(Policies::STREAM)];
        match tokio::time::timeout(PATIENCE, self.engine.store().ends(&any_stream)).await {
            _ if self.stopping.is_cancelled() => Err("the server is stopping"),
            Ok(Ok(_)) => Ok(()),
            _ => Err("the store does not answer"),
        }
    }
}

fn required<T>(field: &str, value: Option<T>) -> Result<T, Refusal> {
    value.ok_or_else(|| refuse!(InvalidRequest, "the request has no `{field}`"))
}
