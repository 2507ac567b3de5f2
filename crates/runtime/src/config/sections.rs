//! The settings for listening, storage, limits and notifications.

use std::{
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use clap::{Args, value_parser};

use super::Switch;

#[derive(Clone, Args)]
#[command(next_help_heading = "Listening")]
#[non_exhaustive]
pub struct ListenSettings {
    /// Run for local development: allow insecure, serve HTTP on port 8080, and listen on loopback only
    #[arg(long)]
    pub dev: bool,

    /// Allow running without TLS, without credentials, and with plain http to identity providers and webhooks
    #[arg(long, env = "MACP_ALLOW_INSECURE", switch = ())]
    pub allow_insecure: bool,

    /// Allow running without TLS, because a proxy in front ends it. Credentials are still needed
    #[arg(long, env = "MACP_BEHIND_TLS_PROXY", switch = ())]
    pub behind_tls_proxy: bool,

    /// Where gRPC listens
    #[arg(long, env = "MACP_BIND_ADDR", value_name = "IP:PORT", default_value = "127.0.0.1:50051")]
    pub bind_addr: SocketAddr,

    /// The certificate chain for gRPC and HTTP, in PEM. A change takes effect within two seconds
    #[arg(long, env = "MACP_TLS_CERT_PATH", value_name = "FILE")]
    pub tls_cert_path: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, env = "MACP_TLS_KEY_PATH", value_name = "FILE")]
    pub tls_key_path: Option<PathBuf>,

    /// Where /metrics, /healthz and /readyz are served, without TLS or credentials
    #[arg(long, env = "MACP_METRICS_ADDR", value_name = "IP:PORT")]
    pub metrics_addr: Option<SocketAddr>,

    /// How long requests under way get to finish when the server stops
    #[arg(long, env = "MACP_SHUTDOWN_DRAIN_SECS", value_name = "SECS", default_value = "10")]
    pub shutdown_drain_secs: u32,

    /// The form of the log on stderr
    #[arg(long, env = "MACP_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// error, warn, info, or debug for a line about each request
    #[arg(long, env = "MACP_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Storage")]
#[non_exhaustive]
pub struct StorageSettings {
    /// The folder that holds the store
    #[arg(long, env = "MACP_DATA_DIR", value_name = "DIR", default_value = ".macp-data")]
    pub data_dir: PathBuf,

    /// Keep nothing on disk
    #[arg(long, env = "MACP_MEMORY_ONLY", switch = ())]
    pub memory_only: bool,

    /// Keep the store in this PostgreSQL database, which any number of nodes can share
    #[arg(long, env = "MACP_DATABASE_URL", value_name = "URL")]
    pub database_url: Option<String>,

    #[command(flatten)]
    pub database_tls: DatabaseTls,

    /// This node's connections for reading. It opens two more, for writing and for listening
    #[arg(long, env = "MACP_DATABASE_POOL_SIZE", value_name = "N", default_value = "8")]
    pub database_pool_size: NonZeroUsize,

    /// Roughly the most memory that idle sessions keep
    #[arg(long, env = "MACP_CACHE_BYTES", value_name = "BYTES", default_value = "67108864")]
    pub cache_bytes: usize,

    /// How long a session stays in lists and watches after it ends. It still answers by id
    #[arg(long, env = "MACP_SESSION_RETENTION_SECS", value_name = "SECS", default_value = "3600")]
    pub session_retention_secs: u32,

    /// How long a session's history is kept after it ends. 0 is forever
    #[arg(
        long,
        env = "MACP_SESSION_DISK_RETENTION_SECS",
        value_name = "SECS",
        default_value = "0"
    )]
    pub session_disk_retention_secs: u32,

    /// A folder of governance policies (*.json), which then cannot be changed over the network
    #[arg(long, env = "MACP_POLICIES_DIR", value_name = "DIR")]
    pub policies_dir: Option<PathBuf>,

    /// Check those policies and exit
    #[arg(long, env = "MACP_POLICIES_DRY_RUN", switch = ())]
    pub policies_dry_run: bool,
}

#[derive(Clone, Copy, Args)]
#[non_exhaustive]
pub struct DatabaseTls {
    /// Let `sslmode=require` mean what it does in libpq: encrypt, but do not check who answers
    #[arg(long, env = "MACP_DATABASE_TLS_UNVERIFIED", switch = ())]
    pub database_tls_unverified: bool,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Limits")]
#[non_exhaustive]
pub struct LimitSettings {
    /// The largest payload of an envelope
    #[arg(long, env = "MACP_MAX_PAYLOAD_BYTES", value_name = "BYTES", default_value = "1048576")]
    pub max_payload_bytes: NonZeroUsize,

    /// The largest history of a session, counting 256 bytes more for each envelope. Beside the cache, up to four times this is kept for long sessions in use
    #[arg(long, env = "MACP_MAX_HISTORY_BYTES", value_name = "BYTES", default_value = "33554432")]
    pub max_history_bytes: NonZeroUsize,

    /// The longest `ttl_ms` of a session
    #[arg(long, env = "MACP_MAX_TTL_MS", value_name = "MS", default_value = "86400000", value_parser = value_parser!(i64).range(1..))]
    pub max_ttl_ms: i64,

    /// The largest `max_suspend_ms` of a session
    #[arg(long, env = "MACP_MAX_SUSPEND_MS", value_name = "MS", default_value = "2592000000", value_parser = value_parser!(i64).range(1..))]
    pub max_suspend_ms: i64,

    /// How many decisions one person may have pending
    #[arg(long, env = "MACP_MAX_PENDING_DECISIONS", value_name = "N", default_value = "10000")]
    pub max_pending_decisions: NonZeroU32,

    /// Roughly the most memory for large requests as sent, as much again for them parsed, and for unread answers. One sender gets half
    #[arg(long, env = "MACP_BUFFER_BYTES", value_name = "BYTES", default_value = "50331648")]
    pub buffer_bytes: NonZeroUsize,

    /// How many sessions one sender may start in a minute
    #[arg(
        long,
        env = "MACP_SESSION_START_LIMIT_PER_MINUTE",
        value_name = "N",
        default_value = "60"
    )]
    pub session_start_limit_per_minute: NonZeroU32,

    /// How many other messages and changes one sender may make in a minute
    #[arg(long, env = "MACP_MESSAGE_LIMIT_PER_MINUTE", value_name = "N", default_value = "600")]
    pub message_limit_per_minute: NonZeroU32,

    /// How many sessions a page lists if the caller does not say
    #[arg(
        long,
        env = "MACP_LIST_SESSIONS_DEFAULT_PAGE_SIZE",
        value_name = "N",
        default_value = "100"
    )]
    pub list_sessions_default_page_size: NonZeroU32,

    /// The most sessions that a page lists
    #[arg(
        long,
        env = "MACP_LIST_SESSIONS_MAX_PAGE_SIZE",
        value_name = "N",
        default_value = "1000"
    )]
    pub list_sessions_max_page_size: NonZeroU32,

    /// How many gRPC connections are served at once. Further ones are closed
    #[arg(long, env = "MACP_MAX_CONNECTIONS", value_name = "N", default_value = "4096")]
    pub max_connections: NonZeroU32,

    /// How many calls and streams one connection may have open
    #[arg(long, env = "MACP_MAX_CONCURRENT_STREAMS", value_name = "N", default_value = "128")]
    pub max_concurrent_streams: NonZeroU32,

    /// How many of one connection's calls are worked on at once. Further ones wait
    #[arg(
        long,
        env = "MACP_CONCURRENCY_LIMIT_PER_CONNECTION",
        value_name = "N",
        default_value = "64"
    )]
    pub concurrency_limit_per_connection: NonZeroU32,

    /// How many subscriptions, watches, downloads and waits may be open in all
    #[arg(long, env = "MACP_MAX_STREAMS", value_name = "N", default_value = "16384")]
    pub max_streams: NonZeroU32,

    /// How many of those one sender may have open
    #[arg(long, env = "MACP_MAX_STREAMS_PER_SENDER", value_name = "N", default_value = "2048")]
    pub max_streams_per_sender: NonZeroU32,

    /// How long a call may take. It does not bound a stream
    #[arg(long, env = "MACP_REQUEST_TIMEOUT_SECS", value_name = "SECS", default_value = "30")]
    pub request_timeout_secs: NonZeroU32,

    /// A connection with no call or stream is closed after once to twice this long
    #[arg(long, env = "MACP_IDLE_TIMEOUT_SECS", value_name = "SECS", default_value = "120")]
    pub idle_timeout_secs: NonZeroU32,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Notifications")]
#[non_exhaustive]
pub struct WebhookSettings {
    /// A JSON file of webhooks, read at start-up
    #[arg(long, env = "MACP_WEBHOOKS_FILE", value_name = "FILE")]
    pub webhooks_file: Option<PathBuf>,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "MCP gateway")]
#[non_exhaustive]
pub struct McpSettings {
    /// A JSON file of MCP tool servers, read at start-up. Each is served at `/mcp/NAME`, behind the gate
    #[arg(long, env = "MACP_MCP_FILE", value_name = "FILE")]
    pub mcp_file: Option<PathBuf>,

    /// How many children each tool server that is a command may have at once. One sender may have half of them
    #[arg(long, env = "MACP_MCP_MAX_CHILDREN", value_name = "N", default_value = "32")]
    pub mcp_max_children: NonZeroU32,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[non_exhaustive]
pub enum LogFormat {
    Text,
    Json,
}
