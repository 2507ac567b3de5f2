//! A tool server that echoes its argument, and does nothing else.

use std::{
    convert::Infallible,
    env,
    io::{self, BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
};

use anyhow::Context;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use serde_json::{Value, json};

pub(super) const REVISION: &str = "2025-11-25";

/// The server over HTTP, in a process of its own.
pub(super) struct WebTool {
    pub(super) url: String,
    child: Child,
}

impl WebTool {
    pub(super) fn start() -> anyhow::Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .args(["tool", "--http"])
            .stdout(Stdio::piped())
            .spawn()?;
        let url = BufReader::new(child.stdout.take().context("no stdout")?)
            .lines()
            .next()
            .context("the tool did not start")??;
        Ok(Self { url, child })
    }
}

impl Drop for WebTool {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn serve_stdio() -> anyhow::Result<()> {
    let (mut input, mut output, mut line) = (
        BufReader::with_capacity(64 * 1024, io::stdin()),
        io::BufWriter::new(io::stdout()),
        String::new(),
    );
    while input.read_line(&mut line)? > 0 {
        answer(std::mem::take(&mut line).as_bytes())
            .map_or(Ok(()), |response| writeln!(output, "{response}"))?;
        if input.buffer().is_empty() {
            output.flush()?;
        }
    }
    Ok(())
}

/// Prints its URL first.
pub(crate) async fn serve_http() -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/mcp", listener.local_addr()?);
    let service = service_fn(async |request: http::Request<Incoming>| {
        let is_post = request.method() == http::Method::POST;
        let body = request
            .into_body()
            .collect()
            .await
            .map(http_body_util::Collected::to_bytes)
            .unwrap_or_default();
        let (status, text) = answer(&body)
            .map_or((if is_post { 202 } else { 405 }, String::new()), |text| (200, text));
        let response =
            http::Response::builder().status(status).header("content-type", "application/json");
        Ok::<_, Infallible>(response.body(text).unwrap_or_default())
    });
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(
            http1::Builder::new().serve_connection(hyper_util::rt::TokioIo::new(socket), service),
        );
    }
}

/// Nothing for a notification.
fn answer(request: &[u8]) -> Option<String> {
    let request: Value = serde_json::from_slice(request).ok()?;
    let result = match request.get("method")?.as_str()? {
        "tools/call" => {
            json!({ "content": [{ "type": "text", "text": request.pointer("/params/arguments/text") }] })
        }
        "initialize" => {
            json!({ "protocolVersion": REVISION, "capabilities": { "tools": {} }, "serverInfo": { "name": "echo", "version": "1" } })
        }
        "tools/list" => {
            json!({ "tools": [{ "name": "echo", "description": "Echoes.", "inputSchema": { "type": "object", "properties": { "text": { "type": "string" } } } }] })
        }
        _ => json!({}),
    };
    Some(json!({ "jsonrpc": "2.0", "id": request.get("id")?, "result": result }).to_string())
}
