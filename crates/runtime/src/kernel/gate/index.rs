//! How decisions are indexed.

use macp_policy::gate::{Decision, person_key};
use macp_types::gate::{Answer, Facet, Status};

use crate::log::{IndexEntry, IndexUpdate, Scope, Series};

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

/// The scope that all decisions are in.
pub(crate) fn all() -> Scope {
    Scope::around(IndexEntry::new("decision-series", ""))
}

/// Whether a facet's values are part of a decision's series. The others may be new each time, so each
/// of them is a scope, as a session is.
pub(crate) fn is_in_series(facet: Facet) -> bool {
    level(facet).is_some()
}

/// A facet's level in a [`Series`]. The outcome comes first.
fn level(facet: Facet) -> Option<usize> {
    match facet {
        Facet::Policy | Facet::Reason => Some(0),
        Facet::Tenant | Facet::Tool => Some(1),
        Facet::Approver => Some(2),
        Facet::Requester => Some(3),
        Facet::Person => Some(4),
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
    update.replace(&old.unwrap_or_default(), &new);
    update
}

/// All of a decision's entries, and its series.
fn entries(decision: &Decision) -> (Vec<IndexEntry>, Series) {
    let terms = decision.terms();
    let mut levels = <[Vec<_>; 5]>::default();
    let [outcome, .., person] = &mut levels;
    outcome.push(status(decision.status()));
    outcome.extend(decision.open_review().map(|_| in_review()));
    outcome.extend(decision.was_reviewed().then(reviewed));
    outcome.extend(decision.reader_roles().map(|name| role(name)));
    outcome.extend(decision.addendum().would_be.as_ref().map(|answer| would_be(answer.decision)));
    if let Some((_, digest)) = decision.version().filter(|_| decision.status() == Status::Pending) {
        outcome.push(pending_under(digest));
        person.push(pending_for(&terms.requester.person));
    }
    let mut own = Vec::from_iter(terms.session.as_ref().map(|bound| session(&bound.session_id)));
    for (kind, value) in decision.fixed_facets().chain(decision.later_facets()) {
        let list = level(kind).and_then(|level| levels.get_mut(level));
        list.unwrap_or(&mut own).push(facet(kind, value));
    }

    let series = Series::new(levels);
    let scopes = own.iter().copied().map(Scope::around).chain([all()]);
    let in_scopes = scopes.map(|scope| scope.entry(series.number));
    (series.entries.iter().chain(&own).copied().chain(in_scopes).collect(), series)
}
