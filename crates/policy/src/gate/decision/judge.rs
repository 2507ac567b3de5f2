//! What may be done to a decision, by whom. The order of the checks is the contract's.

use std::collections::BTreeSet;

use macp_types::{
    AgentId, Timestamp,
    gate::{
        Actor, Attempt, Ballot, DecisionEvent, Finding, GateCode, GateError, OutcomeReport,
        OverrideRequest, RedeemRequest, Remark, Status,
    },
    gate_ensure, gate_error,
};

use super::{Decision, Entry, new_review, opening};
use crate::gate::{Caller, Edition, KeyedHash};

// These bound a decision's history, which is read whole for each request.
const MAX_REVIEWS: usize = 16;
/// Past this many approvals, only one that fills a seat is recorded.
const MAX_SPARE_APPROVALS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Command {
    Approve(Ballot),
    Reject(Ballot),
    Cancel(Remark),
    Redeem(RedeemRequest),
    Report(OutcomeReport),
    Override(OverrideRequest),
    OpenReview(Remark),
    CloseReview(Finding),
}

/// Everything outside a decision that judging depends on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub caller: Caller<'a>,
    /// The policy's version is no longer the active one.
    pub superseded: bool,
    /// Whoever has had a hand in the decision's session by now.
    pub participants: &'a BTreeSet<AgentId>,
    pub session_has_ended: bool,
    pub edition: Edition,
    pub key: &'a dyn KeyedHash,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// It was done before.
    None,
    Record(DecisionEvent),
    /// The event for this decision, and the decision that takes its place, with its first entries.
    Override(DecisionEvent, Box<Decision>, Vec<Entry>),
}

impl Decision {
    /// Judges a command, once nothing is [due](Self::due).
    pub fn judge(&self, command: &Command, context: Context<'_>) -> Result<Change, GateError> {
        gate_ensure!(self.is_readable_by(context.caller), NotFound, "no decision {}", self.id());
        let context = Context { now: self.time(context.now), ..context };
        match command {
            Command::Approve(ballot) => self.approve(ballot, context),
            Command::Reject(ballot) => self.reject(ballot, context).map(Change::Record),
            Command::Cancel(remark) => self.cancel(remark, context).map(Change::Record),
            Command::Redeem(request) => self.redeem(request, context),
            Command::Report(report) => self.report(report, context.caller),
            Command::Override(request) => self.overrule(request, context),
            Command::OpenReview(remark) => self.review(remark, context.now),
            Command::CloseReview(finding) => {
                self.close_review(finding, context).map(Change::Record)
            }
        }
    }

    /// The evidence of a refused attempt, if it is one that is kept.
    pub fn refusal(&self, command: &Command, by: &Actor, code: GateCode) -> Option<DecisionEvent> {
        let attempt = match command {
            Command::Approve(_) => Attempt::Approve,
            Command::Reject(_) => Attempt::Reject,
            Command::Redeem(_) => Attempt::Redeem,
            Command::Override(_) => Attempt::Override,
            _ => return None,
        };
        self.refusals
            .has_room_for(by, attempt, code)
            .then_some(DecisionEvent::Refused { attempt, code })
    }

    /// Whether the caller could approve now, and has not.
    pub fn awaits(&self, context: Context<'_>) -> bool {
        let ballot =
            Ballot { action_digest: self.terms.action_digest.clone(), reason: String::new() };
        matches!(self.judge(&Command::Approve(ballot), context), Ok(Change::Record(_)))
    }

    fn is_approved_by(&self, context: Context<'_>) -> bool {
        let mut approvers = self.approvals.iter().filter_map(|approval| approval.by.as_ref());
        let person = &context.caller.actor.person;
        approvers.any(|approver| context.edition.is_same_person(&approver.person, person))
    }

    /// Whether someone who gave the permission is among `participants`, and so could not give it now.
    pub(in crate::gate) fn is_tainted_by(&self, participants: &BTreeSet<AgentId>) -> bool {
        let approvers = self
            .approvals
            .iter()
            .filter_map(|approval| approval.by.as_ref())
            .filter(|_| self.separates_duties());
        approvers
            .chain(self.terms.overrides.as_ref().map(|made| &made.by))
            .any(|approver| self.had_a_hand(approver, participants, Edition::CURRENT))
    }

    fn approve(&self, ballot: &Ballot, context: Context<'_>) -> Result<Change, GateError> {
        let roles = self.approver_roles(context)?;
        let again = self.is_approved_by(context);
        self.check_status(
            context.now,
            self.status == Status::Pending || (again && self.status == Status::Approved),
        )?;
        if !again {
            self.check_active(context.superseded)?;
        }
        self.check_digest(ballot)?;
        let mut seats = self.seats.clone();
        if again
            || (!seats.seat(&context.caller.actor.person, &roles)
                && self.approvals.len() >= MAX_SPARE_APPROVALS)
        {
            return Ok(Change::None);
        }
        Ok(Change::Record(DecisionEvent::Approved {
            roles,
            reason: ballot.reason.clone(),
            complete: seats.are_filled(),
        }))
    }

    fn reject(&self, ballot: &Ballot, context: Context<'_>) -> Result<DecisionEvent, GateError> {
        let roles = self.approver_roles(context)?;
        self.check_status(context.now, self.status == Status::Pending)?;
        self.check_digest(ballot)?;
        Ok(DecisionEvent::Rejected { roles, reason: ballot.reason.clone() })
    }

    fn cancel(&self, remark: &Remark, context: Context<'_>) -> Result<DecisionEvent, GateError> {
        let (caller, terms) = (context.caller, &self.terms);
        // An override has no approvers. Those who can grant one take their place.
        let is_overrider = terms.overrides.as_ref().is_some_and(|made| {
            made.by.person == caller.actor.person
                || !caller.roles_among(terms.record.override_policy.roles()).is_empty()
        });
        let may = caller.actor.person == terms.requester.person
            || !self.required_roles_of(caller).is_empty()
            || is_overrider;
        gate_ensure!(may, Forbidden, "only the requester or an approver may cancel");
        self.check_status(context.now, self.status.is_open())?;
        Ok(DecisionEvent::Cancelled { reason: remark.reason.clone() })
    }

    fn redeem(&self, request: &RedeemRequest, context: Context<'_>) -> Result<Change, GateError> {
        let may = *context.caller.actor == self.terms.requester || context.caller.is_executor;
        gate_ensure!(may, Forbidden, "only the requester, or a holder of `can_redeem`, may redeem");
        let attempt = Some(context.key.hash("attempt", &request.idempotency_key));
        let identical = self.is_about(&request.action, context.key);
        if self.is_redeemed_by(context.caller.actor) && self.attempt == attempt && identical {
            return Ok(Change::None);
        }
        self.check_not_over(context.now)?;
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

    fn report(&self, report: &OutcomeReport, caller: Caller<'_>) -> Result<Change, GateError> {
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

    fn review(&self, remark: &Remark, now: Timestamp) -> Result<Change, GateError> {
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

    fn close_review(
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

    /// The required roles that the caller holds, if it may approve or reject.
    fn approver_roles(&self, context: Context<'_>) -> Result<Vec<String>, GateError> {
        let (roles, authority) =
            (self.required_roles_of(context.caller), &self.terms.record.approval_authority);
        gate_ensure!(!authority.is_empty(), Forbidden, "the decision has no approvers");
        gate_ensure!(
            !roles.is_empty(),
            Forbidden,
            "approving or rejecting takes one of {}",
            authority.join(", ")
        );
        if self.separates_duties() {
            self.check_independent(context)?;
        }
        Ok(roles)
    }

    fn required_roles_of(&self, caller: Caller<'_>) -> Vec<String> {
        caller
            .roles_among(self.terms.record.required_approvals.iter().map(|required| &required.role))
    }

    /// One seat that asks for it bars the requester from all of them.
    fn separates_duties(&self) -> bool {
        self.terms.record.required_approvals.iter().any(|required| required.separation_of_duties)
    }

    pub(super) fn check_independent(&self, context: Context<'_>) -> Result<(), GateError> {
        let actor = context.caller.actor;
        gate_ensure!(
            !self.had_a_hand(actor, context.participants, context.edition),
            SeparationOfDuties,
            "{} had a hand in this request, so someone else must decide on it",
            actor.person
        );
        Ok(())
    }

    fn had_a_hand(
        &self,
        actor: &Actor,
        participants: &BTreeSet<AgentId>,
        edition: Edition,
    ) -> bool {
        let when_asked = self.terms.session.iter().flat_map(|session| &session.participants);
        edition.overlap(actor, &self.terms.requester)
            || when_asked.chain(participants).any(|name| edition.names(actor, name))
    }

    fn is_redeemed_by(&self, actor: &Actor) -> bool {
        self.redemption.as_ref().is_some_and(|deed| deed.by.as_ref() == Some(actor))
    }

    /// It looks at the time too, so that even an expiry which was never recorded permits nothing.
    fn check_not_over(&self, now: Timestamp) -> Result<(), GateError> {
        gate_ensure!(
            self.status != Status::Redeemed,
            AlreadyRedeemed,
            "the decision was redeemed already"
        );
        let expires = self.terms.expires();
        let over = self.status == Status::Expired || (self.status.is_open() && now >= expires);
        gate_ensure!(!over, Expired, "the decision expired at {expires}");
        Ok(())
    }

    pub(super) fn check_status(&self, now: Timestamp, fits: bool) -> Result<(), GateError> {
        self.check_not_over(now)?;
        let status = self.status;
        gate_ensure!(fits, DecisionClosed, "the decision is {status}");
        Ok(())
    }

    pub(super) fn check_active(&self, superseded: bool) -> Result<(), GateError> {
        let record = &self.terms.record;
        gate_ensure!(
            !superseded,
            PolicySuperseded,
            "version {} of {} is no longer active",
            record.policy_version,
            record.policy_id
        );
        Ok(())
    }

    fn check_digest(&self, ballot: &Ballot) -> Result<(), GateError> {
        if ballot.action_digest == self.terms.action_digest {
            return Ok(());
        }
        Err(gate_error!(ActionMismatch, "that is not this decision's `actionDigest`")
            .at("/actionDigest"))
    }
}
