//! Folding the WAL into the database, so that it can begin again.
//!
//! That takes tens of milliseconds, so a thread of its own does it while commits go on. The WAL begins
//! again only once all of it is folded, so the writer then folds the little that was added meanwhile.

use std::{
    path::PathBuf,
    thread::{self, JoinHandle},
};

use rusqlite::Connection;

use super::{SharedConnection, open};

/// Counting commits and not pages suits both ends: a quiet server soon overwrites a short WAL, which
/// syncs twice as fast as growing one, and a busy one writes each hot page back rarely.
const COMMITS_PER_CHECKPOINT: u32 = 400;

#[derive(Default)]
pub(super) struct Checkpoints {
    commits: u32,
    running: Option<JoinHandle<()>>,
}

impl Checkpoints {
    /// The writer calls it between commits.
    pub(super) fn after_commit(&mut self, writer: &SharedConnection) {
        self.commits = self.commits.saturating_add(1);
        if self.commits == COMMITS_PER_CHECKPOINT {
            let path = writer.connection.blocking_lock().path().map(PathBuf::from);
            // A store in memory has no file.
            let file = path.filter(|path| path.is_file());
            let fold_most =
                move || file.iter().flat_map(|file| open::syncing(file)).for_each(|db| fold(&db));
            // Without a thread, the writer folds it all.
            self.running = thread::Builder::new().name("sqlite-wal".into()).spawn(fold_most).ok();
        }
        if self.commits >= COMMITS_PER_CHECKPOINT
            && self.running.as_ref().is_none_or(JoinHandle::is_finished)
        {
            fold(&writer.connection.blocking_lock());
            (self.commits, self.running) = (0, None);
        }
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.running.take().map(JoinHandle::join);
    }
}

fn fold(db: &Connection) {
    // The WAL keeps what a failed checkpoint leaves, for the next one.
    let _ = db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
}
