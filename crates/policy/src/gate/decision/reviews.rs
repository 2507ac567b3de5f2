//! Opening and closing reviews.

use super::{Change, Context, Decision};
use crate::gate::Edition;
use macp_types::{
    Timestamp,
    gate::{DecisionEvent, DecisionRecord, Deed, Finding, GateError, Remark, Review, Utc},
    gate_ensure,
};

/// It bounds a decision's history, which is read whole for each request.
const MAX_REVIEWS: usize = 16;

impl Decision {
    pub(super) fn review(&self, remark: &Remark, now: Timestamp) -> Result<Change, GateError> {
        let record = &self.terms.record;
        gate_ensure!(record.review_path.available, Forbidden, "the policy has no review path");
        if self.open_review().is_some() {
            return Ok(Change::None);
        }
        gate_ensure!(
            self.reviews.len() < MAX_REVIEWS,
            DecisionClosed,
            "the decision has had its {MAX_REVIEWS} reviews"
        );
        Ok(Change::Record(opening(&new_review(record, &remark.reason, now))))
    }

    pub(super) fn close_review(
        &self,
        finding: &Finding,
        context: Context<'_>,
    ) -> Result<DecisionEvent, GateError> {
        let (caller, roles) = (context.caller, &self.terms.reviewer_roles);
        gate_ensure!(
            !caller.roles_among(roles).is_empty(),
            Forbidden,
            "closing a review takes one of the roles {}",
            roles.join(", ")
        );
        self.check_reviewer(context)?;
        gate_ensure!(self.open_review().is_some(), DecisionClosed, "no review is open");
        Ok(DecisionEvent::ReviewClosed { finding: finding.finding.clone() })
    }

    /// Nobody reviews an override that they made or gained by, or a request that they may not approve.
    fn check_reviewer(&self, context: Context<'_>) -> Result<(), GateError> {
        let (caller, overrides) = (context.caller, self.terms.overrides.as_ref());
        gate_ensure!(
            overrides.is_none_or(|made| !context.edition.overlap(&made.by, caller.actor)),
            SeparationOfDuties,
            "{} made this override, so someone else must review it",
            caller.actor.person
        );
        let concerns_override = overrides.is_some() || self.overridden_by.is_some();
        if context.edition >= Edition::Second && (concerns_override || self.separates_duties()) {
            self.check_independent(context)?;
        }
        Ok(())
    }
}

/// A review that the server opens now.
pub(in crate::gate) fn new_review(record: &DecisionRecord, reason: &str, now: Timestamp) -> Review {
    Review {
        destination: record.review_path.destination.clone(),
        opened: Deed { by: None, utc: Utc(now), roles: Vec::new(), reason: reason.to_owned() },
        due_utc: Utc(now.plus(i64::from(record.review_path.sla_seconds) * 1000)),
        overdue: false,
        closed: None,
    }
}

pub(super) fn opening(review: &Review) -> DecisionEvent {
    DecisionEvent::ReviewOpened { reason: review.opened.reason.clone(), due_utc: review.due_utc }
}
