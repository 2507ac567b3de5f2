//! Decision (RFC-MACP-0007): members propose, evaluate, object and vote; policy judges the tally.

use std::collections::{BTreeMap, BTreeSet};

use macp_types::{
    AgentId, Parties, Refusal, ensure,
    facts::{Facts, Outcome, Subject, Tally},
    is_blank, mode_id, refuse,
    wire::{
        decision::{EvaluationPayload, ObjectionPayload, ProposalPayload, VotePayload},
        decode_payload,
    },
};
use serde::{Deserialize, Serialize, de::IntoDeserializer, de::value::StrDeserializer};
use serde_json::{Map, Value};

use crate::{Mode, NoRules, Role::Member, Score, Spec, Turn, mode::members};

#[derive(Default, Serialize)]
pub(crate) struct Decision {
    proposals: BTreeMap<String, Proposal>,
    evaluations: Vec<Evaluation>,
    objections: Vec<Objection>,
    /// By proposal, then by voter.
    votes: BTreeMap<String, BTreeMap<AgentId, Vote>>,
    /// Kept as messages arrive, so that judging a Commitment never walks the history.
    #[serde(skip)]
    tally: Tally,
    /// The proposals with more approvals than rejections.
    #[serde(skip)]
    leading: BTreeSet<String>,
}

#[derive(Serialize)]
struct Proposal {
    proposal_id: String,
    option: String,
    rationale: String,
    sender: AgentId,
    #[serde(skip)]
    supporting_data: Vec<u8>,
    /// Approvals less rejections.
    #[serde(skip)]
    lead: i64,
}

#[derive(Serialize)]
struct Evaluation {
    proposal_id: String,
    recommendation: Recommendation,
    confidence: f64,
    reason: String,
    sender: AgentId,
}

#[derive(Serialize)]
struct Objection {
    proposal_id: String,
    reason: String,
    severity: Severity,
    sender: AgentId,
}

#[derive(Serialize)]
struct Vote {
    proposal_id: String,
    #[serde(rename = "vote")]
    choice: Choice,
    reason: String,
    sender: AgentId,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Recommendation {
    Approve,
    Review,
    Block,
    Reject,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Choice {
    Approve,
    Reject,
    Abstain,
}

pub(crate) enum Message {
    Proposal(ProposalPayload),
    Evaluation(Recommendation, EvaluationPayload),
    Objection(Severity, ObjectionPayload),
    Vote(Choice, VotePayload),
}

impl Message {
    fn evaluation(bytes: &[u8]) -> Result<Self, Refusal> {
        let payload: EvaluationPayload = decode_payload(bytes)?;
        let expected = "a recommendation: APPROVE, REVIEW, BLOCK or REJECT";
        Ok(Self::Evaluation(keyword(&payload.recommendation, expected)?, payload))
    }

    fn objection(bytes: &[u8]) -> Result<Self, Refusal> {
        let payload: ObjectionPayload = decode_payload(bytes)?;
        let expected = "a severity: low, medium, high or critical";
        Ok(Self::Objection(keyword(&payload.severity, expected)?, payload))
    }

    fn vote(bytes: &[u8]) -> Result<Self, Refusal> {
        let payload: VotePayload = decode_payload(bytes)?;
        Ok(Self::Vote(keyword(&payload.vote, "a vote: APPROVE, REJECT or ABSTAIN")?, payload))
    }
}

fn keyword<'a, T: Deserialize<'a>>(text: &'a str, expected: &str) -> Result<T, Refusal> {
    let word: StrDeserializer<'_, serde::de::value::Error> = text.into_deserializer();
    T::deserialize(word).map_err(|_| refuse!(InvalidEnvelope, "{} is not {expected}", text))
}

impl Decision {
    fn before_voting(&self, what: &str) -> Result<(), Refusal> {
        ensure!(self.votes.is_empty(), InvalidEnvelope, "voting has begun, so {what} is too late");
        Ok(())
    }

    fn count(&mut self, id: &str, choice: Choice) {
        let Some(proposal) = self.proposals.get_mut(id) else { return };
        proposal.lead += i64::from(choice == Choice::Approve) - i64::from(choice == Choice::Reject);
        if proposal.lead > 0 {
            self.leading.insert(id.to_owned());
        } else {
            self.leading.remove(id);
        }
    }

    fn known(&self, proposal: &str) -> Result<(), Refusal> {
        let exists = self.proposals.contains_key(proposal);
        ensure!(exists, InvalidEnvelope, "no proposal {} in this session", proposal);
        Ok(())
    }
}

impl Mode for Decision {
    type Rules = NoRules;
    type Message = Message;

    fn spec() -> Spec<Message> {
        Spec::new(mode_id::DECISION, "Decision Mode", "Members weigh proposals and vote on them.")
            .describe(|mode| mode.participant_model = "declared".into())
            .message("Proposal", Member, Message::Proposal)
            .decoded_by::<EvaluationPayload>("Evaluation", Member, Message::evaluation)
            .decoded_by::<ObjectionPayload>("Objection", Member, Message::objection)
            .decoded_by::<VotePayload>("Vote", Member, Message::vote)
            .allow_empty_roster()
            .forbid_unknown_types()
    }

    fn decide(&self, turn: &Turn<'_, NoRules>, message: &Message) -> Result<(), Refusal> {
        match message {
            Message::Proposal(ProposalPayload { proposal_id: id, option, .. }) => {
                self.before_voting("a proposal")?;
                ensure!(!is_blank(id), InvalidEnvelope, "`proposal_id` is blank");
                ensure!(!is_blank(option), InvalidEnvelope, "`option` is blank");
                let unused = !self.proposals.contains_key(id);
                ensure!(unused, InvalidEnvelope, "proposal {} already exists", id);
            }
            Message::Evaluation(_, EvaluationPayload { proposal_id, confidence, .. }) => {
                let in_range = (0.0..=1.0).contains(confidence);
                ensure!(in_range, InvalidEnvelope, "confidence {confidence:?} is not from 0 to 1");
                self.before_voting("an evaluation")?;
                self.known(proposal_id)?;
            }
            Message::Objection(_, objection) => {
                self.before_voting("an objection")?;
                self.known(&objection.proposal_id)?;
            }
            Message::Vote(_, VotePayload { proposal_id: id, .. }) => {
                self.known(id)?;
                let voted = self.votes.get(id).is_some_and(|votes| votes.contains_key(turn.sender));
                ensure!(!voted, InvalidEnvelope, "{} already voted on {}", turn.sender, id);
            }
        }
        Ok(())
    }

    fn apply(&mut self, turn: &Turn<'_, NoRules>, message: Message) {
        let sender = turn.sender.clone();
        match message {
            Message::Proposal(ProposalPayload {
                proposal_id,
                option,
                rationale,
                supporting_data,
            }) => {
                let proposal =
                    Proposal { proposal_id, option, rationale, sender, supporting_data, lead: 0 };
                self.proposals.insert(proposal.proposal_id.clone(), proposal);
            }
            Message::Evaluation(recommendation, payload) => {
                let EvaluationPayload { proposal_id, confidence, reason, .. } = payload;
                if recommendation != Recommendation::Review {
                    let best = self.tally.best_confidence.get_or_insert(confidence);
                    *best = best.max(confidence);
                }
                let evaluation =
                    Evaluation { proposal_id, recommendation, confidence, reason, sender };
                self.evaluations.push(evaluation);
            }
            Message::Objection(severity, ObjectionPayload { proposal_id, reason, .. }) => {
                if severity == Severity::Critical {
                    self.tally.critical_objections += 1;
                    self.tally.critical_objectors.insert(sender.clone());
                }
                self.objections.push(Objection { proposal_id, reason, severity, sender });
            }
            Message::Vote(choice, VotePayload { proposal_id, reason, .. }) => {
                let counted = self.tally.voters.entry(sender.clone()).or_default();
                counted.approvals += u32::from(choice == Choice::Approve);
                counted.rejections += u32::from(choice == Choice::Reject);
                self.count(&proposal_id, choice);
                let votes = self.votes.entry(proposal_id.clone()).or_default();
                votes.insert(sender.clone(), Vote { proposal_id, choice, reason, sender });
            }
        }
    }

    fn ready(&self, _: &Turn<'_, NoRules>, _: Outcome) -> Result<Facts<'_>, Refusal> {
        ensure!(!self.proposals.is_empty(), InvalidEnvelope, "nothing has been proposed");
        Ok(Facts::Decision(&self.tally))
    }

    fn candidate_subjects(&self) -> Vec<&[u8]> {
        self.proposals.values().map(|proposal| proposal.supporting_data.as_slice()).collect()
    }

    fn subject(&self, _: &Turn<'_, NoRules>) -> Subject<'_> {
        let chosen = match self.leading.len() {
            0 if self.votes.is_empty() && self.proposals.len() == 1 => {
                self.proposals.values().next()
            }
            1 => self.leading.first().and_then(|id| self.proposals.get(id)),
            0 => None,
            _ => return Err("several proposals have more approvals than rejections"),
        };
        Ok(&chosen.ok_or("no proposal has more approvals than rejections")?.supporting_data)
    }

    fn scores(&self, _: &Parties, _: &NoRules) -> Vec<Score> {
        let score = |(id, proposal): (&String, &Proposal)| {
            let votes = || self.votes.get(id).into_iter().flat_map(BTreeMap::values);
            let count = |choice| votes().filter(|vote| vote.choice == choice).count();
            Score {
                option: format!("{id}: {}", proposal.option),
                approvals: count(Choice::Approve),
                rejections: count(Choice::Reject),
                abstentions: count(Choice::Abstain),
                needed: None,
            }
        };
        self.proposals.iter().map(score).collect()
    }

    fn derived(&self, _: &Parties, _: &NoRules) -> Map<String, Value> {
        let phase = match (self.proposals.is_empty(), self.votes.is_empty()) {
            (true, _) => "Proposal",
            (false, true) => "Evaluation",
            (false, false) => "Voting",
        };
        members([("phase", phase.into())])
    }
}
