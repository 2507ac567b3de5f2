//! Reaching the database: its URL, TLS, and pools whose calls always end.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use deadpool_postgres::{Hook, HookError, Manager, Object};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres::{
    Config, Row,
    config::{Host, SslMode, TargetSessionAttrs},
    types::ToSql,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{files, store::StoreError};

/// A call that takes longer has failed, and its connection is not used again.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// An acknowledgement means synced, and an append must see what it waited for, whatever the
/// defaults are or become.
const SESSION: &str = "
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '10s';
    SET idle_in_transaction_session_timeout = '1min';
    SET jit = off;
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";

#[derive(Clone)]
pub(super) struct Database {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

#[derive(Clone)]
pub(super) struct Pool(deadpool_postgres::Pool);

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Postgres(#[from] tokio_postgres::Error),
    #[error(transparent)]
    Pool(deadpool_postgres::PoolError),
    #[error("PostgreSQL did not answer in {PATIENCE:?}")]
    Silent,
}

impl Database {
    /// Takes a libpq URL. TLS always checks the certificate and its name, and is left out only when
    /// the URL says so or the database is on this machine.
    pub(super) fn at(url: &str) -> anyhow::Result<Self> {
        ensure!(
            url.starts_with("postgres://") || url.starts_with("postgresql://"),
            "it must be a URL such as postgres://user:password@host/database"
        );
        // The driver knows neither `sslrootcert` nor the verifying modes.
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut authority, mut others) = (None, None, Vec::new());
        for pair in query.split('&') {
            match url::form_urlencoded::parse(pair.as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => mode = Some(value),
                Some((name, value)) if name == "sslrootcert" => authority = Some(value),
                Some(_) => others.push(pair),
                None => {}
            }
        }
        let mut config: Config = format!("{address}?{}", others.join("&")).parse()?;
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let secure = match mode.as_deref() {
            Some("disable") => false,
            None | Some("allow" | "prefer") => !is_local || authority.is_some(),
            Some("require" | "verify-ca" | "verify-full") => true,
            Some(_) => {
                bail!("`sslmode` must be disable, prefer, require, verify-ca or verify-full")
            }
        };
        config.ssl_mode(if secure { SslMode::Require } else { SslMode::Disable });
        // A standby's answers could be stale.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(PATIENCE / 4));
        config.application_name(config.get_application_name().unwrap_or("macp").to_owned());

        let mut roots = RootCertStore::empty();
        match authority.as_deref().filter(|path| *path != "system") {
            Some(path) => {
                let pem = files::read_text(path.as_ref()).context("`sslrootcert`")?;
                let (added, _) = roots.add_parsable_certificates(
                    CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes())
                        .flatten(),
                );
                ensure!(added > 0, "`sslrootcert` holds no certificate in PEM");
            }
            None if secure => {
                _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            }
            None => {}
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(crate::web_client::crypto()))
            .with_safe_default_protocol_versions()?;
        let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
        tls.alpn_protocols = vec![b"postgresql".into()];
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub(super) fn pool(&self, size: usize) -> anyhow::Result<Pool> {
        let prepare = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let pool =
            deadpool_postgres::Pool::builder(Manager::new(self.config.clone(), self.tls.clone()));
        Ok(Pool(pool.max_size(size).post_create(prepare).build()?))
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

impl Pool {
    pub(super) async fn query(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, Failure> {
        let client = self.client().await?;
        let rows = tokio::time::timeout(PATIENCE, async {
            client.query(&client.prepare_cached(sql).await?, values).await
        })
        .await;
        Ok(answered(client, rows)??)
    }

    /// The same, but planned for these very values.
    pub(super) async fn query_afresh(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, Failure> {
        let client = self.client().await?;
        let rows = tokio::time::timeout(PATIENCE, client.query(sql, values)).await;
        Ok(answered(client, rows)??)
    }

    /// A connection that leaves the pool, for work that may take any time.
    pub(super) async fn unhurried(&self) -> Result<deadpool_postgres::ClientWrapper, Failure> {
        let client = Object::take(self.client().await?);
        client.batch_execute("SET statement_timeout = 0").await?;
        Ok(client)
    }

    async fn client(&self) -> Result<Object, Failure> {
        tokio::time::timeout(PATIENCE, self.0.get()).await.map_err(|_| Failure::Silent)?.map_err(
            |error| match error {
                deadpool_postgres::PoolError::Backend(error) => error.into(),
                other => Failure::Pool(other),
            },
        )
    }
}

fn answered<T>(
    client: Object,
    answer: Result<T, tokio::time::error::Elapsed>,
) -> Result<T, Failure> {
    answer.map_err(|_| {
        drop(Object::take(client));
        Failure::Silent
    })
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        // The detail of an error can quote a row, and callers see this.
        Self::Failed(match &failure {
            Failure::Postgres(error) if let Some(error) = error.as_db_error() => {
                format!("PostgreSQL says: {}", error.message())
            }
            _ => format!("{:#}", anyhow::Error::from(failure)),
        })
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Failure::from(error).into()
    }
}
