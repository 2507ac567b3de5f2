//! The gate's say on a positive Commitment that its mode and its governance policy have let through.

use std::{collections::BTreeSet, sync::Arc};

use macp_types::{
    AgentId, Denial, DenialCode, Quoted, Refusal, Timestamp, commitment,
    facts::Subject,
    gate::{Action, Contract, DecisionEvent, SessionBinding, Status},
    wire::{CommitmentPayload, decode_payload},
};
use serde_json::Value;

use super::{
    ActivePolicy, Caller, Decision, Entry, KeyedHash, PolicySet, Question, authority_key,
    decision_id,
};

/// Each rewording of a Commitment is a new decision, which someone may be asked to look at.
const MAX_DECISIONS: usize = 32;

/// A decision that a session asked for, and the one that overrides it.
#[derive(Clone, Copy, Debug)]
pub struct Linked<'a> {
    pub original: &'a Decision,
    pub overriding: Option<&'a Decision>,
}

/// A positive Commitment, with all that the gate judges it by.
pub struct Commitment<'a> {
    pub session_id: &'a str,
    pub payload: &'a [u8],
    pub sender: Caller<'a>,
    pub subject: Subject<'a>,
    /// Whatever else in the session could have become its subject.
    pub candidates: Vec<&'a [u8]>,
    pub participants: BTreeSet<AgentId>,
    /// The session's decisions so far, the oldest first.
    pub linked: &'a [Linked<'a>],
    pub policies: &'a PolicySet,
    pub key: &'a dyn KeyedHash,
    pub runtime_id: &'a str,
    pub now: Timestamp,
}

/// What a gated Commitment asks for.
pub struct GatedRequest<'a> {
    /// Nothing if no active policy governs the action, or its authority scope has lost its policy.
    pub policy: Option<&'a Arc<ActivePolicy>>,
    action: Action,
    /// Every field of the Commitment but `commitment_id`.
    wording: Value,
}

/// What the gate says. It holds only if `entries` are appended together with the session's record.
#[derive(Debug)]
pub struct Admission {
    pub outcome: Admitted,
    /// Each with the id of its decision.
    pub entries: Vec<(String, Entry)>,
}

#[derive(Debug)]
pub enum Admitted {
    /// The session may end. If its Commitment was gated, that redeems this decision.
    Yes { redeemed: Option<String> },
    /// If a decision was made just now, the session records that it asked for it.
    No { refusal: Refusal, asked: Option<String> },
}

impl Admission {
    /// Lets a session end without a redemption, which closes its open decisions.
    pub fn ungated(linked: &[Linked<'_>], now: Timestamp) -> Self {
        Self { outcome: Admitted::Yes { redeemed: None }, entries: close_all(linked, None, now) }
    }

    fn refused(decision: &Decision, asked: Option<String>, entries: Vec<(String, Entry)>) -> Self {
        let refusal = Refusal::gated(&denial(decision), Some(decision.id()));
        Self { outcome: Admitted::No { refusal, asked }, entries }
    }
}

impl<'a> Commitment<'a> {
    /// Nothing if the Commitment is not gated.
    pub fn request(&self) -> Result<Option<GatedRequest<'a>>, Refusal> {
        let scope = decode_payload::<CommitmentPayload>(self.payload)?.authority_scope;
        if !self.is_gated(&scope) {
            return Ok(None);
        }
        let key = authority_key(&scope);
        let claimant = self.policies.claiming(&key);
        let is_orphaned = self.policies.is_gated(&key) && claimant.is_none();
        let code = if is_orphaned { DenialCode::GateAbstained } else { DenialCode::GateDenied };
        let refused = |cause: &str| {
            let message = format!("the Commitment is gated, and {cause}");
            Refusal::gated(&Denial::new(code, message), None)
        };
        let subject =
            self.subject.map_err(|cause| refused(&format!("has no single subject: {cause}")))?;
        let text = str::from_utf8(subject).map_err(|_| refused("its subject is not UTF-8"))?;
        let action = Action::parse(text)
            .map_err(|problems| refused(&format!("its subject is not an action: {problems}")))?;
        let policy = self.policies.governing(&action).filter(|_| !is_orphaned);
        if let Some(claimant) = claimant
            && !policy.is_some_and(|policy| Arc::ptr_eq(policy, claimant))
        {
            let (id, scope) = (Quoted(&claimant.version.summary.policy_id), Quoted(&scope));
            return Err(refused(&format!(
                "its subject is outside the scope of {id}, which governs {scope}"
            )));
        }
        if !self.sender.has_tenant(&action.tenant_ref) {
            let tenant = Quoted(&action.tenant_ref);
            return Err(refused(&format!("its sender lacks the tenant {tenant}")));
        }
        let shown = commitment::decode_hashable(self.payload)
            .ok_or_else(|| refused("has a field that no approver could be shown"))?;
        Ok(Some(GatedRequest { policy, action, wording: wording(shown.projection()) }))
    }

    /// The initiator chooses both the authority scope and, by adding proposals, whether there is a
    /// single subject. So a session stays gated once anything in it has concerned the gate.
    fn is_gated(&self, authority_scope: &str) -> bool {
        let is_claimed = |scope: &str| self.policies.is_gated(&authority_key(scope));
        // A decision that no policy made gates its session only until its scope is released.
        let still_counts = |linked: &Linked<'_>| {
            let terms = linked.original.terms();
            let scope = terms.session.as_ref().and_then(|binding| {
                binding.commitment.get("authority_scope").and_then(Value::as_str)
            });
            terms.policy.is_some() || scope.is_none_or(is_claimed)
        };
        let mut subjects = self.subject.iter().chain(&self.candidates);
        is_claimed(authority_scope)
            || self.linked.iter().any(still_counts)
            || subjects.any(|subject| self.policies.may_govern(subject))
    }

    pub fn judge(&self, request: &GatedRequest<'_>) -> Result<Admission, Refusal> {
        let about_subject: Vec<_> = (self.linked.iter())
            .filter(|linked| linked.original.is_about(&request.action, self.key))
            .collect();
        let found = (about_subject.iter().map(|linked| linked.effective()))
            .rfind(|decision| self.still_answers(decision, request));
        let is_override = found.is_some_and(|decision| decision.terms().overrides.is_some());
        let rejection = about_subject.iter().find(|linked| {
            linked.original.status() == Status::Rejected
                && (!is_override || linked.overriding.is_none())
        });
        if let Some(rejected) = rejection {
            return Ok(Admission::refused(rejected.original, None, Vec::new()));
        }
        match found {
            None => self.ask(request, None),
            Some(decision)
                if decision.status().is_open() && decision.is_tainted_by(&self.participants) =>
            {
                self.ask(request, Some(decision))
            }
            Some(decision) if self.is_redeemable(decision) => Ok(self.redeem(decision, Vec::new())),
            Some(decision) => Ok(Admission::refused(decision, None, Vec::new())),
        }
    }

    /// Whether a decision about the same subject is the one for this very Commitment, and has not lapsed.
    fn still_answers(&self, decision: &Decision, request: &GatedRequest<'_>) -> bool {
        let terms = decision.terms();
        terms.requester == *self.sender.actor
            && terms.session.as_ref().is_some_and(|binding| binding.commitment == request.wording)
            && terms.policy.is_some() == request.policy.is_some()
            && !self.policies.supersedes(terms)
            && self.now < terms.expires()
            && !matches!(decision.status(), Status::Cancelled | Status::Expired)
    }

    fn is_redeemable(&self, decision: &Decision) -> bool {
        decision.check_redeemable(self.now, self.policies.supersedes(decision.terms())).is_ok()
    }

    /// Makes a new decision, in place of one that is `tainted` by an approver who has since taken part.
    fn ask(
        &self,
        request: &GatedRequest<'_>,
        tainted: Option<&Decision>,
    ) -> Result<Admission, Refusal> {
        let denied = |message| Refusal::gated(&Denial::new(DenialCode::GateDenied, message), None);
        if self.linked.len() >= MAX_DECISIONS {
            return Err(denied(format!(
                "the session has had its {MAX_DECISIONS} decisions; start another"
            )));
        }
        let id = decision_id::of_commitment(self.runtime_id, self.session_id, self.linked.len());
        let session = SessionBinding {
            session_id: self.session_id.to_owned(),
            commitment: request.wording.clone(),
            participants: self.participants.clone(),
        };
        let question = Question {
            decision_id: &id,
            action: &request.action,
            requester: self.sender,
            session: Some(session),
            now: self.now,
        };
        let policy = request.policy.map(|active| active.compiled()).transpose()?;
        let (decision, entries) = question.answer(policy, self.key).map_err(|problems| {
            denied(format!(
                "the Commitment's subject is not a valid action for its policy: {problems}"
            ))
        })?;
        let mut entries: Vec<_> = entries.into_iter().map(|entry| (id.clone(), entry)).collect();
        if self.is_redeemable(&decision) {
            return Ok(self.redeem(&decision, entries));
        }
        let reason = "someone who permitted it has since taken part in the session";
        entries.extend(tainted.map(|tainted| close(tainted, reason, self.now)));
        Ok(Admission::refused(&decision, Some(id), entries))
    }

    fn redeem(&self, decision: &Decision, mut entries: Vec<(String, Entry)>) -> Admission {
        let (id, actor) = (decision.id().to_owned(), Some(self.sender.actor.clone()));
        let event = DecisionEvent::Redeemed { attempt: None };
        entries.extend(close_all(self.linked, Some(&id), self.now));
        entries.push((id.clone(), Entry { at: self.now, actor, event }));
        Admission { outcome: Admitted::Yes { redeemed: Some(id) }, entries }
    }
}

impl<'a> Linked<'a> {
    fn effective(self) -> &'a Decision {
        self.overriding.unwrap_or(self.original)
    }
}

/// What a decision is bound to, of a Commitment's fields: all but its id, which a retry may change.
pub(super) fn wording(mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        fields.remove("commitment_id");
    }
    fields
}

/// Ends the open decisions of a session that is ending, all but `redeemed`.
fn close_all(
    linked: &[Linked<'_>],
    redeemed: Option<&str>,
    now: Timestamp,
) -> Vec<(String, Entry)> {
    (linked.iter().map(|linked| linked.effective()))
        .filter(|decision| decision.status().is_open() && Some(decision.id()) != redeemed)
        .map(|decision| close(decision, "the session ended", now))
        .collect()
}

fn close(decision: &Decision, reason: &str, now: Timestamp) -> (String, Entry) {
    let event = match decision.due(now) {
        Some(expiry @ DecisionEvent::Expired) => expiry,
        _ => DecisionEvent::Cancelled { reason: reason.to_owned() },
    };
    (decision.id().to_owned(), Entry { at: now, actor: None, event })
}

fn denial(decision: &Decision) -> Denial {
    let record = &decision.terms().record;
    let (policy, reasons) = (Quoted(&record.policy_id), record.reason_codes.join(", "));
    match decision.status() {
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
    }
}
