//! Where the log is kept. A store holds bytes; what they mean is the kernel's business.

mod maintenance;
mod postgres;
mod query;
mod sqlite;

use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use macp_types::{Refusal, Timestamp, refuse};
use parking_lot::Mutex;

pub use maintenance::{IndexedStream, Maintenance, StreamIndex};
pub use postgres::{DatabaseUrl, PostgresStore};
pub use query::{ActiveQuery, Indexes, Search, SearchHit, SeriesSearch};
pub use sqlite::{OpenError, SqliteStore};

use crate::{
    log::{Head, IndexEntry, IndexUpdate, Leaf, Sealed, StreamId},
    text::Visible,
};

/// A page holds at most this many bytes of records, unless it is one record that is larger.
const PAGE_BYTES: u32 = 256 * 1024;

/// [Housekeeping] that a backup has, and that is removed once its restore has been recorded.
pub(crate) const RESTORE_MARK: &str = "restore/unrecorded";

/// All that a backend provides. Code that needs only a part asks for that part.
pub trait Store:
    Records
    + Attachments
    + Feed
    + Tree
    + Indexes
    + Housekeeping
    + Cluster
    + Maintenance
    + Send
    + Sync
    + 'static
{
}

/// The log itself.
#[async_trait]
pub trait Records: Sync {
    /// Makes all of `writes` or none, and returns once they are synced.
    ///
    /// After [`StoreError::Failed`], the outcome is unknown.
    async fn append(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// The records of `stream` that follow position `after`: at least one if any do, and no more
    /// than fit a page.
    async fn read(&self, stream: &StreamId, after: u64) -> Result<Page, StoreError>;

    /// The record at `position`, or else the last, in a page of its own.
    async fn read_one(&self, stream: &StreamId, position: Option<u64>) -> Result<Page, StoreError>;

    /// The position of each stream's last record, which is 0 for one that does not exist.
    async fn ends(&self, streams: &[StreamId]) -> Result<Vec<u64>, StoreError>;

    /// The name that the store was given when it was made.
    fn runtime_id(&self) -> &str;
}

/// What is [kept beside](Write::attachment) a stream, because it must not stay for good as a record does.
#[async_trait]
pub trait Attachments: Sync {
    async fn attachment(&self, stream: &StreamId) -> Result<Option<Vec<u8>>, StoreError>;

    /// Clears erased attachments out of the store's own files, if it can and nothing is reading them.
    /// Call it from time to time.
    async fn finish_erasing(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attachment {
    Keep(Vec<u8>),
    Erase,
}

/// The [announced](Write::announced) records of all streams, in one order.
#[async_trait]
pub trait Feed {
    /// A page of the records that follow `after`. It never skips one, however late that one's commit.
    async fn feed(&self, after: Cursor) -> Result<FeedPage, StoreError>;

    /// The place from which the feed holds only what is yet to happen.
    async fn feed_end(&self) -> Result<Cursor, StoreError>;
}

/// The rows of the audit tree. A store of the first release has none until it is upgraded.
#[async_trait]
pub trait Tree: Sync {
    async fn last_leaf(&self) -> Result<Option<Leaf>, StoreError>;

    async fn tree_size(&self) -> Result<u64, StoreError> {
        Ok(self.last_leaf().await?.as_ref().map_or(0, Leaf::tree_size))
    }

    /// Those of these leaves that exist, in any order.
    async fn leaves(&self, indexes: Vec<u64>) -> Result<Vec<Leaf>, StoreError>;

    /// The index of a stored record's leaf, if it has one.
    async fn leaf_of(&self, stream: &StreamId, position: u64) -> Result<Option<u64>, StoreError>;

    /// Adds consecutive leaves, all or none, and returns once they are synced. False if the first
    /// one's index is taken, which is how nodes agree on one tree.
    async fn add_leaves(&self, leaves: Vec<Leaf>) -> Result<bool, StoreError>;
}

/// Small values that are no part of the log, such as sign-ins and webhooks' cursors.
#[async_trait]
pub trait Housekeeping: Sync {
    /// The value of this name, unless it has expired.
    async fn get(&self, name: &str, now: Timestamp) -> Result<Option<Vec<u8>>, StoreError>;

    /// Replaces or removes a value, if it is still `expected`. Values that have expired are dropped.
    async fn compare_and_swap(
        &self,
        name: &str,
        expected: Option<Vec<u8>>,
        new: Option<Expiring>,
        now: Timestamp,
    ) -> Result<bool, StoreError>;
}

/// What nodes that share a store need of it. The defaults are for a store with one server.
#[async_trait]
pub trait Cluster: Sync {
    /// Whether other servers append to this store too, so that what this one has cached may be stale.
    fn is_shared(&self) -> bool {
        false
    }

    /// The time, if the store has a clock of its own for all its servers to go by.
    async fn now(&self) -> Result<Option<Timestamp>, StoreError> {
        Ok(None)
    }

    /// What other servers say. Any of it may be lost, and only the first caller gets it.
    fn news(&self) -> BoxStream<'static, News> {
        stream::pending().boxed()
    }

    /// Passes a signal on to the other servers, if it can, and keeps nothing.
    fn relay(&self, _signal: Vec<u8>) {}
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct News {
    /// Streams that may have grown.
    pub changed: Vec<StreamId>,
    pub signals: Vec<Vec<u8>>,
}

/// One stream's part of an append. An append names a stream at most once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub stream: StreamId,
    /// The position that the stream must be at, which is 0 for one that does not exist.
    pub expected: u64,
    /// With none, the write only asserts the position.
    pub records: Vec<Sealed>,
    /// Nothing if the records leave the stream's index as it is.
    pub index: Option<IndexUpdate>,
    /// Whether the records appear in the feed.
    pub announced: bool,
    /// Whether the records take the place of all earlier ones, which are deleted.
    pub replaces_history: bool,
    /// Changes what is kept beside the stream.
    pub attachment: Option<Attachment>,
    /// Refuses the append if this many streams have this index entry already.
    pub quota: Option<(IndexEntry, u32)>,
    /// Refuses the append once the [store's own clock](Cluster::now) has reached this time.
    pub valid_until: Option<Timestamp>,
}

impl Write {
    /// Makes an append depend on a stream still being at `head`.
    pub(crate) fn assertion(head: &Head) -> Self {
        Self {
            stream: head.stream().clone(),
            expected: head.position(),
            records: vec![],
            index: None,
            announced: false,
            replaces_history: false,
            attachment: None,
            quota: None,
            valid_until: None,
        }
    }
}

/// A value of [`Housekeeping`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expiring {
    pub value: Vec<u8>,
    pub expires: Timestamp,
}

/// A place in the feed. Only its order means anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub i64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FeedPage {
    pub records: Vec<Announced>,
    /// Where the next page begins. It may have moved even if this one is empty.
    pub next: Cursor,
}

/// A record in the feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announced {
    pub cursor: Cursor,
    pub stream: StreamId,
    pub record: Sealed,
}

/// Consecutive records of a stream, and the position of its last one, from one snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub records: Vec<Sealed>,
    pub end: u64,
    /// The position up to which history was [replaced](Write::replaces_history), or 0.
    pub discarded: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Nothing was written. Read what is new, and decide again.
    #[error("stream {0} is not at the expected position")]
    Conflict(StreamId),
    /// Nothing was written.
    #[error("a quota of {0} is used up")]
    QuotaReached(u32),
    /// Nothing was written. This is the store's time.
    #[error("it is {0}, and too late for this append")]
    Lapsed(Timestamp),
    #[error("the store failed: {0}")]
    Failed(String),
}

impl From<StoreError> for Refusal {
    /// The cause can name hosts, users and files, so only the operator gets it.
    fn from(error: StoreError) -> Self {
        log_sparingly(&error);
        refuse!(
            InternalError,
            "the store is unavailable, so a change may or may not have been made; try again"
        )
    }
}

/// In an outage every request fails, and one line in this time says as much as all of them.
fn log_sparingly(error: &StoreError) {
    const PAUSE: Duration = Duration::from_secs(2);
    static LOGGED: Mutex<Option<Instant>> = Mutex::new(None);
    let mut logged = LOGGED.lock();
    if logged.is_none_or(|last| last.elapsed() >= PAUSE) {
        *logged = Some(Instant::now());
        tracing::error!("{}", Visible(&error.to_string()));
    }
}

fn new_runtime_id() -> String {
    format!("macp-{}", uuid::Uuid::new_v4())
}
