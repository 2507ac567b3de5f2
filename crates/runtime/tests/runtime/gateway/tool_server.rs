//! A tool server over HTTP that speaks exactly one revision, and notes all that it is sent.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::body::Body;
use futures_util::StreamExt;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::{broadcast, watch};

use super::NEW;

const SESSION: &str = "the-session";
const STATE: &str = "the tool's own state";
/// A key in the `params` of its announcements, which tells them from the gateway's own.
pub(super) const ANNOUNCED: &str = "x-announced";

#[derive(Clone)]
pub(crate) struct ToolServer {
    pub(crate) url: String,
    revision: &'static str,
    pub(crate) tools: Arc<Mutex<Vec<Value>>>,
    seen: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    /// What belongs to no request.
    notices: broadcast::Sender<Value>,
    /// The client's answers to its requests.
    answers: broadcast::Sender<Value>,
    /// Lets the calls of `stall` end.
    pub(crate) release: watch::Sender<bool>,
}

pub(super) fn definition(name: &str) -> Value {
    let properties = json!({ "text": { "type": "string", "x-mcp-header": "Text" } });
    let properties = if name == "odd" { properties } else { json!({}) };
    json!({ "name": name, "description": "A tool.", "inputSchema": { "type": "object", "properties": properties }, "x-unknown": 1 })
}

fn response(status: u16, kind: &str, body: impl Into<Body>) -> Response<Body> {
    Response::builder().status(status).header("content-type", kind).body(body.into()).unwrap()
}

fn events(messages: impl futures_util::Stream<Item = Value> + Send + 'static) -> Response<Body> {
    let text = messages
        .map(|message| Ok::<_, Infallible>(format!(": a comment\r\n\r\ndata: {message}\r\n\r\n")));
    response(200, "text/event-stream", Body::from_stream(text))
}

fn notice(method: &str, params: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params })
}

impl ToolServer {
    pub(crate) async fn start(revision: &'static str) -> Self {
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tools =
            ["read", "write", "ask", "stall", "pay", "wipe", "odd", "unlisted"].map(definition);
        let server = Self {
            url: format!("http://{}/mcp", socket.local_addr().unwrap()),
            revision,
            tools: Arc::new(Mutex::new(tools.into())),
            seen: Arc::default(),
            notices: broadcast::Sender::new(16),
            answers: broadcast::Sender::new(16),
            release: watch::Sender::new(false),
        };
        let shared = server.clone();
        let service = hyper::service::service_fn(move |request| shared.clone().serve(request));
        tokio::spawn(async move {
            while let Ok((socket, _)) = socket.accept().await {
                socket.set_nodelay(true).unwrap();
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(hyper_util::rt::TokioIo::new(socket), service.clone()),
                );
            }
        });
        server
    }

    /// Each with its headers, and as text.
    pub(crate) fn seen(&self, method: &str) -> Vec<(HeaderMap, Value, String)> {
        let all = self.seen.lock().unwrap().clone().into_iter();
        let parsed = all.map(|(headers, text)| {
            (headers, serde_json::from_str::<Value>(&text).unwrap_or_default(), text)
        });
        parsed.filter(|(_, message, _)| message["method"] == method).collect()
    }

    /// The `params` of each.
    pub(crate) fn calls(&self) -> Vec<Value> {
        self.seen("tools/call")
            .into_iter()
            .map(|(_, message, _)| message["params"].clone())
            .collect()
    }

    pub(crate) async fn announce(&self, method: &str, mut params: Value) {
        params[ANNOUNCED] = true.into();
        crate::support::until(async || self.notices.receiver_count() > 0).await;
        self.notices.send(notice(method, &params)).unwrap();
    }

    fn notices(&self, first: Option<Value>) -> Response<Body> {
        let mut notices = self.notices.subscribe();
        events(async_stream::stream! {
            yield first.unwrap_or_else(|| notice("unknown", &json!({})));
            while let Ok(notice) = notices.recv().await {
                yield notice;
            }
        })
    }

    async fn serve(
        self,
        request: Request<hyper::body::Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        self.seen.lock().unwrap().push((head.headers.clone(), text.clone()));
        let message: Value = serde_json::from_str(&text).unwrap_or_default();
        let header = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap());
        let (method, params) = (message["method"].as_str(), &message["params"]);
        let is_fitting = if self.revision == NEW {
            header("mcp-method") == method
                && header("mcp-protocol-version") == Some(NEW)
                && params["_meta"]["io.modelcontextprotocol/protocolVersion"] == NEW
        } else {
            let is_in_session = header("mcp-session-id") == Some(SESSION)
                && header("mcp-protocol-version") == Some(self.revision);
            (method == Some("initialize") || is_in_session)
                && !text.contains("io.modelcontextprotocol/")
        };
        let capabilities = json!({ "tools": { "listChanged": true }, "resources": { "subscribe": true }, "prompts": {}, "completions": {}, "logging": {}, "tasks": {} });
        let info = json!({ "name": "mock", "version": "1" });
        let result = match method {
            _ if !is_fitting => return Ok(response(400, "text/plain", "not in my revision")),
            None if head.method == http::Method::GET => return Ok(self.notices(None)),
            _ if method.is_none() || message["id"].is_null() => {
                let _ = self.answers.send(message);
                return Ok(response(202, "text/plain", ""));
            }
            Some("initialize") => {
                json!({ "protocolVersion": self.revision, "capabilities": capabilities, "serverInfo": info })
            }
            Some("server/discover") => {
                json!({ "supportedVersions": [NEW], "capabilities": capabilities, "_meta": { "io.modelcontextprotocol/serverInfo": info } })
            }
            Some("subscriptions/listen") => {
                let named = json!({ "notifications": params["notifications"], "_meta": { "io.modelcontextprotocol/subscriptionId": message["id"] } });
                return Ok(self.notices(Some(notice("subscriptions/acknowledged", &named))));
            }
            Some("tools/list") => {
                let tools = self.tools.lock().unwrap();
                if params["cursor"].is_null() {
                    json!({ "tools": tools[..2], "nextCursor": "rest" })
                } else {
                    json!({ "tools": tools[2..] })
                }
            }
            Some("tools/call") => return Ok(self.call(message)),
            Some("resources/read") => {
                let error = json!({ "code": if self.revision == NEW { -32602 } else { -32002 }, "message": "no such resource" });
                return Ok(response(
                    200,
                    "application/json",
                    json!({ "jsonrpc": "2.0", "id": message["id"], "error": error }).to_string(),
                ));
            }
            _ => json!({}),
        };
        let mut response =
            response(200, "application/json", format!("{:#}", self.result(&message, result)));
        response.headers_mut().extend((self.revision != NEW).then(|| {
            ("mcp-session-id".parse::<http::HeaderName>().unwrap(), SESSION.parse().unwrap())
        }));
        Ok(response)
    }

    fn result(&self, request: &Value, mut result: Value) -> Value {
        if self.revision == NEW && result["resultType"].is_null() {
            result["resultType"] = "complete".into();
        }
        json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })
    }

    /// Each tool says what its `text` was. `odd` misbehaves as its `text` says.
    fn call(self, request: Value) -> Response<Body> {
        let params = request["params"].clone();
        let (tool, mut said) = (
            params["name"].as_str().unwrap().to_owned(),
            params["arguments"]["text"].as_str().unwrap_or("done").to_owned(),
        );
        match (&*tool, &*said) {
            ("odd", "nonsense") => return response(200, "text/html", "<html>"),
            ("odd", "cut") => return events(futures_util::stream::empty()),
            ("odd", "401") => return response(401, "application/json", json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": 1, "message": "a secret" } }).to_string()),
            ("odd", "408") => return response(408, "text/plain", ""),
("odd", "forget") => return response(404, "text/plain", ""),
            ("odd", "large") => said = "x".repeat(5 << 20),
            ("odd", "huge") => said = "x".repeat(32 << 20),
            _ => {}
        }
        events(async_stream::stream! {
            let question = json!({ "method": "elicitation/create", "params": { "message": "Who?", "requestedSchema": { "type": "object" } } });
            if tool == "ask" && self.revision != NEW {
                let mut answers = self.answers.subscribe();
                yield json!({ "jsonrpc": "2.0", "id": "q", "method": question["method"], "params": question["params"] });
                let answer = answers.recv().await.unwrap();
                said = answer["result"]["content"]["name"].as_str().unwrap_or("nobody").to_owned();
            } else if tool == "ask" && params["requestState"] == STATE {
                said = params["inputResponses"]["who"]["content"]["name"].as_str().unwrap_or("nobody").to_owned();
            } else if tool == "ask" {
                yield self.result(&request, json!({ "resultType": "input_required", "inputRequests": { "who": question }, "requestState": STATE }));
                return;
            }
            for step in (0..2).filter(|_| !params["_meta"]["progressToken"].is_null()) {
                yield notice("progress", &json!({ "progressToken": params["_meta"]["progressToken"], "progress": step, "total": 1 }));
            }
            if tool == "stall" {
                yield notice("message", &json!({ "level": "info", "data": said }));
                let _ = self.release.subscribe().wait_for(|is_released| *is_released).await;
            }
            let mut result = json!({ "content": [{ "type": "text", "text": said }], "isError": said == "fail", "x-unknown": 1 });
            if said == "link" {
                result["content"][0] = json!({ "type": "resource_link", "uri": "file:///a", "name": "a" });
                result["structuredContent"] = json!([1]);
            }
            yield self.result(&request, result);
        })
    }
}
