//! A store that fails and dawdles on cue. Its clock and its news are a test's, and by default it has neither.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use macp_runtime::{
    log::{IndexEntry, Leaf, Series, StreamId},
    store::{
        ActiveQuery, Attachments, Cluster, Cursor, Expiring, Feed, FeedPage, Housekeeping,
        IndexedStream, Indexes, Maintenance, News, Page, Records, Search, SearchHit, Store,
        StoreError, StreamIndex, Tree, Write,
    },
};
use macp_types::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    BeforeAppend,
    /// The append has been made, and its caller does not know yet.
    AfterAppend,
    BeforeRead,
    /// The answer has been read, and is growing stale.
    AfterRead,
}

#[async_trait]
pub trait Faults: Send + Sync + 'static {
    /// It may wait, and an error is what the caller gets.
    async fn at(&self, _moment: Moment) -> Result<(), StoreError> {
        Ok(())
    }

    /// Sees each append before the store does.
    fn tamper(&self, _writes: &mut Vec<Write>) {}

    /// Sees each page of the feed before its reader does.
    fn tamper_with_feed(&self, _page: &mut FeedPage) {}

    /// The store's own clock, by which an append lapses as it does on PostgreSQL.
    fn now(&self) -> Option<Timestamp> {
        None
    }

    fn appended(&self, _streams: Vec<StreamId>) {}

    fn news(&self) -> BoxStream<'static, News> {
        stream::pending().boxed()
    }
}

impl Faults for () {}

pub struct Faulty<F> {
    pub inner: Arc<dyn Store>,
    pub faults: F,
    pub is_shared: bool,
}

impl<F: Faults> Faulty<F> {
    async fn reading<T>(
        &self,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.faults.at(Moment::BeforeRead).await?;
        let answer = work.await?;
        self.faults.at(Moment::AfterRead).await.map(|()| answer)
    }
}

impl<F: Faults> Store for Faulty<F> {}

#[async_trait]
impl<F: Faults> Records for Faulty<F> {
    async fn append(&self, mut writes: Vec<Write>) -> Result<(), StoreError> {
        self.faults.at(Moment::BeforeAppend).await?;
        self.faults.tamper(&mut writes);
        let has_lapsed = |now: &Timestamp| {
            writes.iter().filter_map(|write| write.valid_until).any(|until| until <= *now)
        };
        if let Some(now) = self.faults.now().filter(has_lapsed) {
            return Err(StoreError::Lapsed(now));
        }
        let written = writes.iter().filter(|write| !write.records.is_empty());
        let streams = written.map(|write| write.stream.clone()).collect();
        self.inner.append(writes).await?;
        self.faults.appended(streams);
        self.faults.at(Moment::AfterAppend).await
    }

    async fn read(&self, stream: &StreamId, after: u64) -> Result<Page, StoreError> {
        self.reading(self.inner.read(stream, after)).await
    }

    async fn read_one(&self, stream: &StreamId, position: Option<u64>) -> Result<Page, StoreError> {
        self.reading(self.inner.read_one(stream, position)).await
    }

    async fn ends(&self, streams: &[StreamId]) -> Result<Vec<u64>, StoreError> {
        self.reading(self.inner.ends(streams)).await
    }

    /// Decision ids follow from it, so it is the same in every run.
    fn runtime_id(&self) -> &'static str {
        "faulty"
    }
}

#[async_trait]
impl<F: Faults> Attachments for Faulty<F> {
    async fn attachment(&self, stream: &StreamId) -> Result<Option<Vec<u8>>, StoreError> {
        self.reading(self.inner.attachment(stream)).await
    }

    async fn finish_erasing(&self) -> Result<(), StoreError> {
        self.inner.finish_erasing().await
    }
}

#[async_trait]
impl<F: Faults> Indexes for Faulty<F> {
    async fn due(
        &self,
        prefix: &'static str,
        now: Timestamp,
        limit: u32,
    ) -> Result<Vec<StreamId>, StoreError> {
        self.reading(self.inner.due(prefix, now, limit)).await
    }

    async fn postpone(&self, stream: &StreamId, until: Timestamp) -> Result<(), StoreError> {
        self.inner.postpone(stream, until).await
    }

    async fn search(&self, search: Search) -> Result<Vec<SearchHit>, StoreError> {
        self.reading(self.inner.search(search)).await
    }

    async fn count(&self, entry: IndexEntry, limit: u32) -> Result<u32, StoreError> {
        self.reading(self.inner.count(entry, limit)).await
    }

    async fn active(&self, query: ActiveQuery) -> Result<Vec<(StreamId, Cursor)>, StoreError> {
        self.reading(self.inner.active(query)).await
    }

    async fn inactive(&self, cutoff: Timestamp, limit: u32) -> Result<Vec<StreamId>, StoreError> {
        self.reading(self.inner.inactive(cutoff, limit)).await
    }
}

#[async_trait]
impl<F: Faults> Feed for Faulty<F> {
    async fn feed(&self, after: Cursor) -> Result<FeedPage, StoreError> {
        let mut page = self.reading(self.inner.feed(after)).await?;
        self.faults.tamper_with_feed(&mut page);
        Ok(page)
    }

    async fn feed_end(&self) -> Result<Cursor, StoreError> {
        self.reading(self.inner.feed_end()).await
    }
}

#[async_trait]
impl<F: Faults> Tree for Faulty<F> {
    async fn last_leaf(&self) -> Result<Option<Leaf>, StoreError> {
        self.reading(self.inner.last_leaf()).await
    }

    async fn leaves(&self, indexes: Vec<u64>) -> Result<Vec<Leaf>, StoreError> {
        self.reading(self.inner.leaves(indexes)).await
    }

    async fn leaf_of(&self, stream: &StreamId, position: u64) -> Result<Option<u64>, StoreError> {
        self.reading(self.inner.leaf_of(stream, position)).await
    }

    async fn add_leaves(&self, leaves: Vec<Leaf>) -> Result<bool, StoreError> {
        self.faults.at(Moment::BeforeAppend).await?;
        let is_added = self.inner.add_leaves(leaves).await?;
        self.faults.at(Moment::AfterAppend).await.map(|()| is_added)
    }
}

#[async_trait]
impl<F: Faults> Maintenance for Faulty<F> {
    async fn check_tables(&self) -> Result<Vec<String>, StoreError> {
        self.reading(self.inner.check_tables()).await
    }

    async fn scan_indexes(&self, after: i64, limit: u32) -> Result<Vec<IndexedStream>, StoreError> {
        self.reading(self.inner.scan_indexes(after, limit)).await
    }

    async fn holds_series(&self, series: &Series) -> Result<bool, StoreError> {
        self.reading(self.inner.holds_series(series)).await
    }

    async fn add_series(&self, series: Vec<Series>) -> Result<(), StoreError> {
        self.inner.add_series(series).await
    }

    async fn replace_indexes(
        &self,
        repairs: Vec<(IndexedStream, StreamIndex)>,
    ) -> Result<usize, StoreError> {
        self.inner.replace_indexes(repairs).await
    }

    async fn remove_stray_entries(&self) -> Result<(), StoreError> {
        self.inner.remove_stray_entries().await
    }
}

#[async_trait]
impl<F: Faults> Housekeeping for Faulty<F> {
    async fn get(&self, name: &str, now: Timestamp) -> Result<Option<Vec<u8>>, StoreError> {
        self.reading(self.inner.get(name, now)).await
    }

    async fn compare_and_swap(
        &self,
        name: &str,
        expected: Option<Vec<u8>>,
        new: Option<Expiring>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        self.reading(self.inner.compare_and_swap(name, expected, new, now)).await
    }
}

#[async_trait]
impl<F: Faults> Cluster for Faulty<F> {
    fn is_shared(&self) -> bool {
        self.is_shared
    }

    async fn now(&self) -> Result<Option<Timestamp>, StoreError> {
        let Some(_) = self.faults.now() else { return Ok(None) };
        self.reading(async { Ok(self.faults.now()) }).await
    }

    fn news(&self) -> BoxStream<'static, News> {
        self.faults.news()
    }
}
