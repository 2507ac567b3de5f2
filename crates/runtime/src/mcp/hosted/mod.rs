//! The hosted gateway: each tool server at `/mcp/<name>`, over Streamable HTTP.

mod access;
mod endpoint;
mod response;
mod sessions;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    extract::{Path, Request, State},
    response::Response,
    routing::{any, get},
};
use futures_util::{StreamExt, future::join_all};
use macp_policy::gate::PolicySet;

use super::{
    hub::Hub,
    relay::{CallResult, Input, Setting},
    settings::{Address, Rules},
};
use crate::{
    api::Api,
    budget::Budget,
    http::{MCP_PATH as PATH, delivery},
    outbound, telemetry,
};
use sessions::Sessions;

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// A child, or a session of an HTTP server, that nothing has used for this long is ended.
const IDLE_MS: i64 = 15 * 60 * 1000;
const SESSION_SWEEP: Duration = Duration::from_mins(1);

pub(crate) struct Gateway {
    api: Arc<Api>,
    public_url: String,
    endpoints: HashMap<String, Endpoint>,
    sessions: Sessions,
    /// The memory of large requests. One may be held for long, so it must not take the room of other uploads.
    large_requests: Budget,
}

struct Endpoint {
    hub: Arc<Hub>,
    url: Arc<str>,
}

impl Gateway {
    /// `console_path` is where the console is, under `public_url`.
    pub(crate) fn new(
        api: Arc<Api>,
        servers: Vec<(Rules, Address)>,
        public_url: String,
        console_path: &str,
    ) -> anyhow::Result<Arc<Self>> {
        let mut endpoints = HashMap::new();
        for (rules, address) in servers {
            let (name, url) = (rules.name.clone(), format!("{public_url}{PATH}/{}", rules.name));
            tracing::info!("the tool server {name} is at {url}");
            match &address {
                Address::Child(_) => tracing::warn!(
                    "the tool server {name} runs as this server's user, and so could read its keys; in production give it a container of its own, and a `url`"
                ),
                Address::Url(url, _) if outbound::check_url(url, false).is_err() => {
                    tracing::warn!("calls of the tool server {name} are not encrypted")
                }
                Address::Url(..) | Address::Simulated(_) => {}
            }
            for result in CallResult::ALL {
                api.engine.metrics.tool_calls(&name, result.as_str()).inc_by(0);
            }
            let decisions_url = format!("{public_url}{console_path}/decisions/");
            let setting = Setting {
                rules,
                decisions_url,
                key: api.engine.decisions.keys.clone(),
                idle_ms: Some(IDLE_MS),
            };
            let hub = Hub::new(setting, address, api.config.mcp.mcp_max_children.get() as usize);
            let hub = hub.with_context(|| format!("MACP_MCP_FILE: the tool server {name}"))?;
            endpoints.insert(name, Endpoint { hub, url: url.into() });
        }
        let large_requests = Budget::of_bytes(api.config.limits.buffer_bytes.get());
        Ok(Arc::new(Self { api, public_url, endpoints, sessions: Sessions::new(), large_requests }))
    }

    pub(crate) fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route(&format!("{PATH}/{{name}}"), any(serve))
            .route(&format!("{METADATA_PATH}{PATH}/{{name}}"), get(access::metadata))
            .with_state(self.clone())
    }

    /// Returns once the server has stopped, and the calls that were running have ended.
    pub(crate) async fn run(self: Arc<Self>) {
        let hubs: Vec<_> = self.endpoints.values().map(|endpoint| endpoint.hub.clone()).collect();
        let follow_policies = async {
            let mut changes = self.api.engine.transactions.watch::<PolicySet>().boxed().skip(1);
            while changes.next().await.is_some() {
                for hub in &hubs {
                    hub.tell_all(|| Input::PoliciesChanged);
                }
            }
        };
        let sweep_sessions = async {
            loop {
                tokio::time::sleep(SESSION_SWEEP).await;
                self.sessions.end_idle();
            }
        };
        let chores = self
            .api
            .stopping
            .run_until_cancelled(async { tokio::join!(follow_policies, sweep_sessions) });
        let relaying: Vec<_> = hubs
            .iter()
            .map(|hub| hub.clone().run(self.api.stopping.clone().cancelled_owned()))
            .collect();
        tokio::join!(chores, join_all(relaying));
    }
}

async fn serve(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
    request: Request,
) -> Response {
    let (api, (head, body)) = (&gateway.api, request.into_parts());
    let observed = telemetry::Request::begin("mcp", "mcp", &head.headers);
    let call = gateway.call(&name, &head).await;
    let answer = match gateway.admit(&name, &head, &call) {
        Ok(visit) => Box::pin(visit.serve(body)).await,
        Err(refusal) => Err(refusal),
    };
    let mut response = answer.unwrap_or_else(|refusal| *refusal.0);
    delivery::address(api, call.sender(), head.version, &mut response);
    observed.end(&api.engine.metrics, &response);
    response
}
