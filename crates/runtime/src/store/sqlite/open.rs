//! Finding, locking, creating and migrating the database.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
};

use rusqlite::{Connection, OpenFlags};

pub(super) const DATABASE_FILE: &str = "macp.db";
const LOCK_FILE: &str = "macp.lock";
const MOVED_FILE: &str = "macp.moved";

/// Marks the file as ours. It spells `MACP`.
const APPLICATION_ID: u32 = 0x4d41_4350;

/// More than the WAL reaches in normal use, since growing it again makes each sync slower.
const WAL_BYTES_KEPT: u32 = 96 * 1024 * 1024;

/// Entry `n` takes a store from format `n` to format `n + 1`. A released entry never changes.
const MIGRATIONS: [&str; 2] = [include_str!("format_1.sql"), include_str!("format_2.sql")];

/// What the reference server keeps in its data folder, with its file and RocksDB backends.
const REFERENCE_FILES: [&str; 3] = ["storage_version.json", "sessions", "rocksdb"];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "another macp server is using it; stop that one, or set MACP_DATA_DIR to another folder"
    )]
    Locked,
    #[error(
        "it holds `{0}` of the reference server, whose format macp does not read; \
         let that server's open sessions end, then set MACP_DATA_DIR to a new folder"
    )]
    ReferenceFormat(&'static str),
    #[error(
        "it is in format {0}, and this release reads up to format {known}; upgrade macp",
        known = MIGRATIONS.len()
    )]
    NewerFormat(u32),
    #[error(
        "its {DATABASE_FILE} is another program's database; set MACP_DATA_DIR to another folder"
    )]
    Foreign,
    #[error("it holds no {DATABASE_FILE}")]
    Missing,
    #[error("its {DATABASE_FILE} is empty")]
    Empty,
    #[error(
        "it was copied to PostgreSQL, and serving both could redeem an approval twice; \
         set MACP_DATABASE_URL, or delete {MOVED_FILE} if that copy was never served"
    )]
    Moved,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

/// Makes the folder ours. The system lets go of the lock when the process ends, however it ends.
pub(super) fn lock(folder: &Path) -> Result<File, OpenError> {
    check_not_reference(folder)?;
    crate::files::create_private_folder(folder)?;

    let file = File::create(folder.join(LOCK_FILE))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OpenError::Locked),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

pub(super) fn writable(folder: &Path) -> Result<Connection, OpenError> {
    let path = folder.join(DATABASE_FILE);
    // A read-only connection looks first, so that a store which is refused stays untouched.
    let format = if path.exists() {
        format(&reader(folder)?)?
    } else {
        // SQLite would let others read it, and gives the WAL the same mode.
        crate::files::create_private(&path, "").map(|()| 0)?
    };
    let mut db = syncing(&path)?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    // The writer checkpoints by itself. This bounds the WAL under large commits, in pages of 4 KiB.
    db.pragma_update(None, "wal_autocheckpoint", 20_000)?;
    // A reader that stays long lets the WAL grow past that, and a checkpoint alone never shrinks it.
    db.pragma_update(None, "journal_size_limit", WAL_BYTES_KEPT)?;
    // What retention deletes is overwritten, wherever that costs no extra write.
    db.pragma_update(None, "secure_delete", "FAST")?;
    db.set_prepared_statement_cache_capacity(32);
    // Negative means KiB. After a commit that splits a page, SQLite visits every page in the cache, so more is slower.
    db.pragma_update(None, "cache_size", -4 * 1024)?;
    migrate(&mut db, format)?;
    Ok(db)
}

/// A connection to a file that exists, which syncs all that it writes.
pub(super) fn syncing(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    // Acknowledged means synced. On macOS only `fullfsync` reaches the disk.
    db.pragma_update(None, "synchronous", "FULL")?;
    db.pragma_update(None, "fullfsync", true)?;
    Ok(db)
}

pub(super) fn reader(folder: &Path) -> Result<Connection, OpenError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(folder.join(DATABASE_FILE), flags)?)
}

/// A reader of a store that is there, and is in a format that this release knows.
pub(super) fn existing(folder: &Path) -> Result<Connection, OpenError> {
    if !folder.join(DATABASE_FILE).exists() {
        return Err(OpenError::Missing);
    }
    let db = reader(folder)?;
    if format(&db)? == 0 { Err(OpenError::Empty) } else { Ok(db) }
}

pub(super) fn in_memory() -> Result<Connection, OpenError> {
    let mut db = Connection::open_in_memory()?;
    migrate(&mut db, 0)?;
    Ok(db)
}

pub(super) fn format(db: &Connection) -> Result<u32, OpenError> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let is_empty = pragma("schema_version")? == 0;
    match pragma("user_version")? {
        _ if !is_empty && pragma("application_id")? != APPLICATION_ID => Err(OpenError::Foreign),
        format if format as usize > MIGRATIONS.len() => Err(OpenError::NewerFormat(format)),
        format => Ok(format),
    }
}

fn migrate(db: &mut Connection, from: u32) -> rusqlite::Result<()> {
    let transaction = db.transaction()?;
    for (format, migration) in (1_u32..).zip(MIGRATIONS).skip(from as usize) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", format)?;
    }
    if from == 0 {
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        let runtime_id = crate::store::new_runtime_id();
        transaction.execute("INSERT INTO meta VALUES ('runtime_id', ?)", [runtime_id])?;
    }
    // So whoever opens a stopped store to change or copy it finds `labels` whole.
    super::backlog::file(&transaction)?;
    transaction.commit()
}

/// A store that no server is using, and the lock that keeps it so.
pub(in crate::store) fn stopped(folder: &Path) -> Result<(Connection, File), OpenError> {
    existing(folder)?;
    let lock = lock(folder)?;
    Ok((writable(folder)?, lock))
}

/// Keeps servers away from a store that lives on elsewhere.
pub(in crate::store) fn mark_moved(folder: &Path) -> io::Result<()> {
    let marker = folder.join(MOVED_FILE);
    File::create(&marker)?;
    crate::files::sync_folder_of(&marker)
}

pub(super) fn check_not_reference(folder: &Path) -> Result<(), OpenError> {
    let found = REFERENCE_FILES.into_iter().find(|name| folder.join(name).exists());
    found.map_or(Ok(()), |name| Err(OpenError::ReferenceFormat(name)))
}

pub(super) fn check_not_moved(folder: &Path) -> Result<(), OpenError> {
    if folder.join(MOVED_FILE).exists() { Err(OpenError::Moved) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    /// Killing the process cannot show this: only a loss of power would.
    #[test]
    fn every_commit_is_synced_to_files_that_only_their_owner_reads() {
        const FULL: u8 = 2;
        let folder = tempfile::tempdir().unwrap();
        let db = super::writable(folder.path()).unwrap();
        assert_eq!(db.pragma_query_value(None, "synchronous", |row| row.get(0)), Ok(FULL));
        let limit = db.pragma_query_value(None, "journal_size_limit", |row| row.get(0));
        assert_eq!(limit, Ok(super::WAL_BYTES_KEPT));
        #[cfg(unix)]
        for file in ["macp.db", "macp.db-wal"] {
            let mode =
                std::os::unix::fs::MetadataExt::mode(&folder.path().join(file).metadata().unwrap());
            assert_eq!(mode & 0o777, 0o600, "{file}");
        }
    }
}
