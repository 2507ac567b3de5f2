//! Puts the parts together into a running server.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use macp_modes::Modes;
use tokio::net::TcpListener;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    auth::Authenticator,
    config::Config,
    engine::Engine,
    grpc,
    listener::Listener,
    store::{SqliteStore, Store},
};

/// A server that is accepting requests. Dropping it stops it without waiting.
pub struct Server {
    grpc_addr: SocketAddr,
    stop: DropGuard,
    tasks: TaskTracker,
    drain: Duration,
}

impl Server {
    /// Opens the store and starts listening.
    pub async fn start(config: &Config, modes: Modes) -> anyhow::Result<Self> {
        config.check()?;
        let socket = TcpListener::bind(config.bind_addr)
            .await
            .with_context(|| format!("cannot listen on {} (MACP_BIND_ADDR)", config.bind_addr))?;
        let grpc_addr = socket.local_addr()?;
        let engine = Engine::open(open_store(config)?, config.engine_options(modes)).await?;

        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        tasks.spawn(stopping.clone().run_until_cancelled_owned(engine.clone().keep_deadlines()));
        let service = grpc::service(engine, Arc::new(Authenticator::Dev), stopping.clone());
        let listener =
            Listener { socket, streams_per_connection: config.max_concurrent_streams.get() };
        tasks.spawn(listener.serve(service, stopping.clone()));
        tasks.close();

        tracing::warn!(
            "dev mode: traffic is not encrypted, and any token is believed to name its sender"
        );
        tracing::info!("gRPC is listening on {grpc_addr}");
        let drain = Duration::from_secs(config.shutdown_drain_secs);
        Ok(Self { grpc_addr, stop: stopping.drop_guard(), tasks, drain })
    }

    pub fn grpc_addr(&self) -> SocketAddr {
        self.grpc_addr
    }

    /// Stops accepting, ends open streams, and lets the requests under way finish.
    pub async fn shutdown(self) {
        drop(self.stop);
        if tokio::time::timeout(self.drain, self.tasks.wait()).await.is_err() {
            tracing::warn!("some connections were still open after MACP_SHUTDOWN_DRAIN_SECS");
        }
    }
}

fn open_store(config: &Config) -> anyhow::Result<Arc<dyn Store>> {
    if config.memory_only {
        tracing::warn!("MACP_MEMORY_ONLY is set: all history is lost when the server stops");
        return Ok(Arc::new(SqliteStore::in_memory()?));
    }
    let store = SqliteStore::open(&config.data_dir)
        .with_context(|| format!("cannot use the data folder {}", config.data_dir.display()))?;
    Ok(Arc::new(store))
}
