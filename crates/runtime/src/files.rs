//! Files that hold history or secrets, and that only their owner may read.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    path::Path,
};

pub(crate) fn create_private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Whether files could be made in a folder, which need not exist yet. It leaves nothing behind.
pub(crate) fn check_writable(folder: &Path) -> io::Result<()> {
    let nearest = folder.ancestors().find(|above| above.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(nearest).map(drop)
}

/// Writes a whole file or none of it. An error of kind `AlreadyExists` leaves the old file as it is.
pub(crate) fn create_private(path: &Path, text: &str) -> io::Result<()> {
    draft(path, text)?.persist_noclobber(path)?;
    sync_folder_of(path)
}

/// Makes a new name in the folder survive a power cut.
pub(crate) fn sync_folder_of(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder_of(path))?.sync_all() } else { Ok(()) }
}

/// Reads a file that someone edits, naming it in any error.
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    anyhow::Context::with_context(fs::read_to_string(path), || {
        format!("cannot read {}", path.display())
    })
}

/// Replaces a file in one step, keeping its permissions and its owner, so a server can still read it.
pub(crate) fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let (old, new) = (fs::metadata(&path)?, draft(&path, text)?);
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
    }
    new.as_file().set_permissions(old.permissions())?;
    new.persist(&path)?;
    sync_folder_of(&path)
}

/// Writes a whole file in one step, whether or not it exists.
pub(crate) fn save(path: &Path, text: &str) -> anyhow::Result<()> {
    let saved = if path.exists() { replace(path, text) } else { create_private(path, text) };
    anyhow::Context::with_context(saved, || format!("cannot write {}", path.display()))
}

/// A temporary file has mode 0600.
fn draft(path: &Path, text: &str) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(folder_of(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
