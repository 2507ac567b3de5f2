//! Each part of a server from its settings, or else what is wrong with them. Start-up and
//! `macp doctor` both call these, so they cannot disagree.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, ensure};
use macp_modes::Modes;
use tokio::net::TcpListener;

use crate::{
    auth::Authenticator,
    config::Config,
    engine::Options,
    kernel::{Limits, Registry},
    keys::{IfMissing, KeyLedger, Keys},
    log::StreamId,
    mcp::settings::{self, Address, Rules},
    policy_files::PolicyFiles,
    store::{PostgresStore, SqliteStore, Store},
    tls::Tls,
    webhooks::Target,
};

const OPT_OUT: &str = "for local development pass --dev, or opt out with MACP_ALLOW_INSECURE=1";

pub(crate) fn credentials(config: &Config) -> anyhow::Result<Authenticator> {
    let auth = Authenticator::new(config)?;
    ensure!(
        !auth.is_dev() || config.is_insecure(),
        "refusing to start without credentials: set MACP_AUTH_TOKENS_FILE or MACP_AUTH_ISSUER; {OPT_OUT}"
    );
    Ok(auth)
}

pub(crate) fn certificate(config: &Config) -> anyhow::Result<Option<Tls>> {
    let files = config.listen.tls_cert_path.as_ref().zip(config.listen.tls_key_path.as_ref());
    ensure!(
        files.is_some() || config.listen.behind_tls_proxy || config.is_insecure(),
        "refusing to start without TLS: set MACP_TLS_CERT_PATH and MACP_TLS_KEY_PATH, \
         or MACP_BEHIND_TLS_PROXY=1; {OPT_OUT}"
    );
    files.map(|(certificate, key)| Tls::load(certificate, key)).transpose()
}

pub(crate) async fn bind(
    (setting, address): (&str, Option<SocketAddr>),
) -> anyhow::Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let socket = TcpListener::bind(address).await;
    socket.map(Some).with_context(|| format!("cannot listen on {address} ({setting})"))
}

pub(crate) fn webhooks(config: &Config, public_url: Option<&str>) -> anyhow::Result<Vec<Target>> {
    let targets = config.webhooks.targets(config.is_insecure())?;
    ensure!(
        targets.is_empty() || public_url.is_some(),
        "notifications link to the console, so they need MACP_HTTP_PUBLIC_URL"
    );
    Ok(targets)
}

pub(crate) fn tool_servers(
    config: &Config,
    public_url: Option<&str>,
) -> anyhow::Result<Vec<(Rules, Address)>> {
    let Some(path) = &config.mcp.mcp_file else { return Ok(Vec::new()) };
    ensure!(
        config.http_bind_addr().is_some(),
        "MACP_MCP_FILE needs an HTTP listener: set MACP_HTTP_BIND_ADDR"
    );
    ensure!(
        public_url.is_some(),
        "MACP_MCP_FILE needs MACP_HTTP_PUBLIC_URL, since its answers link to the console"
    );
    settings::read(path, config.is_insecure())
}

pub(crate) fn engine_options(config: &Config, modes: Modes) -> anyhow::Result<Options> {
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

/// Makes or migrates it, if that is due.
pub(super) async fn open_store(config: &Config) -> anyhow::Result<Arc<dyn Store>> {
    let storage = &config.storage;
    let store: anyhow::Result<Arc<dyn Store>> = async {
        Ok(match &storage.database_url {
            Some(url) => {
                let (url, size) = (storage.database_tls.at(url), storage.database_pool_size.get());
                Arc::new(PostgresStore::open(url, size).await?) as _
            }
            None if storage.memory_only => Arc::new(SqliteStore::in_memory()?) as _,
            None => Arc::new(SqliteStore::open(&storage.data_dir)?) as _,
        })
    }
    .await;
    store.with_context(|| unusable_store(config))
}

/// The same checks, but it changes nothing. There is no store if the server would make one.
pub(crate) async fn inspect_store(config: &Config) -> anyhow::Result<Option<Box<dyn Store>>> {
    let storage = &config.storage;
    let store: anyhow::Result<Option<Box<dyn Store>>> = async {
        Ok(match &storage.database_url {
            Some(url) => PostgresStore::inspect(&storage.database_tls.at(url))
                .await?
                .map(|store| Box::new(store) as _),
            None if storage.memory_only => None,
            None => SqliteStore::inspect(&storage.data_dir)?.map(|store| Box::new(store) as _),
        })
    }
    .await;
    store.with_context(|| unusable_store(config))
}

fn unusable_store(config: &Config) -> String {
    match config.storage.database_url {
        Some(_) => "cannot use the database (MACP_DATABASE_URL)".to_owned(),
        None => format!(
            "cannot use the data folder {} (MACP_DATA_DIR)",
            config.storage.data_dir.display()
        ),
    }
}

pub(crate) async fn keys(
    config: &Config,
    store: Option<&dyn Store>,
    if_missing: IfMissing,
) -> anyhow::Result<Keys> {
    let has_had_keys = match store {
        Some(store) => store.ends(&[StreamId::new(KeyLedger::STREAM)]).await? != [0],
        None => false,
    };
    if !has_had_keys {
        tracing::info!("the store is new, and has no history");
    }
    let data_dir = (!config.storage.memory_only).then_some(&*config.storage.data_dir);
    config.keys.load(data_dir, has_had_keys, if_missing)
}

pub(crate) const NO_TLS: &str = "TLS is off: traffic and credentials are not encrypted";
pub(crate) const DEV_MODE: &str = "dev mode: any token is believed to name its sender";
pub(crate) const MEMORY_ONLY: &str =
    "MACP_MEMORY_ONLY is set: all history is lost when the server stops";
