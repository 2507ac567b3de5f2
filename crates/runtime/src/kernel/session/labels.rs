//! How sessions are indexed.

use macp_types::{
    Timestamp,
    wire::{SessionStartPayload, SessionState, decode_payload},
};

use super::Session;
use crate::{
    kernel::SessionEvent,
    log::Record,
    store::{Index, Label},
};

/// `agent` started the session, or is on its roster.
pub(crate) fn party(agent: &str) -> Label {
    Label::new("party", agent)
}

pub(crate) fn mode(name: &str) -> Label {
    Label::new("mode", name)
}

pub(crate) fn state(state: SessionState) -> Label {
    Label::new("state", state.word())
}

/// `agent` started the session, and it is open.
pub(crate) fn opened_by(agent: &str) -> Label {
    Label::new("opened-by", agent)
}

/// What some records do to the way that a session is found.
pub(crate) struct Reindexing {
    /// The new entry, if it differs.
    pub(crate) index: Option<Index>,
    pub(crate) changes_state: bool,
}

impl Session {
    pub(crate) fn reindexing(
        session: Option<&Self>,
        records: &[Record<SessionEvent>],
    ) -> Reindexing {
        let before = session.map(Self::lifecycle).unwrap_or_default();
        let mut index = Index {
            began: session.map(|it| it.started_at).unwrap_or_default(),
            ..Index::default()
        };
        let mut initiator = session.map_or("", |it| it.parties.initiator());
        let mut after = before;
        let mut discarded = false;
        for record in records {
            after.apply(record);
            index.active_until =
                Some(if after.state().is_final() { record.at } else { Timestamp::MAX });
            discarded |= matches!(record.event, SessionEvent::Discarded(_));
            if let SessionEvent::Started(started) = &record.event {
                let start = decode_payload::<SessionStartPayload>(&started.envelope.payload)
                    .unwrap_or_default();
                (index.began, initiator) = (record.at, &started.envelope.sender);
                let others =
                    start.participants.iter().filter(|it| *it != initiator).map(|it| party(it));
                index.added.extend(others.chain([party(initiator), mode(&started.mode.mode)]));
            }
        }
        index.due = after.next_due();
        index.active_until = index.active_until.filter(|_| !discarded);

        let moved = after.state() != before.state();
        if moved {
            let of = |it| {
                [state(it)]
                    .into_iter()
                    .chain((it == SessionState::Open).then(|| opened_by(initiator)))
            };
            index.added.extend(of(after.state()));
            index.removed.extend(session.into_iter().flat_map(|_| of(before.state())));
        }
        let differs = moved || discarded || index.due != before.next_due();
        Reindexing { index: differs.then_some(index), changes_state: moved }
    }
}
