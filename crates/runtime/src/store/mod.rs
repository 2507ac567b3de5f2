//! Where the log is kept. A store holds bytes; what they mean is the kernel's business.

mod index;
mod postgres;
mod sqlite;

use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use macp_types::{ErrorCode, Refusal, Timestamp, refuse};

pub use index::{Found, Held, Index, Label, Search};
pub use postgres::PostgresStore;
pub use sqlite::{OpenError, SqliteStore};

use crate::log::{Damage, Event, Head, Record, Sealed, StreamId};

/// A page of records ends once it has this many bytes.
const PAGE_BYTES: u32 = 256 * 1024;

#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Makes all of `writes` or none, and returns once they are synced.
    ///
    /// After [`StoreError::Failed`], the outcome is unknown.
    async fn append(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// The records of `stream` that follow position `after`: at least one if any do, and no more
    /// than fit a page.
    async fn read(&self, stream: &StreamId, after: u64) -> Result<Page, StoreError>;

    /// The position of each stream's last record, which is 0 for one that does not exist.
    async fn ends(&self, streams: &[StreamId]) -> Result<Vec<u64>, StoreError>;

    /// Up to `limit` streams whose deadline is `now` or earlier, the most overdue first.
    async fn due(&self, now: Timestamp, limit: u32) -> Result<Vec<StreamId>, StoreError>;

    /// Keeps a stream that cannot be handled from being due or inactive until a later time.
    async fn postpone(&self, stream: &StreamId, until: Timestamp) -> Result<(), StoreError>;

    /// The streams that match, the newest first.
    async fn search(&self, search: Search) -> Result<Vec<Found>, StoreError>;

    /// The streams that match in order of name, each with the place in the feed where it began.
    async fn held(&self, held: Held) -> Result<Vec<(StreamId, Cursor)>, StoreError>;

    /// Up to `limit` streams that were last [active](Index::active_until) before `cutoff`.
    async fn inactive(&self, cutoff: Timestamp, limit: u32) -> Result<Vec<StreamId>, StoreError>;

    /// A page of the [announced](Write::announced) records of all streams that follow `after`.
    /// It never skips one, however late that one's commit.
    async fn feed(&self, after: Cursor) -> Result<FeedPage, StoreError>;

    /// The place from which the feed holds only what is yet to happen.
    async fn feed_end(&self) -> Result<Cursor, StoreError>;

    /// Up to `limit` streams whose names sort after `after`, bytewise.
    async fn streams(&self, after: &StreamId, limit: u32) -> Result<Vec<StreamId>, StoreError>;

    /// Faults that reading each stream would not show, such as records that belong to none.
    async fn audit(&self) -> Result<Vec<String>, StoreError>;

    /// The note of this name, unless it has expired.
    async fn note(&self, name: &str, now: Timestamp) -> Result<Option<Vec<u8>>, StoreError>;

    /// Replaces or removes a note, if it still says `expected`. Notes that have expired are dropped.
    async fn swap_note(
        &self,
        name: &str,
        expected: Option<Vec<u8>>,
        new: Option<Note>,
        now: Timestamp,
    ) -> Result<bool, StoreError>;

    /// Whether other servers append to this store too, so that what this one has cached may be stale.
    fn is_shared(&self) -> bool;

    /// The name that the store was given when it was made.
    fn runtime_id(&self) -> &str;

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
    /// The stream's index entry, if the records change it.
    pub index: Option<Index>,
    /// Whether the records appear in the feed.
    pub announced: bool,
    /// Whether the records take the place of all earlier ones, which are deleted.
    pub replaces_history: bool,
    /// Refuses the append if this many streams have this label already.
    pub quota: Option<(Label, u32)>,
    /// Refuses the append once the [store's own clock](Store::now) has reached this time.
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
            quota: None,
            valid_until: None,
        }
    }

    /// Chains `records` on at `head`, which moves past them.
    pub(crate) fn records(head: &mut Head, records: &[Record<impl Event>]) -> Self {
        let mut write = Self::assertion(head);
        write.records.extend(records.iter().map(|record| head.seal(record)));
        write
    }
}

/// Housekeeping that is no part of the log, such as a sign-in or a webhook's cursor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub value: Vec<u8>,
    pub expires: Timestamp,
}

/// A place in the feed. Only its order means anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub i64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FeedPage {
    pub records: Vec<(StreamId, Sealed)>,
    /// Where the next page begins. It may have moved even if this one is empty.
    pub next: Cursor,
}

/// Consecutive records of a stream, and the position of its last one, from one snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub records: Vec<Sealed>,
    pub end: u64,
    /// The position up to which history was [replaced](Write::replaces_history), or 0.
    pub discarded: u64,
}

impl Page {
    /// Checks the page's records from `head` on and hands each to `each`. Says whether more follow.
    pub(crate) fn open<E: Event>(
        &self,
        head: &mut Head,
        mut each: impl FnMut(&Head, Record<E>) -> Result<(), Damage>,
    ) -> Result<bool, Damage> {
        if head.position() < self.discarded {
            *head = Head::after(head.stream().clone(), self.discarded);
        }
        for sealed in &self.records {
            let record = head.open(sealed)?;
            each(head, record)?;
        }
        if head.position() > self.end {
            return Err(head.damage_here("lies past the stream's recorded end"));
        }
        if head.position() < self.end && self.records.is_empty() {
            return Err(head.damage_ahead("is missing"));
        }
        Ok(head.position() < self.end)
    }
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
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::QuotaReached(limit) => {
                refuse!(RateLimited, "the sender is at its limit of {limit} open sessions")
            }
            _ => Self::new(ErrorCode::InternalError, error.to_string()),
        }
    }
}

fn new_runtime_id() -> String {
    format!("macp-{}", uuid::Uuid::new_v4())
}
