//! A decision in a list.

use std::collections::{HashMap, hash_map::Entry};

use macp_policy::gate::open_review;
use macp_types::{
    Timestamp,
    gate::{Contract, DecisionRecord, GateCode, GateError, PolicyDocument, View},
};

use super::visit::Visitor;
use crate::wording::{self, Fact};

/// Less time than this is shown as pressing.
const PRESSING_MS: i64 = 5 * 60_000;

pub(super) struct Row {
    pub(super) view: View,
    pub(super) parameters: Vec<Fact>,
    /// The time that matters most about it, in words.
    pub(super) timing: String,
    pub(super) is_pressing: bool,
}

/// Which time a list is about.
pub(super) type Timing = fn(&View, Timestamp) -> (String, bool);

pub(super) async fn rows(
    visitor: &Visitor,
    views: Vec<View>,
    timing: Timing,
) -> Result<Vec<Row>, GateError> {
    let (mut policies, mut rows, now) = (HashMap::new(), Vec::new(), visitor.engine().now());
    for view in views {
        let policy = match policies
            .entry((view.record.policy_id.clone(), view.record.policy_version.clone()))
        {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(policy_of(visitor, &view.record).await?),
        };
        let (timing, is_pressing) = timing(&view, now);
        rows.push(Row {
            parameters: wording::gist(&view, policy.as_ref()),
            view,
            timing,
            is_pressing,
        });
    }
    Ok(rows)
}

/// The version that made a decision, if one did.
pub(super) async fn policy_of(
    visitor: &Visitor,
    record: &DecisionRecord,
) -> Result<Option<PolicyDocument>, GateError> {
    match visitor
        .engine()
        .policies
        .get(&visitor.identity, &record.policy_id, Some(&record.policy_version))
        .await
    {
        Err(error) if error.code == GateCode::NotFound => Ok(None),
        policy => {
            Ok(policy?.document.and_then(|document| PolicyDocument::from_checked(&document).ok()))
        }
    }
}

pub(super) fn of_decision(view: &View, now: Timestamp) -> (String, bool) {
    match wording::time_left(view, now) {
        Some(left) => (
            format!("{left} left"),
            wording::closes(view).is_some_and(|end| end.since(now) < PRESSING_MS),
        ),
        None => (wording::moment(view.record.issued_utc.0), false),
    }
}

pub(super) fn of_review(view: &View, now: Timestamp) -> (String, bool) {
    let closed = || {
        let deed = view.reviews.last()?.closed.as_ref()?;
        Some(format!("closed {}", wording::moment(deed.utc.0)))
    };
    let is_overdue = open_review(&view.reviews).is_some_and(|review| review.overdue);
    (wording::review_due(view, now).or_else(closed).unwrap_or_default(), is_overdue)
}
