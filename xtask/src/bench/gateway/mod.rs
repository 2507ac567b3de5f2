//! What the MCP gateway adds to a tool's call, beside a direct call, another gateway and one decision.

mod client;
mod peer;
pub(crate) mod tool;

use std::{
    env, fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::ensure;
use macp_conformance::sample::LEAD;
use macp_policy::gate::Format;
use macp_runtime::client::Gate;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{
    Bench, CLIENTS, gate,
    table::{Table, Target::*, median},
    workload::{Load, Stopwatch},
};
use crate::contender::{self, Running, millis};
use client::Agent;
use peer::Peer;

/// The other gateway allows 100 requests a minute.
const TIMED_CALLS: usize = 80;
const HELD_CALLS: usize = 1000;

const POLICY: &str = r#"
policyId: echo
policyVersion: "1"
scope: { taskTypes: [tool-call], tenantRefs: [acme], toolRefs: [web.echo, child.echo] }
parameters: { text: { type: string } }
inputs:
  kind: { from: parameter, parameter: text, classes: [{ name: risky, match: ["risky *"] }, { name: plain }] }
rules:
  - { id: plain, when: context.kind == "plain", decision: allow, reasonCodes: [plain] }
  - id: risky
    when: context.kind == "risky"
    decision: approval-required
    reasonCodes: [risky]
    requiredApprovals: [{ role: support-lead, count: 1, separationOfDuties: true }]
expiresAfterSeconds: 600
"#;

pub(super) async fn run(bench: &Bench, other_gateway: Option<&Path>) -> anyhow::Result<()> {
    const ADDED: &str = "1 client, median added to a direct call, in ms";
    let (tool, mut latency, mut rate, mut memory) =
        (tool::WebTool::start()?, Table::default(), Table::default(), Table::default());
    latency.aim(ADDED, "one decision", AtMost(2.5));
    latency.aim(ADDED, "ContextForge", AtMost(0.1));
    for _ in 0..bench.rounds {
        let direct = median_ms(&Agent::connect(&tool.url, LEAD, "echo").await?).await?;
        let server = start(bench, &tool.url).await?;
        latency.note(
            ADDED,
            "the gateway",
            median_ms(&agent(&server, "web").await?).await? - direct,
        );
        drop(server);
        latency.note(ADDED, "one decision", gate::decisions(bench, 1).await?.median_ms);
        if let Some(program) = other_gateway {
            let peer = Peer::start(program, &tool.url).await?;
            latency.note(ADDED, "ContextForge", median_ms(&peer.agent).await? - direct);
        }
        latency.note(ADDED, "the direct call", direct);

        let decisions = gate::decisions(bench, CLIENTS).await?.per_second;
        for (figure, name) in [
            ("To a child on stdio, 64 clients, each second", "child"),
            ("To a server over HTTP, 64 clients, each second", "web"),
        ] {
            rate.note(
                figure,
                "calls",
                calls(&start(bench, &tool.url).await?, name, bench.duration).await?.per_second,
            );
            rate.note(figure, "decisions", decisions);
            rate.aim(figure, "decisions", AtLeast(0.5));
        }
        let [before, after] = held(&start(bench, &tool.url).await?).await?;
        memory.note("1,000 held calls, peak MiB", "the server", after);
        memory.note("of which they add", "the server", after - before);
        memory.limit("of which they add", "the server", 100.0);
    }
    println!("{latency}\n{rate}\n{memory}");
    Ok(())
}

/// With the same tool behind `/mcp/web` and `/mcp/child`.
async fn start(bench: &Bench, tool_url: &str) -> anyhow::Result<Running> {
    let folder = contender::folder()?;
    let (file, child) = (
        folder.path().join("servers.json"),
        json!({ "command": env::current_exe()?, "args": ["tool"], "holdSeconds": 600 }),
    );
    fs::write(
        &file,
        json!({ "tenant": "acme", "mcpServers": { "web": { "url": tool_url }, "child": child } })
            .to_string(),
    )?;
    // Each held call has a connection of its own, and one sender may have half of them.
    let variables =
        [("MACP_MCP_FILE", &*file.to_string_lossy()), ("MACP_HTTP_MAX_CONNECTIONS", "4096")];
    let server = bench.macp.start_on(folder, &variables).await?;
    Gate::new(&server.http_url, None)?.with_token("admin").publish(POLICY, Format::Yaml).await?;
    Ok(server)
}

async fn agent(server: &Running, name: &str) -> anyhow::Result<Agent> {
    Agent::connect(&format!("{}/mcp/{name}", server.http_url), LEAD, "echo").await
}

/// The first few calls warm it up.
async fn median_ms(agent: &Agent) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for _ in 0..TIMED_CALLS {
        times.push(agent.echo().await?);
    }
    Ok(median(times.split_off(TIMED_CALLS / 8)))
}

async fn calls(server: &Running, name: &str, duration: Duration) -> anyhow::Result<Load> {
    let (stopwatch, mut tasks) = (Stopwatch::new(duration), JoinSet::new());
    for _ in 0..CLIENTS {
        let (agent, mut stopwatch) = (agent(server, name).await?, stopwatch.clone());
        tasks.spawn(async move {
            while stopwatch.note(agent.echo().await?) {}
            Ok(stopwatch)
        });
    }
    stopwatch.total(tasks).await
}

/// The server's peak memory before and after. Each call has its own session and its own decision.
async fn held(server: &Running) -> anyhow::Result<[f64; 2]> {
    agent(server, "child").await?.echo().await?;
    let (before, began, mut streams) = (server.peak_mib()?, Instant::now(), Vec::new());
    for number in 0..HELD_CALLS {
        let agent = agent(server, "child").await?;
        let response =
            agent.call(&format!("risky {number}"), &json!({ "progressToken": number })).await?;
        let kind = response.headers().get("content-type");
        ensure!(
            kind.is_some_and(|kind| kind == "text/event-stream"),
            "a call was not held: {}",
            response.text().await?
        );
        streams.push((agent, response));
    }
    ensure!(millis(began) < 600_000.0, "the first call was no longer held");
    Ok([before, server.peak_mib()?])
}

fn text_of(response: &Value) -> Option<&str> {
    response.pointer("/result/content/0/text")?.as_str()
}
