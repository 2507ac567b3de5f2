//! What may be done to a decision, by whom. The order of the checks is the contract's.

use std::collections::BTreeSet;

use macp_types::{
    AgentId, Timestamp,
    gate::{
        Actor, Attempt, Ballot, ClaimRequest, DecisionEvent, Finding, GateCode, GateError,
        OutcomeReport, OverrideRequest, RedeemRequest, Remark, RoundRequest, Status,
    },
    gate_ensure, gate_error,
};

use super::{Decision, Entry, seat_roles};
use crate::gate::{Caller, Edition, Halts, KeyedHash};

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
    Claim(ClaimRequest),
    Continue(RoundRequest),
}

/// Everything outside a decision that judging depends on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub caller: Caller<'a>,
    /// The policy's version is no longer the active one.
    pub superseded: bool,
    pub halts: &'a Halts,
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
            Command::Claim(request) => self.claim(request, context),
            Command::Continue(request) => self.next_round(request, context),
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
            Command::Claim(_) => Attempt::Claim,
            _ => return None,
        };
        self.refusals
            .has_room_for(by, attempt, code)
            .then_some(DecisionEvent::Refused { attempt, code })
    }

    /// Whether the caller could approve now, and would fill a seat by that.
    pub fn awaits(&self, context: Context<'_>) -> bool {
        let ballot =
            Ballot { action_digest: self.terms.action_digest.clone(), reason: String::new() };
        let judged = self.judge(&Command::Approve(ballot), context);
        matches!(judged, Ok(Change::Record(DecisionEvent::Approved { roles, .. }))
            if self.seats.clone().seat(&context.caller.actor.person, &seat_roles(&self.deputies, &roles)))
    }

    pub fn is_approved_by(&self, context: Context<'_>) -> bool {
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
            || (!seats.seat(&context.caller.actor.person, &seat_roles(&self.deputies, &roles))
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

    /// For each required role that the caller can fill: that role, or else the deputy's that it holds.
    fn required_roles_of(&self, caller: Caller<'_>) -> Vec<String> {
        let mut used = Vec::new();
        for required in &self.terms.record.required_approvals {
            let deputies = self.deputies.get(&required.role).into_iter().flatten();
            let held = caller.roles_among([&required.role].into_iter().chain(deputies));
            used.extend(held.into_iter().next().filter(|role| !used.contains(role)));
        }
        used
    }

    /// One seat that asks for it bars the requester from all of them.
    pub(super) fn separates_duties(&self) -> bool {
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

    pub(super) fn had_a_hand(
        &self,
        actor: &Actor,
        participants: &BTreeSet<AgentId>,
        edition: Edition,
    ) -> bool {
        let when_asked = self.terms.session.iter().flat_map(|session| &session.participants);
        edition.overlap(actor, &self.terms.requester)
            || when_asked.chain(participants).any(|name| edition.names(actor, name))
    }

    /// It looks at the time too, so that even an expiry which was never recorded permits nothing.
    pub(super) fn check_not_over(&self, now: Timestamp) -> Result<(), GateError> {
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
