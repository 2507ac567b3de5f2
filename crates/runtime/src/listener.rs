//! Accepting connections, bounding them, and draining them when the server stops.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Incoming};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{
    api::{Api, Connection, Turn},
    tls::Tls,
};

/// A peer that has vanished without closing its connection is found out by a ping.
const PING_INTERVAL: Duration = Duration::from_mins(1);

/// How long a client has for a TLS handshake, or to leave when it is asked to.
const PATIENCE: Duration = Duration::from_secs(10);

/// Lets a shortage of file descriptors pass, instead of spinning on it.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// While a new connection waits for its place, one that has been idle for this long gives way.
const IDLE_WHEN_CROWDED: Duration = Duration::from_millis(500);

/// What one HTTP/2 stream may hold unread, in each direction.
const STREAM_BUFFER: u32 = 256 * 1024;

/// Of a request's headers. A JWT that lists many groups can take a third of it.
const MAX_HEAD_BYTES: u32 = 64 * 1024;

/// Answers one request.
pub(crate) trait Handler: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<axum::BoxError> + Send> + Send + Unpin + 'static;

    fn handle(
        &self,
        request: http::Request<Incoming>,
        turn: Turn,
    ) -> impl Future<Output = http::Response<Self::Body>> + Send;
}

impl Handler for axum::Router {
    type Body = axum::body::Body;

    async fn handle(
        &self,
        mut request: http::Request<Incoming>,
        turn: Turn,
    ) -> axum::response::Response {
        let turn = Arc::new(turn);
        request.extensions_mut().insert(turn.clone());
        let Ok(response) =
            tower::ServiceExt::oneshot(self.clone(), request.map(crate::api::linger)).await;
        turn.end();
        response
    }
}

pub(crate) struct Listener<H> {
    pub(crate) api: Arc<Api>,
    pub(crate) handler: Arc<H>,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) capacity: Capacity,
    /// Rings while a connection waits for its place.
    pub(crate) crowded: Notify,
}

/// How many connections are served at once, and what becomes of a further one.
#[derive(Clone, Copy)]
pub(crate) enum Capacity {
    ThenWait(u32),
    ThenClose(u32),
}

impl<H: Handler> Listener<H> {
    /// Serves until the server stops, then returns once the requests under way have been answered.
    pub(crate) async fn serve(self, socket: TcpListener) {
        let (this, connections) = (Arc::new(self), TaskTracker::new());
        let (Capacity::ThenWait(most) | Capacity::ThenClose(most)) = this.capacity;
        let slots = Arc::new(Semaphore::new(most as usize));
        let accept = async || {
            let (socket, _) = socket.accept().await?;
            socket.set_nodelay(true)?;
            std::io::Result::Ok((socket, this.slot(&slots).await))
        };
        while let Some(accepted) = this.api.stopping.run_until_cancelled(accept()).await {
            match accepted {
                Ok((socket, Some(slot))) => {
                    let this = this.clone();
                    connections.spawn(async move {
                        this.api.engine.metrics.connections.inc();
                        this.secure(socket).await;
                        this.api.engine.metrics.connections.dec();
                        drop(slot);
                    });
                }
                Ok((_, None)) => drop(this.api.engine.metrics.refused_connections.inc()),
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
        drop(socket);
        connections.close();
        connections.wait().await;
    }

    async fn slot(&self, slots: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
        let mut free = slots.clone().try_acquire_owned().ok();
        while free.is_none() && matches!(self.capacity, Capacity::ThenWait(_)) {
            self.crowded.notify_waiters();
            free = timeout(IDLE_WHEN_CROWDED, slots.clone().acquire_owned())
                .await
                .ok()
                .and_then(Result::ok);
        }
        free
    }

    async fn secure(&self, socket: TcpStream) {
        let Some(tls) = &self.tls else { return Box::pin(self.converse(socket)).await };
        match self
            .api
            .stopping
            .run_until_cancelled(timeout(PATIENCE, tls.acceptor().accept(socket)))
            .await
        {
            Some(Ok(Ok(socket))) => Box::pin(self.converse(socket)).await,
            Some(Ok(Err(error))) => tracing::debug!(%error, "a TLS handshake failed"),
            Some(Err(_)) | None => {}
        }
    }

    async fn converse(&self, socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let limits = &self.api.config.limits;
        let shared = Connection::new(limits);
        let service = hyper::service::service_fn(|request| {
            let (handler, outflow) = (self.handler.clone(), self.api.outflow.clone());
            let (turn, in_use) = (shared.turn(), shared.clone());
            // It is large, and would be copied several times on its way into a task.
            Box::pin(async move {
                let mut response = handler.handle(request, turn.await).await;
                let recipient = response.extensions_mut().remove().unwrap_or_default();
                // The closure is only there to hold `in_use` for as long as the body lasts.
                let holding = move |error| (error, &in_use).0;
                Ok::<_, Infallible>(
                    response.map(|body| outflow.pace(body.map_err(holding), recipient)),
                )
            })
        });

        let (streams, idle) = (
            limits.max_concurrent_streams.get(),
            Duration::from_secs(limits.idle_timeout_secs.get().into()),
        );
        let mut protocol = Builder::new(TokioExecutor::new());
        protocol.http1().timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES as usize);
        protocol
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .auto_date_header(false)
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_concurrent_streams(streams)
            .max_send_buf_size(STREAM_BUFFER as usize)
            .initial_stream_window_size(STREAM_BUFFER)
            // Room for every stream, so that one which stalls cannot hold up the others.
            .initial_connection_window_size(
                STREAM_BUFFER.saturating_mul(streams).min(i32::MAX.unsigned_abs()),
            );
        let mut connection = pin!(protocol.serve_connection(TokioIo::new(socket), service));
        let in_use = || Arc::strong_count(&shared) > 1;
        let is_idle_since = |requests: u64| shared.requests() == requests && !in_use();
        let falls_idle = async {
            loop {
                let requests = shared.requests();
                sleep(idle).await;
                if is_idle_since(requests) {
                    break;
                }
            }
        };
        let gives_way = async {
            loop {
                self.crowded.notified().await;
                let requests = shared.requests();
                sleep(IDLE_WHEN_CROWDED).await;
                if is_idle_since(requests) {
                    break;
                }
            }
        };
        let patience = tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = falls_idle => PATIENCE,
            () = gives_way => IDLE_WHEN_CROWDED,
            () = self.api.stopping.cancelled() => PATIENCE,
        };
        connection.as_mut().graceful_shutdown();
        while timeout(patience, connection.as_mut()).await.is_err() && in_use() {}
    }
}
