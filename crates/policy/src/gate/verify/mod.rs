//! Checks that what a bundle says follows from its policies: that the server kept its own rules.

mod events;
mod rulings;

use std::collections::BTreeMap;

use macp_types::{
    Pointer, Problem, Problems, Timestamp,
    gate::{
        Addendum, DecisionEvent, Status, View,
        evidence::{Bundle, Chain, policy_digest},
    },
    json,
};
use serde_json::Value;

use super::{
    Decision, Entry, FoldError, Policy,
    commitment::wording,
    evidence::{entry_of, evidence_of},
};

use events::follows;

/// Derives each decision of an [opened](Bundle::open) bundle again, and judges each of its events again.
///
/// It cannot check what needs the server's secret key or its credentials: that a redeemed action was
/// the decided one, that a role was really held, which policy version was active and which halts held
/// at the time, or what other decisions had added to a tally.
pub fn verify(bundle: &Bundle) -> Result<Vec<View>, Problems> {
    let mut verifier = Verifier::default();
    verifier.add_policies(&bundle.policies)?;
    verifier.chains(&bundle.decisions)?;
    match &bundle.session {
        Some(session) if session.id == bundle.about => {
            verifier.session(session).map_err(|problem| problem.under("/session"))?
        }
        None if bundle.decisions.iter().any(|chain| chain.id == bundle.about) => {}
        _ => return Err(Problem::new("/about", "names nothing in the bundle").into()),
    }
    Ok(verifier.take_views())
}

/// Does what [`verify`] does for many bundles' decisions, and compiles each policy once.
#[derive(Default)]
pub struct Verifier {
    policies: BTreeMap<String, Policy>,
    verified: Vec<Verified>,
}

struct Verified {
    decision: Decision,
    /// The decision as it was when it was overridden, and that event.
    overridden: Option<(Decision, Entry)>,
}

impl Verifier {
    pub fn add_policies(&mut self, documents: &[Value]) -> Result<(), Problem> {
        for (index, document) in documents.iter().enumerate() {
            let unusable = |problems: Problems| {
                let path = Pointer::new("/policies").join(index);
                Problem::new(path, format!("cannot be evaluated: {problems}"))
            };
            self.policies
                .insert(policy_digest(document), Policy::load(document).map_err(unusable)?);
        }
        Ok(())
    }

    pub fn has_policy(&self, digest: &str) -> bool {
        self.policies.contains_key(digest)
    }

    /// An override's chain comes after its original's.
    pub fn decisions(&mut self, chains: &[Chain]) -> Result<Vec<View>, Problem> {
        let checked = self.chains(chains);
        let views = self.take_views();
        checked.map(|()| views)
    }

    fn chains(&mut self, chains: &[Chain]) -> Result<(), Problem> {
        for (index, chain) in chains.iter().enumerate() {
            let verified = self.chain(chain);
            self.verified
                .push(verified.map_err(|problem| problem.under(&format!("/decisions/{index}")))?);
        }
        Ok(())
    }

    fn take_views(&mut self) -> Vec<View> {
        self.verified.drain(..).map(|verified| verified.decision.into_view(false)).collect()
    }

    fn chain(&self, chain: &Chain) -> Result<Verified, Problem> {
        let (mut decision, mut overridden) = (None::<Decision>, None);
        let (mut last_at, mut hash, mut rechecked) = (Timestamp::MIN, None, Vec::new());
        let addendum = match chain.events.get(1).and_then(entry_of).map(|entry| entry.event) {
            Some(DecisionEvent::Addendum(addendum)) => *addendum,
            _ => Addendum::default(),
        };
        for (position, event) in (1..).zip(&chain.events) {
            let fault =
                |message: String| Problem::new(Pointer::new("/events").join(position - 1), message);
            let entry =
                entry_of(event).ok_or_else(|| fault(FoldError::UnknownEvent.to_string()))?;
            match (&decision, &entry.event) {
                _ if std::mem::replace(&mut last_at, entry.at) > entry.at => {
                    Err("is earlier than the event before it".into())
                }
                (None, DecisionEvent::Decided(terms)) => self.decided(terms, &addendum, &entry),
                (Some(_), DecisionEvent::Addendum(_)) if position == 2 => Ok(()),
                (Some(decision), DecisionEvent::Kept(kept)) => self.kept(decision, kept),
                (Some(decision), DecisionEvent::Rechecked(seen)) => {
                    rechecked.push((seen.policy.digest.clone(), entry.at));
                    self.rechecked(decision, seen, entry.at)
                }
                (Some(decision), DecisionEvent::Redeemed { .. }) => {
                    self.redeemed(decision, &rechecked, entry.at)
                }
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

fn require(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}
