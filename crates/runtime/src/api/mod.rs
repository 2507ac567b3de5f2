//! The protocol's RPCs, apart from any transport.

mod discovery;
mod driven;
mod registries;
mod rpcs;
mod sessions;
mod stream_limit;

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream::BoxStream};
use macp_types::{Refusal, refuse};
use tokio_util::sync::CancellationToken;

pub(crate) use discovery::manifest;
pub use rpcs::Rpc;
pub(crate) use rpcs::{Access, Routes, Unary, Watch, add_routes};

use crate::{
    auth::{Authenticator, Identity},
    config::Config,
    engine::Engine,
};
pub(crate) use driven::{driven, driven_step};
use stream_limit::StreamLimit;

/// The name of the service, as gRPC knows it.
pub(crate) const SERVICE: &str = "macp.v1.MACPRuntimeService";

/// Where both transports put a refusal's code.
pub(crate) const CODE_HEADER: &str = "macp-error-code";

/// What a stream yields. A refusal ends it.
pub(crate) type Items<T> = BoxStream<'static, Result<T, Refusal>>;

/// What every request is served from.
pub(crate) struct Api {
    pub(crate) engine: Arc<Engine>,
    pub(crate) auth: Authenticator,
    pub(crate) config: Config,
    pub(crate) stopping: CancellationToken,
    streams: StreamLimit,
}

/// One request's view of the server.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) api: Arc<Api>,
    pub(crate) caller: Result<Arc<Identity>, Refusal>,
}

impl Api {
    pub(crate) fn new(engine: Arc<Engine>, auth: Authenticator, config: Config) -> Arc<Self> {
        let streams = StreamLimit::new(
            config.limits.max_streams_per_sender.get(),
            engine.metrics.streams.clone(),
        );
        Arc::new(Self { engine, auth, config, stopping: CancellationToken::new(), streams })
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
        match tokio::time::timeout(PATIENCE, self.engine.check_store()).await {
            _ if self.stopping.is_cancelled() => Err("the server is stopping"),
            Ok(Ok(())) => Ok(()),
            _ => Err("the store does not answer"),
        }
    }
}

impl Call {
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.api.engine
    }

    pub(crate) fn caller(&self) -> Result<&Arc<Identity>, Refusal> {
        self.caller.as_ref().map_err(Clone::clone)
    }

    /// Counts a stream, or a long wait, against its caller's limit until the result is dropped.
    pub(crate) fn stream_permit(&self) -> Result<impl Send + use<>, Refusal> {
        self.api.streams.acquire(self.caller.as_ref().ok().map(|it| it.sender().clone()))
    }

    /// Counts a stream against its caller's limit, and ends it when the server stops.
    ///
    /// It must be [`driven`], as a whole or step by step.
    pub(crate) fn admit_stream<S: Stream>(
        &self,
        items: S,
    ) -> Result<impl Stream<Item = S::Item> + use<S>, Refusal> {
        let permit = self.stream_permit()?;
        Ok(items.take_until(self.api.stopping.clone().cancelled_owned()).inspect(move |_| {
            let _held = &permit;
        }))
    }
}

fn required<T>(field: &str, value: Option<T>) -> Result<T, Refusal> {
    value.ok_or_else(|| refuse!(InvalidRequest, "the request has no `{field}`"))
}
