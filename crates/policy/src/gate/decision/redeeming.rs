//! Using a permission: redeeming it, claiming a Commitment's action, and reporting how it went.

use super::{Change, Context, Decision};
use crate::gate::{Caller, KeyedHash};
use macp_types::{
    Timestamp,
    gate::{
        Action, Actor, ClaimRequest, DecisionEvent, GateError, OutcomeReport, RedeemRequest,
        RoundRequest, Status,
    },
    gate_ensure, gate_error,
};

/// Each further round of a tool's call is a record.
const MAX_ROUNDS: u32 = 64;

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
        check_identical(identical)?;
        Ok(Change::Record(DecisionEvent::Redeemed { attempt }))
    }

    /// Refuses a tool's call that names this decision, unless it is the call that the decision is about.
    pub fn check_is_of_call(
        &self,
        requester: &Actor,
        action: &Action,
        key: &dyn KeyedHash,
    ) -> Result<(), GateError> {
        gate_ensure!(
            self.is_call_by(requester),
            NotFound,
            "no decision {} about a call of yours",
            self.id()
        );
        check_identical(self.is_about(action, key))
    }

    /// Whether it is about a tool's call that `requester` made.
    pub fn is_call_by(&self, requester: &Actor) -> bool {
        self.addendum.tool_definition.is_some() && self.terms.requester == *requester
    }

    /// The redemption by a live call of its tool, if it can have one. No retry can replay that.
    pub fn redeem_by_call(&self, now: Timestamp, superseded: bool) -> Option<DecisionEvent> {
        self.check_redeemable(now, superseded)
            .ok()
            .map(|()| DecisionEvent::Redeemed { attempt: None })
    }

    pub(super) fn next_round(
        &self,
        request: &RoundRequest,
        context: Context<'_>,
    ) -> Result<Change, GateError> {
        self.check_round(request.round, context.caller.actor)?;
        self.check_not_halted(context)?;
        check_identical(self.is_about(&request.action, context.key))?;
        Ok(Change::Record(DecisionEvent::Continued { round: request.round }))
    }

    pub(in crate::gate) fn check_round(&self, round: u32, by: &Actor) -> Result<(), GateError> {
        gate_ensure!(
            self.is_call_by(by) && self.is_redeemed_by(by),
            NotPermitted,
            "only a tool's call that its requester has redeemed has further rounds"
        );
        gate_ensure!(self.outcome.is_none(), DecisionClosed, "the call has ended");
        gate_ensure!(
            round > self.rounds,
            AlreadyRedeemed,
            "round {round} of the call has been used"
        );
        gate_ensure!(
            round == self.rounds + 1 && round <= MAX_ROUNDS,
            NotPermitted,
            "a call has up to {MAX_ROUNDS} further rounds, each after the one before"
        );
        Ok(())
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
        context.halts.check_not_restored_since(self.redemption.as_ref())?;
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

fn check_identical(is_identical: bool) -> Result<(), GateError> {
    let mismatch =
        || gate_error!(ActionMismatch, "this is not the action that was decided").at("/action");
    if is_identical { Ok(()) } else { Err(mismatch()) }
}
