//! A client for the gate's API.

mod audit;

use std::time::Duration;

use anyhow::{Context, anyhow};
use http::header::CONTENT_TYPE;
use macp_policy::gate::{Command, Format};
use macp_types::{
    gate::{
        Action, Ask, CallAnswer, CoveredTools, DecisionPage, DecisionRequest, ErrorBody, Forgotten,
        GateError, Halt, HaltList, HaltRequest, PolicyList, PolicyView, PublishOptions, Remark,
        SessionPage, ToolCall, ToolOffer, View, evidence::Bundle,
    },
    json,
    signing::TrustedKeys,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{ClientError, Foreign, transport};
use crate::query::{DecisionQuery, SessionQuery};

type Answer<T> = Result<T, ClientError<GateError>>;

/// Cheap to clone, and clones share their connections. Only `Ok` from a redemption permits anything.
#[derive(Clone)]
pub struct Gate {
    client: reqwest::Client,
    base_url: Url,
    token: String,
}

impl Gate {
    /// An `https` URL is checked against `authority_pem`, or else the system's roots.
    pub fn new(base_url: &str, authority_pem: Option<&str>) -> Answer<Self> {
        let base_url = base_url.parse().map_err(transport)?;
        Ok(Self {
            client: super::http::connect(&base_url, authority_pem).map_err(transport)?,
            base_url,
            token: String::new(),
        })
    }

    #[must_use]
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub async fn publish(&self, text: &str, format: Format) -> Answer<PolicyView> {
        self.publish_with(text, format, PublishOptions::default()).await
    }

    /// The same, with a say on the decisions that are open under the version before.
    pub async fn publish_with(
        &self,
        text: &str,
        format: Format,
        options: PublishOptions,
    ) -> Answer<PolicyView> {
        let mut url = self.url(&["policies"]);
        for (name, _) in [("keepOpen", options.keep_open), ("dryRun", options.dry_run)]
            .iter()
            .filter(|(_, is_set)| *is_set)
        {
            url.query_pairs_mut().append_pair(name, "true");
        }
        let content_type =
            if format == Format::Yaml { "application/yaml" } else { "application/json" };
        self.send(self.client.post(url).header(CONTENT_TYPE, content_type).body(text.to_owned()))
            .await
    }

    pub async fn policies(&self) -> Answer<PolicyList> {
        self.get(&["policies"]).await
    }

    pub async fn policy_versions(&self, id: &str) -> Answer<PolicyList> {
        self.get(&["policies", id, "versions"]).await
    }

    /// One version, or else the last.
    pub async fn policy(&self, id: &str, version: Option<&str>) -> Answer<PolicyView> {
        match version {
            Some(version) => self.get(&["policies", id, "versions", version]).await,
            None => self.get(&["policies", id]).await,
        }
    }

    pub async fn retire(&self, id: &str) -> Answer<PolicyView> {
        self.send(self.client.post(self.url(&["policies", id, "retire"]))).await
    }

    pub async fn release(&self, authority_scope: &str) -> Answer<PolicyList> {
        self.send(self.client.post(self.url(&["authority-scopes", authority_scope, "release"])))
            .await
    }

    pub async fn decide(&self, request: &DecisionRequest) -> Answer<View> {
        self.post(&["decisions"], &json::of(request)).await
    }

    /// The same, perhaps with a justification.
    pub async fn ask(&self, ask: &Ask) -> Answer<View> {
        self.post(&["decisions"], &json::of(ask)).await
    }

    /// Finds or makes the decision for a live call of a tool. Only an answer that is `granted` permits it.
    pub async fn call_tool(&self, call: &ToolCall) -> Answer<CallAnswer> {
        self.post(&["tool-calls"], &json::of(call)).await
    }

    /// The whole action of one of the caller's own calls.
    pub async fn tool_call(&self, decision_id: &str) -> Answer<Action> {
        self.get(&["decisions", decision_id, "tool-call"]).await
    }

    pub async fn covered_tools(&self, offer: &ToolOffer) -> Answer<CoveredTools> {
        self.post(&["tools"], &json::of(offer)).await
    }

    /// Erases a decision's temporary values, and cancels it if it is open.
    pub async fn forget(&self, id: &str, remark: &Remark) -> Answer<Forgotten> {
        self.post(&["decisions", id, "forget"], &json::of(remark)).await
    }

    pub async fn halt(&self, request: &HaltRequest) -> Answer<Halt> {
        self.post(&["halts"], &json::of(request)).await
    }

    pub async fn halts(&self) -> Answer<HaltList> {
        self.get(&["halts"]).await
    }

    pub async fn lift_halt(&self, id: &str, remark: &Remark) -> Answer<Halt> {
        self.post(&["halts", id, "lift"], &json::of(remark)).await
    }

    /// The decision once it is not pending, or else as it is after `wait`.
    pub async fn decision(&self, id: &str, wait: Duration) -> Answer<View> {
        let mut url = self.url(&["decisions", id]);
        url.query_pairs_mut().append_pair("wait", &wait.as_secs().to_string());
        self.send(self.client.get(url)).await
    }

    pub async fn decisions(&self, query: &DecisionQuery) -> Answer<DecisionPage> {
        let mut url = self.url(&[if query.in_review { "reviews" } else { "decisions" }]);
        url.query_pairs_mut()
            .extend_pairs(query.status_filter().map(|status| ("status", status.as_str())))
            .extend_pairs(query.session.as_ref().map(|id| ("session", id)))
            .extend_pairs(query.would_be.map(|answer| ("wouldBe", answer.as_str())))
            .extend_pairs(query.awaiting_me.then_some(("awaiting", "me")))
            .extend_pairs(query.from.map(|time| ("from", time.to_string())))
            .extend_pairs(query.to.map(|time| ("to", time.to_string())))
            .extend_pairs(query.facets.iter().map(|(facet, value)| (facet.as_str(), value)))
            .extend_pairs(query.page_size.map(|size| ("pageSize", size.to_string())))
            .append_pair("pageToken", &query.page_token);
        self.send(self.client.get(url)).await
    }

    pub async fn act(&self, id: &str, command: &Command) -> Answer<View> {
        let (route, body): (&[&str], _) = match command {
            Command::Approve(ballot) => (&["approve"], json::of(ballot)),
            Command::Reject(ballot) => (&["reject"], json::of(ballot)),
            Command::Cancel(remark) => (&["cancel"], json::of(remark)),
            Command::Redeem(request) => (&["redeem"], json::of(request)),
            Command::Claim(request) => (&["claim"], json::of(request)),
            Command::Continue(request) => (&["round"], json::of(request)),
            Command::Report(report) => (&["outcome"], json::of(report)),
            Command::Override(request) => (&["override"], json::of(request)),
            Command::OpenReview(remark) => (&["review"], json::of(remark)),
            Command::CloseReview(finding) => (&["review", "close"], json::of(finding)),
            _ => return Err(transport(anyhow!("this client does not know that command"))),
        };
        self.post(&[&["decisions", id], route].concat(), &body).await
    }

    pub async fn evidence(&self, decision_id: &str) -> Answer<Bundle> {
        self.get(&["decisions", decision_id, "evidence"]).await
    }

    pub async fn session_evidence(&self, session_id: &str) -> Answer<Bundle> {
        self.get(&["sessions", session_id, "evidence"]).await
    }

    /// Searches all stored sessions.
    pub async fn sessions(&self, query: &SessionQuery) -> Answer<SessionPage> {
        let mut url = self.url(&["sessions"]);
        url.query_pairs_mut()
            .extend_pairs(query.state.map(|state| ("state", state.word())))
            .extend_pairs(query.mode.as_ref().map(|mode| ("mode", mode)))
            .extend_pairs(query.participant.as_ref().map(|name| ("participant", name)))
            .extend_pairs(query.from.map(|time| ("from", time.to_string())))
            .extend_pairs(query.until.map(|time| ("until", time.to_string())))
            .extend_pairs(query.page_size.map(|size| ("pageSize", size.to_string())))
            .append_pair("pageToken", &query.page_token);
        self.send(self.client.get(url)).await
    }

    /// The keys that the server says it signs with. Keep a copy that the server cannot change.
    pub async fn keys(&self) -> Answer<TrustedKeys> {
        TrustedKeys::from_jwks(&self.get::<Value>(&["keys"]).await?.to_string()).map_err(transport)
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Answer<T> {
        self.send(self.client.get(self.url(path))).await
    }

    async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &Value) -> Answer<T> {
        self.send(
            self.client
                .post(self.url(path))
                .header(CONTENT_TYPE, "application/json")
                .body(body.to_string()),
        )
        .await
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base_url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["gate", "v1"]).extend(path);
        }
        url
    }

    async fn send<T: DeserializeOwned>(&self, request: reqwest::RequestBuilder) -> Answer<T> {
        parse(&self.accepted(request).await?.bytes().await.map_err(transport)?)
    }

    /// The response, unless it is a refusal.
    async fn accepted(&self, request: reqwest::RequestBuilder) -> Answer<reqwest::Response> {
        let response = request.bearer_auth(&self.token).send().await.map_err(transport)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(transport)?;
        let error =
            serde_json::from_slice::<ErrorBody>(&body).map_err(|_| transport(Foreign(status)))?;
        Err(ClientError::Refused(error.into()))
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Answer<T> {
    let read = serde_json::from_slice(body).context("the answer is not the gate's");
    read.context(Foreign(http::StatusCode::OK)).map_err(transport)
}
