//! Copying a store while its server runs.

use std::{fs, io, path::Path};

use rusqlite::{
    Connection,
    backup::{Backup, StepResult},
};

use super::{
    OpenError, SqliteStore,
    open::{self, DATABASE_FILE},
};
use crate::{files, store::RESTORE_MARK};

const PAGES_PER_STEP: i32 = 1024;

impl SqliteStore {
    /// Copies the store in `from`, as it is at one moment, into a new data folder `to`. The copy is
    /// marked, so that the first server on it knows that it was restored.
    ///
    /// `progress` is told how many pages are copied, and of how many.
    pub fn back_up(
        from: &Path,
        to: &Path,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<(), OpenError> {
        let mut source = open::existing(from)?;
        // Without a snapshot held across the steps, every commit would start the copy again.
        let snapshot = source.transaction()?;
        open::format(&snapshot)?;

        let target = to.join(DATABASE_FILE);
        if target.exists() {
            let taken = format!("{} already exists; name a new folder", target.display());
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, taken).into());
        }
        files::create_private_folder(to)?;
        let draft = tempfile::NamedTempFile::new_in(to)?;
        let mut copy = Connection::open(draft.path())?;
        let backup = Backup::new(&snapshot, &mut copy)?;
        while backup.step(PAGES_PER_STEP)? != StepResult::Done {
            let pages = backup.progress();
            progress(
                (pages.pagecount - pages.remaining).unsigned_abs().into(),
                pages.pagecount.unsigned_abs().into(),
            );
        }
        drop(backup);
        // In WAL mode it could not be read on read-only storage. A server switches back by itself.
        copy.pragma_update(None, "journal_mode", "DELETE")?;
        copy.execute("INSERT OR REPLACE INTO notes VALUES (?, x'', ?)", (RESTORE_MARK, i64::MAX))?;
        copy.close().map_err(|(_, error)| error)?;
        fs::File::open(draft.path())?.sync_all()?;
        draft.persist_noclobber(&target).map_err(io::Error::from)?;
        Ok(files::sync_folder_of(&target)?)
    }
}
