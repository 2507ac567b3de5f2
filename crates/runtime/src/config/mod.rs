//! The server's settings. Each is a flag of `macp serve` and a `MACP_*` variable; the flag wins.

mod auth;
mod console;
mod environment;
mod http;
mod keys;
mod sections;

use std::{
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::ensure;
use clap::{Arg, CommandFactory, FromArgMatches, Parser};

pub use auth::AuthSettings;
pub use console::ConsoleSettings;
pub(crate) use environment::{check_environment, parse_with_environment};
pub(crate) use http::origin;
pub use http::{BaseUrl, HttpSettings};
pub use keys::KeySettings;
pub use sections::{
    DatabaseTls, LimitSettings, ListenSettings, LogFormat, McpSettings, StorageSettings,
    WebhookSettings,
};

#[derive(Clone, Parser)]
#[non_exhaustive]
pub struct Config {
    #[command(flatten)]
    pub listen: ListenSettings,
    #[command(flatten)]
    pub http: HttpSettings,
    #[command(flatten)]
    pub auth: AuthSettings,
    #[command(flatten)]
    pub console: ConsoleSettings,
    #[command(flatten)]
    pub webhooks: WebhookSettings,
    #[command(flatten)]
    pub mcp: McpSettings,
    #[command(flatten)]
    pub storage: StorageSettings,
    #[command(flatten)]
    pub keys: KeySettings,
    #[command(flatten)]
    pub limits: LimitSettings,
}

impl Config {
    /// Settings from flags alone, ignoring the environment. For a server inside another program.
    pub fn from_flags(
        flags: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self, clap::Error> {
        let command = Self::command()
            .mut_args(|arg| arg.env(None))
            .no_binary_name(true)
            .args_override_self(true);
        Self::from_arg_matches(
            &command.try_get_matches_from(flags.into_iter().map(Into::<OsString>::into))?,
        )
    }

    pub(crate) fn is_insecure(&self) -> bool {
        self.listen.dev || self.listen.allow_insecure
    }

    pub(crate) fn http_bind_addr(&self) -> Option<SocketAddr> {
        self.http.http_bind_addr.or(self.listen.dev.then_some((Ipv4Addr::LOCALHOST, 8080).into()))
    }

    /// Where gRPC, HTTP and metrics listen, each with its setting.
    pub(crate) fn addresses(&self) -> [(&'static str, Option<SocketAddr>); 3] {
        [
            ("MACP_BIND_ADDR", Some(self.listen.bind_addr)),
            ("MACP_HTTP_BIND_ADDR", self.http_bind_addr()),
            ("MACP_METRICS_ADDR", self.listen.metrics_addr),
        ]
    }

    pub(crate) fn max_body_bytes(&self) -> usize {
        self.http.http_max_body_bytes.unwrap_or(self.least_body_bytes())
    }

    /// Whether browsers reach the HTTP listener by https.
    pub(crate) fn is_public_https(&self) -> bool {
        let ListenSettings { tls_cert_path, behind_tls_proxy, .. } = &self.listen;
        let public_url = self.http.http_public_url.as_ref();
        public_url.map_or(tls_cert_path.is_some() || *behind_tls_proxy, BaseUrl::is_https)
    }

    /// Where browsers reach the HTTP listener, if that can be known.
    pub(crate) fn public_url(&self, bound: Option<SocketAddr>) -> Option<String> {
        let scheme = if self.listen.tls_cert_path.is_some() { "https" } else { "http" };
        let direct = bound
            .filter(|address| !address.ip().is_unspecified() && !self.listen.behind_tls_proxy)
            .map(|address| format!("{scheme}://{address}"));
        self.http.http_public_url.as_ref().map(BaseUrl::to_string).or(direct)
    }

    /// Room for the largest payload in base64, and for the rest of its envelope.
    fn least_body_bytes(&self) -> usize {
        self.limits.max_payload_bytes.get().saturating_mul(4).div_ceil(3) + 64 * 1024
    }

    /// Refuses settings that do not go together.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let ListenSettings { dev, tls_cert_path, tls_key_path, .. } = &self.listen;
        for (setting, address) in self.addresses() {
            ensure!(
                !dev || address.is_none_or(|bound| bound.ip().is_loopback()),
                "--dev listens on loopback only, and {setting} is not"
            );
        }
        let mut fixed = self
            .addresses()
            .into_iter()
            .filter_map(|(_, address)| address)
            .filter(|address| address.port() != 0);
        let mut taken = std::collections::HashSet::new();
        ensure!(
            fixed.all(|address| taken.insert(address)),
            "MACP_BIND_ADDR, MACP_HTTP_BIND_ADDR and MACP_METRICS_ADDR each need a port of their own"
        );
        ensure!(
            tls_cert_path.is_some() == tls_key_path.is_some(),
            "TLS needs both MACP_TLS_CERT_PATH and MACP_TLS_KEY_PATH"
        );
        ensure!(
            self.is_insecure() || self.http.http_public_url.as_ref().is_none_or(BaseUrl::is_https),
            "MACP_HTTP_PUBLIC_URL must be an https URL"
        );
        ensure!(
            !(self.storage.memory_only && self.storage.database_url.is_some()),
            "set MACP_MEMORY_ONLY or MACP_DATABASE_URL, not both"
        );
        let least = self.least_body_bytes();
        ensure!(
            self.max_body_bytes() >= least,
            "MACP_HTTP_MAX_BODY_BYTES must be at least {least}, to fit the largest payload"
        );
        Ok(())
    }
}

/// A flag whose variable is `1` or `0`.
pub(crate) trait Switch {
    fn switch(self, _: ()) -> Self;
}

impl Switch for Arg {
    /// The reference server reads `true` as off, so taking it either way could surprise someone.
    fn switch(self, (): ()) -> Self {
        self.default_value("0").default_missing_value("1").value_parser(|text: &str| match text {
            "1" => Ok(true),
            "0" => Ok(false),
            _ => Err("a switch is 1 or 0"),
        })
    }
}
