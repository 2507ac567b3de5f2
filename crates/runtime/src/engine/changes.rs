//! Telling a page that what it shows may have changed.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures_util::{Stream, StreamExt};
use macp_types::Refusal;

use super::{Engine, Feed, sessions::existing_id};
use crate::{auth::Identity, log::StreamId};

/// Changes that come faster than this are told as one.
const PACE: Duration = Duration::from_millis(400);

impl Engine {
    /// Ticks at once, and then after each change to a decision that the caller may read, to the
    /// gate's policies, or to the session, if one is named. Other decisions do not even show as a tick.
    pub(crate) async fn changes(
        self: Arc<Self>,
        caller: Arc<Identity>,
        session_id: Option<&str>,
    ) -> Result<impl Stream<Item = Result<(), Refusal>> + use<>, Refusal> {
        let mut session = None;
        if let Some(id) = session_id {
            self.read_session(&caller, id, |_| ()).await?;
            session = Some(self.topics.listen(&StreamId::session(&existing_id(id)?)));
        }
        let mut policies = Box::pin(self.gate.watch());
        Ok(try_stream! {
            policies.next().await;
            loop {
                let feed = Feed::after(&self, self.store.feed_end().await?);
                if let Some(listener) = &mut session {
                    listener.tail.mark_unchanged();
                }
                yield ();
                tokio::time::sleep(PACE).await;
                let in_session = async {
                    match &mut session {
                        Some(listener) => drop(listener.tail.changed().await),
                        None => std::future::pending().await,
                    }
                };
                let changed = tokio::select! {
                    () = in_session => Ok(()),
                    _ = policies.next() => Ok(()),
                    changed = self.readable_change(&caller, feed) => changed,
                };
                changed?;
            }
        })
    }

    async fn readable_change(&self, caller: &Identity, mut feed: Feed) -> Result<(), Refusal> {
        loop {
            for (stream, _) in feed.next(self).await? {
                if let Some(id) = stream.decision_id()
                    && self.decision(caller, id).await.is_ok()
                {
                    return Ok(());
                }
            }
        }
    }
}
