//! `cargo xtask specimen`.

use std::{fs, path::Path, process::Command};

use anyhow::ensure;
use macp_conformance::{Postgres, specimen};

use crate::cargo;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Such as `format-2`
    name: String,
}

pub(crate) async fn run(args: &Args) -> anyhow::Result<()> {
    let folder = Path::new(specimen::FOLDER).join(&args.name);
    ensure!(!folder.exists(), "{} exists, and a specimen is never changed", folder.display());
    let draft = tempfile::tempdir()?;
    specimen::make(draft.path()).await?;

    let database = Postgres::start()?;
    let mut copy = Command::new(cargo::build_macp()?);
    copy.args(["store", "copy"])
        .env("MACP_DATA_DIR", draft.path())
        .env("MACP_DATABASE_URL", database.url());
    cargo::run(&mut copy)?;
    let mut dump = Command::new(Postgres::programs()?.join("pg_dump"));
    let dump = cargo::output(dump.args(["--inserts", "--no-owner", &database.url()]))?;
    // Only psql knows the commands that start with a backslash.
    let statements: Vec<_> = dump.lines().filter(|line| !line.starts_with(['\\', '-'])).collect();

    fs::create_dir_all(&folder)?;
    fs::write(folder.join("postgres.sql"), statements.join("\n").trim().to_owned() + "\n")?;
    for name in ["macp.db", "contents.jsonl"] {
        fs::copy(draft.path().join(name), folder.join(name))?;
    }
    Ok(())
}
