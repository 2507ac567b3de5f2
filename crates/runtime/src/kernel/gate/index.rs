//! How decisions are indexed.

use macp_policy::gate::{Decision, person_key};
use macp_types::gate::{Answer, Facet, Status};

use crate::log::{IndexEntry, IndexUpdate};

pub(crate) fn status(status: Status) -> IndexEntry {
    IndexEntry::new("decision-status", status.as_str())
}

/// An open decision has one of these.
pub(crate) fn open() -> Vec<IndexEntry> {
    Status::ALL.iter().copied().filter(|status| status.is_open()).map(status).collect()
}

pub(crate) fn facet(facet: Facet, value: &str) -> IndexEntry {
    match facet {
        Facet::Tenant => IndexEntry::new("decision-tenant", value),
        Facet::Person => IndexEntry::new("decision-requester", value),
        _ => IndexEntry::new("decision-facet", &[facet.as_str(), value].join(":")),
    }
}

/// Holders of `role` read it.
pub(crate) fn role(role: &str) -> IndexEntry {
    IndexEntry::new("decision-role", role)
}

pub(crate) fn session(id: &str) -> IndexEntry {
    IndexEntry::new("decision-session", id)
}

/// A policy that only observes would have answered so.
pub(crate) fn would_be(answer: Answer) -> IndexEntry {
    IndexEntry::new("decision-would-be", answer.as_str())
}

pub(crate) fn in_review() -> IndexEntry {
    IndexEntry::new("decision-review", "open")
}

pub(crate) fn reviewed() -> IndexEntry {
    IndexEntry::new("decision-review", "closed")
}

/// It is pending and not superseded, and counts towards the limit of the person behind its requester.
pub(crate) fn pending_for(person: &str) -> IndexEntry {
    IndexEntry::new("decision-pending-for", &person_key(person))
}

/// It is pending under the policy version with this digest. Searching by the active versions passes
/// over superseded decisions without reading them.
pub(crate) fn pending_under(digest: &str) -> IndexEntry {
    IndexEntry::new("decision-pending-under", digest)
}

/// For a decision that has changed, or is new.
pub(super) fn update(before: Option<&Decision>, after: &Decision) -> IndexUpdate {
    let terms = after.terms();
    let changing = |decision: &Decision| {
        let mut entries = vec![status(decision.status())];
        entries.extend(decision.open_review().map(|_| in_review()));
        entries.extend(decision.was_reviewed().then(reviewed));
        entries.extend(decision.later_facets().map(|(kind, value)| facet(kind, value)));
        entries.extend(decision.reader_roles().map(|name| role(name)));
        entries
            .extend(decision.addendum().would_be.as_ref().map(|answer| would_be(answer.decision)));
        if let Some((_, digest)) =
            decision.version().filter(|_| decision.status() == Status::Pending)
        {
            entries.extend([pending_for(&terms.requester.person), pending_under(digest)]);
        }
        entries
    };
    let began = terms.record.issued_utc.0;
    let mut update = IndexUpdate { began, due: after.next_due(), ..IndexUpdate::default() };
    update.replace(&before.map(changing).unwrap_or_default(), &changing(after));
    if before.is_none() {
        let added = &mut update.added;
        added.extend(after.fixed_facets().map(|(kind, value)| facet(kind, value)));
        added.extend(terms.session.as_ref().map(|binding| session(&binding.session_id)));
    }
    update
}
