//! Accepting connections, bounding them, and draining them when the server stops.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Incoming};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{api::Api, tls::Tls};

/// A peer that has vanished without closing its connection is found out by a ping.
const PING_INTERVAL: Duration = Duration::from_mins(1);

/// How long a client has for a TLS handshake, or to leave when it is asked to.
const PATIENCE: Duration = Duration::from_secs(10);

/// Lets a shortage of file descriptors pass, instead of spinning on it.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// What one HTTP/2 stream may hold unread, in each direction.
const STREAM_BUFFER: u32 = 256 * 1024;

/// Answers one request.
pub(crate) trait Handler: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<axum::BoxError> + Send> + Send + 'static;

    fn handle(
        &self,
        request: http::Request<Incoming>,
    ) -> impl Future<Output = http::Response<Self::Body>> + Send;
}

impl Handler for axum::Router {
    type Body = axum::body::Body;

    async fn handle(&self, request: http::Request<Incoming>) -> axum::response::Response {
        let Ok(response) = tower::ServiceExt::oneshot(self.clone(), request).await;
        response
    }
}

pub(crate) struct Listener<H> {
    pub(crate) api: Arc<Api>,
    pub(crate) handler: Arc<H>,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) capacity: Capacity,
}

/// How many connections are served at once, and what becomes of a further one.
#[derive(Clone, Copy)]
pub(crate) enum Capacity {
    ThenWait(u32),
    ThenClose(u32),
}

/// What a connection's requests share. Each holds it until its response has been sent.
struct Activity {
    turns: Semaphore,
    /// A request has come since the last look.
    recent: AtomicBool,
}

impl<H: Handler> Listener<H> {
    /// Serves until the server stops, then returns once the requests under way have been answered.
    pub(crate) async fn serve(self, socket: TcpListener) {
        let (this, connections) = (Arc::new(self), TaskTracker::new());
        let (Capacity::ThenWait(most) | Capacity::ThenClose(most)) = this.capacity;
        let slots = Arc::new(Semaphore::new(most as usize));
        let accept = async || {
            let slot = match this.capacity {
                Capacity::ThenWait(_) => slots.clone().acquire_owned().await.ok(),
                Capacity::ThenClose(_) => None,
            };
            let (socket, _) = socket.accept().await?;
            socket.set_nodelay(true)?;
            std::io::Result::Ok((socket, slot.or_else(|| slots.clone().try_acquire_owned().ok())))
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
        let turns = Semaphore::new(limits.concurrency_limit_per_connection.get() as usize);
        let activity = Arc::new(Activity { turns, recent: AtomicBool::new(false) });
        let service = hyper::service::service_fn(|request| {
            let (handler, activity) = (self.handler.clone(), activity.clone());
            activity.recent.store(true, Ordering::Relaxed);
            async move {
                let turn = activity.turns.acquire().await;
                let response = handler.handle(request).await;
                drop(turn);
                // The closure is only there to hold `activity` for as long as the body lasts.
                Ok::<_, Infallible>(
                    response.map(|body| body.map_err(move |error| (error, &activity).0)),
                )
            }
        });

        let (streams, idle) = (
            limits.max_concurrent_streams.get(),
            Duration::from_secs(limits.idle_timeout_secs.get().into()),
        );
        let mut protocol = Builder::new(TokioExecutor::new());
        protocol.http1().timer(TokioTimer::new()).max_buf_size(64 * 1024);
        protocol
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .auto_date_header(false)
            .max_concurrent_streams(streams)
            .max_send_buf_size(STREAM_BUFFER as usize)
            .initial_stream_window_size(STREAM_BUFFER)
            // Room for every stream, so that one which stalls cannot hold up the others.
            .initial_connection_window_size(
                STREAM_BUFFER.saturating_mul(streams).min(i32::MAX.unsigned_abs()),
            );
        let mut connection = pin!(protocol.serve_connection(TokioIo::new(socket), service));
        let in_use = || Arc::strong_count(&activity) > 1;
        let falls_idle = async {
            sleep(idle).await;
            while activity.recent.swap(false, Ordering::Relaxed) || in_use() {
                sleep(idle).await;
            }
        };
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = falls_idle => {}
            () = self.api.stopping.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        while timeout(PATIENCE, connection.as_mut()).await.is_err() && in_use() {}
    }
}
