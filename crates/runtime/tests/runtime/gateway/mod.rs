//! The MCP gateway, between a scripted client and a scripted tool server.

mod access;
mod agent;
mod calls;
#[cfg(target_os = "linux")]
mod children;
mod commands;
mod faults;
mod revisions;
mod tool_server;
#[cfg(target_os = "linux")]
mod wrapper;

use std::{path::Path, time::Duration};

use macp_conformance::{ServerProcess, refunds, sample::LEAD};
use macp_policy::gate::{Command, Format};
use macp_runtime::client::{DecisionQuery, Gate};
use macp_types::gate::{View, evidence::Bundle, tool_digest};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{serve, tokens, until};
pub(crate) use agent::{Agent, decision_of, text};
pub(crate) use tool_server::ToolServer;

pub(crate) const OLD: &str = "2025-11-25";
pub(crate) const NEW: &str = "2026-07-28";
const REVISIONS: [&str; 4] = ["2025-03-26", "2025-06-18", OLD, NEW];

/// `read` is pinned, and `unlisted` is in no policy. All of `pay` is allowed up to a total of 100.
pub(crate) fn policy(version: u32) -> String {
    let pin = tool_digest(tool_server::definition("read").as_object().unwrap());
    format!(
        r#"
policyId: tools
policyVersion: "{version}"
scope: {{ taskTypes: [tool-call], tenantRefs: [acme], toolRefs: [t.read, t.write, t.ask, t.stall, t.pay, t.wipe, t.odd] }}
parameters:
  text: {{ type: string, optional: true }}
  data: {{ type: json, optional: true }}
  amount: {{ type: decimal, min: 0, optional: true }}
  body: {{ type: string, optional: true, redact: temporary, rule: private }}
  iban: {{ type: string, optional: true, redact: hash, rule: private }}
tools: {{ t.read: {{ definition: "{pin}" }} }}
redaction: {{ rules: [private] }}
inputs:
  kind: {{ from: tool, values: {{ t.read: free, t.stall: free, t.odd: free, t.pay: pay, t.write: held, t.ask: held, t.wipe: never }} }}
  paid: {{ from: tally, tools: [t.pay], sum: amount, windowSeconds: 3600, bands: [{{ name: within, upTo: 100 }}, {{ name: over }}] }}
rules:
  - {{ id: free, when: 'context.kind == "free" || (context has paid && context.paid == "within")', decision: allow, reasonCodes: [free] }}
  - {{ id: never, when: 'context.kind == "never" || (context has paid && context.paid == "over")', decision: deny, reasonCodes: [never] }}
  - id: held
    when: context.kind == "held"
    decision: approval-required
    reasonCodes: [risky]
    requiredApprovals: [{{ role: support-lead, count: 1, separationOfDuties: true }}]
expiresAfterSeconds: 600
overridePolicy: {{ allowed: true, authorityRefs: ["role:controller"], requiresReason: true }}
reviewPath: {{ available: true, destination: "queue:audit", slaSeconds: 600 }}
reviewerRoles: [auditor]
"#
    )
}

/// Writes the file of tool servers, and gives its path.
pub(crate) fn servers_file(folder: &Path, servers: &Value) -> String {
    let file = folder.join("servers.json");
    std::fs::write(&file, json!({ "tenant": "acme", "mcpServers": servers }).to_string()).unwrap();
    file.display().to_string()
}

/// The binary, with the refund's cast and the [`policy`]. It logs all that it can.
struct Gateway {
    process: ServerProcess,
    gate: Gate,
    folder: TempDir,
}

impl Gateway {
    /// With one tool server `t`, whose entry also has these `settings`. By default no call is held.
    async fn before(tool: &ToolServer, settings: Value) -> Self {
        let mut entry = json!({ "url": tool.url, "holdSeconds": 0 });
        entry.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        Self::start(tempfile::tempdir().unwrap(), &json!({ "t": entry }), &[]).await
    }

    async fn start(folder: TempDir, servers: &Value, variables: &[(&str, &str)]) -> Self {
        let mut command = serve(&folder.path().join("data"));
        command
            .env("MACP_MCP_FILE", servers_file(folder.path(), servers))
            .env("MACP_AUTH_TOKENS_JSON", tokens(&refunds::cast()));
        command.envs([
            ("MACP_LOG_LEVEL", "debug"),
            ("MACP_METRICS_ADDR", "127.0.0.1:0"),
            ("PATH", "/usr/bin:/bin"),
        ]);
        let process = ServerProcess::start(command.envs(variables.iter().copied())).unwrap();
        let gate = Gate::new(&process.http_url(), None).unwrap().with_token("observer");
        gate.with_token("admin").publish(&policy(1), Format::Yaml).await.unwrap();
        Self { process, gate, folder }
    }

    fn url(&self, server: &str) -> String {
        format!("{}/mcp/{server}", self.process.http_url())
    }

    async fn agent(&self, revision: &'static str) -> Agent {
        Agent::connect(&self.url("t"), LEAD, revision).await
    }

    async fn view(&self, id: &str) -> View {
        self.gate.decision(id, Duration::ZERO).await.unwrap()
    }

    async fn decisions(&self) -> Vec<View> {
        self.gate.decisions(&DecisionQuery::default()).await.unwrap().decisions
    }

    async fn act(&self, sender: &str, id: &str, command: impl FnOnce(&View) -> Command) -> View {
        self.gate.with_token(sender).act(id, &command(&self.view(id).await)).await.unwrap()
    }

    async fn approve(&self, id: &str) {
        self.act("lead", id, refunds::approve).await;
    }

    /// The id of the only decision, once there is one.
    async fn first_decision(&self) -> String {
        until(async || !self.decisions().await.is_empty()).await;
        let [view] = &self.decisions().await[..] else { panic!("there are several") };
        view.record.decision_id.clone()
    }

    /// Waits until this many calls have ended with `result`.
    async fn counted(&self, result: &str, count: usize) {
        let url = format!("http://{}/metrics", self.process.address("Metrics are"));
        let line = format!("macp_tool_calls_total{{server=\"t\",result=\"{result}\"}} {count}\n");
        until(async || {
            crate::support::web()
                .get(&url)
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap()
                .contains(&line)
        })
        .await;
    }

    /// The outcome, once it is recorded and the evidence has verified.
    async fn outcome(&self, id: &str) -> &'static str {
        until(async || self.view(id).await.outcome.is_some()).await;
        self.verified(id).await.outcome.unwrap().outcome.as_str()
    }

    async fn verified(&self, id: &str) -> View {
        let text = json!(self.gate.evidence(id).await.unwrap()).to_string();
        assert!(!text.contains(refunds::SECRET), "{text}");
        let bundle = Bundle::open(&text, &self.gate.keys().await.unwrap()).unwrap();
        macp_policy::gate::verify(&bundle).unwrap().pop().unwrap()
    }
}
