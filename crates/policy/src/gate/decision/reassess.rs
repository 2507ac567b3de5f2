//! Judging an open decision again: under a new version of its policy, and when it is redeemed.

use std::collections::BTreeSet;

use macp_types::{
    AgentId, Timestamp,
    gate::{
        Action, DecisionEvent, Deed, Deputies, GateError, PolicyOrigin, Reassessment, Totals,
        Verdict,
    },
    gate_error,
};

use super::{Decision, Seats};
use crate::gate::{Circumstances, Edition, KeyedHash, Policy, Retrial, Ruling, terms::deputies};

/// What a redemption is judged by, under one version of the policy.
pub struct Recheck<'a> {
    pub policy: &'a Policy,
    pub origin: PolicyOrigin,
    /// As the redeemer sent it.
    pub action: &'a Action,
    pub totals: Totals,
    pub now: Timestamp,
    pub participants: &'a BTreeSet<AgentId>,
}

impl Decision {
    /// What a new version that keeps decisions open makes of this one. With no `retrial`, it could
    /// not judge the action.
    pub fn keep_under(
        &self,
        policy: &Policy,
        origin: PolicyOrigin,
        retrial: Option<Retrial<'_>>,
    ) -> DecisionEvent {
        let Some(retrial) = retrial.filter(|_| policy.document.scope.covers(&self.terms.action))
        else {
            return DecisionEvent::Superseded;
        };
        let mut kept =
            Reassessment::new(policy.document.policy_version.clone(), origin, retrial.inputs());
        if !self.is_answered_alike(policy, &policy.rule_on(&kept.inputs)) {
            return DecisionEvent::Superseded;
        }
        (kept.tallies, kept.deputies) =
            (retrial.totals, deputies(&policy.document, &self.terms.reader_roles));
        DecisionEvent::Kept(Box::new(kept))
    }

    pub(in crate::gate) fn is_answered_alike(&self, policy: &Policy, ruling: &Ruling) -> bool {
        let (record, ruling) = (&self.terms.record, policy.enforced(ruling.clone()));
        // An approval by a deputy that the new version no longer names would be worth nothing.
        let fillable = |deputies, approval: &Deed| {
            seat_roles(deputies, &approval.roles)
                .into_iter()
                .filter(|role| record.required_approvals.iter().any(|seats| seats.role == *role))
                .collect::<BTreeSet<_>>()
        };
        self.approvals.iter().all(|approval| {
            fillable(&self.deputies, approval)
                .is_subset(&fillable(&policy.document.deputies, approval))
        }) && !policy
            .is_changed(&self.terms.action.tool_ref, self.addendum.tool_definition.as_deref())
            && ruling.verdict == record.decision
            && ruling.required_approvals.len() == record.required_approvals.len()
            && ruling
                .required_approvals
                .iter()
                .all(|seats| record.required_approvals.contains(seats))
    }

    /// Whether redeeming it takes the answer of `policy`, which is its own or the one it was kept under.
    pub fn is_rechecked_by(&self, policy: &Policy) -> bool {
        let is_own = policy.document.policy_version == self.terms.record.policy_version;
        self.terms.overrides.is_none()
            && policy.document.enforcement.enforces()
            && (!is_own || policy.inputs.can_change())
    }

    /// The event that goes before the redemption, if it takes one.
    pub fn recheck(
        &self,
        recheck: Recheck<'_>,
        key: &dyn KeyedHash,
    ) -> Result<Option<DecisionEvent>, GateError> {
        let Recheck { policy, origin, action, totals, now, participants } = recheck;
        if !self.is_rechecked_by(policy) {
            return Ok(None);
        }
        let circumstances =
            Circumstances { roles: &self.terms.requester_roles, now: Some(now), totals: &totals };
        let evaluation = policy.evaluate(action, circumstances, key).map_err(|problems| {
            gate_error!(ConditionsChanged, "the policy now refuses the action: {problems}")
        })?;
        self.check_satisfies(&evaluation.ruling, participants)?;
        let mut rechecked =
            Reassessment::new(policy.document.policy_version.clone(), origin, evaluation.inputs);
        rechecked.tallies = totals;
        Ok(Some(DecisionEvent::Rechecked(Box::new(rechecked))))
    }

    /// Whether the approvals that it has are all that `ruling` asks for.
    pub(in crate::gate) fn check_satisfies(
        &self,
        ruling: &Ruling,
        participants: &BTreeSet<AgentId>,
    ) -> Result<(), GateError> {
        let separates = ruling.required_approvals.iter().any(|seats| seats.separation_of_duties);
        let mut seats = Seats::new(&ruling.required_approvals);
        for approval in &self.approvals {
            if let Some(by) = &approval.by
                && !(separates && self.had_a_hand(by, participants, Edition::CURRENT))
            {
                seats.seat(&by.person, &seat_roles(&self.deputies, &approval.roles));
            }
        }
        let would = match ruling.verdict {
            Verdict::Allow => return Ok(()),
            Verdict::ApprovalRequired if seats.are_filled() => return Ok(()),
            Verdict::ApprovalRequired => "want an approval that the decision lacks",
            Verdict::Deny => "deny the action",
            Verdict::Abstain => "abstain",
        };
        let reasons = ruling.reason_codes.join(", ");
        Err(gate_error!(
            ConditionsChanged,
            "the policy would now {would} ({reasons}), so the decision is cancelled; ask again"
        ))
    }
}

/// The roles whose seats a holder of `held` can fill, itself or as a deputy.
pub(super) fn seat_roles(deputies: &Deputies, held: &[String]) -> Vec<String> {
    let stood_in_for =
        deputies.iter().filter(|(_, deputies)| deputies.iter().any(|deputy| held.contains(deputy)));
    held.iter().chain(stood_in_for.map(|(role, _)| role)).cloned().collect()
}
