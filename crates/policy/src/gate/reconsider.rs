//! Trying another policy on the action of a past decision, of which redaction has removed parts.

use macp_types::{
    Problems,
    gate::{Actor, Answer, Input, PolicyDocument, Totals, View},
    json,
};
use serde_json::{Map, Value};

use super::{
    Circumstances, Count, KeyedHash, NoKey, Policy, Ruling,
    inputs::{Checked, tally},
    parameters::{self, Declarations, Masking, Members, Redacted, among},
    tool_call::TOOL_CHANGED,
};

/// What a policy would have made of an action that was decided under another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reconsidered {
    Ruled(Ruling),
    /// The request would have failed validation.
    Invalid(Problems),
    /// The answer depends on these parameters, whose values were not kept.
    Redacted(Vec<String>),
}

/// A past action that a policy can judge, once it has the totals of its tallies.
pub struct Retrial<'a> {
    policy: &'a Policy,
    past: &'a View,
    /// The policy's, but taking anything in the place of a hidden value.
    declared: Members,
    shown: Redacted,
    /// Inputs that read a hidden value just as the original policy did, and so stay as they were.
    carried_over: Vec<&'a String>,
    /// The action's part in each tally, but for those that are split by a hidden value.
    pub counts: Vec<Count>,
    /// At first it holds the totals that the decision recorded of the very same tallies.
    pub totals: Totals,
}

impl Policy {
    /// Judges a stored action again, at its time and for the roles that its requester held. A tally
    /// that the original policy did not have is unavailable.
    ///
    /// `original` is the policy that redacted it. With none, no parameter was kept.
    pub fn reconsider(&self, past: &View, original: Option<&PolicyDocument>) -> Reconsidered {
        if self.is_changed(&past.action.tool_ref, past.tool_definition.as_deref()) {
            return Reconsidered::Ruled(Ruling::abstain(TOOL_CHANGED));
        }
        match self.retrial(past, original, &NoKey) {
            Ok(retrial) => Reconsidered::Ruled(self.rule_on(&retrial.inputs())),
            Err(cannot) => cannot,
        }
    }

    /// The same in two steps, for a caller that can find the totals of new tallies.
    #[doc(hidden)]
    pub fn retrial<'a>(
        &'a self,
        past: &'a View,
        original: Option<&PolicyDocument>,
        key: &dyn KeyedHash,
    ) -> Result<Retrial<'a>, Reconsidered> {
        let (document, action) = (&self.document, &past.action);
        let was_invalid =
            past.would_be.as_ref().is_some_and(|would_be| would_be.decision == Answer::Invalid);
        let reasons = past
            .would_be
            .as_ref()
            .map_or(&past.record.reason_codes, |would_be| &would_be.reason_codes);
        let was_changed = past.tool_definition.is_some() && *reasons == [TOOL_CHANGED];
        let original = original.filter(|_| !was_invalid && !was_changed);
        let mut declared = Declarations::of(document, &action.tool_ref).to_members();
        let mut masking = Masking {
            has_temporary: past.temporary.as_ref().is_some_and(|kept| !kept.shown.is_empty()),
            ..Masking::default()
        };
        match original {
            Some(original) => {
                let then = Declarations::of(original, &action.tool_ref);
                masking.members("", then, &mut declared, &[&action.parameters]);
            }
            None => masking.needed.extend(declared.keys().cloned()),
        }

        let (mut carried_over, mut totals, mut uncounted) = (Vec::new(), Totals::new(), Vec::new());
        for (name, input) in &document.inputs {
            let before = original.and_then(|original| original.inputs.get(name));
            match (input, input.of_parameters()) {
                (Input::Tally(now), _) if tally::applies(now, &action.tool_ref) => {
                    let hidden = among(&masking.hidden, tally::parameters(now));
                    let is_same = matches!(before, Some(Input::Tally(then))
                        if (tally::identity(then), then.window_seconds) == (tally::identity(now), now.window_seconds));
                    // A total is recorded, and would give a temporary amount away.
                    masking
                        .needed
                        .extend(among(&masking.temporary, now.sum.as_deref().into_iter()));
                    uncounted.extend((!hidden.is_empty()).then_some(name));
                    match past.tallies.get(name).filter(|_| is_same) {
                        Some(total) => drop(totals.insert(name.clone(), total.clone())),
                        None => masking.needed.extend(hidden),
                    }
                }
                (_, Some(read)) => {
                    let hidden = among(&masking.hidden, read.names());
                    if read.bands.is_none() && read.classes.is_none() {
                        // Inputs are recorded, so one may hold a temporary value only as a hash.
                        let own = Declarations::of(document, &action.tool_ref);
                        let in_clear = read.names().filter(|name| {
                            own.route(name).is_some_and(|route| route.redact.is_none())
                        });
                        masking.needed.extend(among(&masking.temporary, in_clear));
                        let is_same_hash = |hidden: &String| {
                            read.parameter.as_ref() == Some(hidden)
                                && masking.still_hashed.contains(hidden)
                        };
                        let needed: Vec<_> =
                            hidden.into_iter().filter(|hidden| !is_same_hash(hidden)).collect();
                        masking.needed.extend(needed);
                    } else if before == Some(input) && !hidden.is_empty() {
                        carried_over.push(name);
                    } else {
                        masking.needed.extend(hidden);
                    }
                }
                _ => {}
            }
        }
        if !masking.needed.is_empty() {
            return Err(Reconsidered::Redacted(masking.needed.into_iter().collect()));
        }

        let visible = Declarations::only(&declared);
        parameters::check(visible, &action.parameters).or(()).map_err(Reconsidered::Invalid)?;
        let shown = Redacted::new(visible, action, key);
        let checked = Checked { declared: visible, sent: action, shown: &shown.shown };
        self.inputs.check_size(checked).map_err(|problem| Reconsidered::Invalid(problem.into()))?;
        let requester =
            Actor { sender: past.requester.clone(), person: past.requester_person.clone() };
        let mut counts = self.inputs.counts(&document.policy_id, visible, action, &requester, key);
        counts.retain(|count| !uncounted.contains(&&count.input));
        Ok(Retrial { policy: self, past, declared, shown, carried_over, counts, totals })
    }
}

impl Policy {
    /// Whether `recorded` can be what this policy saw of an action that `original` had redacted. The
    /// server had the hidden values, so an input that reads one is taken on trust.
    pub(super) fn could_have_seen(
        &self,
        past: &View,
        original: &PolicyDocument,
        circumstances: Circumstances<'_>,
        recorded: &Map<String, Value>,
    ) -> bool {
        let action = &past.action;
        let own = Declarations::of(&self.document, &action.tool_ref);
        let (mut declared, mut masking) = (own.to_members(), Masking::default());
        masking.members(
            "",
            Declarations::of(original, &action.tool_ref),
            &mut declared,
            &[&action.parameters],
        );
        masking.hidden.extend(std::mem::take(&mut masking.needed));
        let checked =
            Checked { declared: Declarations::only(&declared), sent: action, shown: action };
        let expected = self.inputs.work_out(checked, circumstances);
        self.document.inputs.iter().all(|(name, input)| {
            // A hash that only this version makes takes the server's key.
            let is_hashed =
                |name: &str| own.route(name).is_some_and(|route| route.redact.is_some());
            let is_trusted = input.of_parameters().is_some_and(|read| {
                !among(&masking.hidden, read.names()).is_empty()
                    || (read.bands.is_none()
                        && read.classes.is_none()
                        && read.names().any(is_hashed))
            });
            is_trusted
                || json::canonical_of(&expected.get(name))
                    == json::canonical_of(&recorded.get(name))
        })
    }
}

impl Retrial<'_> {
    /// What the policy's rules see, with the totals as they now stand.
    pub fn inputs(&self) -> Map<String, Value> {
        let (past, declared) = (self.past, Declarations::only(&self.declared));
        let mut inputs = self.policy.inputs.work_out(
            Checked { declared, sent: &past.action, shown: &self.shown.shown },
            Circumstances {
                roles: &past.requester_roles,
                now: Some(past.record.issued_utc.0),
                totals: &self.totals,
            },
        );
        for name in &self.carried_over {
            inputs.remove(*name);
            inputs.extend(
                past.record.inputs.get(*name).map(|value| ((*name).clone(), value.clone())),
            );
        }
        inputs
    }
}
