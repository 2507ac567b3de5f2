//! The part of a specimen that format 2 added: tallies, temporary values, halts, kept decisions and calls of MCP tools.

use anyhow::{Context, ensure};
use macp_policy::gate::Format;
use macp_types::gate::{
    Action, Ask, CallAnswer, DecisionRequest, GateCode, HaltRequest, PublishOptions, Remark,
    Status, ToolCall, View, tool_digest,
};

use crate::{
    InProcess,
    assistant::{self, credit, mail},
    refunds::{self, identity},
    sample::LEAD,
};

pub(super) const POLICY_ID: &str = "assistant";
const OUTSIDER: &str = "buyer@example.com";

async fn ask(server: &InProcess, action: Action) -> anyhow::Result<View> {
    let mut ask = Ask::from(DecisionRequest::new(uuid::Uuid::new_v4(), action));
    ask.justification = Some("the customer asked".into());
    Ok(server.engine.ask(&*identity(LEAD)?, &ask).await?.0)
}

/// A call of a tool that needs approval.
async fn call(server: &InProcess) -> anyhow::Result<CallAnswer> {
    let call = ToolCall::new(mail("other@example.com"), tool_digest(&serde_json::Map::new()));
    Ok(server.engine.call_tool(&*identity(LEAD)?, &call).await?)
}

pub(super) async fn make(server: &InProcess) -> anyhow::Result<()> {
    let (engine, admin) = (&server.engine, identity("admin")?);
    let publish = async |version| {
        let text = assistant::policy_version(version);
        engine.publish_gate_policy_with(&admin, text, Format::Yaml, PublishOptions::KEEP_OPEN).await
    };
    publish(1).await?;
    let paid = ask(server, credit(70)).await?.record.decision_id;
    engine.act(&identity(LEAD)?, &paid, refunds::redeem(credit(70), "first")).await?;
    let forgotten = ask(server, mail(OUTSIDER)).await?.record.decision_id;
    engine.forget(&admin, &forgotten, &Remark::default()).await?;
    ask(server, mail(OUTSIDER)).await?;
    publish(2).await?;
    call(server).await?;
    for tool in ["mail.send", "ops.restart"] {
        let mut request = HaltRequest::new("an incident");
        request.target.tool_ref = Some(tool.into());
        engine.halt(&admin, &request).await?;
    }
    engine.lift_halt(&admin, "halt:1", &Remark::default()).await?;
    Ok(())
}

/// The tally goes on from where it was, the halt still holds, the call finds its decision, and the kept mail can still be sent.
pub(super) async fn go_on(server: &InProcess, views: &[View]) -> anyhow::Result<()> {
    let (engine, lead) = (&server.engine, identity(LEAD)?);
    ensure!(ask(server, credit(31)).await?.status == Status::Pending, "the tally is lost");
    let restart = DecisionRequest::new("restart", assistant::action("ops.restart", &().into()));
    let refusal = engine.decide(&lead, restart).await.err().map(|error| error.code);
    ensure!(refusal == Some(GateCode::Halted), "the halt is lost");
    let called = call(server).await?.decision_id;
    ensure!(
        views.iter().any(|view| view.record.decision_id == called),
        "the call's decision is lost"
    );
    let kept = views.iter().find(|view| view.kept_under.is_some()).context("no kept decision")?;
    engine.act(&identity("deputy")?, &kept.record.decision_id, refunds::approve(kept)).await?;
    engine.act(&lead, &kept.record.decision_id, refunds::redeem(mail(OUTSIDER), "later")).await?;
    Ok(())
}
