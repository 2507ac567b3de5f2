//! `macp backup` and `macp store`.

use std::{io, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use clap::Subcommand;
use macp_modes::Modes;

use super::{Exit, output, progress_bar, progress_counter, verify};
use crate::{
    config::DatabaseTls,
    engine,
    service::audit,
    store::{DatabaseUrl, PostgresStore, SqliteStore, Store},
};

const POOL_SIZE: usize = 4;
const UNUSABLE_DATABASE: &str = "cannot use the database (MACP_DATABASE_URL)";

#[derive(clap::Args)]
pub(super) struct DataDir {
    /// The folder of the SQLite store
    #[arg(long, env = "MACP_DATA_DIR", value_name = "DIR", default_value = ".macp-data")]
    pub(super) data_dir: PathBuf,
}

/// Either kind of store.
#[derive(clap::Args)]
pub(super) struct Location {
    #[command(flatten)]
    pub(super) folder: DataDir,

    /// The PostgreSQL store. It wins over --data-dir
    #[arg(long, env = "MACP_DATABASE_URL", value_name = "URL")]
    pub(super) database_url: Option<String>,

    #[command(flatten)]
    pub(super) tls: DatabaseTls,
}

#[derive(clap::Args)]
pub(super) struct Backup {
    /// A new folder. To restore it, start a server on a copy of it
    #[arg(value_name = "DIR")]
    to: PathBuf,

    #[command(flatten)]
    from: DataDir,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Copy a stopped server's SQLite store into a new PostgreSQL database, and verify the copy
    Copy {
        #[command(flatten)]
        from: DataDir,

        /// The database
        #[arg(long, env = "MACP_DATABASE_URL", value_name = "URL")]
        database_url: String,

        #[command(flatten)]
        tls: DatabaseTls,
    },
    /// Rebuild every index from the log. A SQLite store's server must be stopped
    Reindex(Location),
    /// After a restore by other tools: cancel every open decision, and start a new origin. Stop every server first
    Restored(Location),
}

pub(super) fn back_up(Backup { to, from: DataDir { data_dir } }: &Backup) -> anyhow::Result<Exit> {
    // A job left over from before a move would go on copying a dead store.
    ensure!(
        std::env::var_os("MACP_DATABASE_URL").is_none_or(|url| url.is_empty()),
        "MACP_DATABASE_URL is set, and this copies only a SQLite store; use PostgreSQL's own tools, or unset it"
    );
    SqliteStore::back_up(data_dir, to, copying())
        .with_context(|| format!("cannot back up the data folder {}", data_dir.display()))?;
    eprintln!(
        "Copied the store to {}. Its keys are not in the copy, and a server needs them too. The first server to start on it cancels every open decision.",
        to.display()
    );
    Ok(Exit::Done)
}

pub(super) async fn run(command: Command, modes: &Modes) -> anyhow::Result<Exit> {
    match command {
        Command::Copy { from, database_url, tls } => copy(from, tls.at(&database_url), modes).await,
        Command::Reindex(location) => reindex(&location, modes).await,
        Command::Restored(location) => restored(&location, modes).await,
    }
}

impl Location {
    /// Opens a store that exists, to write to it. A database is not migrated, since older nodes may be serving it.
    async fn open(&self) -> anyhow::Result<Arc<dyn Store>> {
        let Some(url) = &self.database_url else {
            let folder = &self.folder.data_dir;
            let store = SqliteStore::open_existing(folder);
            return Ok(Arc::new(
                store
                    .with_context(|| format!("cannot use the data folder {}", folder.display()))?,
            ));
        };
        let store = PostgresStore::open_existing(self.tls.at(url)).await;
        Ok(Arc::new(store.context(UNUSABLE_DATABASE)?))
    }
}

async fn restored(location: &Location, modes: &Modes) -> anyhow::Result<Exit> {
    let named =
        location.database_url.as_ref().map(|_| "the database at MACP_DATABASE_URL".to_owned());
    eprintln!(
        "Changing {}",
        named.unwrap_or_else(|| format!("the data folder {}", location.folder.data_dir.display()))
    );
    let mut store = location.open().await?;
    if let Some(url) = &location.database_url {
        // A restore is recorded in the audit tree, which an older format lacks.
        store = Arc::new(
            PostgresStore::open(location.tls.at(url), POOL_SIZE)
                .await
                .context(UNUSABLE_DATABASE)?,
        );
    }
    let warning = engine::record_restore(store, modes.clone()).await;
    output::line(format!("Recorded that {}", warning?))?;
    Ok(Exit::Done)
}

async fn reindex(location: &Location, modes: &Modes) -> anyhow::Result<Exit> {
    let store = location.open().await?;
    let counter = progress_counter("Streams read");
    let found = audit::reindex(&*store, modes, || counter.inc(1)).await?;
    drop(counter);
    for fault in &found.faults {
        output::line(format!("Not reindexed: {fault}"))?;
    }
    output::line(format!(
        "Read {} streams, and repaired the index of {}",
        found.streams, found.reindexed
    ))?;
    Ok(Exit::of(found.faults.is_empty()))
}

async fn copy(from: DataDir, url: DatabaseUrl, modes: &Modes) -> anyhow::Result<Exit> {
    let records = PostgresStore::copy_from(&from.data_dir, url.clone(), copying()).await?;
    let found = verify::store::check(
        &mut io::stdout(),
        &PostgresStore::open_existing(url).await?,
        modes,
        None,
    )
    .await?;
    ensure!(
        found.faults.is_empty(),
        "the copy is damaged; see whether `macp verify {}` says the same of the original",
        from.data_dir.display()
    );
    ensure!(
        found.records >= records,
        "the copy has {} records, and the original {records}",
        found.records
    );
    eprintln!(
        "Give every node MACP_DATABASE_URL and this server's keys. The original is kept, and will not be served again."
    );
    Ok(Exit::Done)
}

fn copying() -> impl FnMut(u64, u64) {
    let bar = progress_bar("Copying");
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}
