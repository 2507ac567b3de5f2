//! Checks that what a bundle says follows from its policies: that the server kept its own rules.

use std::collections::{BTreeMap, BTreeSet};

use macp_types::{
    Pointer, Problem, Problems, Timestamp,
    gate::{
        Actor, Ballot, DecisionEvent, Finding, OverrideRequest, PolicyScope, Review, Status, Terms,
        Utc, View,
        evidence::{Bundle, Chain, policy_digest},
    },
    json,
};
use serde_json::Value;

use super::{
    Caller, Change, Command, Context, Decision, Edition, Entry, FoldError, NoKey, Policy, action,
    commitment::wording,
    evidence::{entry_of, evidence_of},
    inputs, terms,
};

/// Derives each decision of an [opened](Bundle::open) bundle again, and judges each of its events again.
///
/// It cannot check what needs the server's secret key or its credentials: that a redeemed action was
/// the decided one, that a role was really held, or which policy version was active at the time.
pub fn verify(bundle: &Bundle) -> Result<Vec<View>, Problems> {
    let mut verifier = Verifier { policies: BTreeMap::new(), verified: Vec::new() };
    for (index, document) in bundle.policies.iter().enumerate() {
        let unusable = |problems: Problems| {
            Problem::new(
                Pointer::new("/policies").join(index),
                format!("cannot be evaluated: {problems}"),
            )
        };
        verifier
            .policies
            .insert(policy_digest(document), Policy::load(document).map_err(unusable)?);
    }
    for (index, chain) in bundle.decisions.iter().enumerate() {
        let decision = verifier
            .chain(chain)
            .map_err(|problem| problem.under(&format!("/decisions/{index}")))?;
        verifier.verified.push(decision);
    }
    match &bundle.session {
        Some(session) if session.id == bundle.about => {
            verifier.session(session).map_err(|problem| problem.under("/session"))?
        }
        None if bundle.decisions.iter().any(|chain| chain.id == bundle.about) => {}
        _ => return Err(Problem::new("/about", "names nothing in the bundle").into()),
    }
    Ok(verifier.verified.into_iter().map(|verified| verified.decision.into_view(false)).collect())
}

struct Verifier {
    policies: BTreeMap<String, Policy>,
    verified: Vec<Verified>,
}

struct Verified {
    decision: Decision,
    /// The decision as it was when it was overridden, and that event.
    overridden: Option<(Decision, Entry)>,
}

impl Verifier {
    fn chain(&self, chain: &Chain) -> Result<Verified, Problem> {
        let (mut decision, mut overridden) = (None::<Decision>, None);
        let (mut last_at, mut hash) = (Timestamp::MIN, None);
        for (position, event) in (1..).zip(&chain.events) {
            let fault =
                |message: String| Problem::new(Pointer::new("/events").join(position - 1), message);
            let entry =
                entry_of(event).ok_or_else(|| fault(FoldError::UnknownEvent.to_string()))?;
            match (&decision, &entry.event) {
                _ if std::mem::replace(&mut last_at, entry.at) > entry.at => {
                    Err("is earlier than the event before it".into())
                }
                (None, DecisionEvent::Decided(terms)) => self.decided(terms, &entry),
                (Some(decision), DecisionEvent::Overridden { .. }) if overridden.is_none() => {
                    overridden = Some((decision.clone(), entry.clone()));
                    Ok(())
                }
                (Some(decision), _) => follows(decision, &entry),
                (None, _) => Err(FoldError::OutOfPlace.to_string()),
            }
            .map_err(fault)?;
            Decision::apply(&mut decision, &entry).map_err(|error| fault(error.to_string()))?;
            hash = decision.as_ref().map(|decision| {
                Chain::link(&mut evidence_of(decision, position, &entry), hash.as_deref())
            });
        }
        // The hashes cover the required fields, so equal last hashes mean equal chains.
        let claimed = chain.events.last().and_then(|event| event.get("hash")?.as_str());
        match decision.filter(|decision| decision.id() == chain.id && hash.as_deref() == claimed) {
            Some(decision) => Ok(Verified { decision, overridden }),
            None => Err(Problem::new("", "does not carry the fields that follow from its events")),
        }
    }

    fn decided(&self, terms: &Terms, entry: &Entry) -> Result<(), String> {
        require(
            terms.action_digest == terms.digest(),
            "has an `actionDigest` that does not cover its terms",
        )?;
        if terms.overrides.is_some() {
            return self.overrides(terms, entry);
        }
        let record = &terms.record;
        let policy = terms.policy.as_ref().map(|origin| {
            self.policies.get(&origin.digest).ok_or("names a policy that is not in the bundle")
        });
        let policy = policy.transpose()?;
        let ruling = policy.map_or_else(terms::no_policy, |policy| policy.rule_on(&record.inputs));
        let (document, inputs) = (policy.map(Policy::document), record.inputs.clone());
        let derived =
            terms::record(document, &record.decision_id, &terms.action, inputs, ruling, entry.at);
        require(
            derived == *record,
            &format!("has a record that is not the policy's answer, which is {}", derived.decision),
        )?;
        let Some(document) = document else { return Ok(()) };
        require(document.scope.covers(&terms.action), "has an action outside its policy's scope")?;
        require(
            action::is_valid_as_shown(&document.parameters, &terms.action)
                && inputs::follow_from(
                    document,
                    &terms.action,
                    &terms.requester_roles,
                    &record.inputs,
                ),
            "has inputs that do not follow from its action",
        )
    }

    fn overrides(&self, terms: &Terms, entry: &Entry) -> Result<(), String> {
        let Some(by) = &terms.overrides else { return Ok(()) };
        let original = self
            .verified
            .iter()
            .find(|verified| verified.decision.id() == by.decision_id)
            .and_then(|verified| verified.overridden.as_ref());
        let (original, link) = original.ok_or(
            "overrides a decision that is not before it in the bundle, or does not name it",
        )?;
        require(
            !macp_types::is_blank(&by.reason) && !by.evidence_refs.is_empty(),
            "is an override without a reason or evidence",
        )?;
        let request = OverrideRequest {
            reason: by.reason.clone(),
            expires_utc: Utc(terms.expires()),
            evidence_refs: by.evidence_refs.clone(),
        };
        match judged(original, &Command::Override(request), entry, &by.by, &by.roles)? {
            Change::Override(event, allowed, _)
                if event == link.event && allowed.terms() == terms =>
            {
                Ok(())
            }
            _ => Err("is not the override that its original allows".into()),
        }
    }

    /// A decision that is bound to the session is redeemed if, and only if, its Commitment is there.
    fn session(&self, session: &Chain) -> Result<(), Problem> {
        let last = session
            .events
            .iter()
            .filter_map(|entry| entry.get("event"))
            .rfind(|event| event.get("commitment").is_some());
        let member = |name| last.and_then(|event| event.get(name));
        let commitment = wording(member("commitment").cloned().unwrap_or_default());
        for Verified { decision, .. } in &self.verified {
            let binding = decision
                .terms()
                .session
                .as_ref()
                .filter(|binding| binding.session_id == session.id);
            let binding = binding
                .ok_or_else(|| Problem::new("", "comes with a decision that is not bound to it"))?;
            let named = member("decisionId").and_then(Value::as_str) == Some(decision.id());
            let agrees = named == (decision.status() == Status::Redeemed)
                && (!named || json::canonical(&binding.commitment) == json::canonical(&commitment));
            if !agrees {
                return Err(Problem::new(
                    "",
                    format!(
                        "does not end in the Commitment that {} permitted",
                        macp_types::Quoted(decision.id())
                    ),
                ));
            }
        }
        Ok(())
    }
}

/// Checks an event against the decision before it.
fn follows(decision: &Decision, entry: &Entry) -> Result<(), String> {
    let ballot = |reason: &str| Ballot {
        action_digest: decision.terms().action_digest.clone(),
        reason: reason.to_owned(),
    };
    let (command, roles) = match &entry.event {
        DecisionEvent::Approved { roles, reason, .. } => (Command::Approve(ballot(reason)), roles),
        DecisionEvent::Rejected { roles, reason } => (Command::Reject(ballot(reason)), roles),
        DecisionEvent::Redeemed { .. } => {
            return decision
                .check_redeemable(entry.at, false)
                .map_err(|error| format!("was not permitted: {}", error.message));
        }
        DecisionEvent::Cancelled { .. } => {
            return require(decision.status().is_open(), "cancels a decision that was not open");
        }
        DecisionEvent::Expired => {
            return require(
                decision.due(entry.at) == Some(DecisionEvent::Expired),
                "is an expiry that was not due",
            );
        }
        DecisionEvent::Outcome { .. } => {
            return require(
                decision.status() == Status::Redeemed,
                "is the outcome of what was not redeemed",
            );
        }
        DecisionEvent::Overridden { .. } => return Err("is a second override".into()),
        DecisionEvent::ReviewOpened { .. } => {
            return require(decision.open_review().is_none(), "opens a review while one is open");
        }
        DecisionEvent::ReviewOverdue => {
            let is_late = |review: &Review| !review.overdue && review.due_utc.0 <= entry.at;
            return require(decision.open_review().is_some_and(is_late), "is about no late review");
        }
        // The event does not say which role its author held, so any reviewer's will do.
        DecisionEvent::ReviewClosed { finding } => (
            Command::CloseReview(Finding { finding: finding.clone() }),
            &decision.terms().reviewer_roles,
        ),
        // It changes nothing, and what was refused is not kept.
        DecisionEvent::Refused { .. } => return Ok(()),
        DecisionEvent::Decided(_) => return Err(FoldError::OutOfPlace.to_string()),
        _ => return Err(FoldError::UnknownEvent.to_string()),
    };
    let change =
        judged(decision, &command, entry, entry.actor.as_ref().ok_or("has no author")?, roles)?;
    require(
        change == Change::Record(entry.event.clone()),
        "does not fill the seats that it claims to",
    )
}

fn judged(
    decision: &Decision,
    command: &Command,
    entry: &Entry,
    actor: &Actor,
    roles: &[String],
) -> Result<Change, String> {
    let caller = Caller {
        actor,
        roles,
        tenants: &[PolicyScope::ANY.to_owned()],
        is_executor: false,
        is_observer: true,
    };
    let context = Context {
        now: entry.at,
        caller,
        superseded: false,
        participants: &BTreeSet::new(),
        session_has_ended: false,
        edition: Edition::of(decision.terms()).0,
        key: &NoKey,
    };
    decision
        .judge(command, context)
        .map_err(|error| format!("should have been refused: {}", error.message))
}

fn require(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}
