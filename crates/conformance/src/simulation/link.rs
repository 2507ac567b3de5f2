//! What lies between the nodes and their store: its delays, its faults, its clock and its news.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use macp_runtime::{
    engine::{Clock, ManualClock},
    log::StreamId,
    store::{FeedPage, News, StoreError, Write},
};
use macp_types::Timestamp;
use tokio::sync::{Notify, broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::chaos::{Bug, Chaos};
use crate::faulty::{Faults, Moment};

/// The store's side, which all nodes have in common.
pub(super) struct Disk {
    pub(super) chaos: Arc<Chaos>,
    /// Like PostgreSQL it then has a clock, and carries news.
    pub(super) is_shared: bool,
    clock: Arc<ManualClock>,
    loses_all_news: bool,
    /// Each with the number of the node that it is from.
    news: broadcast::Sender<(u64, News)>,
    queued: AtomicU32,
    has_queue: Notify,
    commit: Notify,
    /// The streams whose history a node has tried to replace.
    discarding: watch::Sender<BTreeSet<StreamId>>,
}

/// One node's side.
pub(super) struct Link {
    pub(super) disk: Arc<Disk>,
    pub(super) node: u64,
    /// The node has been killed. What it had begun still runs, but reaches nothing.
    pub(super) killed: CancellationToken,
}

impl Disk {
    pub(super) fn start(chaos: Arc<Chaos>, clock: Arc<ManualClock>) -> Arc<Self> {
        let needs_two = matches!(chaos.planted, Some(Bug::HidesSharing | Bug::TrustsOwnClock));
        let disk = Arc::new(Self {
            is_shared: chaos.one_in(2) || needs_two,
            loses_all_news: chaos.one_in(4),
            news: broadcast::Sender::new(16),
            queued: AtomicU32::new(0),
            has_queue: Notify::new(),
            commit: Notify::new(),
            discarding: watch::Sender::default(),
            chaos,
            clock,
        });
        tokio::spawn(disk.clone().gather());
        disk
    }

    /// Holds appends back as a sync would, and lets them go together, so that they share a commit.
    async fn gather(self: Arc<Self>) {
        loop {
            self.has_queue.notified().await;
            self.chaos.dawdle().await;
            if self.queued.swap(0, Relaxed) > 1 {
                self.chaos.count("shared commits");
            }
            self.commit.notify_waiters();
        }
    }

    pub(super) fn may_have_discarded(&self, stream: &StreamId) -> bool {
        self.discarding.borrow().contains(stream)
    }
}

#[async_trait]
impl Faults for Link {
    async fn at(&self, moment: Moment) -> Result<(), StoreError> {
        let Disk { chaos, is_shared, queued, has_queue, commit, .. } = &*self.disk;
        chaos.dawdle().await;
        let mut is_dead = self.killed.is_cancelled();
        if moment == Moment::BeforeAppend {
            queued.fetch_add(1, Relaxed);
            has_queue.notify_one();
            commit.notified().await;
            // A database still makes what a node sent before it died.
            is_dead |= !is_shared && self.killed.is_cancelled();
        }
        let (fault, one_in) = match moment {
            Moment::BeforeAppend => ("appends that failed", 25),
            Moment::AfterAppend => ("appends that succeeded, and reported failure", 25),
            Moment::BeforeRead | Moment::AfterRead => ("reads that failed", 150),
        };
        if is_dead {
            return Err(StoreError::Failed("the node is dead".into()));
        }
        if chaos.strikes(one_in) {
            chaos.count(fault);
            return Err(StoreError::Failed(fault.into()));
        }
        Ok(())
    }

    fn tamper(&self, writes: &mut Vec<Write>) {
        let Disk { chaos, discarding, .. } = &*self.disk;
        for write in writes.iter().filter(|write| write.replaces_history) {
            discarding.send_if_modified(|streams| streams.insert(write.stream.clone()));
        }
        let is_to_session =
            |write: &Write| write.stream.session_id().is_some() && !write.records.is_empty();
        match chaos.planted {
            Some(Bug::LosesAppends) if chaos.strikes(50) => writes.clear(),
            Some(Bug::SplitsAppends) if writes.iter().any(is_to_session) => {
                writes.retain(|write| write.stream.decision_id().is_none() || write.expected == 0);
            }
            Some(Bug::SkipsTallies) => writes.retain(|write| !write.stream.is_tally()),
            Some(Bug::IgnoresAssertions) => writes.retain(|write| !write.records.is_empty()),
            Some(Bug::LosesDeadlines) if chaos.strikes(3) => {
                for index in writes.iter_mut().filter_map(|write| write.index.as_mut()) {
                    index.due = None;
                }
            }
            _ => {}
        }
    }

    fn tamper_with_feed(&self, page: &mut FeedPage) {
        if self.disk.chaos.planted == Some(Bug::SkipsInFeed) {
            page.records.retain(|_| !self.disk.chaos.strikes(10));
        }
    }

    fn now(&self) -> Option<Timestamp> {
        let Disk { chaos, is_shared, clock, .. } = &*self.disk;
        (*is_shared && chaos.planted != Some(Bug::TrustsOwnClock)).then(|| clock.now())
    }

    fn appended(&self, changed: Vec<StreamId>) {
        let Disk { chaos, is_shared, loses_all_news, news, .. } = &*self.disk;
        if *is_shared && (*loses_all_news || chaos.strikes(3)) {
            chaos.count("news lost");
        } else {
            // It fails if no node listens.
            let _ = news.send((self.node, News { changed, signals: Vec::new() }));
        }
    }

    fn news(&self) -> BoxStream<'static, News> {
        let own = self.node;
        let next = move |mut all: broadcast::Receiver<(u64, News)>| async move {
            loop {
                match all.recv().await {
                    Ok((from, news)) if from != own => return Some((news, all)),
                    Err(broadcast::error::RecvError::Closed) => return None,
                    _ => {}
                }
            }
        };
        stream::unfold(self.disk.news.subscribe(), next).boxed()
    }
}
