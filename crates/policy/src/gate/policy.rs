//! A policy that is ready to answer.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
};

use macp_types::{
    Problems,
    gate::{
        Action, Actor, Contract, PolicyDocument, PolicyOrigin, RequiredApproval, Totals, Verdict,
    },
};
use serde_json::{Map, Value};

use super::{
    Circumstances, Count, KeyedHash,
    conditions::Conditions,
    inputs::{Checked, Inputs},
    parameters::{self, Declarations, Redacted},
};

pub(super) const INPUT_UNAVAILABLE: &str = "input-unavailable";

pub struct Policy {
    pub(super) document: PolicyDocument,
    pub(super) inputs: Inputs,
    pub(super) conditions: Conditions,
}

/// What the rules say of some inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ruling {
    pub verdict: Verdict,
    /// Those of the rules that gave the verdict, in rule order.
    pub reason_codes: Vec<String>,
    pub required_approvals: Vec<RequiredApproval>,
    /// The numbers, from 0, of all rules whose condition held.
    pub matched: Vec<usize>,
}

/// What a policy makes of one action.
pub(super) struct Evaluation {
    pub(super) redacted: Redacted,
    pub(super) inputs: Map<String, Value>,
    pub(super) ruling: Ruling,
}

impl Policy {
    /// Reads a document that was published, at whatever time. It is not checked again.
    pub fn load(document: &Value) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let policy = Self::compile(PolicyDocument::from_checked(document)?, &mut problems)?;
        problems.or(policy)
    }

    pub(super) fn compile(
        document: PolicyDocument,
        problems: &mut Problems,
    ) -> Result<Self, Problems> {
        let inputs = Inputs::compile(&document, problems);
        let conditions = Conditions::parse(&document.rules, inputs.declared(), problems)?;
        Ok(Self { document, inputs, conditions })
    }

    pub fn document(&self) -> &PolicyDocument {
        &self.document
    }

    /// What a decision records of this policy, once it is published.
    #[doc(hidden)]
    pub fn origin(&self, digest: String, publisher: Actor) -> PolicyOrigin {
        PolicyOrigin { digest, publisher, window_seconds: self.document.expires_after_seconds }
    }

    /// Answers for a caller with these roles, or says what is wrong with the action's parameters.
    ///
    /// It has no clock and no history, so a policy that reads the time or a tally abstains.
    pub fn answer(
        &self,
        action: &Action,
        roles: &[String],
        key: &dyn KeyedHash,
    ) -> Result<Ruling, Problems> {
        let circumstances = Circumstances { roles, now: None, totals: &Totals::new() };
        Ok(self.evaluate(action, circumstances, key)?.ruling)
    }

    /// The action's part in each tally that counts it. One that is not valid has none.
    #[doc(hidden)]
    pub fn counts(&self, action: &Action, requester: &Actor, key: &dyn KeyedHash) -> Vec<Count> {
        let declared = Declarations::of(&self.document, &action.tool_ref);
        let is_counted = self.inputs.tallies(&action.tool_ref).next().is_some()
            && parameters::check(declared, &action.parameters).is_empty();
        if !is_counted {
            return Vec::new();
        }
        self.inputs.counts(&self.document.policy_id, declared, action, requester, key)
    }

    pub(super) fn evaluate(
        &self,
        action: &Action,
        circumstances: Circumstances<'_>,
        key: &dyn KeyedHash,
    ) -> Result<Evaluation, Problems> {
        let declared = Declarations::of(&self.document, &action.tool_ref);
        parameters::check(declared, &action.parameters).or(())?;
        let redacted = Redacted::new(declared, action, key);
        let checked = Checked { declared, sent: action, shown: &redacted.shown };
        self.inputs.check_size(checked)?;
        let inputs = self.inputs.work_out(checked, circumstances);
        Ok(Evaluation { ruling: self.rule_on(&inputs), redacted, inputs })
    }

    /// The cause of each input being unavailable in a record, by its name.
    pub fn unavailable_inputs(&self, inputs: &Map<String, Value>) -> BTreeMap<String, String> {
        self.inputs.causes(&self.conditions.unavailable(inputs))
    }

    /// What comes of the rules' answer: a policy that only observes allows everything.
    pub(super) fn enforced(&self, ruling: Ruling) -> Ruling {
        if self.document.enforcement.enforces() {
            return ruling;
        }
        Ruling { verdict: Verdict::Allow, ..Ruling::abstain("observe-only") }
    }

    /// Derives the rules' answer from nothing but a record's inputs, whether or not it is enforced.
    pub fn rule_on(&self, inputs: &Map<String, Value>) -> Ruling {
        let Some(evaluated) = self.conditions.evaluate(inputs) else {
            return Ruling::abstain(INPUT_UNAVAILABLE);
        };
        let saying = |verdict| {
            let held = evaluated.held.iter().filter_map(|number| self.document.rules.get(*number));
            held.filter(move |rule| rule.decision == verdict)
        };
        let by_strength = [Verdict::Deny, Verdict::ApprovalRequired, Verdict::Allow];
        let ruling = match by_strength.into_iter().find(|verdict| saying(*verdict).next().is_some())
        {
            // The rule that failed might have denied, or asked for more approvals.
            verdict if evaluated.any_failed && verdict != Some(Verdict::Deny) => {
                Ruling::abstain("rule-error")
            }
            None => Ruling::abstain("no-matching-rule"),
            Some(verdict) => {
                let mut seen = HashSet::new();
                let codes = saying(verdict).flat_map(|rule| &rule.reason_codes);
                Ruling {
                    verdict,
                    reason_codes: codes.filter(|code| seen.insert(*code)).cloned().collect(),
                    required_approvals: merged(
                        saying(verdict).flat_map(|rule| &rule.required_approvals),
                    ),
                    matched: Vec::new(),
                }
            }
        };
        Ruling { matched: evaluated.held, ..ruling }
    }
}

impl Ruling {
    pub(super) fn abstain(reason: &str) -> Self {
        Self {
            verdict: Verdict::Abstain,
            reason_codes: vec![reason.to_owned()],
            required_approvals: Vec::new(),
            matched: Vec::new(),
        }
    }
}

/// One entry for each role, with the largest count and the strictest separation that is asked for it.
fn merged<'a>(all: impl Iterator<Item = &'a RequiredApproval>) -> Vec<RequiredApproval> {
    let mut merged = Vec::<RequiredApproval>::new();
    for next in all {
        match merged.iter_mut().find(|known| known.role == next.role) {
            Some(known) => {
                known.count = known.count.max(next.count);
                known.separation_of_duties |= next.separation_of_duties;
            }
            None => merged.push(next.clone()),
        }
    }
    merged
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.document.policy_id, self.document.policy_version)
    }
}
