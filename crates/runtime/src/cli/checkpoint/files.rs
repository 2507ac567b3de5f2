//! What an auditor keeps: a signed note, and beside it the keys that were accepted.

use std::{
    ffi::OsString,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use macp_types::tlog::{Checkpoint, MAX_NOTE_BYTES, SignedCheckpoint, VerifierKey};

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
