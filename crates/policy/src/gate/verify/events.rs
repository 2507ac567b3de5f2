//! Checks the events that need no policy, against the decision before them.

use super::require;
use crate::gate::{
    Caller, Change, Command, Context, Decision, Edition, Entry, FoldError, Halts, NoKey,
};
use macp_types::gate::{Actor, Ballot, DecisionEvent, Finding, PolicyScope, Review, Status};
use std::collections::BTreeSet;

/// Checks an event against the decision before it.
pub(super) fn follows(decision: &Decision, entry: &Entry) -> Result<(), String> {
    let ballot = |reason: &str| Ballot {
        action_digest: decision.terms().action_digest.clone(),
        reason: reason.to_owned(),
    };
    let (command, roles) = match &entry.event {
        DecisionEvent::Approved { roles, reason, .. } => (Command::Approve(ballot(reason)), roles),
        DecisionEvent::Rejected { roles, reason } => (Command::Reject(ballot(reason)), roles),
        DecisionEvent::Superseded => {
            return require(decision.status().is_open(), "supersedes a decision that was not open");
        }
        DecisionEvent::Reminded => {
            let is_due = decision.due(entry.at) == Some(DecisionEvent::Reminded);
            return require(is_due, "is a reminder that was not due");
        }
        DecisionEvent::Claimed { .. } => {
            return decision
                .check_claimable()
                .map_err(|error| format!("was not permitted: {}", error.message));
        }
        DecisionEvent::Continued { round } => {
            let by = entry.actor.as_ref().ok_or("has no author")?;
            return decision
                .check_round(*round, by)
                .map_err(|error| format!("was not permitted: {}", error.message));
        }
        DecisionEvent::Forgotten { .. } => {
            let is_closed = !decision.status().is_open() && decision.forgotten().is_none();
            return require(
                is_closed,
                "forgets a decision that was open, or was forgotten already",
            );
        }
        DecisionEvent::Cancelled { .. } => {
            return require(decision.status().is_open(), "cancels a decision that was not open");
        }
        DecisionEvent::Expired => {
            return require(
                decision.due(entry.at) == Some(DecisionEvent::Expired),
                "is an expiry that was not due",
            );
        }
        DecisionEvent::Outcome { .. } => {
            return require(
                decision.status() == Status::Redeemed
                    && !entry.actor.as_ref().is_some_and(|by| decision.is_claimed_by_another(by)),
                "is the outcome of what was not redeemed, or of what another had claimed",
            );
        }
        DecisionEvent::Overridden { .. } => return Err("is a second override".into()),
        DecisionEvent::ReviewOpened { .. } => {
            return require(decision.open_review().is_none(), "opens a review while one is open");
        }
        DecisionEvent::ReviewOverdue => {
            let is_late = |review: &Review| !review.overdue && review.due_utc.0 <= entry.at;
            return require(decision.open_review().is_some_and(is_late), "is about no late review");
        }
        // The event does not say which role its author held, so any reviewer's will do.
        DecisionEvent::ReviewClosed { finding } => (
            Command::CloseReview(Finding { finding: finding.clone() }),
            &decision.terms().reviewer_roles,
        ),
        // It changes nothing, and what was refused is not kept.
        DecisionEvent::Refused { .. } => return Ok(()),
        DecisionEvent::Decided(_) | DecisionEvent::Addendum(_) => {
            return Err(FoldError::OutOfPlace.to_string());
        }
        _ => return Err(FoldError::UnknownEvent.to_string()),
    };
    let change =
        judged(decision, &command, entry, entry.actor.as_ref().ok_or("has no author")?, roles)?;
    require(
        change == Change::Record(entry.event.clone()),
        "does not fill the seats that it claims to",
    )
}

pub(super) fn judged(
    decision: &Decision,
    command: &Command,
    entry: &Entry,
    actor: &Actor,
    roles: &[String],
) -> Result<Change, String> {
    let caller = Caller {
        actor,
        roles,
        tenants: &[PolicyScope::ANY.to_owned()],
        is_executor: false,
        is_observer: true,
    };
    let context = Context {
        now: entry.at,
        caller,
        superseded: decision.is_recorded_as_superseded(),
        halts: &Halts::default(),
        participants: &BTreeSet::new(),
        session_has_ended: false,
        edition: Edition::of(decision.terms()).0,
        key: &NoKey,
    };
    decision
        .judge(command, context)
        .map_err(|error| format!("should have been refused: {}", error.message))
}
