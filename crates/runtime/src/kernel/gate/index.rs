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

/// What a series has if it has both values. Two long lists of series can take turns many times and
/// never meet, while a pair's list has only those that do. The first level needs no pairs, since it
/// has few values and the lists are sorted by it.
pub(crate) fn pair(a: (Facet, IndexEntry), b: (Facet, IndexEntry)) -> Option<IndexEntry> {
    let is_paired = a.0 != b.0 && [a.0, b.0].into_iter().all(|it| level(it) > Some(Level::First));
    is_paired.then(|| a.1.with(b.1))
}

pub(crate) fn pairs(values: &[(Facet, IndexEntry)]) -> impl Iterator<Item = IndexEntry> {
    let each = values.iter().enumerate();
    each.flat_map(|(before, a)| values.iter().take(before).filter_map(|b| pair(*a, *b)))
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
    let facets = decision.fixed_facets().chain(decision.later_facets());
    let values: Vec<_> = facets.map(|(kind, value)| (kind, facet(kind, value))).collect();
    for &(kind, entry) in &values {
        match level(kind) {
            Some(level) => shared.push((level, entry)),
            None => own.push(entry),
        }
    }

    let mut series = Series::new(shared);
    let scopes = own.iter().copied().map(Scope::around).chain([all()]);
    let in_scopes = scopes.map(|scope| scope.entry(series.number));
    let entries = series.entries.iter().chain(&own).copied().chain(in_scopes).collect();
    series.entries.extend(pairs(&values));
    (entries, series)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores hold these entries.
    #[test]
    fn values_of_different_facets_past_the_first_level_are_paired_in_either_order() {
        use Facet::*;

        let mut values =
            [(Reason, 1), (Resource, 2), (Approver, 4), (Approver, 8), (Tool, i64::MAX)]
                .map(|(facet, hash)| (facet, IndexEntry(hash)));
        let sums = [i64::MIN + 3, i64::MIN + 7].map(IndexEntry);
        assert!(pairs(&values).eq(sums));
        values.reverse();
        assert!(pairs(&values).eq(sums.into_iter().rev()));
    }
}
