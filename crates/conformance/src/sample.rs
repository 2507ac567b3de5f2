//! The envelopes of an ordinary session, for tests and benchmarks that are about something else.

use anyhow::Context;
use macp_modes::Modes;
use macp_types::{
    PROTOCOL_VERSION,
    canonical::Codec,
    mode_id,
    wire::{
        CommitmentPayload, Envelope, SessionStartPayload,
        decision::{ProposalPayload, VotePayload},
        message_type,
    },
};
use prost::Message;
use serde_json::{Value, json};

use crate::{payload, refunds};

pub const LEAD: &str = "agent://lead";
pub const VOTERS: [&str; 3] = ["agent://a", "agent://b", "agent://c"];

/// A Decision session that [`LEAD`] starts with the [`VOTERS`].
#[derive(Clone, Debug)]
pub struct DecisionSession {
    pub id: String,
    pub policy: String,
    pub ttl_ms: i64,
}

impl DecisionSession {
    /// With a new id, under the default policy.
    pub fn random() -> Self {
        Self { id: uuid::Uuid::new_v4().to_string(), policy: String::new(), ttl_ms: 600_000 }
    }

    /// A start, a proposal, three approvals and a Commitment.
    pub fn whole(&self) -> [Envelope; 6] {
        let [a, b, c] = VOTERS.map(|voter| self.vote(voter, "APPROVE"));
        [self.start(), self.proposal(0), a, b, c, self.commitment()]
    }

    pub fn start(&self) -> Envelope {
        let start = SessionStartPayload {
            intent: "choose".into(),
            participants: [LEAD].iter().chain(&VOTERS).map(ToString::to_string).collect(),
            mode_version: "1.0.0".into(),
            configuration_version: "1".into(),
            policy_version: self.policy.clone(),
            ttl_ms: self.ttl_ms,
            ..Default::default()
        };
        self.envelope(LEAD, message_type::SESSION_START, "start", &start)
    }

    /// Proposal `p<number>`, with 256 bytes of data.
    pub fn proposal(&self, number: usize) -> Envelope {
        self.proposal_with(number, vec![b'x'; 256])
    }

    pub fn proposal_with(&self, number: usize, supporting_data: Vec<u8>) -> Envelope {
        let proposal = ProposalPayload {
            proposal_id: format!("p{number}"),
            option: "deploy".into(),
            rationale: "it is ready".into(),
            supporting_data,
        };
        self.envelope(LEAD, "Proposal", &proposal.proposal_id, &proposal)
    }

    /// A vote on the first proposal.
    pub fn vote(&self, voter: &str, vote: &str) -> Envelope {
        let vote =
            VotePayload { proposal_id: "p0".into(), vote: vote.into(), reason: "checked".into() };
        self.envelope(voter, "Vote", &format!("vote of {voter}"), &vote)
    }

    pub fn commitment(&self) -> Envelope {
        self.envelope(LEAD, message_type::COMMITMENT, "commitment", &commitment())
    }

    pub fn envelope(
        &self,
        sender: &str,
        message_type: &str,
        message_id: &str,
        payload: &impl Message,
    ) -> Envelope {
        Envelope {
            macp_version: PROTOCOL_VERSION.into(),
            mode: mode_id::DECISION.into(),
            message_type: message_type.into(),
            message_id: message_id.into(),
            session_id: self.id.clone(),
            sender: sender.into(),
            timestamp_unix_ms: 0,
            payload: payload.encode_to_vec(),
        }
    }
}

/// A positive Commitment that fits a [`DecisionSession`].
pub fn commitment() -> CommitmentPayload {
    CommitmentPayload {
        commitment_id: "c1".into(),
        action: "decision.selected".into(),
        authority_scope: "sample".into(),
        reason: "agreed".into(),
        mode_version: "1.0.0".into(),
        configuration_version: "1".into(),
        outcome_positive: true,
        ..Default::default()
    }
}

/// The envelopes by which [`LEAD`] and the second voter start a session in a built-in mode, and agree on
/// `subject`. Each has its place as its id.
pub fn agreement(
    session: &DecisionSession,
    mode: &str,
    subject: &[u8],
) -> anyhow::Result<Vec<Envelope>> {
    let other = VOTERS[1];
    let (proposal, task) = (json!({ "proposal_id": "p" }), json!({ "task_id": "t" }));
    let context =
        |context: &[u8]| (LEAD, "HandoffContext", json!({ "handoff_id": "h", "context": context }));
    // Valid actions, so that only their place in the history keeps them from being the subject.
    let decoy = |amount| serde_json::to_vec(&refunds::refund(amount));
    let steps = match mode {
        mode_id::DECISION => vec![(
            LEAD,
            "Proposal",
            json!({ "proposal_id": "p", "option": "x", "supporting_data": subject }),
        )],
        mode_id::PROPOSAL => vec![
            (LEAD, "Proposal", json!({ "proposal_id": "p", "details": subject })),
            (LEAD, "Accept", proposal.clone()),
            (other, "Accept", proposal),
        ],
        mode_id::TASK => vec![
            (LEAD, "TaskRequest", json!({ "task_id": "t", "input": subject })),
            (other, "TaskAccept", task.clone()),
            (other, "TaskComplete", task),
        ],
        mode_id::HANDOFF => vec![
            (LEAD, "HandoffOffer", json!({ "handoff_id": "h", "target_participant": other })),
            context(&decoy(1)?),
            context(subject),
            (other, "HandoffAccept", json!({ "handoff_id": "h" })),
            context(&decoy(2)?),
        ],
        mode_id::QUORUM => vec![
            (
                LEAD,
                "ApprovalRequest",
                json!({ "request_id": "r", "details": subject, "required_approvals": 1 }),
            ),
            (other, "Approve", json!({ "request_id": "r" })),
        ],
        mode_id::MULTI_ROUND => {
            let value = json!({ "value": str::from_utf8(subject)? });
            vec![(LEAD, "Contribute", value.clone()), (other, "Contribute", value)]
        }
        _ => Vec::new(),
    };
    let roster: &[_] =
        if mode == mode_id::DECISION { &[LEAD, other, VOTERS[0]] } else { &[LEAD, other] };
    let start = json!({ "participants": roster, "mode_version": "1.0.0", "configuration_version": "1", "policy_version": session.policy, "ttl_ms": session.ttl_ms });

    let modes = Modes::built_in();
    let envelope = |(place, (sender, name, fields)): (u32, (&str, &str, Value))| {
        let message = Codec::new(&modes).payload_type(mode, name).context("no such message")?;
        let empty = session.envelope(sender, name, &place.to_string(), &());
        Ok(Envelope { mode: mode.into(), payload: payload::encode(&message, &fields)?, ..empty })
    };
    (1..)
        .zip([(LEAD, message_type::SESSION_START, start)].into_iter().chain(steps))
        .map(envelope)
        .collect()
}
