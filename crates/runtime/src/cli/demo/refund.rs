//! `macp demo`: a refund, from the agents' first offer to the verified evidence.

use anyhow::{Context, ensure};
use macp_policy::gate::Format;
use macp_types::gate::Status;
use serde_json::{Value, json};

use super::{
    Stage,
    agents::{self, Negotiation},
    heading,
};
use crate::{
    cli::{Exit, output::line},
    client::Client,
};

const POLICY: &str = include_str!("../../../../../examples/policies/refund.yaml");

/// The role of whoever watches the demo, and the agents' credentials.
pub(super) fn cast() -> (&'static str, Vec<Value>) {
    let support = json!({ "sender": agents::SUPPORT, "roles": ["support"], "tenants": ["acme"], "acts_for": "support-desk" });
    ("support-lead", vec![support, json!({ "sender": agents::CUSTOMER })])
}

pub(super) async fn play(stage: &Stage<'_>, exit: &mut Exit) -> anyhow::Result<()> {
    let (address, gate) = (stage.server.grpc_addr(), stage.gate(super::YOU));
    let grpc = Client::grpc(&format!("http://{address}"), None).await?;
    stage.gate(super::OPERATOR).publish(POLICY, Format::Yaml).await?;
    heading("1. A throwaway server starts")?;
    line(
        "   Its policy: support refunds up to 50 EUR alone, and above that a support lead approves.",
    )?;

    heading(&format!("2. Two scripted agents negotiate, over gRPC on {address}"))?;
    let [support, customer] =
        [agents::SUPPORT, agents::CUSTOMER].map(|agent| grpc.with_token(stage.token(agent)));
    let negotiation = Negotiation::new(support, customer);
    negotiation.agree().await?;
    let decision_id =
        negotiation.commit().await?.context("the gate let the refund pass without approval")?;

    heading("3. The gate holds their Commitment until a support lead approves. That is you")?;
    let status = stage.have_decided(&decision_id).await?;

    heading(&format!("4. The decision is {status}"))?;
    if status == Status::Approved {
        ensure!(negotiation.commit().await?.is_none(), "the gate held an approved Commitment");
    } else {
        line("   So the Commitment never lands, and no refund is made.")?;
    }
    stage.verify(&gate.session_evidence(&negotiation.id).await?).await?;
    *exit = if status == Status::Approved { Exit::Done } else { Exit::NotPermitted };
    Ok(stage.linger(&format!("/sessions/{}", negotiation.id)).await?)
}
