//! `macp demo mcp`: an agent reads freely, is held on a write, and goes on once that is approved.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use macp_policy::gate::Format;
use macp_types::gate::Status;
use serde_json::{Value, json};

use super::{Stage, heading};
use crate::{
    cli::{Exit, output::line},
    http::MCP_PATH,
    mcp::{
        draft::draft,
        settings::{Address, Rules},
    },
    outbound,
};

const AGENT: &str = "agent://assistant";
const SERVER: &str = "notes";
const NOTE: &str = "plan";

/// The role of whoever watches the demo, and the agent's credential.
pub(super) fn cast() -> (&'static str, Vec<Value>) {
    ("approver", vec![json!({ "sender": AGENT, "tenants": ["acme"], "acts_for": "a-colleague" })])
}

fn command(folder: &Path) -> anyhow::Result<[PathBuf; 4]> {
    Ok([std::env::current_exe()?, "demo".into(), SERVER.into(), folder.join(SERVER)])
}

/// Makes the first note, and gives the file that names the tool server.
pub(super) fn set_up(folder: &Path) -> anyhow::Result<PathBuf> {
    fs::create_dir(folder.join(SERVER))?;
    fs::write(folder.join(SERVER).join(NOTE), "Ship the release on Friday.")?;
    let ([program, arguments @ ..], file) = (command(folder)?, folder.join("servers.json"));
    let entry = json!({ "command": program.to_str(), "args": arguments.each_ref().map(|word| word.to_str()), "holdSeconds": 1 });
    fs::write(&file, json!({ "tenant": "acme", "mcpServers": { SERVER: entry } }).to_string())?;
    Ok(file)
}

pub(super) async fn play(stage: &Stage<'_>, folder: &Path, exit: &mut Exit) -> anyhow::Result<()> {
    heading("1. A throwaway server starts, in front of an MCP server for notes")?;
    let rules = Rules::new(SERVER.into(), "acme".into(), None, None, Vec::new())?;
    let policy =
        draft(rules, Address::of_command(command(folder)?.map(OsString::from).into())?, true)
            .await?;
    stage.gate(super::OPERATOR).publish(&policy, Format::Yaml).await?;
    line(
        "   Its policy is from `macp policy draft`: reading is allowed, and writing needs an approver.",
    )?;

    heading(&format!("2. A scripted agent uses its tools at {}{MCP_PATH}/{SERVER}", stage.url))?;
    call(stage, "read_note", json!({ "name": NOTE })).await?;
    let pending =
        call(stage, "write_note", json!({ "name": NOTE, "text": "Ship the release today." }))
            .await?;
    let id = pending
        .pointer("/_meta/macp~1decision/decisionId")
        .and_then(Value::as_str)
        .context("the gate has made no decision")?;

    heading("3. The gate holds that write until an approver decides. That is you")?;
    let status = stage.have_decided(id).await?;

    heading(&format!("4. The decision is {status}, and the agent goes on"))?;
    let resumed =
        call(stage, &format!("resume_{SERVER}_call"), json!({ "decisionId": id })).await?;
    let has_run = resumed.get("isError") == Some(&Value::Bool(false));
    ensure!(has_run == (status == Status::Approved), "the call did not go as it was decided");
    call(stage, "read_note", json!({ "name": NOTE })).await?;

    // The outcome is recorded just after the agent has its answer.
    let gate = stage.gate(super::YOU);
    while has_run && gate.decision(id, Duration::ZERO).await?.outcome.is_none() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    stage.verify(&gate.evidence(id).await?).await?;
    *exit = if has_run { Exit::Done } else { Exit::NotPermitted };
    Ok(stage.linger(&format!("/decisions/{id}")).await?)
}

/// An ordinary call of MCP 2026-07-28. The agent knows nothing of the gate's API.
async fn call(stage: &Stage<'_>, tool: &str, arguments: Value) -> anyhow::Result<Value> {
    const REVISION: &str = "2026-07-28";
    line(format!("   {:10}  {tool} {arguments}", "the agent"))?;
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {} });
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool, "arguments": arguments, "_meta": meta } });
    let url = format!("{}{MCP_PATH}/{SERVER}", stage.url).parse()?;
    let mut request =
        outbound::client(&url)?.post(url).bearer_auth(stage.token(AGENT)).body(body.to_string());
    for (name, value) in [
        ("content-type", "application/json"),
        ("mcp-protocol-version", REVISION),
        ("mcp-method", "tools/call"),
        ("mcp-name", tool),
    ] {
        request = request.header(name, value);
    }
    let mut response: Value = serde_json::from_str(&outbound::text(request).await?)?;
    let text = response
        .pointer("/result/content/0/text")
        .and_then(Value::as_str)
        .with_context(|| format!("the call failed: {response}"))?;
    // The rest of a pending answer tells a model how to go on.
    line(format!(
        "   {:10}  {}",
        "its tool",
        text.split_inclusive(". ").next().unwrap_or_default().trim_end()
    ))?;
    Ok(response.get_mut("result").map(Value::take).unwrap_or_default())
}
