//! Pools of connections, whose calls always end.

use std::sync::{Arc, atomic::Ordering};

use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio::time::timeout;
use tokio_postgres::{Client, Row, types::ToSql};

use super::connect::{Database, PATIENCE};
use crate::store::StoreError;

/// An acknowledgement means synced, and an append must see what it waited for, whatever the
/// defaults are or become.
const SESSION: &str = "
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '10s';
    SET idle_in_transaction_session_timeout = '1min';
    SET jit = off;
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";

pub(super) type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub(super) struct Pool(managed::Pool<Sessions>);

struct Sessions(Arc<Database>);

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Postgres(#[from] tokio_postgres::Error),
    #[error("cannot connect to PostgreSQL: {0:#}")]
    Connect(anyhow::Error),
    #[error("PostgreSQL did not answer in {PATIENCE:?}")]
    Silent,
    #[error(
        "PostgreSQL's commits are waiting for a synchronous standby; see `synchronous_standby_names` and `pg_stat_replication`"
    )]
    Stalled,
}

impl managed::Manager for Sessions {
    type Type = ClientWrapper;
    type Error = Failure;

    async fn create(&self) -> Result<ClientWrapper, Failure> {
        session(&self.0).await
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<Failure> {
        if client.is_closed() { Err(RecycleError::message("it is closed")) } else { Ok(()) }
    }
}

/// A connection with our settings.
pub(super) async fn session(database: &Database) -> Result<ClientWrapper, Failure> {
    let (client, connection) = database.connect().await.map_err(Failure::Connect)?;
    let task = tokio::spawn(async {
        if let Err(error) = connection.await {
            tracing::warn!(
                "a connection to PostgreSQL has ended: {}",
                Failure::from(error).cause()
            );
        }
    });
    let client = ClientWrapper::new(client, task);
    timeout(PATIENCE, client.batch_execute(SESSION)).await.map_err(|_| Failure::Silent)??;
    Ok(client)
}

/// A connection outside any pool, for work that may take any time.
pub(super) async fn unhurried(database: &Database) -> Result<ClientWrapper, Failure> {
    let client = session(database).await?;
    client.batch_execute("SET statement_timeout = 0").await?;
    Ok(client)
}

/// Stops what a connection is doing, and closes it. Closing alone would not do: a commit that waits
/// for a standby has no timeout, and does not notice that its client has gone.
pub(super) async fn abandon(database: Arc<Database>, client: ClientWrapper) {
    let cancel = async {
        Client::cancel_token(&client).cancel_query(database.tls.clone()).await?;
        // A pooler passes the cancellation on only while the client is still there.
        client.batch_execute("").await
    };
    // If this fails too, the database is away and its backend with it.
    let _ = timeout(PATIENCE, cancel).await;
}

impl Pool {
    pub(super) fn new(database: &Arc<Database>, size: usize) -> anyhow::Result<Self> {
        Ok(Self(managed::Pool::builder(Sessions(database.clone())).max_size(size).build()?))
    }

    pub(super) fn database(&self) -> &Arc<Database> {
        &self.0.manager().0
    }

    pub(super) async fn query(&self, sql: &str, values: Values<'_>) -> Result<Vec<Row>, Failure> {
        let client = self.client().await?;
        let rows = timeout(PATIENCE, async {
            client.query(&client.prepare_cached(sql).await?, values).await
        })
        .await;
        Ok(rows.map_err(|_| self.give_up_on(client))??)
    }

    /// The same, but planned for these very values.
    pub(super) async fn query_afresh(
        &self,
        sql: &str,
        values: Values<'_>,
    ) -> Result<Vec<Row>, Failure> {
        let client = self.client().await?;
        let rows = timeout(PATIENCE, client.query(sql, values)).await;
        Ok(rows.map_err(|_| self.give_up_on(client))??)
    }

    async fn client(&self) -> Result<Object<Sessions>, Failure> {
        if self.database().is_stalled.load(Ordering::Relaxed) {
            return Err(Failure::Stalled);
        }
        let patience = self.database().patience();
        timeout(patience, self.0.get()).await.map_err(|_| Failure::Silent)?.map_err(|error| {
            match error {
                PoolError::Backend(failure) => failure,
                other => Failure::Connect(other.into()),
            }
        })
    }

    fn give_up_on(&self, client: Object<Sessions>) -> Failure {
        tokio::spawn(abandon(self.database().clone(), Object::take(client)));
        Failure::Silent
    }
}

impl Failure {
    /// For the log. The detail of an error is left out, since it can quote a row.
    pub(super) fn cause(self) -> String {
        match &self {
            Self::Postgres(error) if let Some(error) = error.as_db_error() => {
                format!("PostgreSQL says: {}", error.message())
            }
            _ => format!("{:#}", anyhow::Error::from(self)),
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.cause())
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Failure::from(error).into()
    }
}
