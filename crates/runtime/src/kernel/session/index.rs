//! How sessions are indexed.

use std::collections::BTreeSet;

use macp_types::{
    Timestamp,
    gate::PolicyScope,
    wire::{SessionStartPayload, SessionState, decode_payload},
};

use super::Session;
use crate::{
    kernel::{Effects, SessionEvent},
    log::{IndexEntry, IndexUpdate, Record},
};

/// `agent` started the session, or is on its roster.
pub(crate) fn party(agent: &str) -> IndexEntry {
    IndexEntry::new("party", agent)
}

/// An agent has sent an envelope for `name`.
pub(crate) fn person(name: &str) -> IndexEntry {
    IndexEntry::new("session-person", name)
}

pub(crate) fn mode(name: &str) -> IndexEntry {
    IndexEntry::new("mode", name)
}

pub(crate) fn state(state: SessionState) -> IndexEntry {
    IndexEntry::new("state", state.word())
}

/// `agent` started the session, and it has not ended.
pub(crate) fn opened_by(agent: &str) -> IndexEntry {
    IndexEntry::new("opened-by", agent)
}

/// It is the first tenant of the credential that started the session. One is enough to find it by,
/// since a confined observer needs them all.
pub(crate) fn tenant(tenant: &str) -> IndexEntry {
    IndexEntry::new("session-tenant", tenant)
}

pub(super) fn effects(session: Option<&Session>, records: &[Record<SessionEvent>]) -> Effects {
    let before = session.map(Session::lifecycle).unwrap_or_default();
    let began = session.map(|session| session.started_at).unwrap_or_default();
    let mut update = IndexUpdate { began, ..IndexUpdate::default() };
    let mut initiator = session.map_or("", |session| session.parties.initiator());
    let (mut after, mut replaces_history, mut persons) = (before, false, BTreeSet::new());
    for record in records {
        let author = record.actor.as_ref().filter(|_| record.event.envelope().is_some());
        persons.extend(
            author.filter(|actor| actor.person != actor.sender).map(|actor| &*actor.person),
        );
        after.apply(record);
        update.active_until =
            Some(if after.state().is_final() { record.at } else { Timestamp::MAX });
        if let SessionEvent::Started(started) = &record.event {
            let start: SessionStartPayload =
                decode_payload(&started.envelope.payload).unwrap_or_default();
            (update.began, initiator) = (record.at, &started.envelope.sender);
            update.added =
                lasting(initiator, &start.participants, &started.mode.mode, &started.tenants);
        } else if let SessionEvent::Discarded(summary) = &record.event {
            (replaces_history, update.active_until) = (true, None);
            // When the index is rebuilt, the summary is all that is left to go by.
            if session.is_none() {
                let kept = &summary.metadata;
                persons.extend(summary.persons.iter().map(String::as_str));
                update.began = Timestamp(kept.started_at_unix_ms);
                update.added =
                    lasting(&kept.initiator, &kept.participants, &kept.mode, &summary.tenants);
            }
        }
    }
    update.due = after.next_due();
    persons.retain(|name| session.is_none_or(|session| !session.persons.contains(*name)));
    update.added.extend(persons.iter().map(|name| person(name)));

    let changes_state = after.state() != before.state();
    if changes_state {
        let of = |now: SessionState| -> Vec<_> {
            [state(now)]
                .into_iter()
                .chain((!now.is_final()).then(|| opened_by(initiator)))
                .collect()
        };
        update
            .replace(&session.map(|_| of(before.state())).unwrap_or_default(), &of(after.state()));
    }
    let differs =
        changes_state || replaces_history || !persons.is_empty() || update.due != before.next_due();
    Effects {
        index: differs.then_some(update),
        // The audit tree takes each head that a session has from its end on.
        announced: changes_state || after.state().is_final(),
        erases_attachment: false,
        replaces_history,
        valid_until: None,
    }
}

/// The entries that a session keeps for as long as it is stored.
fn lasting(
    initiator: &str,
    roster: &[String],
    mode_name: &str,
    tenants: &[String],
) -> Vec<IndexEntry> {
    let others = roster.iter().filter(|member| *member != initiator).map(|member| party(member));
    let own = [party(initiator), mode(mode_name)];
    // Whoever may read what `*` began sees all sessions, and needs no entry to find it.
    let first = tenants.first().filter(|first| *first != PolicyScope::ANY);
    others.chain(own).chain(first.map(|first| tenant(first))).collect()
}
