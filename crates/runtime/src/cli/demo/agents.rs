//! The two agents of the refund. They are ordinary MACP clients, and know nothing of the gate's API.

use anyhow::Context;
use macp_types::{
    PROTOCOL_VERSION, Refusal, mode_id,
    wire::{
        CommitmentPayload, Envelope, SendRequest, SessionStartPayload, message_type, proposal::*,
    },
};
use prost::Message;
use serde_json::{Value, json};

use crate::{
    cli::output::line,
    client::Client,
    engine::{Clock, SystemClock},
};

pub(super) const SUPPORT: &str = "agent://support";
pub(super) const CUSTOMER: &str = "agent://customer";
const VERSION: &str = "1.0.0";

pub(super) struct Negotiation {
    pub(super) id: String,
    support: Client,
    customer: Client,
}

impl Negotiation {
    pub(super) fn new(support: Client, customer: Client) -> Self {
        Self { id: uuid::Uuid::new_v4().to_string(), support, customer }
    }

    pub(super) async fn agree(&self) -> anyhow::Result<()> {
        let start = SessionStartPayload {
            intent: "Settle the complaint about order 1042".into(),
            participants: vec![SUPPORT.into(), CUSTOMER.into()],
            mode_version: VERSION.into(),
            configuration_version: VERSION.into(),
            ttl_ms: 3_600_000,
            ..SessionStartPayload::default()
        };
        self.say(SUPPORT, message_type::SESSION_START, &start.intent, &start).await?;
        let claim = ProposalPayload {
            proposal_id: "full".into(),
            title: "Refund 480 EUR".into(),
            summary: "One of the two chairs came broken. Refund all 480 EUR.".into(),
            details: refund(480),
            ..ProposalPayload::default()
        };
        self.say(CUSTOMER, "Proposal", &claim.summary, &claim).await?;
        let offer = CounterProposalPayload {
            proposal_id: "half".into(),
            supersedes_proposal_id: claim.proposal_id,
            title: "Refund 240 EUR".into(),
            summary: "Keep the good one, and get 240 EUR for the other.".into(),
            details: refund(240),
        };
        self.say(SUPPORT, "CounterProposal", &offer.summary, &offer).await?;
        for (agent, reason) in [(CUSTOMER, "That is fair."), (SUPPORT, "Agreed.")] {
            self.say(
                agent,
                "Accept",
                reason,
                &AcceptPayload { proposal_id: offer.proposal_id.clone(), reason: reason.into() },
            )
            .await?;
        }
        Ok(())
    }

    /// Gives the id of the decision that holds the Commitment, unless it landed.
    pub(super) async fn commit(&self) -> anyhow::Result<Option<String>> {
        let commitment = CommitmentPayload {
            commitment_id: "refund-1042".into(),
            action: "proposal.accepted".into(),
            authority_scope: "refunds".into(),
            reason: "Refund 240 EUR, as agreed.".into(),
            mode_version: VERSION.into(),
            configuration_version: VERSION.into(),
            outcome_positive: true,
            ..CommitmentPayload::default()
        };
        let Err(error) =
            self.say(SUPPORT, message_type::COMMITMENT, &commitment.reason, &commitment).await
        else {
            line(format!(
                "   {:16}  accepted: the session is resolved, and the approval is used up",
                "the server"
            ))?;
            return Ok(None);
        };
        let refusal: Refusal = error.downcast()?;
        line(format!("   {:16}  {}", "the server", refusal.code))?;
        let details: Value = serde_json::from_slice(&refusal.details).unwrap_or_default();
        Ok(Some(details.get("decision_id").and_then(Value::as_str).ok_or(refusal)?.to_owned()))
    }

    async fn say(
        &self,
        agent: &str,
        kind: &str,
        words: &str,
        payload: &impl Message,
    ) -> anyhow::Result<()> {
        line(format!("   {agent:16}  {kind}: {words}"))?;
        let envelope = Envelope {
            macp_version: PROTOCOL_VERSION.into(),
            mode: mode_id::PROPOSAL.into(),
            message_type: kind.into(),
            message_id: uuid::Uuid::new_v4().to_string(),
            session_id: self.id.clone(),
            sender: agent.into(),
            timestamp_unix_ms: SystemClock.now().0,
            payload: payload.encode_to_vec(),
        };
        let client = if agent == SUPPORT { &self.support } else { &self.customer };
        let ack = client
            .call(SendRequest { envelope: Some(envelope) })
            .await?
            .ack
            .context("the reply has no Ack")?;
        ack.error.map_or(Ok(()), |error| Err(Refusal::from(error).into()))
    }
}

fn refund(amount: u32) -> Vec<u8> {
    let parameters = json!({ "amount": amount, "currency": "EUR", "iban": "XX00DEMO" });
    let action = json!({ "taskType": "refund", "tenantRef": "acme", "toolRef": "payments.refund", "resource": "order:1042", "parameters": parameters });
    action.to_string().into()
}
