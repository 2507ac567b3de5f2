//! Listing, searching and watching the sessions that a caller may see.

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::{Stream, StreamExt, stream};
use macp_types::{
    Refusal, SessionId, Timestamp,
    wire::{
        SessionLifecycleEvent, SessionMetadata, SessionState, session_lifecycle_event::EventType,
    },
};
use prost::Message;

use super::Sessions;
use crate::{
    auth::Identity,
    kernel::{Session, SessionEvent, index},
    log::{Head, IndexEntry, StreamId, Unreadable},
    query::SessionQuery,
    service::paging::{LOOKUPS, PAGE_BYTES, Paging},
    store::{ActiveQuery, Announced, Cursor, Search},
    transaction::{Error, FeedFollower, unless_unreadable},
};

pub(crate) struct SessionListing {
    pub(crate) sessions: Arc<Sessions>,
    /// How long a session stays in lists after it ends.
    pub(crate) listed_ms: i64,
}

pub(crate) struct Listed {
    pub(crate) session: SessionMetadata,
    pub(crate) intent: String,
}

impl SessionListing {
    /// Live and lately ended sessions after `after`, by id; and the id to go on after, if more follow.
    pub(crate) async fn list(
        &self,
        caller: &Identity,
        after: Option<&SessionId>,
        size: u32,
    ) -> Result<(Vec<SessionMetadata>, Option<SessionId>), Refusal> {
        let active = self.active(caller, after, size.saturating_add(1)).await?;
        let ids: Vec<_> = active.into_iter().map(|(id, _)| id).collect();
        let (sessions, read) = self.page(caller, &ids, size, None).await?;
        let last = read.checked_sub(1).filter(|_| read < ids.len()).and_then(|last| ids.get(last));
        Ok((sessions.into_iter().map(|listed| listed.session).collect(), last.cloned()))
    }

    /// A page of all stored sessions, the newest first, and the next page's token.
    pub(crate) async fn search(
        &self,
        caller: &Identity,
        query: &SessionQuery,
    ) -> Result<(Vec<SessionMetadata>, String), Refusal> {
        let (found, token) = self.search_with_intents(caller, query).await?;
        Ok((found.into_iter().map(|listed| listed.session).collect(), token))
    }

    pub(crate) async fn search_with_intents(
        &self,
        caller: &Identity,
        query: &SessionQuery,
    ) -> Result<(Vec<Listed>, String), Refusal> {
        let wanted = [
            query.state.map(index::state),
            query.mode.as_deref().map(index::mode),
            query.participant.as_deref().map(index::party),
        ];
        let wanted = wanted.into_iter().flatten().map(|entry| vec![entry]);
        let mut all_of: Vec<_> = wanted.chain(visible_to(caller)).collect();
        all_of.extend(
            query.person.as_ref().map(|name| vec![index::person(name), index::party(name)]),
        );
        if all_of.is_empty() {
            all_of.push(SessionState::ALL.map(index::state).into());
        }
        let began = query.from.unwrap_or(Timestamp::MIN)..query.until.unwrap_or(Timestamp::MAX);
        let Paging { size, after } = Paging::new(query.page_size, &query.page_token)?;
        let search = Search { all_of, began, after, limit: size + 1, series: None };
        let hits = self.sessions.transactions.store.search(search).await?;
        let (hits, ids): (Vec<_>, Vec<_>) =
            hits.into_iter().filter_map(|hit| hit.stream.session_id().map(|id| (hit, id))).unzip();
        let (sessions, read) = self.page(caller, &ids, size, query.state).await?;
        Ok((sessions, Paging::token(&hits, read)))
    }

    /// One `CREATED` for each session that would be listed, then every change of state.
    pub(crate) async fn watch(
        self: Arc<Self>,
        caller: Arc<Identity>,
    ) -> Result<impl Stream<Item = Result<SessionLifecycleEvent, Refusal>>, Refusal> {
        let transactions = &self.sessions.transactions;
        let start = transactions.store.feed_end().await?;
        let mut feed = FeedFollower::after(transactions, start);
        let event = |kind: EventType, observed_at_unix_ms, session| SessionLifecycleEvent {
            event_type: kind.into(),
            session: Some(session),
            observed_at_unix_ms,
        };
        Ok(try_stream! {
            let mut after = None;
            loop {
                let active = self.active(&caller, after.as_ref(), 256).await?;
                let Some((last, _)) = active.last() else { break };
                after = Some(last.clone());
                // The feed tells of those that began since.
                for (id, _) in active.into_iter().filter(|(_, began)| *began <= start) {
                    if let Some(Listed { session, .. }) = self.listed(&caller, &id).await? {
                        yield event(EventType::Created, session.started_at_unix_ms, session);
                    }
                }
            }
            loop {
                // Only this much of each record is kept, since the watcher may stop reading.
                let changes: Vec<_> = feed.next().await?.iter().filter_map(change).collect();
                for (id, change) in changes {
                    if let Some(Listed { session, .. }) = self.listed(&caller, &id).await? {
                        let (kind, at) = change.map_err(Error::from)?;
                        yield event(kind, at.0, session);
                    }
                }
            }
        })
    }

    /// Reads up to `size` of `ids`, until a page is full. It also says how many it read.
    async fn page(
        &self,
        caller: &Identity,
        ids: &[SessionId],
        size: u32,
        state: Option<SessionState>,
    ) -> Result<(Vec<Listed>, usize), Refusal> {
        let lookups: Vec<_> =
            ids.iter().take(size as usize).map(|id| self.listed(caller, id)).collect();
        let mut lookups = stream::iter(lookups).buffered(LOOKUPS);
        let (mut sessions, mut bytes, mut read) = (Vec::new(), 0, 0);
        while bytes < PAGE_BYTES
            && let Some(listed) = lookups.next().await
        {
            read += 1;
            // Looking at a session can find it expired.
            let listed = listed?.filter(|it| state.is_none_or(|state| state == it.session.state()));
            sessions.extend(listed.inspect(|it| bytes += it.session.encoded_len()));
        }
        Ok((sessions, read))
    }

    async fn active(
        &self,
        caller: &Identity,
        after: Option<&SessionId>,
        limit: u32,
    ) -> Result<Vec<(SessionId, Cursor)>, Refusal> {
        let transactions = &self.sessions.transactions;
        let since = transactions.clock.now().plus(-self.listed_ms);
        let after =
            after.map_or_else(|| StreamId::new(StreamId::SESSION_PREFIX), StreamId::session);
        let entries =
            visible_to(caller).map_or(vec![None], |any| any.into_iter().map(Some).collect());
        let mut active = Vec::new();
        for entry in entries {
            let query = ActiveQuery { since, entry, after: after.clone(), limit };
            active.extend(transactions.store.active(query).await?);
            active.sort();
            active.dedup();
            active.truncate(limit as usize);
        }
        Ok(active
            .into_iter()
            .filter_map(|(stream, began)| Some((stream.session_id()?, began)))
            .collect())
    }

    /// A session as lists show it to `caller`, if they do.
    pub(crate) async fn listed(
        &self,
        caller: &Identity,
        id: &SessionId,
    ) -> Result<Option<Listed>, Error> {
        let admit = |session: &Session| {
            if caller.lists_all() { Ok(()) } else { caller.check_reads(session) }
        };
        let listed = |session: &Session| Listed {
            session: session.metadata(),
            intent: session.intent().to_owned(),
        };
        match self.sessions.look(id, &admit, &|read| read.state().map(listed)).await {
            Err(Error::Refused(refusal)) if refusal.code == macp_types::ErrorCode::Forbidden => {
                Ok(None)
            }
            listed => unless_unreadable(listed),
        }
    }
}

/// The index entries of which a session must have one, unless the caller sees all sessions.
fn visible_to(caller: &Identity) -> Option<Vec<IndexEntry>> {
    let observed = caller.grants.tenants.iter().filter(|_| caller.grants.is_observer);
    let entries =
        observed.map(|tenant| index::tenant(tenant)).chain([index::party(caller.sender())]);
    (!caller.lists_all()).then(|| entries.collect())
}

type Change = Result<(EventType, Timestamp), Unreadable>;

/// The change of state that a record of the feed makes, if it is a session's and makes one.
fn change(announced: &Announced) -> Option<(SessionId, Change)> {
    let Announced { stream, record, .. } = announced;
    let id = stream.session_id()?;
    match Head::open_alone::<SessionEvent>(stream, record) {
        Ok(record) if record.event.follows_the_end() => None,
        opened => Some((id, opened.map(|record| (event_type(&record.event), record.at)))),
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
