//! Turning a refusal into a permission, which takes a new decision and leaves the old one as it was.

use macp_types::{
    Problem,
    gate::{
        DecisionEvent, DecisionRecord, GateError, Override, OverrideRequest, Status, Terms, Utc,
        Verdict,
    },
    gate_ensure, gate_error,
};

use super::{Change, Circumstances, Decision, review_opened};

impl Decision {
    /// The roles by which the caller may override, if it may, and may now.
    fn check_override(&self, it: Circumstances<'_>) -> Result<Vec<String>, GateError> {
        let (terms, policy) = (&self.terms, &self.terms.record.override_policy);
        let origin = terms.policy.as_ref().filter(|_| policy.allowed);
        let origin = origin
            .ok_or_else(|| gate_error!(OverrideNotAllowed, "the policy allows no override"))?;
        let roles = it.caller.roles_among(policy.roles());
        gate_ensure!(
            !roles.is_empty(),
            Forbidden,
            "overriding takes one of {}",
            policy.authority_refs.join(", ")
        );
        self.check_independent(it)?;
        let person = &it.caller.actor.person;
        gate_ensure!(
            !it.caller.actor.overlaps(&origin.publisher),
            SeparationOfDuties,
            "{} published the policy, so someone else must override it",
            person
        );

        let (refused, expires) = (
            matches!(self.status, Status::Denied | Status::Abstained | Status::Rejected),
            terms.expires(),
        );
        gate_ensure!(
            !refused || it.now < expires,
            Expired,
            "the decision's window closed at {expires}"
        );
        self.check_status(it.now, refused)?;
        gate_ensure!(
            self.overridden_by.is_none(),
            DecisionClosed,
            "the decision was overridden already"
        );
        self.check_active(it.superseded)?;
        Ok(roles)
    }

    pub(super) fn overrule(
        &self,
        request: &OverrideRequest,
        it: Circumstances<'_>,
    ) -> Result<Change, GateError> {
        let roles = self.check_override(it)?;
        let window = self.terms.policy.as_ref().map_or(0, |it| it.window_seconds);
        if !(1..=i64::from(window) * 1000).contains(&request.expires_utc.0.since(it.now)) {
            return Err(Problem::new(
                "/expiresUtc",
                format!("must be in the next {window} seconds, the policy's window"),
            )
            .into());
        }
        // Derived, so that a decision cannot have two.
        let digest = macp_types::json::digest("macp-override-id/1:", &self.id().into());
        let decision_id =
            format!("decision:{}", digest.get(digest.len() - 32..).unwrap_or_default());
        let record = DecisionRecord {
            decision_id: decision_id.clone(),
            decision: Verdict::Allow,
            reason_codes: vec!["override".to_owned()],
            required_approvals: Vec::new(),
            approval_authority: Vec::new(),
            issued_utc: Utc(it.now),
            expires_utc: Some(request.expires_utc),
            ..self.terms.record.clone()
        };
        let review = review_opened(&record, "the decision is an override", it.now);
        let overrides = Override {
            decision_id: self.id().to_owned(),
            by: it.caller.actor.clone(),
            roles,
            reason: request.reason.clone(),
            evidence_refs: request.evidence_refs.clone(),
        };
        let mut terms = Terms { record, overrides: Some(overrides), ..self.terms.clone() };
        terms.action_digest = terms.digest();
        Ok(Change::Override(
            DecisionEvent::Overridden { by_decision_id: decision_id },
            vec![DecisionEvent::Decided(Box::new(terms)), review],
        ))
    }
}
