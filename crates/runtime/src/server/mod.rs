//! Puts the parts together into a running server.

pub(crate) mod setup;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use macp_modes::Modes;
use tokio::{net::TcpListener, sync::Notify};
use tokio_util::{sync::DropGuard, task::TaskTracker};

use crate::{
    api::Api,
    auth::Authenticator,
    config::Config,
    console::{self, Console},
    engine::Engine,
    grpc, http,
    keys::IfMissing,
    listener::{Capacity, Handler, Listener},
    mcp::hosted::Gateway,
    tls::Tls,
    webhooks::Webhook,
};

const METRICS_CAPACITY: Capacity = Capacity::ThenWait(64);

/// A server that is accepting requests. Dropping it stops it without waiting.
pub struct Server {
    api: Arc<Api>,
    grpc_addr: SocketAddr,
    http_addr: Option<SocketAddr>,
    metrics_addr: Option<SocketAddr>,
    tasks: TaskTracker,
    stop: DropGuard,
}

impl Server {
    /// Opens the store and starts listening.
    pub async fn start(config: &Config, modes: Modes) -> anyhow::Result<Self> {
        config.check()?;
        let tls = setup::certificate(config)?.map(Arc::new);
        let auth = setup::credentials(config)?;
        let options = setup::engine_options(config, modes)?;
        warn_of_risks(config, &auth, tls.as_deref());

        let [grpc, http, metrics] = config.addresses().map(setup::bind);
        let grpc_socket = grpc.await?.context("gRPC has no address")?;
        let (http_socket, metrics_socket) = (http.await?, metrics.await?);
        let address =
            |socket: &Option<TcpListener>| socket.as_ref().map(TcpListener::local_addr).transpose();
        let (grpc_addr, http_addr, metrics_addr) =
            (grpc_socket.local_addr()?, address(&http_socket)?, address(&metrics_socket)?);

        let public_url = config.public_url(http_addr);
        let webhooks = setup::webhooks(config, public_url.as_deref())?;
        let provider = config.console.provider(public_url.as_deref(), config.is_insecure())?;
        let tool_servers = setup::tool_servers(config, public_url.as_deref())?;
        let store = Box::pin(setup::open_store(config)).await?;
        let keys = setup::keys(config, Some(&*store), IfMissing::Make).await?;
        let engine = Engine::open(store, Arc::new(keys), options)
            .await
            .map_err(|refusal| anyhow::anyhow!(refusal.message))?;
        let api = Api::new(engine.clone(), auth, config.clone());
        let stop = api.stopping.clone().drop_guard();
        let server =
            Self { api, grpc_addr, http_addr, metrics_addr, tasks: TaskTracker::new(), stop };
        let api = &server.api;

        let console_url = [public_url.as_deref().unwrap_or_default(), console::PATH].concat();
        for target in webhooks {
            let webhook = Webhook::open(target, engine.clone(), console_url.clone()).await?;
            server.tasks.spawn(api.stopping.clone().run_until_cancelled_owned(webhook.run()));
        }
        server.tasks.spawn(api.stopping.clone().run_until_cancelled_owned(engine.keep_up()));
        server.tasks.spawn(
            api.stopping.clone().run_until_cancelled_owned(api.outflow.clone().cut_stalled()),
        );
        if let Some(socket) = metrics_socket {
            let router = Arc::new(http::metrics_router(api));
            server.listen("Metrics are", socket, router, None, METRICS_CAPACITY)?;
        }
        if let Some(socket) = http_socket {
            let mut others = Console::new(api.clone(), provider).router();
            if let Some(base) = public_url.clone().filter(|_| !tool_servers.is_empty()) {
                let gateway = Gateway::new(api.clone(), tool_servers, base, console::PATH)?;
                others = others.merge(gateway.router());
                server.tasks.spawn(gateway.run());
            }
            let router = Arc::new(http::router(api, others));
            let capacity = Capacity::ThenWait(config.http.http_max_connections.get());
            server.listen("HTTP is", socket, router, tls.clone(), capacity)?;
        }
        if public_url.is_some() && http_addr.is_some() {
            tracing::info!("the console is at {console_url}");
        }
        let service = Arc::new(grpc::Service::new(api.clone())?);
        let reporter = service.clone();
        server.tasks.spawn(async move { reporter.report_health().await });
        let capacity = Capacity::ThenClose(config.limits.max_connections.get());
        server.listen("gRPC is", grpc_socket, service, tls, capacity)?;
        server.tasks.close();
        Ok(server)
    }

    fn listen(
        &self,
        subject: &str,
        socket: TcpListener,
        handler: Arc<impl Handler>,
        tls: Option<Arc<Tls>>,
        capacity: Capacity,
    ) -> anyhow::Result<()> {
        tracing::info!("{subject} listening on {}", socket.local_addr()?);
        self.tasks.spawn(
            Listener { api: self.api.clone(), handler, tls, capacity, crowded: Notify::new() }
                .serve(socket),
        );
        Ok(())
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.api.engine
    }

    pub fn grpc_addr(&self) -> SocketAddr {
        self.grpc_addr
    }

    pub fn http_addr(&self) -> Option<SocketAddr> {
        self.http_addr
    }

    pub fn metrics_addr(&self) -> Option<SocketAddr> {
        self.metrics_addr
    }

    /// Stops accepting, ends open streams, and lets the requests under way finish.
    pub async fn shutdown(self) {
        drop(self.stop);
        let drain = Duration::from_secs(self.api.config.listen.shutdown_drain_secs.into());
        if tokio::time::timeout(drain, self.tasks.wait()).await.is_err() {
            tracing::warn!("some connections were still open after MACP_SHUTDOWN_DRAIN_SECS");
        }
    }
}

/// What does not stop the server, but should not be so in production.
fn warn_of_risks(config: &Config, auth: &Authenticator, tls: Option<&Tls>) {
    let risks = [
        (tls.is_none() && !config.listen.behind_tls_proxy, setup::NO_TLS),
        (auth.is_dev(), setup::DEV_MODE),
        (config.storage.memory_only, setup::MEMORY_ONLY),
    ];
    for (_, risk) in risks.iter().filter(|(applies, _)| *applies) {
        tracing::warn!("{risk}");
    }
    if let Some(Err(fault)) = tls.map(Tls::valid_until) {
        tracing::warn!("clients will refuse the certificate in MACP_TLS_CERT_PATH: {fault:#}");
    }
}
