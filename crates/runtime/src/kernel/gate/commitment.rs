//! The gate's say on a positive Commitment that its mode and its governance policy have let through.

use std::collections::BTreeSet;

use macp_policy::gate::{Caller, Decision, KeyedHash, Question, authority_key};
use macp_types::{
    AgentId, Denial, DenialCode, Quoted, Refusal, Timestamp, commitment,
    gate::{Action, Contract, DecisionEvent, SessionBinding, Status},
    wire::{CommitmentPayload, decode_payload},
};
use serde_json::Value;

use super::{Active, GatePolicies, Stored, decision_id, subject::Named};
use crate::{
    kernel::{Session, Snapshot},
    log::Damage,
    store::Write,
};

/// Each rewording of a Commitment is a new decision, which someone may be asked to look at.
const MAX_DECISIONS: usize = 32;

/// A decision that a session asked for, and the one that overrides it.
#[derive(Clone, Debug)]
pub(crate) struct Linked {
    pub original: Stored,
    pub overriding: Option<Stored>,
}

/// A Commitment at the gate.
#[derive(Clone, Copy)]
pub(crate) struct Committing<'a> {
    pub session: &'a Session,
    pub payload: &'a [u8],
    pub sender: Caller<'a>,
    /// One for each of [`Session::asked`].
    pub linked: &'a [Linked],
    pub policies: &'a Snapshot<GatePolicies>,
    pub key: &'a dyn KeyedHash,
    pub runtime_id: &'a str,
    pub now: Timestamp,
}

/// What the gate says, with what must be appended for that to hold.
#[derive(Debug)]
pub(crate) enum Passage {
    /// The Commitment may be accepted. If it was gated, the writes redeem this decision.
    Open { redeemed: Option<String>, writes: Vec<Write> },
    /// If a decision was made just now, the session records that it asked.
    Shut { refusal: Refusal, asked: Option<String>, writes: Vec<Write> },
}

/// A gated Commitment, read.
struct Request<'a> {
    action: Action,
    /// Nothing for an authority scope that has lost its policy.
    policy: Option<&'a Active>,
    /// Every field but `commitment_id`.
    wording: Value,
    participants: BTreeSet<AgentId>,
}

impl<'a> Committing<'a> {
    pub(crate) fn judge(self) -> Result<Passage, Refusal> {
        let mut passage = match self.request()? {
            None => {
                Passage::Open { redeemed: None, writes: close_all(self.linked, None, self.now)? }
            }
            Some(request) => self.gated(&request)?,
        };
        let (Passage::Open { writes, .. } | Passage::Shut { writes, .. }) = &mut passage;
        writes.push(Write::assertion(&self.policies.head));
        Ok(passage)
    }

    /// Nothing if the Commitment is not gated.
    fn request(self) -> Result<Option<Request<'a>>, Refusal> {
        let policies = self.policies.state()?;
        if policies.is_idle() {
            return Ok(None);
        }
        let scope = decode_payload::<CommitmentPayload>(self.payload)?.authority_scope;
        let (key, subject) =
            (authority_key(&scope), self.session.subject(&self.sender.actor.sender, self.now));
        let claimed = policies.is_gated(&key);
        if !claimed && subject.ok().and_then(|it| policies.naming(&Named::in_subject(it))).is_none()
        {
            return Ok(None);
        }

        let claimant = policies.claiming(&key);
        let is_orphaned = claimed && claimant.is_none();
        let code = if is_orphaned { DenialCode::GateAbstained } else { DenialCode::GateDenied };
        let refused = |cause: String| {
            Refusal::gated(
                &Denial::new(code, format!("the Commitment is gated, and {cause}")),
                None,
            )
        };
        let text = str::from_utf8(
            subject.map_err(|cause| refused(format!("has no single subject: {cause}")))?,
        );
        let text = text.map_err(|_| refused("its subject is not UTF-8".into()))?;
        let action = Action::parse(text)
            .map_err(|it| refused(format!("its subject is not an action: {it}")))?;
        let policy = policies.governing(&action).filter(|_| !is_orphaned);
        if let Some(claimant) =
            claimant.filter(|it| !policy.is_some_and(|policy| std::ptr::eq(policy, *it)))
        {
            let id = Quoted(&claimant.version.summary.policy_id);
            return Err(refused(format!(
                "its subject is outside the scope of {id}, which governs {}",
                Quoted(&scope)
            )));
        }
        if !self.sender.has_tenant(&action.tenant_ref) {
            return Err(refused(format!(
                "its sender lacks the tenant {}",
                Quoted(&action.tenant_ref)
            )));
        }
        let hashable = commitment::decode_hashable(self.payload);
        let mut wording = hashable
            .ok_or_else(|| refused("has a field that no approver could be shown".into()))?
            .projection();
        wording.as_object_mut().map(|it| it.remove("commitment_id"));
        Ok(Some(Request {
            action,
            policy,
            wording,
            participants: self.session.everyone_involved(),
        }))
    }

    fn gated(self, request: &Request<'_>) -> Result<Passage, Refusal> {
        let about_subject = || {
            self.linked.iter().filter(|it| it.original.decision.is_about(&request.action, self.key))
        };
        let found = about_subject()
            .map(Linked::effective)
            .rfind(|it| self.still_answers(&it.decision, request));
        let is_override = found.is_some_and(|it| it.decision.terms().overrides.is_some());
        let mut rejections =
            about_subject().filter(|it| it.original.decision.status() == Status::Rejected);
        if let Some(rejected) = rejections.find(|it| !is_override || it.overriding.is_none()) {
            return Ok(shut(&rejected.original.decision, None, Vec::new()));
        }
        match found {
            None => self.ask(request, None),
            Some(stored)
                if stored.decision.status().is_open()
                    && stored.decision.is_tainted_by(&request.participants) =>
            {
                self.ask(request, Some(stored))
            }
            Some(stored)
                if stored.decision.check_redeemable(stored.head.now(self.now), false).is_ok() =>
            {
                let (_, redeem) = stored.record(
                    self.now,
                    Some(self.sender.actor),
                    DecisionEvent::Redeemed { attempt: None },
                )?;
                self.open(stored.decision.id(), redeem)
            }
            Some(stored) => Ok(shut(&stored.decision, None, Vec::new())),
        }
    }

    /// Whether a decision about the same subject is the one for this very Commitment, and has not lapsed.
    fn still_answers(self, decision: &Decision, request: &Request<'_>) -> bool {
        let terms = decision.terms();
        terms.requester == *self.sender.actor
            && terms.session.as_ref().is_some_and(|it| it.commitment == request.wording)
            && terms.policy.as_ref().map(|it| &it.digest)
                == request.policy.map(|it| &it.version.summary.digest)
            && self.now < terms.expires()
            && !matches!(decision.status(), Status::Cancelled | Status::Expired)
    }

    /// Makes a new decision, in place of one that is `tainted` by an approver who has since taken part.
    fn ask(self, request: &Request<'_>, tainted: Option<&Stored>) -> Result<Passage, Refusal> {
        let denied = |message| Refusal::gated(&Denial::new(DenialCode::GateDenied, message), None);
        if self.linked.len() >= MAX_DECISIONS {
            return Err(denied(format!(
                "the session has had its {MAX_DECISIONS} decisions; start another"
            )));
        }
        let session_id = self.session.id().to_owned();
        let id =
            decision_id(&[self.runtime_id, "session", &session_id, &self.linked.len().to_string()]);
        let session = SessionBinding {
            session_id,
            commitment: request.wording.clone(),
            participants: request.participants.clone(),
        };
        let question = Question {
            decision_id: &id,
            action: &request.action,
            requester: self.sender,
            session: Some(session),
            now: self.now,
        };
        let events = question.answer(request.policy.map(Active::policy).transpose()?, self.key);
        let mut events = events.map_err(|it| {
            denied(format!("the Commitment's subject is not a valid action for its policy: {it}"))
        })?;

        let (stored, write) = Stored::create(&id, self.now, self.sender.actor, events.clone())?;
        if stored.decision.check_redeemable(self.now, false).is_ok() {
            events.push(DecisionEvent::Redeemed { attempt: None });
            return self.open(&id, Stored::create(&id, self.now, self.sender.actor, events)?.1);
        }
        let reason = "someone who permitted it has since taken part in the session".to_owned();
        let cancel = tainted
            .map(|it| it.record(self.now, None, DecisionEvent::Cancelled { reason }))
            .transpose()?;
        Ok(shut(
            &stored.decision,
            Some(id),
            cancel.map(|(_, write)| write).into_iter().chain([write]).collect(),
        ))
    }

    fn open(self, id: &str, redeem: Write) -> Result<Passage, Refusal> {
        let mut writes = close_all(self.linked, Some(id), self.now)?;
        writes.push(redeem);
        Ok(Passage::Open { redeemed: Some(id.to_owned()), writes })
    }
}

impl Linked {
    fn effective(&self) -> &Stored {
        self.overriding.as_ref().unwrap_or(&self.original)
    }
}

/// Ends the open decisions of a session that is ending, all but `redeemed`.
///
/// The others are asserted, so that an override or a rejection cannot slip in meanwhile.
pub(crate) fn close_all(
    linked: &[Linked],
    redeemed: Option<&str>,
    now: Timestamp,
) -> Result<Vec<Write>, Damage> {
    let close = |stored: &Stored| {
        let event = match &stored.decision {
            it if !it.status().is_open() => return Ok(Write::assertion(&stored.head)),
            it if now >= it.terms().expires() => DecisionEvent::Expired,
            _ => DecisionEvent::Cancelled { reason: "the session ended".to_owned() },
        };
        Ok(stored.record(now, None, event)?.1)
    };
    linked
        .iter()
        .map(Linked::effective)
        .filter(|it| Some(it.decision.id()) != redeemed)
        .map(close)
        .collect()
}

fn shut(decision: &Decision, asked: Option<String>, writes: Vec<Write>) -> Passage {
    let record = &decision.terms().record;
    let (policy, reasons) = (Quoted(&record.policy_id), record.reason_codes.join(", "));
    let denial = match decision.status() {
        Status::Pending => Denial::new(
            DenialCode::ApprovalRequired,
            format!(
                "the Commitment needs approval by {} ({reasons}); send it again once it is approved",
                record.approval_authority.join(" and ")
            ),
        ),
        Status::Abstained => Denial::new(
            DenialCode::GateAbstained,
            format!("the policy {policy} abstains ({reasons})"),
        ),
        Status::Rejected => Denial::new(
            DenialCode::GateDenied,
            "an approver rejected this action, which holds for the whole session",
        ),
        _ => Denial::new(
            DenialCode::GateDenied,
            format!("the policy {policy} does not permit the action ({reasons})"),
        ),
    };
    Passage::Shut { refusal: Refusal::gated(&denial, Some(decision.id())), asked, writes }
}
