//! Searching and reading all stored sessions, however long ago they ended.

use std::{num::NonZeroU32, sync::Arc};

use futures_util::{StreamExt, stream};
use macp_types::{
    Refusal, Timestamp,
    wire::{SessionMetadata, SessionState},
};
use prost::Message;

use super::{
    Engine,
    paging::{LOOKUPS, PAGE_BYTES, Paging},
    sessions::existing_id,
    transact::{Expect, reported},
};
use crate::{
    auth::Identity,
    kernel::{Plan, SessionEvent, labels},
    log::{Head, Record, StreamId},
    store::Search,
};

/// Which sessions to find. Each part that is set must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionQuery {
    pub state: Option<SessionState>,
    pub mode: Option<String>,
    /// The initiator, or one of the roster.
    pub participant: Option<String>,
    /// Started at this time or later.
    pub from: Option<Timestamp>,
    /// Started before this time.
    pub until: Option<Timestamp>,
    pub page_size: Option<NonZeroU32>,
    pub page_token: String,
}

impl Engine {
    /// A page of the sessions that the caller may list, the newest first, and the next page's token.
    pub async fn search_sessions(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        query: &SessionQuery,
    ) -> Result<(Vec<SessionMetadata>, String), Refusal> {
        let wanted = [
            query.state.map(labels::state),
            query.mode.as_deref().map(labels::mode),
            query.participant.as_deref().map(labels::party),
            (!caller.lists_all()).then(|| labels::party(caller.sender())),
        ];
        let mut all_of: Vec<_> = wanted.into_iter().flatten().map(|it| vec![it]).collect();
        if all_of.is_empty() {
            all_of.push(SessionState::ALL.map(labels::state).into());
        }
        let began = query.from.unwrap_or(Timestamp::MIN)..query.until.unwrap_or(Timestamp::MAX);
        let paging = Paging::new(query.page_size, &query.page_token)?;
        let found = self
            .store
            .search(Search { all_of, began, after: paging.after, limit: paging.size + 1 })
            .await?;

        let lookups = stream::iter(paging.candidates(&found)).map(|it| async move {
            let Some(id) = it.stream.session_id() else { return (Ok(None), it) };
            (self.listed(caller, &id).await, it)
        });
        let mut lookups = lookups.buffered(LOOKUPS);
        let (mut sessions, mut bytes, mut last) = (Vec::new(), 0, None);
        while bytes < PAGE_BYTES
            && let Some((metadata, place)) = lookups.next().await
        {
            last = Some(place);
            // Looking at a session can find it expired.
            let metadata =
                metadata?.filter(|it| query.state.is_none_or(|state| state == it.state()));
            sessions.extend(metadata.inspect(|it| bytes += it.encoded_len()));
        }
        Ok((sessions, Paging::token(last, &found)))
    }

    /// Shows `look` up to `count` records of a session, with their positions: the last ones, or those
    /// just before the position `before`.
    pub(crate) async fn session_records(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
        before: Option<u64>,
        count: u64,
        mut look: impl FnMut(u64, Record<SessionEvent>),
    ) -> Result<(), Refusal> {
        let (id, reader) = (existing_id(session_id)?, caller.clone());
        let end = self.transact(&id, Expect::Stored, move |loaded, _| {
            Plan::answer(loaded.readable_by(&reader).map(|_| loaded.head.position()))
        });
        let last = end.await?.min(before.map_or(u64::MAX, |it| it.saturating_sub(1)));
        let mut head = Head::after(StreamId::session(&id), last.saturating_sub(count));
        let _turn = self.long_loads.acquire().await;
        while head.position() < last {
            let page = self.store.read(head.stream(), head.position()).await?;
            let more = page.open(&mut head, |head, record| {
                if head.position() <= last {
                    look(head.position(), record);
                }
                Ok(())
            });
            if !more.map_err(reported)? {
                break;
            }
        }
        Ok(())
    }
}
