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

use super::{Decision, review_opened};
use crate::gate::{Caller, KeyedHash};

// These bound a decision's history, which is read whole for each request.
const MAX_REFUSALS: usize = 32;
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
pub struct Circumstances<'a> {
    pub now: Timestamp,
    pub caller: Caller<'a>,
    /// The policy's version is no longer the active one.
    pub superseded: bool,
    /// Whoever has had a hand in the decision's session by now.
    pub participants: &'a BTreeSet<AgentId>,
    pub key: &'a dyn KeyedHash,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// It was done before.
    None,
    Record(DecisionEvent),
    /// The event for this decision, and the first ones of the decision that takes its place.
    Override(DecisionEvent, Vec<DecisionEvent>),
}

impl Decision {
    /// Judges a command, once nothing is [due](Self::due).
    pub fn judge(&self, command: &Command, it: Circumstances<'_>) -> Result<Change, GateError> {
        gate_ensure!(self.is_readable_by(it.caller), NotFound, "no decision {}", self.id());
        match command {
            Command::Approve(ballot) => self.approve(ballot, it),
            Command::Reject(ballot) => self.reject(ballot, it).map(Change::Record),
            Command::Cancel(remark) => self.cancel(remark, it).map(Change::Record),
            Command::Redeem(request) => self.redeem(request, it),
            Command::Report(report) => self.report(report, it.caller),
            Command::Override(request) => self.overrule(request, it),
            Command::OpenReview(remark) => self.review(remark, it.now),
            Command::CloseReview(finding) => {
                self.close_review(finding, it.caller).map(Change::Record)
            }
        }
    }

    /// The evidence of a refused attempt, if it is one that is kept.
    pub fn refusal(&self, command: &Command, code: GateCode) -> Option<DecisionEvent> {
        let attempt = match command {
            Command::Approve(_) => Attempt::Approve,
            Command::Reject(_) => Attempt::Reject,
            Command::Redeem(_) => Attempt::Redeem,
            Command::Override(_) => Attempt::Override,
            _ => return None,
        };
        // A stranger must not be able to use up the room.
        (code != GateCode::NotFound && self.refusals < MAX_REFUSALS)
            .then_some(DecisionEvent::Refused { attempt, code })
    }

    /// Whether the caller has approved.
    fn is_approved_by(&self, actor: &Actor) -> bool {
        self.approvals.iter().filter_map(|it| it.by.as_ref()).any(|it| it.person == actor.person)
    }

    /// Whether someone who gave the permission is among `participants`, and so could not give it now.
    pub fn is_tainted_by(&self, participants: &BTreeSet<AgentId>) -> bool {
        let approvers = self
            .approvals
            .iter()
            .filter_map(|it| it.by.as_ref())
            .filter(|_| self.separates_duties());
        approvers
            .chain(self.terms.overrides.as_ref().map(|it| &it.by))
            .any(|it| self.had_a_hand(it, participants))
    }

    fn approve(&self, ballot: &Ballot, it: Circumstances<'_>) -> Result<Change, GateError> {
        let roles = self.approver_roles(it)?;
        let again = self.is_approved_by(it.caller.actor);
        self.check_status(
            it.now,
            self.status == Status::Pending || (again && self.status == Status::Approved),
        )?;
        if !again {
            self.check_active(it.superseded)?;
        }
        self.check_digest(ballot)?;
        let mut seats = self.seats.clone();
        if again
            || (!seats.seat(&it.caller.actor.person, &roles)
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

    fn reject(&self, ballot: &Ballot, it: Circumstances<'_>) -> Result<DecisionEvent, GateError> {
        let roles = self.approver_roles(it)?;
        self.check_status(it.now, self.status == Status::Pending)?;
        self.check_digest(ballot)?;
        Ok(DecisionEvent::Rejected { roles, reason: ballot.reason.clone() })
    }

    fn cancel(&self, remark: &Remark, it: Circumstances<'_>) -> Result<DecisionEvent, GateError> {
        let may = it.caller.actor.person == self.terms.requester.person
            || !self.required_roles_of(it.caller).is_empty();
        gate_ensure!(may, Forbidden, "only the requester or an approver may cancel");
        self.check_status(it.now, self.status.is_open())?;
        Ok(DecisionEvent::Cancelled { reason: remark.reason.clone() })
    }

    fn redeem(&self, request: &RedeemRequest, it: Circumstances<'_>) -> Result<Change, GateError> {
        let may = *it.caller.actor == self.terms.requester || it.caller.is_executor;
        gate_ensure!(may, Forbidden, "only the requester, or a holder of `can_redeem`, may redeem");
        let attempt = Some(it.key.hash("attempt", &request.idempotency_key));
        let identical = self.is_about(&request.action, it.key);
        if self.is_redeemed_by(it.caller.actor) && self.attempt == attempt && identical {
            return Ok(Change::None);
        }
        self.check_not_over(it.now)?;
        gate_ensure!(
            self.terms.session.is_none(),
            NotPermitted,
            "only the session's Commitment redeems this decision"
        );
        self.check_redeemable(it.now, it.superseded)?;
        if !identical {
            return Err(gate_error!(ActionMismatch, "this is not the action that was decided")
                .at("/action"));
        }
        Ok(Change::Record(DecisionEvent::Redeemed { attempt }))
    }

    /// The checks of a redemption that concern neither the caller nor the action.
    pub fn check_redeemable(&self, now: Timestamp, superseded: bool) -> Result<(), GateError> {
        self.check_not_over(now)?;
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
        Ok(Change::Record(review_opened(record, &remark.reason, now)))
    }

    fn close_review(
        &self,
        finding: &Finding,
        caller: Caller<'_>,
    ) -> Result<DecisionEvent, GateError> {
        let roles = &self.terms.reviewer_roles;
        gate_ensure!(
            !caller.roles_among(roles).is_empty(),
            Forbidden,
            "closing a review takes one of the roles {}",
            roles.join(", ")
        );
        gate_ensure!(
            self.terms.overrides.as_ref().is_none_or(|it| !it.by.overlaps(caller.actor)),
            SeparationOfDuties,
            "{} made this override, so someone else must review it",
            caller.actor.person
        );
        gate_ensure!(self.open_review().is_some(), DecisionClosed, "no review is open");
        Ok(DecisionEvent::ReviewClosed { finding: finding.finding.clone() })
    }

    /// The required roles that the caller holds, if it may approve or reject.
    fn approver_roles(&self, it: Circumstances<'_>) -> Result<Vec<String>, GateError> {
        let (roles, authority) =
            (self.required_roles_of(it.caller), &self.terms.record.approval_authority);
        gate_ensure!(!authority.is_empty(), Forbidden, "the decision has no approvers");
        gate_ensure!(
            !roles.is_empty(),
            Forbidden,
            "approving or rejecting takes one of {}",
            authority.join(", ")
        );
        if self.separates_duties() {
            self.check_independent(it)?;
        }
        Ok(roles)
    }

    fn required_roles_of(&self, caller: Caller<'_>) -> Vec<String> {
        caller.roles_among(self.terms.record.required_approvals.iter().map(|it| &it.role))
    }

    /// One seat that asks for it bars the requester from all of them.
    fn separates_duties(&self) -> bool {
        self.terms.record.required_approvals.iter().any(|it| it.separation_of_duties)
    }

    pub(super) fn check_independent(&self, it: Circumstances<'_>) -> Result<(), GateError> {
        let actor = it.caller.actor;
        gate_ensure!(
            !self.had_a_hand(actor, it.participants),
            SeparationOfDuties,
            "{} had a hand in this request, so someone else must decide on it",
            actor.person
        );
        Ok(())
    }

    fn had_a_hand(&self, actor: &Actor, participants: &BTreeSet<AgentId>) -> bool {
        let (requester, session) = (&self.terms.requester, self.terms.session.as_ref());
        [&actor.sender, &actor.person].into_iter().any(|name| {
            [&requester.sender, &requester.person].contains(&name)
                || participants.contains(name)
                || session.is_some_and(|it| it.participants.contains(name))
        })
    }

    fn is_redeemed_by(&self, actor: &Actor) -> bool {
        self.redemption.as_ref().is_some_and(|it| it.by.as_ref() == Some(actor))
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
