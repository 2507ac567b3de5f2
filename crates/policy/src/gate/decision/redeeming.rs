//! Using a permission: redeeming it, claiming a Commitment's action, and reporting how it went.

use super::{Change, Context, Decision};
use crate::gate::Caller;
use macp_types::{
    Timestamp,
    gate::{Actor, ClaimRequest, DecisionEvent, GateError, OutcomeReport, RedeemRequest, Status},
    gate_ensure, gate_error,
};

impl Decision {
    pub(super) fn redeem(
        &self,
        request: &RedeemRequest,
        context: Context<'_>,
    ) -> Result<Change, GateError> {
        let may = *context.caller.actor == self.terms.requester || context.caller.is_executor;
        gate_ensure!(may, Forbidden, "only the requester, or a holder of `can_redeem`, may redeem");
        let attempt = Some(context.key.hash("attempt", &request.idempotency_key));
        let identical = self.is_about(&request.action, context.key);
        if self.is_redeemed_by(context.caller.actor) && self.attempt == attempt && identical {
            return Ok(Change::None);
        }
        self.check_not_over(context.now)?;
        self.check_not_halted(context)?;
        gate_ensure!(
            self.terms.session.is_none(),
            NotPermitted,
            "only the session's Commitment redeems this decision"
        );
        self.check_redeemable(context.now, context.superseded)?;
        if !identical {
            return Err(gate_error!(ActionMismatch, "this is not the action that was decided")
                .at("/action"));
        }
        Ok(Change::Record(DecisionEvent::Redeemed { attempt }))
    }

    /// The checks of a redemption that concern neither the caller nor the action.
    pub(in crate::gate) fn check_redeemable(
        &self,
        now: Timestamp,
        superseded: bool,
    ) -> Result<(), GateError> {
        self.check_not_over(self.time(now))?;
        let status = self.status;
        gate_ensure!(
            status.permits(),
            NotPermitted,
            "the decision is {status}, which permits nothing"
        );
        self.check_active(superseded)
    }

    pub(super) fn check_not_halted(&self, context: Context<'_>) -> Result<(), GateError> {
        context.halts.check(&self.terms.action, &[&self.terms.requester, context.caller.actor])
    }

    pub(super) fn claim(
        &self,
        request: &ClaimRequest,
        context: Context<'_>,
    ) -> Result<Change, GateError> {
        gate_ensure!(
            context.caller.is_executor,
            Forbidden,
            "only a holder of `can_redeem` may claim"
        );
        let attempt = context.key.hash("attempt", &request.idempotency_key);
        if self.is_claimed_by(context.caller.actor)
            && self.claim.as_ref().is_some_and(|(_, known)| *known == attempt)
        {
            return Ok(Change::None);
        }
        self.check_claimable()?;
        self.check_not_halted(context)?;
        Ok(Change::Record(DecisionEvent::Claimed { attempt }))
    }

    pub(in crate::gate) fn check_claimable(&self) -> Result<(), GateError> {
        let status = self.status;
        gate_ensure!(
            self.claim.is_none(),
            AlreadyRedeemed,
            "another attempt has claimed the action"
        );
        gate_ensure!(
            self.outcome.is_none(),
            AlreadyRedeemed,
            "the action has been carried out already"
        );
        gate_ensure!(
            self.terms.session.is_some(),
            NotPermitted,
            "only a Commitment's decision is claimed; redeem this one"
        );
        gate_ensure!(
            status == Status::Redeemed,
            NotPermitted,
            "the decision is {status}, and can be claimed only once its Commitment is accepted"
        );
        Ok(())
    }

    /// Once an executor has claimed the action, nobody else knows how it went.
    pub(in crate::gate) fn is_claimed_by_another(&self, actor: &Actor) -> bool {
        self.claim.is_some() && !self.is_claimed_by(actor)
    }

    fn is_claimed_by(&self, actor: &Actor) -> bool {
        self.claim.as_ref().is_some_and(|(deed, _)| deed.by.as_ref() == Some(actor))
    }

    pub(super) fn report(
        &self,
        report: &OutcomeReport,
        caller: Caller<'_>,
    ) -> Result<Change, GateError> {
        gate_ensure!(
            !self.is_claimed_by_another(caller.actor),
            Forbidden,
            "only the executor that claimed it may report the outcome"
        );
        // A Commitment redeems, but it is an executor that then acts.
        let acted = self.is_redeemed_by(caller.actor)
            || (caller.is_executor && self.terms.session.is_some());
        gate_ensure!(
            acted || self.redemption.is_none(),
            Forbidden,
            "only the redeemer may report the outcome"
        );
        let status = self.status;
        gate_ensure!(
            status == Status::Redeemed,
            DecisionClosed,
            "the decision is {status}, and has an outcome only once it is redeemed"
        );
        let OutcomeReport { outcome, detail } = report.clone();
        match &self.outcome {
            None => Ok(Change::Record(DecisionEvent::Outcome { outcome, detail })),
            Some(known) if known.outcome == outcome && known.detail == detail => Ok(Change::None),
            Some(_) => Err(gate_error!(DecisionClosed, "another outcome was reported already")),
        }
    }

    fn is_redeemed_by(&self, actor: &Actor) -> bool {
        self.redemption.as_ref().is_some_and(|deed| deed.by.as_ref() == Some(actor))
    }
}
