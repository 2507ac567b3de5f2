//! What a Decision policy makes of a tally.

use macp_types::{
    AgentId, Denial, DenialCode, Parties,
    facts::{Outcome, Tally, Votes},
    rules::{Algorithm, DecisionRules, TurnoutUnit, VetoAction},
};

pub(super) struct Count<'a> {
    pub(super) rules: &'a DecisionRules,
    pub(super) schema_version: u32,
    pub(super) tally: &'a Tally,
    pub(super) parties: &'a Parties,
}

enum VoteResult {
    NoVotes,
    Passed,
    Failed { because: String },
}

impl Count<'_> {
    pub(super) fn evaluate(&self, outcome: Outcome) -> Vec<Denial> {
        let veto = self.veto();
        let action = self.rules.objection_handling.critical_objection_action;
        if veto.is_some() && outcome == Outcome::Negative && action == VetoAction::FinalizeDecline {
            return Vec::new();
        }
        [self.evaluation(), veto, self.turnout(), self.vote(outcome)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn evaluation(&self) -> Option<Denial> {
        let minimum = self.rules.evaluation.minimum_confidence;
        let met = self.tally.best_confidence.is_some_and(|best| best >= minimum);
        if met || !self.rules.evaluation.required_before_voting {
            None
        } else if minimum > 0.0 {
            let message =
                format!("no evaluation other than REVIEW has a confidence of {minimum:?}");
            Some(Denial::new(DenialCode::ConfidenceBelowMinimum, message))
        } else {
            let message = "the policy requires an evaluation other than REVIEW";
            Some(Denial::new(DenialCode::EvaluationRequired, message))
        }
    }

    fn veto(&self) -> Option<Denial> {
        let handling = &self.rules.objection_handling;
        let (raised, threshold) = (self.tally.critical_objections, handling.veto_threshold);
        (handling.critical_severity_vetoes && raised >= threshold).then(|| Denial {
            code: DenialCode::Veto,
            message: format!("vetoed by critical objections: {raised} raised, {threshold} needed"),
            participants: self.tally.critical_objectors.iter().cloned().collect(),
        })
    }

    #[expect(clippy::cast_precision_loss, reason = "both counts are at most the roster limit")]
    fn turnout(&self) -> Option<Denial> {
        let (voters, members) = (self.tally.voters.len(), self.parties.roster().len());
        let floor = self.rules.voting.quorum.value;
        let (met, unit) = match self.rules.voting.quorum.unit {
            TurnoutUnit::Count => (voters as f64 >= floor, ""),
            // Multiplied out: dividing first would make 29 of 100 miss 29%.
            TurnoutUnit::Percentage => (voters as f64 * 100.0 >= floor * members as f64, "%"),
        };
        (self.rules.commitment.require_vote_quorum && !met).then(|| {
            let message = format!("{voters} of {members} voted, but the quorum is {floor}{unit}");
            Denial::new(DenialCode::QuorumNotMet, message)
        })
    }

    fn vote(&self, outcome: Outcome) -> Option<Denial> {
        let commitment = &self.rules.commitment;
        match (outcome, self.result()?) {
            (Outcome::Positive, VoteResult::Passed) => None,
            (Outcome::Positive, VoteResult::Failed { because }) => {
                Some(Denial::new(DenialCode::ThresholdNotMet, because))
            }
            // Versions 1 and 2 let an empty tally pass unless a quorum is asked for.
            (Outcome::Positive, VoteResult::NoVotes) => (self.schema_version >= 3
                || commitment.require_vote_quorum)
                .then(|| Denial::new(DenialCode::NoVotes, "no decisive vote has been cast")),
            (Outcome::Negative, VoteResult::Passed) if !commitment.allow_decline_over_approval => {
                let message = "the vote passed, and the policy allows no decline over an approval";
                Some(Denial::new(DenialCode::DeclineOverApproval, message))
            }
            (Outcome::Negative, _) => {
                let backed = self.counted().any(|(_, votes)| votes.rejections > 0);
                let message = "a decline needs at least one vote to reject";
                (!backed).then(|| Denial::new(DenialCode::DeclineNotBacked, message))
            }
        }
    }

    /// Nothing under the algorithm `none`.
    fn result(&self) -> Option<VoteResult> {
        let voting = &self.rules.voting;
        let (approving, rejecting) =
            self.counted().fold((0.0, 0.0), |(yes, no), (weight, votes)| {
                (
                    yes + weight * f64::from(votes.approvals),
                    no + weight * f64::from(votes.rejections),
                )
            });
        let (passed, because) = match voting.algorithm {
            Algorithm::None => return None,
            _ if approving + rejecting == 0.0 => return Some(VoteResult::NoVotes),
            Algorithm::Majority | Algorithm::Supermajority | Algorithm::Weighted => {
                // Weights so large that their sum overflows give NaN or zero, and neither passes.
                let (share, threshold) = (approving / (approving + rejecting), voting.threshold);
                (share >= threshold, format!("approval is {share:?}, short of {threshold:?}"))
            }
            Algorithm::Plurality => {
                let because =
                    format!("approvals do not lead: {approving} for, {rejecting} against");
                (approving > rejecting, because)
            }
            Algorithm::Unanimous => {
                let in_favour = |voter: &&AgentId| {
                    self.tally.voters.get(*voter).is_some_and(|votes| votes.approvals > 0)
                };
                let members = self.parties.roster().len();
                let approvers = self.parties.roster().iter().filter(in_favour).count();
                let because =
                    format!("not unanimous: {approvers} of {members} for, {rejecting} against");
                (approvers == members && rejecting == 0.0, because)
            }
            other => (false, format!("this release cannot count by {other:?}")),
        };
        Some(if passed { VoteResult::Passed } else { VoteResult::Failed { because } })
    }

    /// The voters who count, each with their weight.
    fn counted(&self) -> impl Iterator<Item = (f64, Votes)> {
        let voting = &self.rules.voting;
        self.tally.voters.iter().filter_map(|(voter, votes)| match voting.algorithm {
            Algorithm::Weighted => Some((*voting.weights.get(voter.as_str())?, *votes)),
            _ => Some((1.0, *votes)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_quorum_is_met_exactly_at_its_floor() {
        let rules = r#"{"voting": {"quorum": {"type": "percentage", "value": 29}},
                        "commitment": {"require_vote_quorum": true}}"#;
        let rules = &macp_types::rules::read(rules).unwrap();
        let parties = &Parties::new(AgentId::new("lead"), (0..100).map(|n| n.to_string()));
        let denials = |turnout| {
            let voters = parties
                .roster()
                .iter()
                .take(turnout)
                .map(|voter| (voter.clone(), Votes::default()));
            let tally = &mut Tally::default();
            tally.voters.extend(voters);
            Count { rules, schema_version: 3, tally, parties }.evaluate(Outcome::Positive)
        };
        assert_eq!(denials(29), []);
        assert_eq!(denials(28)[0].message, "28 of 100 voted, but the quorum is 29%");
    }
}
