//! Listing and watching the sessions that a caller may see.

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::{Stream, StreamExt, stream};
use macp_types::{
    Refusal, SessionId,
    wire::{
        SessionLifecycleEvent, SessionMetadata, SessionState, session_lifecycle_event::EventType,
    },
};
use prost::Message;

use super::{
    Engine,
    feed::Feed,
    paging::{LOOKUPS, PAGE_BYTES},
    transact::{Expect, reported},
};
use crate::{
    auth::Identity,
    kernel::{Plan, SessionEvent, labels},
    log::{Damage, Head, StreamId},
    store::{Cursor, Held},
};

impl Engine {
    /// Live and lately ended sessions after `after`, by id; and the id to go on after, if more follow.
    pub async fn list_sessions(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        after: Option<&SessionId>,
        size: u32,
    ) -> Result<(Vec<SessionMetadata>, Option<SessionId>), Refusal> {
        let held = self.held(caller, after, size.saturating_add(1)).await?;
        let ids: Vec<_> = held.iter().take(size as usize).map(|(id, _)| id.clone()).collect();
        let lookups =
            stream::iter(ids).map(|id| async move { (self.listed(caller, &id).await, id) });
        let mut lookups = lookups.buffered(LOOKUPS);
        let (mut sessions, mut bytes, mut last) = (Vec::new(), 0, None);
        while bytes < PAGE_BYTES
            && let Some((metadata, id)) = lookups.next().await
        {
            last = Some(id);
            sessions.extend(metadata?.inspect(|it| bytes += it.encoded_len()));
        }
        Ok((sessions, last.filter(|last| held.last().is_some_and(|(id, _)| id != last))))
    }

    /// One `CREATED` for each session that would be listed, then every change of state.
    pub async fn watch_sessions(
        self: Arc<Self>,
        caller: Arc<Identity>,
    ) -> Result<impl Stream<Item = Result<SessionLifecycleEvent, Refusal>>, Refusal> {
        let start = self.store.feed_end().await?;
        let mut feed = Feed::after(&self, start);
        let event = |kind: EventType, observed_at_unix_ms, session| SessionLifecycleEvent {
            event_type: kind.into(),
            session: Some(session),
            observed_at_unix_ms,
        };
        Ok(try_stream! {
            let mut after = None;
            loop {
                let held = self.held(&caller, after.as_ref(), 256).await?;
                let Some((last, _)) = held.last() else { break };
                after = Some(last.clone());
                // The feed tells of those that began since.
                for (id, _) in held.into_iter().filter(|(_, began)| *began <= start) {
                    if let Some(session) = self.listed(&caller, &id).await? {
                        yield event(EventType::Created, session.started_at_unix_ms, session);
                    }
                }
            }
            loop {
                for (stream, sealed) in feed.next(&self).await? {
                    let Some(id) = stream.session_id() else { continue };
                    if let Some(session) = self.listed(&caller, &id).await? {
                        let record = Head::after(stream, sealed.position.saturating_sub(1)).open(&sealed);
                        let record = record.map_err(reported)?;
                        yield event(event_type(&record.event), record.at.0, session);
                    }
                }
            }
        })
    }

    async fn held(
        &self,
        caller: &Identity,
        after: Option<&SessionId>,
        limit: u32,
    ) -> Result<Vec<(SessionId, Cursor)>, Refusal> {
        let held = self.store.held(Held {
            since: self.now().plus(-self.listed_ms),
            label: (!caller.lists_all()).then(|| labels::party(caller.sender())),
            after: after.map_or_else(|| StreamId::new(StreamId::SESSION_PREFIX), StreamId::session),
            limit,
        });
        Ok(held
            .await?
            .into_iter()
            .filter_map(|(stream, began)| Some((stream.session_id()?, began)))
            .collect())
    }

    /// A session as lists show it to `caller`, if they do. A damaged one must not hide the others.
    pub(super) async fn listed(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        id: &SessionId,
    ) -> Result<Option<SessionMetadata>, Refusal> {
        let caller = caller.clone();
        let found = self.transact(id, Expect::Stored, move |loaded, _| {
            let shown = loaded
                .session
                .as_ref()
                .filter(|it| caller.lists_all() || caller.may_read(it.parties()));
            Plan::answer(Ok(shown.map(crate::kernel::Session::metadata)))
        });
        found
            .await
            .or_else(|refusal| if Damage::is_cause_of(&refusal) { Ok(None) } else { Err(refusal) })
    }
}

fn event_type(event: &SessionEvent) -> EventType {
    match (event, event.state()) {
        (SessionEvent::Started(_), _) => EventType::Created,
        (_, SessionState::Open) => EventType::Resumed,
        (_, SessionState::Suspended) => EventType::Suspended,
        (_, SessionState::Resolved) => EventType::Resolved,
        (_, SessionState::Expired) => EventType::Expired,
        (_, SessionState::Cancelled) => EventType::Cancelled,
        (_, SessionState::Unspecified) => EventType::Unspecified,
    }
}
