//! What a visitor can do about a decision now. The gate's own rules say so, so page and API cannot disagree.

use macp_policy::gate::{Command, Context, Decision};
use macp_types::gate::{Ballot, Finding, GateError, OverrideRequest, Remark, Status, Utc};

use crate::wording;

pub(super) struct Offers {
    pub(super) approve: Approval,
    pub(super) reject: Offer,
    pub(super) cancel: Offer,
    pub(super) overrule: Offer,
    pub(super) open_review: Offer,
    pub(super) close_review: Offer,
    /// Why a halt keeps its action from running, if one does.
    pub(super) halt: Option<String>,
}

#[derive(PartialEq)]
pub(super) enum Approval {
    Awaited,
    Recorded,
    /// Others have filled every seat that the visitor could.
    NotNeeded,
    Barred(String),
    No,
}

#[derive(PartialEq)]
pub(super) enum Offer {
    Yes,
    /// It is worth saying why not.
    Barred(String),
    No,
}

impl Offer {
    fn new(applies: bool, refusal: Option<GateError>) -> Self {
        match refusal {
            _ if !applies => Self::No,
            None => Self::Yes,
            Some(refusal) => Self::Barred(wording::message(&refusal.message)),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        *self == Self::Yes
    }
}

impl Offers {
    pub(super) fn of(decision: &Decision, context: Context<'_>) -> Self {
        let (terms, status) = (decision.terms(), decision.status());
        let refusal = |command| decision.judge(&command, context).err();
        let ballot = Ballot { action_digest: terms.action_digest.clone(), reason: String::new() };
        let is_live = status.is_open() && !context.superseded;
        let is_pending = is_live && status == Status::Pending;
        let approve = match refusal(Command::Approve(ballot.clone())) {
            _ if !is_pending => Approval::No,
            _ if decision.is_approved_by(context) => Approval::Recorded,
            Some(refusal) => Approval::Barred(wording::message(&refusal.message)),
            None if decision.awaits(context) => Approval::Awaited,
            None => Approval::NotNeeded,
        };

        let is_refused = matches!(status, Status::Denied | Status::Abstained | Status::Rejected);
        let has_role = terms
            .record
            .override_policy
            .roles()
            .any(|role| context.caller.roles.iter().any(|held| held == role));
        let expires_utc = Utc(context.now.plus(1000));
        let overrule = Command::Override(OverrideRequest {
            reason: String::new(),
            expires_utc,
            evidence_refs: Vec::new(),
        });
        let in_review = decision.open_review().is_some();
        let halt =
            context.halts.check(&terms.action, &[&terms.requester]).err().filter(|_| is_live);
        Self {
            approve,
            reject: Offer::new(is_pending, refusal(Command::Reject(ballot))),
            cancel: Offer::new(is_live, refusal(Command::Cancel(Remark::default()))),
            overrule: Offer::new(
                is_refused && has_role && decision.overridden_by().is_none(),
                refusal(overrule),
            ),
            open_review: Offer::new(!in_review, refusal(Command::OpenReview(Remark::default()))),
            close_review: Offer::new(
                in_review,
                refusal(Command::CloseReview(Finding { finding: String::new() })),
            ),
            halt: halt.map(|halt| wording::message(&halt.message)),
        }
    }
}
