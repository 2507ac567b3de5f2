//! The gate's say on a positive Commitment that its mode and its governance policy have let through.

use std::{collections::BTreeSet, sync::Arc};

use macp_types::{
    AgentId, Denial, DenialCode, Quoted, Refusal, Timestamp, commitment,
    facts::Subject,
    gate::{Action, Contract, DecisionEvent, GateError, SessionBinding, Status, Totals},
    wire::{CommitmentPayload, decode_payload},
};
use serde_json::Value;

use super::{
    ActivePolicy, Caller, Decision, Entry, KeyedHash, Made, PolicySet, Question, authority_key,
    decision_id,
};

/// Each rewording of a Commitment is a new decision, which someone may be asked to look at.
const MAX_DECISIONS: usize = 32;

/// A decision that a session or a tool's call asked for, and the one that overrides it.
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
    pub action: Action,
    /// The caller fills in those of the policy's counts.
    pub totals: Totals,
    /// Every field of the Commitment but `commitment_id`.
    wording: Value,
}

/// What the gate says. It holds only if `entries` are appended together with the session's record.
#[derive(Debug)]
pub struct Admission {
    pub outcome: Admitted,
    /// Each with the id of its decision.
    pub entries: Vec<(String, Entry)>,
    /// The decision that was made just now, if one was. Its entries are the first of `entries`.
    pub made: Option<Made>,
}

#[derive(Debug)]
pub enum Admitted {
    /// The session may end.
    Yes { redeemed: Option<String> },
    /// It may end if this decision passes its recheck. See [`Commitment::redeem`].
    IfRechecked(Box<Decision>),
    /// If a decision was made just now, the session records that it asked for it.
    No { refusal: Refusal, asked: Option<String> },
}

impl Admission {
    /// Lets a session end without a redemption, which closes its open decisions.
    pub fn ungated(linked: &[Linked<'_>], now: Timestamp) -> Self {
        Self {
            outcome: Admitted::Yes { redeemed: None },
            entries: close_all(linked, None, now),
            made: None,
        }
    }

    fn refused(decision: &Decision, denial: &Denial) -> Self {
        // Some clients drop an error's details.
        let message = format!("{}; see {}", denial.message, decision.id());
        let refusal = Refusal::gated(&Denial::new(denial.code, message), Some(decision.id()));
        Self { outcome: Admitted::No { refusal, asked: None }, entries: Vec::new(), made: None }
    }

    fn of(decision: &Decision) -> Self {
        Self::refused(decision, &denial(decision))
    }

    fn if_rechecked(decision: &Decision) -> Self {
        Self {
            outcome: Admitted::IfRechecked(Box::new(decision.clone())),
            entries: Vec::new(),
            made: None,
        }
    }
}

impl<'a> Commitment<'a> {
    /// Nothing if the Commitment is not gated.
    pub fn request(&self) -> Result<Option<GatedRequest<'a>>, Refusal> {
        let scope = decode_payload::<CommitmentPayload>(self.payload)?.authority_scope;
        if !self.is_gated(&scope, |_| true) {
            return Ok(None);
        }
        let action = self.action();
        let halted = match &action {
            Ok(action) => self.policies.halts.check(action, &[self.sender.actor]),
            Err(_) => self.policies.halts.check_unknown(self.sender),
        };
        halted.map_err(|halted| Refusal::gated(&denial_for(&halted), None))?;
        match self.gated_request(&scope, action) {
            // A policy that only observes must break nothing.
            Err(_) if !self.is_gated(&scope, ActivePolicy::enforces) => Ok(None),
            request => request.map(Some),
        }
    }

    /// An error completes "the Commitment is gated, and ...".
    fn action(&self) -> Result<Action, String> {
        let subject = self.subject.map_err(|cause| format!("has no single subject: {cause}"))?;
        let text = str::from_utf8(subject).map_err(|_| "its subject is not UTF-8")?;
        Action::parse(text).map_err(|problems| format!("its subject is not an action: {problems}"))
    }

    fn gated_request(
        &self,
        scope: &str,
        action: Result<Action, String>,
    ) -> Result<GatedRequest<'a>, Refusal> {
        let key = authority_key(scope);
        let claimant = self.policies.claiming(&key);
        let is_orphaned = self.policies.is_gated(&key) && claimant.is_none();
        let code = if is_orphaned { DenialCode::GateAbstained } else { DenialCode::GateDenied };
        let refused = |cause: &str| {
            let message = format!("the Commitment is gated, and {cause}");
            Refusal::gated(&Denial::new(code, message), None)
        };
        let action = action.map_err(|cause| refused(&cause))?;
        let policy = self.policies.governing(&action).filter(|_| !is_orphaned);
        if let Some(claimant) = claimant
            && !policy.is_some_and(|policy| Arc::ptr_eq(policy, claimant))
        {
            let (id, scope) = (Quoted(&claimant.version.summary.policy_id), Quoted(scope));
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
        Ok(GatedRequest {
            policy,
            action,
            totals: Totals::new(),
            wording: wording(shown.projection()),
        })
    }

    /// The initiator chooses both the authority scope and, by adding proposals, whether there is a
    /// single subject. So a session stays gated once anything in it has concerned the gate.
    ///
    /// It goes only by the active policies that `count`.
    fn is_gated(&self, authority_scope: &str, counts: fn(&ActivePolicy) -> bool) -> bool {
        let is_claimed = |scope: &str| {
            let key = authority_key(scope);
            self.policies.is_gated(&key)
                && self.policies.claiming(&key).is_none_or(|claimant| counts(claimant))
        };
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
            || subjects.any(|subject| self.policies.may_govern(subject, counts))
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
            return Ok(Admission::of(rejected.original));
        }
        match found {
            None => self.ask(request, None),
            Some(decision)
                if decision.status().is_open() && decision.is_tainted_by(&self.participants) =>
            {
                self.ask(request, Some(decision))
            }
            Some(decision) if self.is_redeemable(decision) => Ok(Admission::if_rechecked(decision)),
            Some(decision) => Ok(Admission::of(decision)),
        }
    }

    /// Whether a decision about the same subject is the one for this very Commitment, and has not lapsed.
    fn still_answers(&self, decision: &Decision, request: &GatedRequest<'_>) -> bool {
        let terms = decision.terms();
        terms.requester == *self.sender.actor
            && terms.session.as_ref().is_some_and(|binding| binding.commitment == request.wording)
            && terms.policy.is_some() == request.policy.is_some()
            && !self.policies.supersedes(decision)
            && self.now < terms.expires()
            && !matches!(decision.status(), Status::Cancelled | Status::Expired)
    }

    fn is_redeemable(&self, decision: &Decision) -> bool {
        decision.check_redeemable(self.now, self.policies.supersedes(decision)).is_ok()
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
            justification: None,
            tool_definition: None,
            session: Some(session),
            now: self.now,
            totals: request.totals.clone(),
        };
        let policy = request.policy.map(|active| {
            let policy = &**active.compiled()?;
            active.version.origin(policy).map(|origin| (policy, origin))
        });
        let policy = policy.transpose()?;
        let mut made = question.answer(policy, self.key).map_err(|problems| {
            denied(format!(
                "the Commitment's subject is not a valid action for its policy: {problems}"
            ))
        })?;
        let mut admission = Admission::if_rechecked(&made.decision);
        if !self.is_redeemable(&made.decision) {
            admission = Admission::of(&made.decision);
        }
        admission.entries.extend(made.entries.drain(..).map(|entry| (id.clone(), entry)));
        if let Admitted::No { asked, .. } = &mut admission.outcome {
            *asked = Some(id);
            let reason = "someone who permitted it has since taken part in the session";
            admission.entries.extend(tainted.map(|tainted| close(tainted, reason, self.now)));
        }
        Ok(Admission { made: Some(made), ..admission })
    }

    /// Concludes an admission that waited for the outcome of its decision's [recheck](Decision::recheck).
    pub fn redeem(
        &self,
        admission: &mut Admission,
        rechecked: Result<Vec<DecisionEvent>, GateError>,
    ) {
        let Admitted::IfRechecked(decision) = &admission.outcome else { return };
        let id = decision.id().to_owned();
        let entry = |actor, event| (id.clone(), Entry { at: self.now, actor, event });
        match rechecked {
            Ok(events) => {
                admission.entries.extend(close_all(self.linked, Some(&id), self.now));
                admission.entries.extend(events.into_iter().map(|event| entry(None, event)));
                let redeemed = DecisionEvent::Redeemed { attempt: None };
                admission.entries.push(entry(Some(self.sender.actor.clone()), redeemed));
                admission.outcome = Admitted::Yes { redeemed: Some(id) };
            }
            Err(changed) => {
                let cancelled = close(decision, &changed.message, self.now);
                *admission = Admission {
                    entries: vec![cancelled],
                    ..Admission::refused(decision, &denial_for(&changed))
                };
            }
        }
    }
}

impl<'a> Linked<'a> {
    /// The override, if there is one.
    pub fn effective(self) -> &'a Decision {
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

/// The protocol has no code for it, so the gate's own leads the message.
fn denial_for(error: &GateError) -> Denial {
    Denial::new(DenialCode::GateDenied, error.to_string())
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
