//! Reaching the database: the one of its hosts that takes writes, and answers in time.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::Mutex;
use tokio::{net::lookup_host, time::timeout};
use tokio_postgres::{
    Client, Connection, SimpleQueryMessage, Socket,
    config::{LoadBalanceHosts, SslMode, TargetSessionAttrs},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    parameters::{Host, Parameters, PasswordFile},
    tls,
};
use crate::{config::DatabaseTls, web_client::tls_error};

/// A call that takes longer has failed, and its connection is not used again.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

/// A libpq URL.
#[derive(Clone)]
pub struct DatabaseUrl {
    url: String,
    allows_unverified_tls: bool,
}

impl DatabaseTls {
    pub(crate) fn at(self, url: &str) -> DatabaseUrl {
        DatabaseUrl { url: url.to_owned(), allows_unverified_tls: self.database_tls_unverified }
    }
}

impl<Text: AsRef<str> + ?Sized> From<&Text> for DatabaseUrl {
    fn from(url: &Text) -> Self {
        Self { url: url.as_ref().to_owned(), allows_unverified_tls: false }
    }
}

pub(super) struct Database {
    hosts: Vec<Host>,
    /// The host and the address that last worked are tried first, so that one which hangs delays only one connection.
    first: Mutex<(usize, Option<IpAddr>)>,
    password_file: Option<PasswordFile>,
    pub(super) tls: MakeRustlsConnect,
    /// Set while commits wait for a [standby](super::standby).
    pub(super) is_stalled: AtomicBool,
}

impl Database {
    /// Also checks that it can be reached, and that each connection is a session of its own.
    pub(super) async fn at(url: &DatabaseUrl) -> anyhow::Result<Arc<Self>> {
        let database = Self::new(url)?;
        let (one, other) = (database.client().await?, database.client().await?);
        let probe = timeout(PATIENCE, has_sessions(&one, &other)).await;
        ensure!(
            probe.context("PostgreSQL did not answer in time")??,
            "a pooler hands each transaction to another connection, which loses settings and notifications; \
             put it in session mode (PgBouncer's `pool_mode = session`), or connect directly"
        );
        Ok(Arc::new(database))
    }

    fn new(url: &DatabaseUrl) -> anyhow::Result<Self> {
        let mut parameters = Parameters::read(&url.url, |name| std::env::var(name).ok())?;
        let [mode, authority, password_file] =
            ["sslmode", "sslrootcert", "passfile"].map(|name| parameters.take(name));
        let mut hosts = parameters.into_hosts()?;
        let (is_local, allows_unverified) = (hosts.iter().all(is_local), url.allows_unverified_tls);
        let (mode, tls) =
            tls::choose(&tls::Wishes { mode, authority, is_local, allows_unverified })?;

        if mode == SslMode::Disable && !is_local {
            tracing::warn!(
                "`sslmode` or PGSSLMODE is `disable`, so traffic to the database is not encrypted"
            );
        }

        let common = &hosts.first().context("it names no host")?.config;
        let is_random = common.get_load_balance_hosts() == LoadBalanceHosts::Random;
        let first = if is_random { uuid::Uuid::new_v4().as_fields().1.into() } else { 0 };
        for Host { config, .. } in &mut hosts {
            // A standby's answers could be stale.
            config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
            config.application_name(config.get_application_name().unwrap_or("macp").to_owned());
        }
        Ok(Self {
            hosts,
            first: Mutex::new((first, None)),
            password_file: password_file.map(|path| PasswordFile(path.into())),
            tls,
            is_stalled: AtomicBool::new(false),
        })
    }

    /// Enough for [`Self::connect`] to get past two addresses of each host that hang.
    pub(super) fn patience(&self) -> Duration {
        let each = self.hosts.iter().map(|host| handshake(host, false).saturating_mul(2));
        each.fold(PATIENCE / 10, Duration::saturating_add).max(PATIENCE + PATIENCE / 10)
    }

    pub(super) async fn connect(&self) -> anyhow::Result<(Client, Connection<Socket, Stream>)> {
        let ((first_host, first_address), mut causes) = (*self.first.lock(), Vec::new());
        for (place, host) in
            self.hosts.iter().enumerate().cycle().skip(first_host).take(self.hosts.len())
        {
            let mut addresses = addresses(host).await.unwrap_or_else(|error| {
                causes.push(format!("{}: {error}", host.name));
                Vec::new()
            });
            addresses.sort_by_key(|address| *address != first_address);
            let limit = handshake(host, self.hosts.len() == 1 && addresses.len() == 1);
            for address in addresses {
                let at = address.map(|address| format!(" at {address}")).unwrap_or_default();
                let name = format!("{}:{}{at}", host.name, host.port);
                match self.connect_to(host, address, limit).await {
                    Ok(connected) => {
                        if !causes.is_empty() {
                            tracing::warn!(
                                "the database at {name} is used, after {}",
                                causes.join("; ")
                            );
                        }
                        *self.first.lock() = (place, address);
                        return Ok(connected);
                    }
                    Err(error) => causes.push(format!("{name}: {error:#}")),
                }
            }
        }
        bail!(causes.join("; "))
    }

    async fn connect_to(
        &self,
        host: &Host,
        address: Option<IpAddr>,
        limit: Duration,
    ) -> anyhow::Result<(Client, Connection<Socket, Stream>)> {
        let mut config = host.config.clone();
        if let Some(address) = address {
            config.hostaddr(address);
        }
        let file = self.password_file.as_ref().filter(|_| config.get_password().is_none());
        if let Some(password) = file.and_then(|file| file.password_for(host)) {
            config.password(password);
        }
        let connected = timeout(limit, config.connect(self.tls.clone())).await;
        let connected = connected.map_err(|_| anyhow!("it did not let us in within {limit:?}"))?;
        connected.map_err(|error| match tls_error(&error) {
            Some(cause @ rustls::Error::InvalidCertificate(_)) => {
                anyhow!("{cause}; {}", tls::REMEDY)
            }
            _ => error.into(),
        })
    }

    /// A connection of its own, with the database's settings.
    pub(super) async fn client(&self) -> anyhow::Result<Client> {
        let (client, connection) = self.connect().await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// How long one address has for the whole handshake. The driver's own limit covers only the socket.
fn handshake(host: &Host, is_only_hope: bool) -> Duration {
    host.config.get_connect_timeout().copied().unwrap_or(if is_only_hope {
        PATIENCE
    } else {
        PATIENCE / 4
    })
}

/// Those that its name stands for, or else one `None` if it needs no look-up.
async fn addresses(host: &Host) -> anyhow::Result<Vec<Option<IpAddr>>> {
    let is_known = !host.config.get_hostaddrs().is_empty() || host.name.parse::<IpAddr>().is_ok();
    if is_known || host.name.starts_with('/') {
        return Ok(vec![None]);
    }
    let found = timeout(handshake(host, true), lookup_host((&*host.name, 0))).await;
    Ok(found.context("its name was not found in time")??.map(|socket| Some(socket.ip())).collect())
}

/// Behind a pooler in transaction mode, two clients share a backend, or one client's changes.
async fn has_sessions(one: &Client, other: &Client) -> Result<bool, tokio_postgres::Error> {
    let mut seen = Vec::new();
    for client in [one, one, other, one, other] {
        // Such a pooler would lose a prepared statement too.
        let messages = client.simple_query("SELECT pg_backend_pid()").await?;
        seen.extend(messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        }));
    }
    Ok(matches!(&seen[..], [a1, a2, b1, a3, b2] if a1 == a2 && a1 == a3 && b1 == b2 && a1 != b1))
}

fn is_local(host: &Host) -> bool {
    let is_loopback = host.name.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    (host.name.starts_with('/') || host.name == "localhost" || is_loopback)
        && host.config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}
