//! `macp backup` and `macp store`.

use std::{io, path::PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;
use macp_modes::Modes;

use super::{Exit, output, progress_bar, progress_counter, verify};
use crate::{
    service::audit,
    store::{PostgresStore, SqliteStore, Store},
};

#[derive(clap::Args)]
pub(super) struct DataDir {
    /// The folder of the SQLite store
    #[arg(long, env = "MACP_DATA_DIR", value_name = "DIR", default_value = ".macp-data")]
    pub(super) data_dir: PathBuf,
}

#[derive(clap::Args)]
pub(super) struct Backup {
    /// A new folder, which a server can then use as its data folder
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
    },
    /// Rebuild every index from the log. A SQLite store's server must be stopped
    Reindex {
        #[command(flatten)]
        folder: DataDir,

        /// The PostgreSQL store. It wins over --data-dir
        #[arg(long, env = "MACP_DATABASE_URL", value_name = "URL")]
        database_url: Option<String>,
    },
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
        "Copied the store to {}. Its keys are not in the copy, and a server needs them too.",
        to.display()
    );
    Ok(Exit::Done)
}

pub(super) async fn run(command: Command, modes: &Modes) -> anyhow::Result<Exit> {
    match command {
        Command::Copy { from, database_url } => copy(from, database_url, modes).await,
        Command::Reindex { folder, database_url } => reindex(&folder, database_url, modes).await,
    }
}

async fn reindex(
    DataDir { data_dir }: &DataDir,
    database_url: Option<String>,
    modes: &Modes,
) -> anyhow::Result<Exit> {
    let store: Box<dyn Store> = if let Some(url) = database_url {
        let store = PostgresStore::open_existing(&url).await;
        Box::new(store.context("cannot use the database (MACP_DATABASE_URL)")?)
    } else {
        let store = SqliteStore::open_existing(data_dir);
        Box::new(
            store.with_context(|| format!("cannot use the data folder {}", data_dir.display()))?,
        )
    };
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

async fn copy(from: DataDir, database_url: String, modes: &Modes) -> anyhow::Result<Exit> {
    let records = PostgresStore::copy_from(&from.data_dir, &database_url, copying()).await?;
    let found = verify::store(
        &mut io::stdout(),
        &PostgresStore::open_existing(&database_url).await?,
        modes,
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
