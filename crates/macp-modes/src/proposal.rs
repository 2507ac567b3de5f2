//! Proposal (RFC-MACP-0008): peers trade offers until enough of them accept one.

use std::collections::{BTreeMap, BTreeSet};

use macp_types::{
    AgentId, Parties, Refusal, ensure,
    facts::{Facts, Outcome, Subject},
    is_blank, mode_id, refuse,
    rules::{Criterion, ProposalRules},
    wire::proposal::{
        AcceptPayload, CounterProposalPayload, ProposalPayload, RejectPayload, WithdrawPayload,
    },
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Mode, Role::Member, Score, Spec, Turn, mode::members};

#[derive(Default, Serialize)]
pub(crate) struct Negotiation {
    proposals: BTreeMap<String, Proposal>,
    /// Each member's one current acceptance, always of a live proposal.
    accepts: BTreeMap<AgentId, String>,
    rejections: Vec<Rejection>,
    /// Who has rejected which proposal, and has not accepted it since.
    #[serde(skip)]
    objections: BTreeSet<(String, AgentId)>,
    /// Live proposals with a terminal rejection.
    #[serde(skip)]
    deadlocked: BTreeSet<String>,
    #[serde(skip)]
    counter_proposals: u64,
}

#[derive(Serialize)]
struct Proposal {
    proposal_id: String,
    title: String,
    summary: String,
    details: Vec<u8>,
    proposer: AgentId,
    supersedes_proposal_id: Option<String>,
    disposition: Disposition,
}

#[derive(PartialEq, Serialize)]
enum Disposition {
    Live,
    Withdrawn,
}

#[derive(Serialize)]
struct Rejection {
    proposal_id: String,
    sender: AgentId,
    reason: String,
    terminal: bool,
}

pub(crate) enum Message {
    Proposal(ProposalPayload),
    Counter(CounterProposalPayload),
    Accept(AcceptPayload),
    Reject(RejectPayload),
    Withdraw(WithdrawPayload),
}

impl Negotiation {
    fn unused(&self, id: &str) -> Result<(), Refusal> {
        ensure!(!is_blank(id), InvalidEnvelope, "`proposal_id` is blank");
        ensure!(
            !self.proposals.contains_key(id),
            InvalidEnvelope,
            "proposal {} already exists",
            id
        );
        Ok(())
    }

    fn known(&self, id: &str) -> Result<&Proposal, Refusal> {
        let unknown = || refuse!(InvalidEnvelope, "no proposal {} in this session", id);
        self.proposals.get(id).ok_or_else(unknown)
    }

    fn live(&self, id: &str) -> Result<(), Refusal> {
        let live = self.known(id)?.disposition == Disposition::Live;
        ensure!(live, InvalidEnvelope, "proposal {} was withdrawn", id);
        Ok(())
    }

    fn add(&mut self, offer: ProposalPayload, proposer: &AgentId, supersedes: Option<String>) {
        // No rule reads the tags, and many short ones would take far more memory than their bytes.
        let ProposalPayload { proposal_id, title, summary, details, tags: _ } = offer;
        let proposal = Proposal {
            proposal_id: proposal_id.clone(),
            title,
            summary,
            details,
            proposer: proposer.clone(),
            supersedes_proposal_id: supersedes,
            disposition: Disposition::Live,
        };
        self.proposals.insert(proposal_id, proposal);
    }

    /// The proposals that are accepted by everyone whom `criterion` names. One that nobody accepts is
    /// never agreed, even if the criterion names nobody.
    fn agreed(&self, parties: &Parties, criterion: Criterion) -> Vec<&Proposal> {
        let mut acceptances = BTreeMap::<&String, usize>::new();
        for proposal in self.accepts.values() {
            *acceptances.entry(proposal).or_default() += 1;
        }
        let everyone = parties.roster().len();
        acceptances.retain(|&id, &mut count| {
            let accepts = |agent: &AgentId| self.accepts.get(agent) == Some(id);
            match criterion {
                Criterion::AllParties => count == everyone,
                Criterion::Counterparty => self.proposals.get(id).is_some_and(|proposal| {
                    count + usize::from(!accepts(&proposal.proposer)) == everyone
                }),
                Criterion::Initiator => accepts(parties.initiator()),
            }
        });
        acceptances.into_keys().filter_map(|id| self.proposals.get(id)).collect()
    }
}

impl Mode for Negotiation {
    type Rules = ProposalRules;
    type Message = Message;

    fn spec() -> Spec<Message> {
        Spec::new(mode_id::PROPOSAL, "Proposal Mode", "Peers trade offers until one is agreed.")
            .message("Proposal", Member, Message::Proposal)
            .message("CounterProposal", Member, Message::Counter)
            .message("Accept", Member, Message::Accept)
            .message("Reject", Member, Message::Reject)
            .message("Withdraw", Member, Message::Withdraw)
    }

    fn decide(&self, turn: &Turn<'_, ProposalRules>, message: &Message) -> Result<(), Refusal> {
        match message {
            Message::Proposal(proposal) => self.unused(&proposal.proposal_id),
            Message::Counter(counter) => {
                self.unused(&counter.proposal_id)?;
                self.known(&counter.supersedes_proposal_id)?;
                let limit = turn.rules.counter_proposal.max_rounds;
                ensure!(
                    limit == 0 || self.counter_proposals < limit,
                    InvalidEnvelope,
                    "the policy's `max_rounds` of {limit} allows no more counter-proposals"
                );
                Ok(())
            }
            Message::Accept(AcceptPayload { proposal_id, .. })
            | Message::Reject(RejectPayload { proposal_id, .. }) => self.live(proposal_id),
            Message::Withdraw(WithdrawPayload { proposal_id: id, .. }) => {
                let author = &self.known(id)?.proposer;
                ensure!(author == turn.sender, Forbidden, "only {} may withdraw {}", author, id);
                self.live(id)
            }
        }
    }

    fn apply(&mut self, turn: &Turn<'_, ProposalRules>, message: Message) {
        match message {
            Message::Proposal(offer) => self.add(offer, turn.sender, None),
            Message::Counter(counter) => {
                let CounterProposalPayload { proposal_id, title, summary, details, .. } = counter;
                let offer = ProposalPayload { proposal_id, title, summary, details, tags: vec![] };
                self.add(offer, turn.sender, Some(counter.supersedes_proposal_id));
                self.counter_proposals += 1;
            }
            Message::Accept(accept) => {
                // Nothing takes back a terminal rejection.
                if !self.deadlocked.contains(&accept.proposal_id) {
                    self.objections.remove(&(accept.proposal_id.clone(), turn.sender.clone()));
                }
                self.accepts.insert(turn.sender.clone(), accept.proposal_id);
            }
            Message::Reject(RejectPayload { proposal_id, terminal, reason }) => {
                let terminal = terminal || turn.rules.rejection.terminal_on_any_reject;
                if terminal {
                    self.deadlocked.insert(proposal_id.clone());
                }
                let sender = turn.sender.clone();
                self.objections.insert((proposal_id.clone(), sender.clone()));
                self.rejections.push(Rejection { proposal_id, sender, reason, terminal });
            }
            Message::Withdraw(WithdrawPayload { proposal_id: id, .. }) => {
                if let Some(proposal) = self.proposals.get_mut(&id) {
                    proposal.disposition = Disposition::Withdrawn;
                }
                self.accepts.retain(|_, accepted| *accepted != id);
                self.deadlocked.remove(&id);
            }
        }
    }

    fn ready(
        &self,
        turn: &Turn<'_, ProposalRules>,
        outcome: Outcome,
    ) -> Result<Facts<'_>, Refusal> {
        let criterion = turn.rules.acceptance.criterion;
        if !self.agreed(turn.parties, criterion).is_empty() {
            return Ok(Facts::None);
        }
        let who = match criterion {
            Criterion::AllParties => "every participant",
            Criterion::Counterparty => "every participant but its author",
            Criterion::Initiator => "the initiator",
        };
        ensure!(outcome == Outcome::Negative, InvalidEnvelope, "no proposal is accepted by {who}");
        ensure!(
            !self.deadlocked.is_empty(),
            InvalidEnvelope,
            "no terminal rejection stands, and no proposal is accepted by {who}"
        );
        Ok(Facts::None)
    }

    fn candidate_subjects(&self) -> Vec<&[u8]> {
        self.proposals.values().map(|proposal| proposal.details.as_slice()).collect()
    }

    fn subject(&self, turn: &Turn<'_, ProposalRules>) -> Subject<'_> {
        match self.agreed(turn.parties, turn.rules.acceptance.criterion)[..] {
            [only] => Ok(&only.details),
            [] => Err("no proposal is agreed"),
            _ => Err("several proposals are agreed"),
        }
    }

    fn scores(&self, _: &Parties, _: &ProposalRules) -> Vec<Score> {
        let live =
            self.proposals.iter().filter(|(_, proposal)| proposal.disposition == Disposition::Live);
        let blank = |proposal: &Proposal| Score {
            option: format!("{}: {}", proposal.proposal_id, proposal.title),
            ..Score::default()
        };
        let mut scores: BTreeMap<_, _> = live.map(|(id, proposal)| (id, blank(proposal))).collect();
        for id in self.accepts.values() {
            scores.entry(id).and_modify(|score| score.approvals += 1);
        }
        // A rejection does not take back an acceptance, so one participant can count on both sides.
        for (id, _) in &self.objections {
            scores.entry(id).and_modify(|score| score.rejections += 1);
        }
        scores.into_values().collect()
    }

    fn derived(&self, parties: &Parties, rules: &ProposalRules) -> Map<String, Value> {
        let phase = if !self.deadlocked.is_empty() {
            "TerminalRejected"
        } else if self.agreed(parties, rules.acceptance.criterion).is_empty() {
            "Negotiating"
        } else {
            "Converged"
        };
        let standing = (self.rejections.iter())
            .filter(|rejection| rejection.terminal && self.deadlocked.contains(&rejection.proposal_id))
            .map(|rejection| json!({ "proposal_id": rejection.proposal_id, "sender": rejection.sender, "reason": rejection.reason }));
        members([("phase", phase.into()), ("terminal_rejections", standing.collect())])
    }
}
