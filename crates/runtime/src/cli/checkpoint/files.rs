//! What an auditor keeps: a signed note, and beside it the keys that were accepted.

use std::{
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use macp_types::tlog::{Checkpoint, MAX_NOTE_BYTES, SignedCheckpoint, TreeHead, VerifierKey};
use serde::Deserialize;

use crate::files;

pub(in crate::cli) fn read_note(path: &Path) -> anyhow::Result<SignedCheckpoint> {
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(MAX_NOTE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    String::from_utf8_lossy(&bytes)
        .parse()
        .map_err(|fault| anyhow!("the note {} {fault}", path.display()))
}

/// The trees that the proofs in a bundle or a period's file lead to. `macp verify` checks the rest of it.
pub(super) fn read_proven_trees(path: &Path) -> anyhow::Result<Vec<TreeHead>> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    #[derive(Deserialize)]
    struct Evidence {
        proofs: Option<Proofs>,
    }
    #[derive(Deserialize)]
    struct Proofs {
        checkpoint: String,
    }

    let name = path.display();
    let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot read {name}"))?);
    if file.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        file.consume(BYTE_ORDER_MARK.len());
    }
    let mut trees = Vec::new();
    for evidence in serde_json::Deserializer::from_reader(file).into_iter::<Evidence>() {
        let evidence = evidence
            .map_err(|error| anyhow!("the evidence {name} is {}: {error}", flaw(&error)))?;
        let note =
            evidence.proofs.map(|proofs| proofs.checkpoint.parse::<SignedCheckpoint>()).transpose();
        let note = note.map_err(|fault| anyhow!("a note in {name} {fault}"))?;
        trees.extend(
            note.map(|note| note.unverified().tree).filter(|tree| trees.last() != Some(tree)),
        );
    }
    ensure!(!trees.is_empty(), "the evidence {name} has no proofs; export it with --proofs");
    Ok(trees)
}

/// What is wrong with JSON that cannot be read.
pub(super) fn flaw(error: &serde_json::Error) -> &'static str {
    if error.is_eof() { "cut short" } else { "damaged" }
}

fn key_file(note: &Path) -> PathBuf {
    beside(note, "key")
}

/// One on each line, the newest first. Only the first may sign a new note; the others are there in
/// case a crash came between accepting a key and replacing the note.
pub(in crate::cli) fn read_keys(note: &Path) -> anyhow::Result<Vec<VerifierKey>> {
    let path = key_file(note);
    let text = if path.exists() { files::read_text(&path)? } else { String::new() };
    let keys = text.lines().filter(|line| !line.trim().is_empty()).map(str::parse);
    keys.collect::<Result<_, _>>().map_err(|fault| anyhow!("a key in {} {fault}", path.display()))
}

pub(super) fn write_keys<'a>(
    note: &Path,
    keys: impl Iterator<Item = &'a VerifierKey>,
) -> anyhow::Result<()> {
    files::save(&key_file(note), &keys.map(|key| format!("{key}\n")).collect::<Vec<_>>().concat())
}

/// Keeps a note that shows what became of the `witnessed` tree. The first of its kind stays, so
/// that a job which fails each minute does not fill the folder.
pub(super) fn keep(
    file: &Path,
    witnessed: &Checkpoint,
    kind: &str,
    note: &SignedCheckpoint,
) -> anyhow::Result<PathBuf> {
    let (size, root) = (witnessed.tree.size, hex::encode(witnessed.tree.root.0));
    let path = beside(file, &format!("{size}-{root:.8}.{kind}"));
    if !path.exists() {
        files::save(&path, &note.to_string())?;
    }
    Ok(path)
}

fn beside(file: &Path, ending: &str) -> PathBuf {
    OsString::from_iter([file.as_os_str(), ".".as_ref(), ending.as_ref()]).into()
}
