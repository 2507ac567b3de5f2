//! Turning a refusal into a permission, which takes a new decision and leaves the old one as it was.

use macp_types::{
    Problem,
    gate::{
        Addendum, DecisionEvent, DecisionRecord, GateError, Override, OverrideRequest, Status,
        Terms, Utc, Verdict,
    },
    gate_ensure, gate_error,
};

use super::{Change, Context, Decision, new_review};
use crate::gate::decision_id;

impl Decision {
    /// The roles by which the caller may override, if it may, and may now.
    fn check_override(&self, context: Context<'_>) -> Result<Vec<String>, GateError> {
        let (terms, policy) = (&self.terms, &self.terms.record.override_policy);
        let origin = terms.policy.as_ref().filter(|_| policy.allowed);
        let origin = origin
            .ok_or_else(|| gate_error!(OverrideNotAllowed, "the policy allows no override"))?;
        gate_ensure!(
            !self.is_of_changed_tool(),
            OverrideNotAllowed,
            "the tool has changed, so the call's arguments were not kept; review the tool, and pin it again"
        );
        let roles = context.caller.roles_among(policy.roles());
        gate_ensure!(
            !roles.is_empty(),
            Forbidden,
            "overriding takes one of {}",
            policy.authority_refs.join(", ")
        );
        self.check_independent(context)?;
        let person = &context.caller.actor.person;
        gate_ensure!(
            !context.edition.overlap(context.caller.actor, &origin.publisher),
            SeparationOfDuties,
            "{} published the policy, so someone else must override it",
            person
        );

        let (refused, expires) = (
            matches!(self.status, Status::Denied | Status::Abstained | Status::Rejected),
            terms.expires(),
        );
        gate_ensure!(
            !refused || context.now < expires,
            Expired,
            "the decision's window closed at {expires}"
        );
        self.check_status(context.now, refused)?;
        gate_ensure!(
            self.overridden_by.is_none(),
            DecisionClosed,
            "the decision was overridden already"
        );
        self.check_not_halted(context)?;
        gate_ensure!(
            self.forgotten.is_none(),
            DecisionClosed,
            "the decision's values were forgotten"
        );
        // Only the version that refused says who may override, so keeping it open does not count.
        self.check_active(context.superseded || !self.kept_under.is_empty())?;
        Ok(roles)
    }

    pub(super) fn overrule(
        &self,
        request: &OverrideRequest,
        context: Context<'_>,
    ) -> Result<Change, GateError> {
        let roles = self.check_override(context)?;
        let window = self.terms.policy.as_ref().map_or(0, |origin| origin.window_seconds);
        if !(1..=i64::from(window) * 1000).contains(&request.expires_utc.0.since(context.now)) {
            return Err(Problem::new(
                "/expiresUtc",
                format!("must be in the next {window} seconds, the policy's window"),
            )
            .into());
        }
        gate_ensure!(
            !context.session_has_ended,
            DecisionClosed,
            "the decision's session has ended"
        );
        let decision_id = decision_id::of_override(self.id());
        let record = DecisionRecord {
            decision_id: decision_id.clone(),
            decision: Verdict::Allow,
            reason_codes: vec!["override".to_owned()],
            required_approvals: Vec::new(),
            approval_authority: Vec::new(),
            issued_utc: Utc(context.now),
            expires_utc: Some(request.expires_utc),
            ..self.terms.record.clone()
        };
        let review = new_review(&record, "the decision is an override", context.now);
        let overrides = Override {
            decision_id: self.id().to_owned(),
            by: context.caller.actor.clone(),
            roles,
            reason: request.reason.clone(),
            evidence_refs: request.evidence_refs.clone(),
        };
        let mut terms = Terms { record, overrides: Some(overrides), ..Terms::clone(&self.terms) };
        terms.action_digest = terms.digest();
        let mut addendum = Addendum::clone(&self.addendum);
        addendum.remind_utc = None;
        let (decision, entries) = Self::begin(terms, addendum, context.caller.actor, Some(review));
        let link = DecisionEvent::Overridden { by_decision_id: decision_id };
        Ok(Change::Override(link, Box::new(decision), entries))
    }
}
