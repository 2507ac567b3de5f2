//! The one path by which a stream is read or changed: read, decide, append, apply, publish.
//!
//! A transaction remembers each stream that it reads, and its commit asserts that none has grown.
//! If one has, it runs again. That is all the coordination there is, on one node or many.

mod cache;
mod commit;
mod error;
mod feed;
mod finish;
mod folded;
mod reader;
mod replica;
mod topics;
mod txn;
mod watch;

use std::{any::Any, sync::Arc};

use futures_util::{Stream, StreamExt, stream};
use macp_modes::Modes;
use macp_types::{Refusal, refuse};
use tokio::sync::Semaphore;

use cache::Cache;
pub(crate) use error::{Error, unless_damaged, unless_unreadable};
pub(crate) use feed::FeedFollower;
use finish::finish;
pub(crate) use folded::Read;
use folded::{Cached, Folded};
pub(crate) use reader::Reader;
pub(crate) use replica::{AnyReplica, Replica};
pub(crate) use topics::{Listener, Topics};
pub(crate) use txn::{Admit, Txn, anyone};

use crate::{
    clock::NodeClock,
    kernel::{Aggregate, Registry},
    log::{Fault, Head, StreamId, Unreadable},
    metrics::Metrics,
    store::Store,
};

/// How often a transaction meets a conflict before its caller is told to retry.
const MAX_CONFLICTS: usize = 64;

/// How many sessions of more than a page load at once. They hold memory that the cache cannot count yet.
const LONG_LOADS: usize = 2;

pub(crate) struct Transactions {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) modes: Modes,
    pub(crate) clock: Arc<NodeClock>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) topics: Topics,
    /// Says that the store's feed may have grown.
    pub(crate) announcements: watch::Sender<()>,
    pub(crate) long_loads: Semaphore,
    large_reads: Arc<Semaphore>,
    cache: Cache<StreamId, Cached>,
    locks: Cache<StreamId, ()>,
    replicas: Vec<Box<dyn AnyReplica>>,
}

/// How much memory cached streams may keep.
#[derive(Clone, Copy)]
pub(crate) struct CacheSize {
    pub(crate) idle_bytes: usize,
    /// Beside that, for long streams that are in use.
    pub(crate) busy_bytes: usize,
}

impl Transactions {
    /// Replays the registries and nothing else.
    pub(crate) async fn open(
        store: Arc<dyn Store>,
        modes: Modes,
        clock: Arc<NodeClock>,
        cache: CacheSize,
        replicas: Vec<Box<dyn AnyReplica>>,
    ) -> Result<Arc<Self>, Error> {
        for replica in &replicas {
            replica.refresh(&*store, &modes).await?;
        }
        Ok(Arc::new(Self {
            store,
            modes,
            clock,
            metrics: Arc::new(Metrics::new()),
            topics: Topics::default(),
            announcements: watch::Sender::default(),
            long_loads: Semaphore::new(LONG_LOADS),
            large_reads: Arc::new(Semaphore::new(1)),
            cache: Cache::new(cache.idle_bytes, cache.busy_bytes),
            locks: Cache::new(0, 0),
            replicas,
        }))
    }

    /// Runs `body` until all that it read turns out to have been current, and returns what it did.
    ///
    /// After `Ok`, what it appended is stored, all or nothing. After `Err` nothing is, so a refusal
    /// that leaves a record is `Ok(Err(..))`.
    pub(crate) async fn run<T, E: From<Error>, Body: Future<Output = Result<T, E>>>(
        self: &Arc<Self>,
        body: impl Fn(Txn) -> Body,
    ) -> Result<T, E> {
        let (mut is_first, mut conflicts) = (true, 0);
        while conflicts < MAX_CONFLICTS {
            let txn = Txn::new(self.clone(), std::mem::take(&mut is_first));
            let outcome = body(txn.clone()).await;
            let attempt = txn.end();
            let restarts = attempt.restarts;
            let appends = (outcome.is_ok() || restarts)
                && attempt.read_set.iter().any(|entry| !entry.write.records.is_empty());
            let was_current = if attempt.is_torn {
                false
            } else if appends {
                finish(self.clone().commit(attempt)).await?
            } else {
                self.confirm(attempt).await? && !restarts
            };
            if was_current && !restarts {
                return outcome;
            }
            conflicts += usize::from(!was_current);
        }
        let busy =
            refuse!(InternalError, "what the request depends on kept changing while it was judged");
        Err(Error::from(busy).into())
    }

    /// Makes those who change one stream take turns on this node. Transactions are safe without it,
    /// but of fifty that race, the last would run fifty times.
    pub(crate) async fn lock(&self, stream: &StreamId) -> impl Send + use<> {
        self.locks.lease(stream).await
    }

    /// What the record at `position`, or else the last, says by itself. No commit depends on it.
    pub(crate) async fn read_one<A: Aggregate>(
        &self,
        stream: StreamId,
        position: Option<u64>,
    ) -> Result<Read<A>, Error> {
        let page = self.store.read_one(&stream, position).await?;
        let position = position.unwrap_or(page.end);
        let (mut head, mut state) = (Head::after(stream, position.saturating_sub(1)), None);
        if position > 0 {
            let sealed = page.records.first().ok_or_else(|| head.fault_ahead(Fault::Missing))?;
            let record = head.open(sealed)?;
            A::apply(&mut state, position, &record, &self.modes)
                .map_err(|fault| head.fault_here(fault))?;
        }
        Ok(Read { now: head.now(self.clock.now()), folded: Arc::new(Folded { head, state }) })
    }

    /// A registry as this node last saw it, unless it cannot be read.
    pub(crate) fn known<R: Registry>(&self) -> Option<Arc<R>> {
        self.replica().ok()?.snapshot().0.state.ok()
    }

    /// A registry as it is now.
    pub(crate) async fn registry<R: Registry>(self: &Arc<Self>) -> Result<Arc<R>, Error> {
        self.run(|txn| async move { txn.registry() }).await
    }

    /// A registry as this node knows it, and again after each change.
    pub(crate) fn watch<R: Registry>(
        &self,
    ) -> impl Stream<Item = Result<Arc<R>, Unreadable>> + Send + use<R> {
        let watched = self.replica::<R>().map(Replica::watch).ok();
        stream::iter(watched).flatten()
    }

    /// Catches up with what other nodes have done to the registries.
    pub(crate) async fn refresh_registries(&self) -> Result<(), Error> {
        let heads: Vec<_> = self.replicas.iter().map(|replica| replica.head()).collect();
        let streams: Vec<_> = heads.iter().map(|head| head.stream().clone()).collect();
        for (head, end) in heads.iter().zip(self.store.ends(&streams).await?) {
            if head.position() != end {
                self.refresh_replica(head.stream()).await?;
            }
        }
        Ok(())
    }

    async fn refresh_replica(&self, stream: &StreamId) -> Result<(), Error> {
        match self.replicas.iter().find(|replica| replica.stream() == stream.as_str()) {
            Some(replica) => replica.refresh(&*self.store, &self.modes).await,
            None => Ok(()),
        }
    }

    fn replica<R: Registry>(&self) -> Result<&Replica<R>, Refusal> {
        let found =
            self.replicas.iter().find_map(|replica| (&**replica as &dyn Any).downcast_ref());
        found.ok_or_else(|| refuse!(InternalError, "this node keeps no copy of {}", R::STREAM))
    }
}

#[cfg(test)]
mod tests;
