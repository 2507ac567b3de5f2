//! Accepting connections, and draining them when the server stops.

use std::{convert::Infallible, time::Duration};

use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto::Builder, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{body::Body, codegen::Service};

/// A peer that has vanished without closing its connection is found out by a ping.
const PING_INTERVAL: Duration = Duration::from_mins(1);

/// Lets a shortage of file descriptors pass, instead of spinning on it.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    pub(crate) socket: TcpListener,
    pub(crate) streams_per_connection: u32,
}

impl Listener {
    /// Serves until `stopping`, then returns once the requests under way have been answered.
    pub(crate) async fn serve<S>(self, service: S, stopping: CancellationToken)
    where
        S: Service<
                http::Request<Incoming>,
                Response = http::Response<Body>,
                Error = Infallible,
                Future: Send,
            > + Clone
            + Send
            + 'static,
    {
        let mut protocol = Builder::new(TokioExecutor::new()).http2_only();
        protocol
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .auto_date_header(false)
            .max_concurrent_streams(self.streams_per_connection);

        let connections = GracefulShutdown::new();
        while let Some(accepted) = stopping.run_until_cancelled(self.socket.accept()).await {
            match accepted.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket)) {
                Ok(socket) => {
                    let service = TowerToHyperService::new(service.clone());
                    let connection = protocol.serve_connection(TokioIo::new(socket), service);
                    tokio::spawn(connections.watch(connection.into_owned()));
                }
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
        drop(self.socket);
        connections.shutdown().await;
    }
}
