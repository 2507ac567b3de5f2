//! The server's settings. Each is a flag of `macp serve` and a `MACP_*` variable; the flag wins.

mod environment;

use std::{
    ffi::OsString,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use anyhow::ensure;
use clap::{ArgAction, Parser, builder::BoolishValueParser, value_parser};
use macp_modes::Modes;

pub use environment::{check_environment, variable_of};

use crate::{engine, kernel::Limits};

#[derive(Clone, Debug, Parser)]
#[non_exhaustive]
pub struct Config {
    /// Run for local development: no TLS, any token names its sender, loopback only
    #[arg(long)]
    pub dev: bool,

    /// Allow running without TLS and without credentials
    #[arg(long, env = "MACP_ALLOW_INSECURE", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    pub allow_insecure: bool,

    /// Where gRPC listens
    #[arg(long, env = "MACP_BIND_ADDR", value_name = "IP:PORT", default_value = "127.0.0.1:50051")]
    pub bind_addr: SocketAddr,

    /// The folder that holds the store
    #[arg(long, env = "MACP_DATA_DIR", value_name = "DIR", default_value = ".macp-data")]
    pub data_dir: PathBuf,

    /// Keep nothing on disk
    #[arg(long, env = "MACP_MEMORY_ONLY", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    pub memory_only: bool,

    /// Roughly the most memory that idle sessions keep
    #[arg(long, env = "MACP_CACHE_BYTES", value_name = "BYTES", default_value = "67108864")]
    pub cache_bytes: usize,

    /// The largest payload of an envelope
    #[arg(long, env = "MACP_MAX_PAYLOAD_BYTES", value_name = "BYTES", default_value = "1048576")]
    pub max_payload_bytes: NonZeroUsize,

    /// The longest `ttl_ms` of a session
    #[arg(long, env = "MACP_MAX_TTL_MS", value_name = "MS", default_value = "86400000", value_parser = value_parser!(i64).range(1..))]
    pub max_ttl_ms: i64,

    /// How many sessions one sender may start in a minute
    #[arg(
        long,
        env = "MACP_SESSION_START_LIMIT_PER_MINUTE",
        value_name = "N",
        default_value = "60"
    )]
    pub session_start_limit_per_minute: NonZeroU32,

    /// How many other messages one sender may send in a minute
    #[arg(long, env = "MACP_MESSAGE_LIMIT_PER_MINUTE", value_name = "N", default_value = "600")]
    pub message_limit_per_minute: NonZeroU32,

    /// How many calls one connection may have open
    #[arg(long, env = "MACP_MAX_CONCURRENT_STREAMS", value_name = "N", default_value = "128")]
    pub max_concurrent_streams: NonZeroU32,

    /// How long requests under way get to finish when the server stops
    #[arg(long, env = "MACP_SHUTDOWN_DRAIN_SECS", value_name = "SECS", default_value = "10")]
    pub shutdown_drain_secs: u64,
}

impl Config {
    /// Settings from flags alone, ignoring the environment. For a server inside another program.
    pub fn from_flags(
        flags: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self, clap::Error> {
        let command = <Self as clap::CommandFactory>::command().mut_args(|arg| arg.env(None));
        let flags = flags.into_iter().map(Into::<OsString>::into);
        clap::FromArgMatches::from_arg_matches(
            &command.no_binary_name(true).try_get_matches_from(flags)?,
        )
    }

    /// Refuses settings that are unsafe together.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.dev || self.allow_insecure,
            "refusing to start without TLS and credentials; to run without them, \
             pass --dev or set MACP_ALLOW_INSECURE=1"
        );
        ensure!(
            !self.dev || self.bind_addr.ip().is_loopback(),
            "--dev listens on loopback only, but MACP_BIND_ADDR is {}",
            self.bind_addr
        );
        Ok(())
    }

    pub(crate) fn engine_options(&self, modes: Modes) -> engine::Options {
        engine::Options {
            modes,
            limits: Limits { payload_bytes: self.max_payload_bytes.get(), ttl_ms: self.max_ttl_ms },
            cache_bytes: self.cache_bytes,
            starts_per_minute: self.session_start_limit_per_minute.get(),
            messages_per_minute: self.message_limit_per_minute.get(),
            ..engine::Options::default()
        }
    }
}
