//! Checking a whole store, perhaps against a checkpoint.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use macp_modes::Modes;
use macp_policy::gate::PolicySet;
use macp_types::{signing::PublicKey, tlog::TreeHead};

use super::{Args, read_keys};
use crate::{
    cli::{Exit, checkpoint, progress_counter},
    keys::KeyLedger,
    service::audit::{Audit, audit_against, registry},
    store::{PostgresStore, SqliteStore, Store},
    text::Visible,
};

pub(super) async fn run(args: Args, modes: &Modes) -> anyhow::Result<Exit> {
    let store: Box<dyn Store> = if let (None, Some(url)) = (&args.path, &args.store.database_url) {
        eprintln!("Reading the database at MACP_DATABASE_URL");
        let store = PostgresStore::open_existing(args.store.tls.at(url)).await;
        Box::new(store.context("cannot read the database (MACP_DATABASE_URL)")?)
    } else {
        let folder = args.path.as_ref().unwrap_or(&args.store.folder.data_dir);
        eprintln!("Reading the data folder {}", folder.display());
        let store = SqliteStore::open_read_only(folder);
        Box::new(
            store.with_context(|| format!("cannot read the data folder {}", folder.display()))?,
        )
    };
    let mut witnessed = None;
    if let Some(file) = &args.checkpoint {
        witnessed = Some(witnessed_tree(file, args.keys.as_deref(), &*store, modes).await?);
    }
    let found = check(&mut io::stdout(), &*store, modes, witnessed).await?;
    Ok(Exit::of(found.faults.is_empty()))
}

/// The note is trusted because its auditor kept it. Its signature is checked so that a damaged note
/// is not taken for a rewritten store, and for that the keys that the store names will do.
async fn witnessed_tree(
    file: &Path,
    jwks: Option<&Path>,
    store: &dyn Store,
    modes: &Modes,
) -> anyhow::Result<TreeHead> {
    let note = checkpoint::read_note(file)?;
    let mut keys: Vec<PublicKey> = match jwks {
        Some(jwks) => read_keys(jwks)?.0.into_values().collect(),
        None => checkpoint::read_keys(file)?.into_iter().map(|accepted| accepted.key).collect(),
    };
    if keys.is_empty() {
        let ledger = registry::<KeyLedger>(store, modes).await;
        keys.extend(
            ledger.context("the store's list of keys cannot be read; pass --keys")?.public_keys(),
        );
    }
    let witnessed =
        note.verify(keys).map_err(|fault| anyhow!("the note {} {fault}", file.display()))?;
    let (own, its) = (store.runtime_id(), checkpoint::store_of(&note));
    ensure!(
        own == its,
        "the note {} is foreign: it is of the store {its}, and this is {own}",
        file.display()
    );
    // If the registry is damaged, the check of the store says so.
    let policies = registry::<PolicySet>(store, modes).await.unwrap_or_default();
    if let Some(restore) =
        policies.halts.restores().last().filter(|last| last.origin != witnessed.origin)
    {
        eprintln!(
            "The note is of another origin of this store: its operator recorded a restore at {}",
            restore.utc
        );
    }
    Ok(witnessed.tree)
}

pub(in crate::cli) async fn check(
    out: &mut impl Write,
    store: &dyn Store,
    modes: &Modes,
    witnessed: Option<TreeHead>,
) -> anyhow::Result<Audit> {
    let counter = progress_counter("Streams read");
    let found = audit_against(store, modes, witnessed, || counter.inc(1)).await?;
    drop(counter);
    for fault in &found.faults {
        writeln!(out, "Not verified: {}", Visible(fault))?;
    }
    if !found.faults.is_empty() {
        return Ok(found);
    }
    let Audit { records, streams, leaves, discarded_leaves, .. } = found;
    writeln!(out, "Verified: {records} records in {streams} streams")?;
    match witnessed {
        Some(TreeHead { size, .. }) => writeln!(
            out,
            "  its audit tree has {leaves} leaves, and begins with the {size} that the checkpoint covered"
        )?,
        None if leaves == 0 => eprintln!(
            "It has no audit tree yet, so its indexes were not checked. A server builds both when it starts."
        ),
        None => eprintln!(
            "Its audit tree has {leaves} leaves. Only --checkpoint can show that the tree itself was not rewritten."
        ),
    }
    if witnessed.is_some() && discarded_leaves > 0 {
        writeln!(
            out,
            "  {discarded_leaves} of the leaves are of sessions whose history retention has deleted"
        )?;
    }
    Ok(found)
}
