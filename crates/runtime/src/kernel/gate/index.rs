//! How decisions are indexed.

use std::iter;

use macp_policy::gate::{Decision, person_key};
use macp_types::gate::{Answer, Facet, Status};

use crate::log::{IndexEntry, IndexUpdate, Level, Scope, Series};

const USUAL_ENTRIES: usize = 16;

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
        _ => IndexEntry::joined("decision-facet", &[facet.as_str(), ":", value]),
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

/// The scope that all decisions are in.
pub(crate) fn all() -> Scope {
    Scope::around(IndexEntry::new("decision-series", ""))
}

/// A facet's place in a decision's series. A resource has none, since each may be new. It is a scope
/// instead, as a session is.
pub(crate) fn level(facet: Facet) -> Option<Level> {
    match facet {
        Facet::Policy | Facet::Reason => Some(Level::First),
        Facet::Tenant | Facet::Tool => Some(Level::Second),
        Facet::Approver => Some(Level::Third),
        Facet::Requester => Some(Level::Fourth),
        Facet::Person => Some(Level::Fifth),
        _ => None,
    }
}

/// For a decision that has changed, or is new.
pub(super) fn update(before: Option<&Decision>, after: &Decision) -> IndexUpdate {
    let ((old, left), (new, joined)) = (before.map(entries).unzip(), entries(after));
    let mut update = IndexUpdate {
        began: after.terms().record.issued_utc.0,
        due: after.next_due(),
        series: (left.as_ref() != Some(&joined)).then_some(joined),
        ..IndexUpdate::default()
    };
    match old {
        Some(old) => update.replace(&old, &new),
        None => update.added = new,
    }
    update
}

/// All of a decision's entries, and its series.
fn entries(decision: &Decision) -> (Vec<IndexEntry>, Series) {
    let terms = decision.terms();
    let outcome = iter::once(status(decision.status()))
        .chain(decision.open_review().map(|_| in_review()))
        .chain(decision.was_reviewed().then(reviewed))
        .chain(decision.reader_roles().map(|name| role(name)))
        .chain(decision.addendum().would_be.as_ref().map(|answer| would_be(answer.decision)));
    let (mut shared, mut own) = (Vec::with_capacity(USUAL_ENTRIES), Vec::new());
    shared.extend(outcome.map(|entry| (Level::First, entry)));
    if let Some((_, digest)) = decision.version().filter(|_| decision.status() == Status::Pending) {
        shared.push((Level::First, pending_under(digest)));
        shared.push((Level::Fifth, pending_for(&terms.requester.person)));
    }
    own.extend(terms.session.as_ref().map(|binding| session(&binding.session_id)));
    for (kind, value) in decision.fixed_facets().chain(decision.later_facets()) {
        match level(kind) {
            Some(level) => shared.push((level, facet(kind, value))),
            None => own.push(facet(kind, value)),
        }
    }

    let series = Series::new(shared);
    let scopes = own.iter().copied().map(Scope::around).chain([all()]);
    let in_scopes = scopes.map(|scope| scope.entry(series.number));
    (series.entries.iter().chain(&own).copied().chain(in_scopes).collect(), series)
}
