//! Puts the parts together into a running server.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use macp_modes::Modes;
use tokio::{net::TcpListener, sync::Notify};
use tokio_util::{sync::DropGuard, task::TaskTracker};

use crate::{
    api::Api,
    auth::Authenticator,
    config::Config,
    console::{self, Console},
    engine::{Engine, Options},
    grpc, http,
    kernel::{Limits, Registry},
    keys::{KeyLedger, Keys},
    listener::{Capacity, Handler, Listener},
    log::StreamId,
    mcp::{self, hosted::Gateway},
    policy_files::PolicyFiles,
    store::{PostgresStore, SqliteStore, Store},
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
        let auth = Authenticator::new(&config.auth, config.is_insecure())?;
        let tls = config.listen.tls_cert_path.as_ref().zip(config.listen.tls_key_path.as_ref());
        let tls =
            tls.map(|(certificate, key)| Tls::load(certificate, key).map(Arc::new)).transpose()?;
        check_security(config, tls.is_some(), &auth)?;
        let options = engine_options(config, modes)?;

        let (grpc_socket, grpc_addr) = bind(config.listen.bind_addr, "MACP_BIND_ADDR").await?;
        let (http_socket, http_addr) =
            bind_if(config.http_bind_addr(), "MACP_HTTP_BIND_ADDR").await?.unzip();
        let (metrics_socket, metrics_addr) =
            bind_if(config.listen.metrics_addr, "MACP_METRICS_ADDR").await?.unzip();

        let public_url = config.public_url(http_addr);
        let webhooks = config.webhooks.targets(config.is_insecure())?;
        let provider = config.console.provider(public_url.as_deref(), config.is_insecure())?;
        let tool_servers =
            tool_servers(config, public_url.as_deref().filter(|_| http_addr.is_some()))?;
        let store = open_store(config).await?;
        let keys = load_keys(config, &*store).await?;
        let engine = Engine::open(store, Arc::new(keys), options)
            .await
            .map_err(|refusal| anyhow::anyhow!(refusal.message))?;
        let api = Api::new(engine.clone(), auth, config.clone());
        let stop = api.stopping.clone().drop_guard();
        let server =
            Self { api, grpc_addr, http_addr, metrics_addr, tasks: TaskTracker::new(), stop };
        let api = &server.api;

        for target in webhooks {
            let base = public_url
                .as_ref()
                .context("notifications link to the console, so they need MACP_HTTP_PUBLIC_URL")?;
            let webhook =
                Webhook::open(target, engine.clone(), format!("{base}{}", console::PATH)).await?;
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
        if let Some(base) = public_url.filter(|_| http_addr.is_some()) {
            tracing::info!("the console is at {base}{}", console::PATH);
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

fn engine_options(config: &Config, modes: Modes) -> anyhow::Result<Options> {
    let (limits, storage) = (&config.limits, &config.storage);
    let policies = storage
        .policies_dir
        .as_deref()
        .map(|folder| PolicyFiles::read(folder, &modes)?.into_policies());
    Ok(Options {
        modes,
        limits: Limits {
            payload_bytes: limits.max_payload_bytes.get(),
            ttl_ms: limits.max_ttl_ms,
            suspend_ms: limits.max_suspend_ms,
            history_bytes: limits.max_history_bytes.get(),
        },
        cache_bytes: storage.cache_bytes,
        buffer_bytes: limits.buffer_bytes.get(),
        pending_decisions: limits.max_pending_decisions.get(),
        starts_per_minute: limits.session_start_limit_per_minute.get(),
        messages_per_minute: limits.message_limit_per_minute.get(),
        fixed_policies: policies.transpose().context("MACP_POLICIES_DIR")?,
        listed_ms: i64::from(storage.session_retention_secs) * 1000,
        retention_ms: Some(i64::from(storage.session_disk_retention_secs) * 1000)
            .filter(|ms| *ms > 0),
        runtime_id: config.keys.runtime_id.clone(),
        accept_new_keys: config.keys.accept_new_keys,
        ..Options::default()
    })
}

fn tool_servers(
    config: &Config,
    public_url: Option<&str>,
) -> anyhow::Result<Vec<(mcp::settings::Rules, mcp::settings::Address)>> {
    let Some(path) = &config.mcp.mcp_file else { return Ok(Vec::new()) };
    ensure!(
        config.http_bind_addr().is_some(),
        "MACP_MCP_FILE needs an HTTP listener: set MACP_HTTP_BIND_ADDR"
    );
    ensure!(
        public_url.is_some(),
        "MACP_MCP_FILE needs MACP_HTTP_PUBLIC_URL, since its answers link to the console"
    );
    mcp::settings::read(path, config.is_insecure())
}

fn check_security(config: &Config, has_tls: bool, auth: &Authenticator) -> anyhow::Result<()> {
    const OPT_OUT: &str = "for local development pass --dev, or opt out with MACP_ALLOW_INSECURE=1";
    if !has_tls && !config.listen.behind_tls_proxy {
        ensure!(
            config.is_insecure(),
            "refusing to start without TLS: set MACP_TLS_CERT_PATH and MACP_TLS_KEY_PATH, \
             or MACP_BEHIND_TLS_PROXY=1; {OPT_OUT}"
        );
        tracing::warn!("TLS is off: traffic and credentials are not encrypted");
    }
    if auth.is_dev() {
        ensure!(
            config.is_insecure(),
            "refusing to start without credentials: set MACP_AUTH_TOKENS_FILE or MACP_AUTH_ISSUER; {OPT_OUT}"
        );
        tracing::warn!("dev mode: any token is believed to name its sender");
    }
    Ok(())
}

async fn bind(address: SocketAddr, setting: &str) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let socket = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} ({setting})"))?;
    let address = socket.local_addr()?;
    Ok((socket, address))
}

async fn bind_if(
    address: Option<SocketAddr>,
    setting: &str,
) -> anyhow::Result<Option<(TcpListener, SocketAddr)>> {
    futures_util::future::OptionFuture::from(address.map(|address| bind(address, setting)))
        .await
        .transpose()
}

async fn open_store(config: &Config) -> anyhow::Result<Arc<dyn Store>> {
    let folder = &config.storage.data_dir;
    if let Some(url) = &config.storage.database_url {
        let store = PostgresStore::open(url, config.storage.database_pool_size.get()).await;
        return Ok(Arc::new(store.context("cannot use the database (MACP_DATABASE_URL)")?));
    }
    if config.storage.memory_only {
        tracing::warn!("MACP_MEMORY_ONLY is set: all history is lost when the server stops");
        return Ok(Arc::new(SqliteStore::in_memory()?));
    }
    let store = SqliteStore::open(folder).with_context(|| {
        format!("cannot use the data folder {} (MACP_DATA_DIR)", folder.display())
    })?;
    Ok(Arc::new(store))
}

async fn load_keys(config: &Config, store: &dyn Store) -> anyhow::Result<Keys> {
    let has_had_keys = store.ends(&[StreamId::new(KeyLedger::STREAM)]).await? != [0];
    if !has_had_keys {
        tracing::info!("the store is new, and has no history");
    }
    let data_dir = (!config.storage.memory_only).then_some(&*config.storage.data_dir);
    config.keys.load(data_dir, has_had_keys)
}
