//! Telling a page that what it shows may have changed.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures_util::{Stream, StreamExt};
use macp_policy::gate::PolicySet;
use macp_types::Refusal;

use super::{gate::Decisions, sessions::existing_id};
use crate::{auth::Identity, log::StreamId, transaction::FeedFollower};

/// Changes that come faster than this are told as one.
const PACE: Duration = Duration::from_millis(400);

/// Ticks at once, and then after each change to a decision that the caller may read, to the
/// gate's policies, or to the session, if one is named. Other decisions do not even show as a tick.
pub(crate) async fn changes(
    decisions: Arc<Decisions>,
    caller: Arc<Identity>,
    session_id: Option<&str>,
) -> Result<impl Stream<Item = Result<(), Refusal>> + use<>, Refusal> {
    let mut session = None;
    if let Some(id) = session_id {
        decisions.sessions.read(&caller, id, |_| ()).await?;
        session = Some(decisions.transactions.topics.listen(&StreamId::session(&existing_id(id)?)));
    }
    let mut policies = Box::pin(decisions.transactions.watch::<PolicySet>());
    Ok(try_stream! {
        policies.next().await;
        loop {
            let feed = FeedFollower::after(&decisions.transactions, decisions.transactions.store.feed_end().await?);
            if let Some(listener) = &mut session {
                listener.tail.mark_unchanged();
            }
            yield ();
            tokio::time::sleep(PACE).await;
            let in_session = async {
                match &mut session {
                    Some(listener) => listener.tail.changed().await,
                    None => std::future::pending().await,
                }
            };
            let changed = tokio::select! {
                _ = in_session => Ok(()),
                _ = policies.next() => Ok(()),
                changed = readable_change(&decisions, &caller, feed) => changed,
            };
            changed?;
        }
    })
}

async fn readable_change(
    decisions: &Decisions,
    caller: &Identity,
    mut feed: FeedFollower,
) -> Result<(), Refusal> {
    loop {
        for announced in feed.next().await? {
            if let Some(id) = announced.stream.decision_id()
                && decisions.view(caller, id).await.is_ok()
            {
                return Ok(());
            }
        }
    }
}
