//! Governance policies: who may commit, and what a Commitment needs behind it.

mod admission;
mod built_in;
mod decision;

use macp_types::{
    AgentId, Denial, DenialCode, Parties, Refusal, ensure,
    facts::{Facts, Outcome},
    mode_id,
    rules::{self, Authority, CommitmentRules, DecisionRules, TaskRules},
    wire::PolicyDescriptor,
};
use serde::Deserialize;

pub use admission::{
    MAX_POLICY_BYTES, Problem, Problems, admit, admit_candidate, passes_without_votes,
};
pub use built_in::{DEFAULT_POLICY_ID, built_in, built_in_policies};

const SCHEMA_VERSIONS: std::ops::RangeInclusive<u32> = 1..=3;

/// A policy as it binds one session.
#[derive(Clone, Debug, PartialEq)]
pub struct Governance {
    who: CommitmentRules,
    judge: Judge,
}

#[derive(Clone, Debug, PartialEq)]
enum Judge {
    /// The mode enforces what rules there are.
    Nothing,
    Decision {
        rules: DecisionRules,
        schema_version: u32,
    },
    Task {
        require_output: bool,
    },
    Quorum,
    /// Another release stored the policy, and this one cannot evaluate it.
    Unreadable(Denial),
}

impl Governance {
    /// Reads a policy that was admitted, at whatever time, for a session in `mode`.
    ///
    /// It is not checked again. One that cannot be read denies every Commitment.
    pub fn bind(policy: &PolicyDescriptor, mode: &str) -> Self {
        if !mode.starts_with(mode_id::STANDARD_PREFIX) {
            return Self { who: CommitmentRules::default(), judge: Judge::Nothing };
        }
        let unreadable = |code, message| Self {
            who: CommitmentRules::default(),
            judge: Judge::Unreadable(Denial::new(code, message)),
        };
        if !SCHEMA_VERSIONS.contains(&policy.schema_version) {
            let message = "this server does not know the policy's schema version";
            return unreadable(DenialCode::UnsupportedSchemaVersion, message);
        }
        Self::read(policy, mode).unwrap_or_else(|_| {
            unreadable(DenialCode::InvalidRules, "this server cannot read the policy's rules")
        })
    }

    fn read(policy: &PolicyDescriptor, mode: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Shared {
            commitment: CommitmentRules,
        }

        let shared = || rules::read::<Shared>(&policy.rules).map(|rules| rules.commitment);
        let (who, judge) = match mode {
            mode_id::DECISION => {
                let mut rules: DecisionRules = rules::read(&policy.rules)?;
                let who = std::mem::take(&mut rules.commitment.who);
                (who, Judge::Decision { rules, schema_version: policy.schema_version })
            }
            mode_id::TASK => {
                let rules: TaskRules = rules::read(&policy.rules)?;
                (rules.commitment, Judge::Task { require_output: rules.completion.require_output })
            }
            mode_id::QUORUM => (shared()?, Judge::Quorum),
            _ => (shared()?, Judge::Nothing),
        };
        Ok(Self { who, judge })
    }

    /// Checks that `sender` may send the session's Commitment.
    pub fn authorize(&self, parties: &Parties, sender: &AgentId) -> Result<(), Refusal> {
        let (allowed, who) = match self.who.authority {
            Authority::InitiatorOnly => (sender == parties.initiator(), "the initiator"),
            Authority::AnyParticipant => (parties.includes(sender), "a participant"),
            Authority::DesignatedRole => (
                self.who.designated_roles.iter().any(|designated| sender == designated),
                "a sender in the policy's `designated_roles`",
            ),
        };
        ensure!(allowed, Forbidden, "{} may not commit; only {who} may", sender);
        Ok(())
    }

    /// Judges a Commitment that its mode considers ready, and gives every reason against it.
    pub fn evaluate(&self, parties: &Parties, facts: Facts<'_>, outcome: Outcome) -> Vec<Denial> {
        match (&self.judge, facts) {
            (Judge::Unreadable(denial), _) => vec![denial.clone()],
            (Judge::Decision { rules, schema_version }, Facts::Decision(tally)) => {
                decision::Count { rules, schema_version: *schema_version, tally, parties }
                    .evaluate(outcome)
            }
            (Judge::Task { require_output: true }, Facts::Task { has_output: false })
                if outcome == Outcome::Positive =>
            {
                let message = "the policy requires a TaskComplete with an output";
                vec![Denial::new(DenialCode::OutputRequired, message)]
            }
            (Judge::Quorum, Facts::Quorum { approvals, bar })
                if outcome == Outcome::Positive && approvals < bar =>
            {
                let message = format!("the policy requires {bar} approvals, but has {approvals}");
                vec![Denial::new(DenialCode::ThresholdNotMet, message)]
            }
            (Judge::Nothing, _)
            | (Judge::Task { .. }, Facts::Task { .. })
            | (Judge::Quorum, Facts::Quorum { .. }) => Vec::new(),
            (Judge::Decision { .. } | Judge::Task { .. } | Judge::Quorum, _) => {
                let message = "the mode did not report the facts that the policy judges";
                vec![Denial::new(DenialCode::InvalidRules, message)]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use macp_types::facts::Tally;

    use super::*;

    fn denials(schema_version: u32, rules: &str, facts: Facts<'_>) -> Vec<DenialCode> {
        let policy = PolicyDescriptor { schema_version, rules: rules.into(), ..Default::default() };
        let parties = Parties::new(AgentId::new("lead"), ["a"]);
        let governance = Governance::bind(&policy, mode_id::DECISION);
        governance
            .evaluate(&parties, facts, Outcome::Positive)
            .iter()
            .map(|denial| denial.code)
            .collect()
    }

    #[test]
    fn what_cannot_be_evaluated_is_denied() {
        let tally = Tally::default();
        let facts = Facts::Decision(&tally);
        assert_eq!(denials(3, "", facts), []);
        assert_eq!(denials(4, "", facts), [DenialCode::UnsupportedSchemaVersion]);
        let newer = r#"{"voting": {"algorithm": "ranked"}}"#;
        assert_eq!(denials(3, newer, facts), [DenialCode::InvalidRules]);
        assert_eq!(denials(3, "", Facts::None), [DenialCode::InvalidRules]);
    }
}
