//! Quorum (RFC-MACP-0011): one request, approved once enough members say so.

use std::collections::BTreeMap;

use macp_types::{
    AgentId, Parties, Refusal, ensure,
    facts::{Facts, Outcome, Subject},
    mode_id, refuse,
    rules::QuorumRules,
    wire::quorum::{AbstainPayload, ApprovalRequestPayload, ApprovePayload, RejectPayload},
};
use serde::Serialize;

use crate::{
    Mode,
    Role::{Initiator, Member},
    Score, Spec, Turn,
};

#[derive(Default, Serialize)]
pub(crate) struct Quorum {
    request: Option<Request>,
    ballots: BTreeMap<AgentId, Ballot>,
}

#[derive(Serialize)]
struct Request {
    request_id: String,
    action: String,
    summary: String,
    details: Vec<u8>,
    required_approvals: u32,
    requested_by: AgentId,
}

#[derive(Serialize)]
struct Ballot {
    request_id: String,
    choice: Choice,
    sender: AgentId,
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum Choice {
    Approve,
    Reject,
    Abstain,
}

pub(crate) enum Message {
    Request(ApprovalRequestPayload),
    Ballot { choice: Choice, request_id: String, reason: String },
}

impl Mode for Quorum {
    type Rules = QuorumRules;
    type Message = Message;

    fn spec() -> Spec<Message> {
        Spec::new(mode_id::QUORUM, "Quorum Mode", "An action needs a number of approvals.")
            .describe(|mode| mode.participant_model = "quorum".into())
            .message("ApprovalRequest", Initiator, Message::Request)
            .message("Approve", Member, |ApprovePayload { request_id, reason }| Message::Ballot {
                choice: Choice::Approve,
                request_id,
                reason,
            })
            .message("Reject", Member, |RejectPayload { request_id, reason }| Message::Ballot {
                choice: Choice::Reject,
                request_id,
                reason,
            })
            .message("Abstain", Member, |AbstainPayload { request_id, reason }| Message::Ballot {
                choice: Choice::Abstain,
                request_id,
                reason,
            })
    }

    fn decide(&self, turn: &Turn<'_, QuorumRules>, message: &Message) -> Result<(), Refusal> {
        match message {
            Message::Request(ApprovalRequestPayload { request_id, required_approvals, .. }) => {
                ensure!(
                    self.request.is_none(),
                    InvalidEnvelope,
                    "this session already has its request"
                );
                ensure!(!request_id.is_empty(), InvalidEnvelope, "`request_id` is empty");
                let members = turn.parties.roster().len();
                ensure!(
                    (1..=members).contains(&(*required_approvals as usize)),
                    InvalidEnvelope,
                    "`required_approvals` is {required_approvals}, but must be from 1 to {members}"
                );
            }
            Message::Ballot { request_id: id, .. } => {
                let known = self.request.as_ref().is_some_and(|request| request.request_id == *id);
                ensure!(known, InvalidEnvelope, "no request {} in this session", id);
                let voted = self.ballots.contains_key(turn.sender);
                ensure!(!voted, InvalidEnvelope, "{} already voted on {}", turn.sender, id);
            }
        }
        Ok(())
    }

    fn apply(&mut self, turn: &Turn<'_, QuorumRules>, message: Message) {
        let sender = turn.sender.clone();
        match message {
            Message::Request(request) => {
                self.request = Some(Request {
                    request_id: request.request_id,
                    action: request.action,
                    summary: request.summary,
                    details: request.details,
                    required_approvals: request.required_approvals,
                    requested_by: sender,
                });
            }
            Message::Ballot { choice, request_id, reason } => {
                self.ballots.insert(sender.clone(), Ballot { request_id, choice, sender, reason });
            }
        }
    }

    fn ready(&self, turn: &Turn<'_, QuorumRules>, outcome: Outcome) -> Result<Facts<'_>, Refusal> {
        let no_request = || refuse!(InvalidEnvelope, "no approval has been requested");
        let request = self.request.as_ref().ok_or_else(no_request)?;
        let members = turn.parties.roster().len() as u64;
        let policy_bar = turn.rules.threshold.bar(members);
        let bar = policy_bar.unwrap_or(request.required_approvals.into());
        let approvals =
            self.ballots.values().filter(|ballot| ballot.choice == Choice::Approve).count() as u64;
        let undecided = members.saturating_sub(self.ballots.len() as u64);

        if approvals < bar {
            ensure!(
                approvals + undecided < bar,
                InvalidEnvelope,
                "the result is open, with {approvals} of {bar} approvals and {undecided} yet to vote"
            );
            // A bar that the policy set is the policy's to enforce, under its own code.
            ensure!(
                outcome == Outcome::Negative || policy_bar.is_some(),
                InvalidEnvelope,
                "the request failed, with {approvals} of {bar} approvals and {undecided} yet to vote"
            );
        }
        Ok(Facts::Quorum { approvals, bar })
    }

    fn scores(&self, parties: &Parties, rules: &QuorumRules) -> Vec<Score> {
        let count = |choice| self.ballots.values().filter(|ballot| ballot.choice == choice).count();
        let policy_bar = rules.threshold.bar(parties.roster().len() as u64);
        let score = |request: &Request| Score {
            option: format!("{}: {}", request.request_id, request.action),
            approvals: count(Choice::Approve),
            rejections: count(Choice::Reject),
            abstentions: count(Choice::Abstain),
            needed: policy_bar.or(Some(request.required_approvals.into())),
        };
        self.request.iter().map(score).collect()
    }

    fn subject(&self, _: &Turn<'_, QuorumRules>) -> Subject<'_> {
        Ok(&self.request.as_ref().ok_or("no approval has been requested")?.details)
    }
}
