//! An MCP client of 2025-11-25, which every contender speaks.

use std::time::Instant;

use anyhow::ensure;
use http::HeaderMap;
use serde_json::{Value, json};

use super::{text_of, tool::REVISION};
use crate::contender::millis;

/// It has a connection and a session of its own.
pub(super) struct Agent {
    web: reqwest::Client,
    url: reqwest::Url,
    headers: HeaderMap,
    tool: &'static str,
}

pub(super) fn web() -> anyhow::Result<reqwest::Client> {
    // Making any client of ours installs the provider that `reqwest` looks for.
    macp_runtime::client::Gate::new("http://127.0.0.1", None)?;
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?)
}

impl Agent {
    pub(super) async fn connect(
        url: &str,
        token: &str,
        tool: &'static str,
    ) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert("authorization", format!("Bearer {token}").parse()?);
        headers.insert("content-type", "application/json".parse()?);
        headers.insert("accept", "application/json, text/event-stream".parse()?);
        let mut agent = Self { web: web()?, url: url.parse()?, headers, tool };
        let greeting = json!({ "protocolVersion": REVISION, "capabilities": {}, "clientInfo": { "name": "bench", "version": "1" } });
        let response = agent.request("initialize", &greeting).await?;
        agent.headers.insert("mcp-protocol-version", REVISION.parse()?);
        if let Some(session) = response.headers().get("mcp-session-id") {
            agent.headers.insert("mcp-session-id", session.clone());
        }
        response.bytes().await?;
        Ok(agent)
    }

    async fn request(&self, method: &str, params: &Value) -> anyhow::Result<reqwest::Response> {
        let body =
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        Ok(self
            .web
            .post(self.url.clone())
            .headers(self.headers.clone())
            .body(body)
            .send()
            .await?
            .error_for_status()?)
    }

    pub(super) async fn call(&self, text: &str, meta: &Value) -> anyhow::Result<reqwest::Response> {
        self.request(
            "tools/call",
            &json!({ "name": self.tool, "arguments": { "text": text }, "_meta": meta }),
        )
        .await
    }

    /// The milliseconds that one allowed call takes.
    pub(super) async fn echo(&self) -> anyhow::Result<f64> {
        const TEXT: &str = "hello";
        let began = Instant::now();
        let response: Value =
            serde_json::from_slice(&self.call(TEXT, &json!({})).await?.bytes().await?)?;
        ensure!(text_of(&response) == Some(TEXT), "the tool was not called: {response}");
        Ok(millis(began))
    }
}
