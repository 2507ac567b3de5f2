//! How decisions are indexed.

use macp_policy::gate::Decision;
use macp_types::gate::Status;

use crate::store::{Index, Label};

pub(crate) fn status(status: Status) -> Label {
    Label::new("decision-status", status.as_str())
}

pub(crate) fn tenant(tenant: &str) -> Label {
    Label::new("decision-tenant", tenant)
}

pub(crate) fn requested_for(person: &str) -> Label {
    Label::new("decision-requester", person)
}

/// Holders of `role` read it.
pub(crate) fn role(role: &str) -> Label {
    Label::new("decision-role", role)
}

pub(crate) fn session(id: &str) -> Label {
    Label::new("decision-session", id)
}

pub(crate) fn in_review() -> Label {
    Label::new("decision-review", "open")
}

/// The index entry of a decision that has changed, or is new.
pub(super) fn index(before: Option<&Decision>, after: &Decision) -> Index {
    let changing = |it: &Decision| -> Vec<_> {
        [status(it.status())].into_iter().chain(it.open_review().map(|_| in_review())).collect()
    };
    let (terms, old, new) =
        (after.terms(), before.map(changing).unwrap_or_default(), changing(after));
    let mut added: Vec<_> = new.iter().filter(|it| !old.contains(it)).copied().collect();
    if before.is_none() {
        added.extend([tenant(&terms.action.tenant_ref), requested_for(&terms.requester.person)]);
        added.extend(terms.reader_roles.iter().map(|it| role(it)));
        added.extend(terms.session.as_ref().map(|it| session(&it.session_id)));
    }
    let removed = old.into_iter().filter(|it| !new.contains(it)).collect();
    Index {
        began: terms.record.issued_utc.0,
        due: after.next_due(),
        active_until: None,
        added,
        removed,
    }
}
