//! Keeping up with the other nodes on a shared store.
//!
//! Their news only says where to look. Whatever anyone here waits for is also looked at every
//! second, so lost news delays and never loses.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use macp_types::wire::WatchSignalsResponse;
use prost::Message;
use tokio::time::{Instant, timeout};

use super::{health::Health, paging::LOOKUPS, signals::Signals};
use crate::{
    log::{Head, StreamId},
    store::Cursor,
    transaction::{Error, Reader, Transactions},
};

const SWEEP: Duration = Duration::from_secs(1);
/// The feed can also move when an append that holds it back ends, which is no news.
const FEED_TICK: Duration = Duration::from_millis(200);
/// A smaller difference from the store's clock is left alone, so that time here does not jitter.
const TOLERATED_SKEW_MS: i64 = 100;
/// Up to this many new records are read once for all of a session's subscribers.
const SHARED_READ: u64 = 64;

pub(crate) struct Peers {
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) signals: Arc<Signals>,
}

impl Peers {
    /// It never returns, unless the store is not shared.
    pub(crate) async fn follow(&self) {
        if !self.transactions.store.is_shared() {
            return;
        }
        let (mut news, mut swept, mut feed_end) =
            (self.transactions.store.news().ready_chunks(64), Instant::now(), Cursor::default());
        let mut health = Health::new("other nodes' changes");
        loop {
            let mut changed = Vec::new();
            for bulletin in
                timeout(FEED_TICK, news.next()).await.ok().flatten().into_iter().flatten()
            {
                changed.extend(bulletin.changed);
                for signal in bulletin
                    .signals
                    .iter()
                    .filter_map(|bytes| WatchSignalsResponse::decode(bytes.as_slice()).ok())
                {
                    self.signals.publish(signal);
                }
            }
            let sweeps = swept.elapsed() >= SWEEP;
            let outcome = self.look(changed, sweeps, &mut feed_end).await;
            if sweeps {
                swept = Instant::now();
                health.record(&outcome);
            }
        }
    }

    async fn look(
        &self,
        mut streams: Vec<StreamId>,
        sweeps: bool,
        feed_end: &mut Cursor,
    ) -> Result<(), Error> {
        let has_news = !streams.is_empty();
        if sweeps {
            check_clock(&self.transactions).await?;
        }
        if sweeps
            || streams
                .iter()
                .any(|stream| stream.session_id().is_none() && stream.decision_id().is_none())
        {
            self.transactions.refresh_registries().await?;
        }
        streams = self.transactions.topics.listened((!sweeps).then_some(streams));
        if !streams.is_empty() {
            let ends = self.transactions.store.ends(&streams).await?;
            stream::iter(streams.into_iter().zip(ends))
                .map(Ok)
                .try_for_each_concurrent(LOOKUPS, |(stream, end)| self.announce(stream, end))
                .await?;
        }
        if self.transactions.announcements.receiver_count() > 0 {
            // Followers pace their reads, so waking them costs less than asking after each bulletin.
            // A sweep wakes them too: the end can dip for a moment, and one that read just then is behind.
            let may_have_grown = has_news || sweeps || {
                let end = self.transactions.store.feed_end().await?;
                std::mem::replace(feed_end, end) != end
            };
            if may_have_grown {
                self.transactions.announcements.send(());
            }
        }
        Ok(())
    }

    async fn announce(&self, stream: StreamId, end: u64) -> Result<(), Error> {
        let Some(known) = self.transactions.topics.end(&stream).filter(|known| *known < end) else {
            return Ok(());
        };
        if known > 0 && end - known <= SHARED_READ && stream.session_id().is_some() {
            let mut reader = Reader::new(Head::after(stream.clone(), known));
            // Subscribers meet any failure for themselves, when they read the rest.
            while let Ok(Some(record)) = reader.next(&*self.transactions.store).await {
                self.transactions.topics.publish(&stream, reader.head().position(), record.event);
                if reader.needs_page() {
                    break;
                }
            }
        }
        self.transactions.topics.skip_to(&stream, end);
        Ok(())
    }
}

/// Sets this node's time by the store's clock, if it has one.
pub(crate) async fn check_clock(transactions: &Transactions) -> Result<(), Error> {
    let (asked, before) = (Instant::now(), transactions.clock.now());
    let Some(theirs) = transactions.store.now().await? else { return Ok(()) };
    // Their clock was read at some point of the round trip.
    let took = i64::try_from(asked.elapsed().as_millis()).unwrap_or(i64::MAX);
    if !(-TOLERATED_SKEW_MS..=took.saturating_add(TOLERATED_SKEW_MS))
        .contains(&theirs.since(before))
    {
        transactions.clock.correct_to(theirs);
    }
    Ok(())
}
