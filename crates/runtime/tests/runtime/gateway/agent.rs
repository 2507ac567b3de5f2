//! An MCP client of any revision, which shows all that it is sent.

use std::{future::ready, pin::Pin};

use eventsource_stream::Eventsource;
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::{NEW, tool_server::ANNOUNCED};
use crate::support::{eventually, web};

pub(crate) type Messages = Pin<Box<dyn Stream<Item = Value> + Send>>;

#[derive(Clone)]
pub(crate) struct Agent {
    pub(crate) web: reqwest::Client,
    pub(crate) url: String,
    pub(crate) token: String,
    pub(crate) revision: &'static str,
    pub(crate) session: Option<String>,
    pub(crate) capabilities: Value,
    /// What `initialize` or `server/discover` gave.
    pub(crate) introduction: Value,
}

pub(crate) fn text(response: &Value) -> &str {
    response["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{response}"))
}

/// Its id and its status.
pub(crate) fn decision_of(response: &Value) -> (String, &str) {
    let decision = &response["result"]["_meta"]["macp/decision"];
    let id = decision["decisionId"].as_str().unwrap_or_else(|| panic!("{response}"));
    (id.to_owned(), decision["status"].as_str().unwrap())
}

/// The next notice, other than one of a change of policy. The gateway sends those after it has
/// answered the publisher, so that of a test's first policy can reach a session that began later.
pub(super) async fn next_relayed(notices: &mut Messages) -> Option<Value> {
    let mut relayed = notices.filter(|notice| ready(!is_about_policies(notice)));
    eventually(relayed.next()).await
}

pub(super) fn is_about_policies(notice: &Value) -> bool {
    notice["method"] == "notifications/tools/list_changed" && notice["params"][ANNOUNCED].is_null()
}

pub(crate) async fn messages(response: reqwest::Response) -> Messages {
    if response.headers()["content-type"] != "text/event-stream" {
        return stream::iter([serde_json::from_slice(&response.bytes().await.unwrap()).unwrap()])
            .boxed();
    }
    response
        .bytes_stream()
        .eventsource()
        .map(|event| serde_json::from_str(&event.unwrap().data).unwrap())
        .boxed()
}

impl Agent {
    /// It has sent nothing yet.
    pub(crate) fn new(url: &str, token: &str, revision: &'static str) -> Self {
        Self {
            web: web(),
            url: url.into(),
            token: token.into(),
            revision,
            session: None,
            capabilities: json!({}),
            introduction: Value::Null,
        }
    }

    pub(crate) async fn connect(url: &str, token: &str, revision: &'static str) -> Self {
        Self::new(url, token, revision).greet(json!({})).await
    }

    pub(crate) async fn greet(mut self, capabilities: Value) -> Self {
        (self.session, self.capabilities) = (None, capabilities);
        let greeting = json!({ "protocolVersion": self.revision, "capabilities": self.capabilities, "clientInfo": { "name": "test", "version": "1" } });
        let request = if self.revision == NEW {
            self.message("server/discover", json!({}))
        } else {
            self.message("initialize", greeting)
        };
        let response = self.post(&request).send().await.unwrap();
        self.session =
            response.headers().get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned());
        let answer = messages(response).await.next().await.unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        Self { introduction: answer["result"].clone(), ..self }
    }

    /// Every request has the id 1.
    pub(crate) fn message(&self, method: &str, mut params: Value) -> Value {
        if self.revision == NEW {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = NEW.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
        }
        json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
    }

    pub(crate) fn http(&self, method: http::Method) -> reqwest::RequestBuilder {
        let mut request = self.web.request(method, &self.url).bearer_auth(&self.token);
        for (name, value) in [
            ("content-type", Some("application/json")),
            ("accept", Some("application/json, text/event-stream")),
            (
                "mcp-protocol-version",
                Some(self.revision).filter(|revision| *revision != "2025-03-26"),
            ),
            ("mcp-session-id", self.session.as_deref()),
        ] {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        request
    }

    pub(crate) fn post(&self, message: &Value) -> reqwest::RequestBuilder {
        let params = &message["params"];
        let mirrors = [
            ("mcp-method", message["method"].as_str()),
            ("mcp-name", params["name"].as_str().or(params["uri"].as_str())),
        ];
        let mirrors = mirrors
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.filter(|_| self.revision == NEW)?)));
        mirrors
            .fold(self.http(http::Method::POST), |request, (name, value)| {
                request.header(name, value)
            })
            .body(message.to_string())
    }

    pub(crate) async fn open(&self, method: &str, params: Value) -> Messages {
        messages(eventually(self.post(&self.message(method, params)).send()).await.unwrap()).await
    }

    pub(crate) async fn request(&self, method: &str, params: Value) -> Value {
        eventually(self.open(method, params).await.collect::<Vec<_>>()).await.pop().unwrap()
    }

    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    /// A call whose progress notices are read, from the first on, which has come.
    pub(crate) async fn hold(&self, tool: &str, arguments: Value) -> Messages {
        let params =
            json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": "p" } });
        let mut messages = self.open("tools/call", params).await;
        let first = eventually(messages.next()).await.unwrap();
        assert_eq!(first["params"]["progressToken"], "p", "{first}");
        stream::iter([first]).chain(messages).boxed()
    }

    pub(crate) async fn tools(&self) -> Vec<String> {
        let listed = self.request("tools/list", json!({})).await;
        let tools = listed["result"]["tools"].as_array().unwrap_or_else(|| panic!("{listed}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    /// Makes a call, and answers its tool's question as its revision has it.
    pub(crate) async fn call_and_answer(&self, tool: &str, answer: &str) -> Value {
        let (mut params, answer) =
            (json!({ "name": tool }), json!({ "action": "accept", "content": { "name": answer } }));
        let mut messages = self.open("tools/call", params.clone()).await;
        let asking = eventually(messages.next()).await.unwrap();
        if self.revision == NEW {
            let (key, request) = asking["result"]["inputRequests"]
                .as_object()
                .unwrap_or_else(|| panic!("{asking}"))
                .iter()
                .next()
                .unwrap();
            assert_eq!(request["method"], "elicitation/create");
            (params["requestState"], params["inputResponses"]) =
                (asking["result"]["requestState"].clone(), json!({ key: answer }));
            return self.request("tools/call", params).await;
        }
        assert_eq!(asking["method"], "elicitation/create", "{asking}");
        let response = self
            .post(&json!({ "jsonrpc": "2.0", "id": asking["id"], "result": answer }))
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), 202);
        eventually(messages.next()).await.unwrap()
    }

    /// What belongs to no request: its session's stream, or what it listens for.
    pub(crate) async fn listen(&self, filter: Value) -> Messages {
        if self.revision != NEW {
            return messages(self.http(http::Method::GET).send().await.unwrap()).await;
        }
        let mut messages =
            self.open("subscriptions/listen", json!({ "notifications": filter })).await;
        assert_eq!(
            eventually(messages.next()).await.unwrap()["method"],
            "notifications/subscriptions/acknowledged"
        );
        messages
    }
}
