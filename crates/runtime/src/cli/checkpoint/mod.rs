//! `macp checkpoint`, which an auditor runs on a machine that the operator cannot reach.

mod files;

use std::{num::NonZeroU64, path::PathBuf, time::Duration};

use anyhow::{anyhow, bail, ensure};
use macp_types::{
    gate::{ConsistencyProof, GateError},
    signing::PublicKey,
    tlog::{Checkpoint, NoteError, SignedCheckpoint, TreeHead, VerifierKey},
};
use serde_json::json;

pub(super) use files::{read_keys, read_note};

use super::{Exit, output, remote::Remote};
use crate::{
    client::{ClientError, Gate},
    log::Span,
    text::Visible,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where the note is kept. Its key is kept in FILE.key
    file: PathBuf,
    /// Do it again this often, until a check fails
    #[arg(long, value_name = "SECS")]
    every: Option<NonZeroU64>,
    /// Trust this key from now on. Get it from the operator, and not only from the server
    #[arg(long, value_name = "KEY", value_parser = parse_key)]
    accept_key: Option<VerifierKey>,
    /// Go on after the store was restored from a backup, and keep the old note
    #[arg(long)]
    accept_restore: bool,
    /// Also prove that this bundle or period, exported with --proofs, is of the same history
    #[arg(long, value_name = "FILE", conflicts_with = "every")]
    evidence: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

fn parse_key(text: &str) -> Result<VerifierKey, String> {
    text.parse().map_err(|fault| format!("the key {fault}"))
}

pub(super) async fn run(mut args: Args) -> anyhow::Result<Exit> {
    let gate = args.remote.gate()?;
    loop {
        let outcome = Watcher { gate: &gate, args: &args }.witness().await;
        let Some(seconds) = args.every else { return outcome.map(|()| Exit::Done) };
        match outcome {
            // What was accepted was about this run, and not about whatever comes later.
            Ok(()) => (args.accept_key, args.accept_restore) = (None, false),
            Err(error) if is_passing(&error) => {
                eprintln!("warning: {}", Visible(&format!("{error:#}")))
            }
            Err(error) => return Err(error),
        }
        tokio::time::sleep(Duration::from_secs(seconds.get())).await;
    }
}

/// Whether the server is only away or busy.
fn is_passing(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<ClientError<GateError>>() {
        Some(ClientError::Refused(error)) => error.code.is_retryable(),
        other => other.is_some(),
    }
}

struct Watcher<'a> {
    gate: &'a Gate,
    args: &'a Args,
}

impl Watcher<'_> {
    /// Nothing that is kept changes until every check has passed.
    async fn witness(&self) -> anyhow::Result<()> {
        let file = &self.args.file;
        let (kept, keys) = (file.exists().then(|| read_note(file)).transpose()?, read_keys(file)?);
        let key = match self.args.accept_key.as_ref().or(keys.first()) {
            Some(accepted) => accepted.key,
            None => self.servers_key().await?.key,
        };
        let note = self.gate.checkpoint().await?.parse().map_err(servers_note)?;
        let now = self.verify(&note, key, kept.as_ref()).await?;

        let mut growth = "it is the first".to_owned();
        if let Some(kept) = &kept {
            let witnessed = kept.verify(keys.iter().map(|accepted| accepted.key).chain([key]));
            let witnessed =
                witnessed.map_err(|fault| anyhow!("the note {} {fault}", file.display()))?;
            // A restore makes up a new origin. A store that goes back to an old one has undone a restore.
            let is_old = now.origin == store_of(&note)
                || keys
                    .iter()
                    .skip_while(|key| key.name != witnessed.origin)
                    .any(|key| key.name == now.origin);
            growth = if witnessed.origin == now.origin {
                self.check_growth(&witnessed, &now, &note).await?
            } else if is_old {
                let fault = format!(
                    "history was rolled back: the server is back at its earlier origin {}",
                    now.origin
                );
                return Err(self.conflict(&fault, &witnessed, &note)?);
            } else {
                self.check_restore(&witnessed, &now, kept).await?
            };
        }
        if let Some(evidence) = &self.args.evidence {
            for tree in files::read_proven_trees(evidence)? {
                ensure!(
                    self.extends(&tree, &now.tree).await?,
                    "the evidence {} is foreign: the server's tree does not extend that of its proofs",
                    evidence.display()
                );
            }
            growth += ", and it extends the tree of the evidence";
        }
        let key = VerifierKey::new(&now.origin, key);
        if keys.first() != Some(&key) {
            files::write_keys(
                file,
                [&key].into_iter().chain(keys.iter().filter(|old| **old != key)),
            )?;
        }
        crate::files::save(file, &note.to_string())?;

        let (origin, TreeHead { size, root }) = (&now.origin, now.tree);
        if self.args.remote.json {
            output::json_line(
                &json!({ "origin": origin, "size": size, "root": root, "key": key.to_string() }),
            )?;
        } else {
            output::line(format!("Kept the checkpoint of {origin} with {size} leaves: {growth}"))?;
        }
        Ok(())
    }

    async fn servers_key(&self) -> anyhow::Result<VerifierKey> {
        self.gate
            .checkpoint_key()
            .await?
            .parse()
            .map_err(|fault| anyhow!("the server's key {fault}"))
    }

    async fn verify(
        &self,
        note: &SignedCheckpoint,
        key: PublicKey,
        kept: Option<&SignedCheckpoint>,
    ) -> anyhow::Result<Checkpoint> {
        if let Some(kept) = kept.filter(|kept| store_of(kept) != store_of(note)) {
            bail!(
                "the note {} is foreign: it is of the store {}, and the server's is of {}",
                self.args.file.display(),
                store_of(kept),
                store_of(note)
            );
        }
        let verified = note.verify([key]);
        if verified == Err(NoteError::Foreign) {
            let other = self.servers_key().await?;
            ensure!(
                note.verify([other.key]).is_err(),
                "the server signs with another key. If its operator confirms that key, pass --accept-key {other}"
            );
        }
        verified.map_err(servers_note)
    }

    async fn check_growth(
        &self,
        witnessed: &Checkpoint,
        now: &Checkpoint,
        note: &SignedCheckpoint,
    ) -> anyhow::Result<String> {
        let (before, size) = (witnessed.tree.size, now.tree.size);
        if self.extends(&witnessed.tree, &now.tree).await? {
            return Ok(format!("it extends the one with {before}"));
        }
        let fault = if size < before {
            format!(
                "history was rolled back: the server's tree has {size} leaves, and {before} were witnessed"
            )
        } else {
            format!(
                "history was rewritten: the server's tree of {size} leaves does not begin with the {before} that \
                 were witnessed, or the proof is damaged"
            )
        };
        Err(self.conflict(&fault, witnessed, note)?)
    }

    /// Keeps the server's note beside the witnessed one, and gives the error that says so.
    fn conflict(
        &self,
        fault: &str,
        witnessed: &Checkpoint,
        note: &SignedCheckpoint,
    ) -> anyhow::Result<anyhow::Error> {
        let (own, other) =
            (&self.args.file, files::keep(&self.args.file, witnessed, "conflict", note)?);
        Ok(anyhow!("{fault}. Both notes are kept, in {} and {}", own.display(), other.display()))
    }

    async fn check_restore(
        &self,
        witnessed: &Checkpoint,
        now: &Checkpoint,
        kept: &SignedCheckpoint,
    ) -> anyhow::Result<String> {
        let before = witnessed.tree.size;
        let lost = if self.extends(&witnessed.tree, &now.tree).await? {
            "0".to_owned()
        } else {
            // The lost tree is gone, so only the server can say where the two parted.
            let restores = self.gate.restores().await?.restores;
            let since =
                restores.iter().skip_while(|restore| restore.previous_origin != witnessed.origin);
            match since.map(|restore| restore.size).min().filter(|size| *size < before) {
                Some(size) => format!("by its own account {}", before - size),
                None => format!(
                    "at least {}",
                    restores.last().map_or(before, |last| before.saturating_sub(last.size)).max(1)
                ),
            }
        };
        let what = format!(
            "the store was restored, and {lost} of the {before} witnessed leaves were lost"
        );
        ensure!(
            self.args.accept_restore,
            "{what}. If its operator confirms the restore, pass --accept-restore"
        );
        let old = files::keep(&self.args.file, witnessed, "restored", kept)?;
        Ok(format!("{what}. The old note is kept in {}", old.display()))
    }

    async fn extends(&self, before: &TreeHead, now: &TreeHead) -> anyhow::Result<bool> {
        let Some(needed) = Span::for_consistency(before.size, now.size) else { return Ok(false) };
        let text = self.gate.consistency_proof_text(before.size, now.size).await?;
        let proof: ConsistencyProof = serde_json::from_str(&text)
            .map_err(|error| anyhow!("the server's proof is {}: {error}", files::flaw(&error)))?;
        let (given, needed) = (proof.hashes.len(), needed.len());
        let fault = if given < needed { "cut short" } else { "foreign" };
        ensure!(
            given == needed,
            "the server's proof is {fault}: it has {given} hashes, and these trees need {needed}"
        );
        Ok(now.extends(before, &proof.hashes))
    }
}

fn servers_note(fault: NoteError) -> anyhow::Error {
    anyhow!("the server's note {fault}")
}

/// Every origin of one store begins with that store's name.
pub(super) fn store_of(note: &SignedCheckpoint) -> &str {
    let origin = &note.unverified().origin;
    origin.split_once('/').map_or(origin, |(store, _)| store)
}
