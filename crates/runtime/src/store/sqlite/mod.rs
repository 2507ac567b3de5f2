//! The embedded store: one SQLite file, written by one thread.

mod append;
mod attachments;
mod backlog;
mod backup;
mod checkpoint;
mod housekeeping;
mod leapfrog;
mod listing;
mod maintenance;
mod open;
mod queries;
mod series;
mod tree;
mod writer;

use std::{
    collections::BTreeSet,
    fs::File,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use async_trait::async_trait;
use macp_types::Timestamp;
use rusqlite::Connection;
use tokio::sync::Mutex;

pub use open::OpenError;
pub(super) use open::{mark_moved, stopped};

use super::{
    ActiveQuery, Cluster, Cursor, Expiring, Feed, FeedPage, Housekeeping, Indexes, Page, Records,
    Search, SearchHit, Store, StoreError, Write,
};
use crate::log::{IndexEntry, Scope, StreamId};
use backlog::Unfiled;
use writer::Writer;

/// Reads run beside the writer, and beside each other up to this number.
const READERS: usize = 4;

#[derive(Clone)]
struct SharedConnection {
    connection: Arc<Mutex<Connection>>,
    threads: Threads,
}

#[derive(Clone, Copy, PartialEq)]
enum Threads {
    Own,
    Callers,
}

pub struct SqliteStore {
    // Fields drop in order: the last connection to close folds the WAL into the database, which a
    // reader cannot do, and only then may another server take the lock.
    readers: Vec<SharedConnection>,
    writer: Writer,
    writable: SharedConnection,
    next_reader: AtomicUsize,
    /// The WAL may hold an attachment that has been erased.
    has_erased: Arc<AtomicBool>,
    runtime_id: String,
    /// It was opened only to be read, and has neither a tree nor a backlog.
    is_format_1: bool,
    _lock: Option<File>,
}

impl SqliteStore {
    /// Opens the store in `folder`, making both if need be.
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        let lock = open::lock(folder)?;
        open::check_not_moved(folder)?;
        let writable = open::writable(folder)?;
        let readers = (0..READERS).map(|_| open::reader(folder)).collect::<Result<_, _>>()?;
        Self::new(writable, readers, Some(lock), Threads::Own)
    }

    /// The same, but only a store that is there.
    pub fn open_existing(folder: &Path) -> Result<Self, OpenError> {
        open::existing(folder)?;
        Self::open(folder)
    }

    /// Opens the store in `folder` only to read it, also while its server runs.
    pub fn open_read_only(folder: &Path) -> Result<Self, OpenError> {
        Self::new(open::existing(folder)?, Vec::new(), None, Threads::Own)
    }

    /// Whether a server could use `folder`, and the store there if it has one. It changes nothing.
    pub(crate) fn inspect(folder: &Path) -> Result<Option<Self>, OpenError> {
        open::check_not_reference(folder)?;
        open::check_not_moved(folder)?;
        crate::files::check_writable(folder)?;
        match Self::open_read_only(folder) {
            Err(OpenError::Missing | OpenError::Empty) => Ok(None),
            store => store.map(Some),
        }
    }

    /// A store that lasts only as long as this value.
    pub fn in_memory() -> Result<Self, OpenError> {
        Self::new(open::in_memory()?, Vec::new(), None, Threads::Own)
    }

    /// The same, but it works in its callers' tasks, so no thread of its own can change their order.
    pub fn without_threads() -> Result<Self, OpenError> {
        Self::new(open::in_memory()?, Vec::new(), None, Threads::Callers)
    }

    fn new(
        writable: Connection,
        readers: Vec<Connection>,
        lock: Option<File>,
        threads: Threads,
    ) -> Result<Self, OpenError> {
        let runtime_id = queries::runtime_id(&writable)?;
        let is_format_1 = open::format(&writable)? == 1;
        let shared = |db| SharedConnection { connection: Arc::new(Mutex::new(db)), threads };
        let writable = shared(writable);
        // The last server may have died just after erasing.
        let has_erased = Arc::new(AtomicBool::new(lock.is_some()));
        Ok(Self {
            readers: readers.into_iter().map(shared).collect(),
            writer: match threads {
                Threads::Own => Writer::start(writable.clone(), has_erased.clone())?,
                Threads::Callers => Writer::without_thread(writable.clone(), has_erased.clone()),
            },
            has_erased,
            writable,
            next_reader: AtomicUsize::new(0),
            runtime_id,
            is_format_1,
            _lock: lock,
        })
    }

    fn reader(&self) -> &SharedConnection {
        let turn = self.next_reader.fetch_add(1, Ordering::Relaxed) % READERS;
        self.readers.get(turn).unwrap_or(&self.writable)
    }

    /// Gives `read` one snapshot, and what the backlog then holds for the labels that it wants.
    async fn read_labels<T: Send + 'static>(
        &self,
        is_wanted: impl Fn(IndexEntry) -> bool + Send + 'static,
        read: impl FnOnce(&Connection, &Unfiled) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let is_format_1 = self.is_format_1;
        run(self.reader(), move |db| {
            let snapshot = db.transaction()?;
            let unfiled =
                (!is_format_1).then(|| Unfiled::read(&snapshot, is_wanted)).transpose()?;
            read(&snapshot, &unfiled.unwrap_or_default())
        })
        .await
    }
}

/// Runs blocking work off the async threads.
async fn run<T: Send + 'static>(
    shared: &SharedConnection,
    work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
) -> Result<T, StoreError> {
    let mut connection = shared.connection.clone().lock_owned().await;
    if shared.threads == Threads::Callers {
        return Ok(work(&mut connection)?);
    }
    let done = tokio::task::spawn_blocking(move || work(&mut connection)).await;
    Ok(done.map_err(|error| StoreError::Failed(error.to_string()))??)
}

impl Store for SqliteStore {}

#[async_trait]
impl Records for SqliteStore {
    async fn append(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.writer.append(writes).await
    }

    async fn read(&self, stream: &StreamId, after: u64) -> Result<Page, StoreError> {
        let stream = stream.clone();
        run(self.reader(), move |db| queries::read(db, &stream, after)).await
    }

    async fn read_one(&self, stream: &StreamId, position: Option<u64>) -> Result<Page, StoreError> {
        let stream = stream.clone();
        run(self.reader(), move |db| queries::read_one(db, &stream, position)).await
    }

    async fn ends(&self, streams: &[StreamId]) -> Result<Vec<u64>, StoreError> {
        let streams = streams.to_vec();
        run(self.reader(), move |db| queries::ends(db, &streams)).await
    }

    fn runtime_id(&self) -> &str {
        &self.runtime_id
    }
}

#[async_trait]
impl Indexes for SqliteStore {
    async fn due(
        &self,
        prefix: &'static str,
        now: Timestamp,
        limit: u32,
    ) -> Result<Vec<StreamId>, StoreError> {
        run(self.reader(), move |db| queries::due(db, prefix, now, limit)).await
    }

    async fn postpone(&self, stream: &StreamId, until: Timestamp) -> Result<(), StoreError> {
        let stream = stream.clone();
        run(&self.writable, move |db| queries::postpone(db, &stream, until)).await
    }

    async fn search(&self, search: Search) -> Result<Vec<SearchHit>, StoreError> {
        let wanted: BTreeSet<_> = search.all_of.iter().flatten().copied().collect();
        let scope = search.series.as_ref().map(|series| series.scope);
        self.read_labels(
            move |label| wanted.contains(&label) || scope == Some(Scope::around(label)),
            move |db, unfiled| listing::search(db, unfiled, &search),
        )
        .await
    }

    async fn count(&self, entry: IndexEntry, limit: u32) -> Result<u32, StoreError> {
        self.read_labels(
            move |label| label == entry,
            move |db, unfiled| listing::count(db, unfiled, entry, limit),
        )
        .await
    }

    async fn active(&self, query: ActiveQuery) -> Result<Vec<(StreamId, Cursor)>, StoreError> {
        let wanted = query.entry;
        self.read_labels(
            move |label| Some(label) == wanted,
            move |db, unfiled| listing::active(db, unfiled, &query),
        )
        .await
    }

    async fn inactive(&self, cutoff: Timestamp, limit: u32) -> Result<Vec<StreamId>, StoreError> {
        run(self.reader(), move |db| queries::inactive(db, cutoff, limit)).await
    }
}

#[async_trait]
impl Feed for SqliteStore {
    async fn feed(&self, after: Cursor) -> Result<FeedPage, StoreError> {
        run(self.reader(), move |db| queries::feed(&*db.transaction()?, after)).await
    }

    async fn feed_end(&self) -> Result<Cursor, StoreError> {
        run(self.reader(), |db| queries::last_sequence(db).map(Cursor)).await
    }
}

#[async_trait]
impl Housekeeping for SqliteStore {
    async fn get(&self, name: &str, now: Timestamp) -> Result<Option<Vec<u8>>, StoreError> {
        let name = name.to_owned();
        run(self.reader(), move |db| housekeeping::read(db, &name, now)).await
    }

    async fn compare_and_swap(
        &self,
        name: &str,
        expected: Option<Vec<u8>>,
        new: Option<Expiring>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        let name = name.to_owned();
        run(&self.writable, move |db| housekeeping::swap(db, &name, expected.as_deref(), new, now))
            .await
    }
}

impl Cluster for SqliteStore {}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
