//! Keeping up with the other nodes on a shared store.
//!
//! Their news only says where to look. Whatever anyone here waits for is also looked at every
//! second, so lost news delays and never loses.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use macp_types::{Refusal, Timestamp, wire::WatchSignalsResponse};
use prost::Message;
use tokio::time::timeout;

use super::{Engine, deadlines::Health, paging::LOOKUPS};
use crate::{
    log::{Head, StreamId},
    store::Cursor,
};

const SWEEP: Duration = Duration::from_secs(1);
/// The feed can also move when an append that holds it back ends, which is no news.
const FEED_TICK: Duration = Duration::from_millis(200);
/// A smaller difference from the store's clock is left alone, so that time here does not jitter.
const TOLERATED_SKEW_MS: i64 = 100;
/// Up to this many new records are read once for all of a session's subscribers.
const SHARED_READ: u64 = 64;

impl Engine {
    pub(super) async fn follow_peers(&self) {
        if !self.store.is_shared() {
            return;
        }
        let (mut news, mut swept, mut feed_end) =
            (self.store.news().ready_chunks(64), Instant::now(), Cursor::default());
        let mut health = Health::new("other nodes' changes");
        loop {
            let mut changed = Vec::new();
            for it in timeout(FEED_TICK, news.next()).await.ok().flatten().into_iter().flatten() {
                changed.extend(it.changed);
                for signal in it
                    .signals
                    .iter()
                    .filter_map(|it| WatchSignalsResponse::decode(it.as_slice()).ok())
                {
                    self.signals.publish(signal);
                }
            }
            let sweeps = swept.elapsed() >= SWEEP;
            let outcome = self.look(changed, sweeps, &mut feed_end).await;
            if sweeps {
                swept = Instant::now();
                health.note(&outcome);
            }
        }
    }

    async fn look(
        &self,
        mut streams: Vec<StreamId>,
        sweeps: bool,
        feed_end: &mut Cursor,
    ) -> Result<(), Refusal> {
        if sweeps {
            self.check_clock().await?;
        }
        if sweeps
            || streams.iter().any(|it| it.session_id().is_none() && it.decision_id().is_none())
        {
            self.refresh_registries().await?;
        }
        streams = self.topics.listened((!sweeps).then_some(streams));
        if !streams.is_empty() {
            let ends = self.store.ends(&streams).await?;
            stream::iter(streams.into_iter().zip(ends))
                .map(Ok)
                .try_for_each_concurrent(LOOKUPS, |(stream, end)| self.announce(stream, end))
                .await?;
        }
        if !self.announcements.is_closed() {
            let end = self.store.feed_end().await?;
            // The end can dip for a moment, and a follower that read just then is behind.
            if std::mem::replace(feed_end, end) != end || sweeps {
                self.announcements.send_replace(());
            }
        }
        Ok(())
    }

    async fn announce(&self, stream: StreamId, end: u64) -> Result<(), Refusal> {
        let Some(known) = self.topics.end(&stream).filter(|known| *known < end) else {
            return Ok(());
        };
        if known > 0 && end - known <= SHARED_READ && stream.session_id().is_some() {
            let page = self.store.read(&stream, known).await?;
            // Subscribers find any damage for themselves, when they read the rest.
            let _ = page.open(&mut Head::after(stream.clone(), known), |head, record| {
                self.topics.publish(&stream, head.position(), record.event);
                Ok(())
            });
        }
        self.topics.skip_to(&stream, end);
        Ok(())
    }

    /// Sets this node's time by the store's clock, if it has one.
    pub(super) async fn check_clock(&self) -> Result<(), Refusal> {
        let (asked, before) = (Instant::now(), self.now());
        let Some(theirs) = self.store.now().await? else { return Ok(()) };
        // Their clock was read at some point of the round trip.
        let took = i64::try_from(asked.elapsed().as_millis()).unwrap_or(i64::MAX);
        if !(-TOLERATED_SKEW_MS..=took.saturating_add(TOLERATED_SKEW_MS))
            .contains(&theirs.since(before))
        {
            self.set_time(theirs);
        }
        Ok(())
    }

    pub(super) fn set_time(&self, now: Timestamp) {
        let skew = now.since(self.clock.now());
        if self.skew_ms.swap(skew, Ordering::Relaxed).abs_diff(skew) > 1000 {
            tracing::warn!(
                "this machine's clock differs from the database's by {} ms; the database's is used",
                -skew
            );
        }
    }
}
