//! Every route of the gate that needs a credential.

use std::{fmt::Display, str::FromStr, time::Duration};

use axum::response::Response;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Method, StatusCode};
use macp_policy::gate::{Command, Format};
use macp_types::{
    canonical::Codec,
    gate::{
        Contract, DecisionPage, DecisionRequest, GateError, OverrideRequest, PolicyDocument,
        PolicyView, SessionPage, View,
    },
    gate_ensure, gate_error,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

use super::{GateCall, reply};
use crate::engine::{DecisionQuery, MAX_WAIT, SessionQuery};

const PAGE_SIZE: (&str, &str) = ("pageSize", "At most 1000; 100 if absent");
const PAGE_TOKEN: (&str, &str) = ("pageToken", "The `nextPageToken` of the page before");

const SEARCH: [(&str, &str); 7] = [
    ("state", "`open`, `suspended`, `resolved`, `expired` or `cancelled`"),
    ("mode", "A mode's full name"),
    ("participant", "The initiator, or one of the roster"),
    ("from", "Started at this RFC 3339 time or date, or later"),
    ("until", "Started before this time or date"),
    PAGE_SIZE,
    PAGE_TOKEN,
];

const LISTING: [(&str, &str); 5] = [
    ("status", "Only decisions with this status"),
    ("session", "Only the decisions of this session"),
    ("awaiting", "`me`: only those that the caller could approve now"),
    PAGE_SIZE,
    PAGE_TOKEN,
];

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    pub(super) query: &'static [(&'static str, &'static str)],
    pub(super) body: Option<(String, fn() -> Schema)>,
    pub(super) answer: fn(&mut SchemaGenerator) -> Schema,
    /// It answers 201 when it makes something.
    pub(super) creates: bool,
    /// The request timeout does not bound it.
    pub(super) waits: bool,
    pub(super) handler:
        Box<dyn Fn(GateCall) -> BoxFuture<'static, Result<Response, GateError>> + Send + Sync>,
}

pub(super) fn all() -> impl Iterator<Item = Route> {
    policies().into_iter().chain(decisions())
}

fn policies() -> Vec<Route> {
    vec![
        creating("/policies", "publishPolicy", "Publish a policy, as JSON or YAML", publish)
            .body::<PolicyDocument>(),
        get("/policies", "listPolicies", "The last version of each policy", async |it| {
            it.engine().gate_policies(&it.caller).await
        }),
        get("/policies/{id}", "getPolicy", "A policy's last version", policy),
        get(
            "/policies/{id}/versions",
            "listPolicyVersions",
            "A policy's versions, the newest first",
            async |it| it.engine().gate_policy_versions(&it.caller, it.id()).await,
        ),
        get(
            "/policies/{id}/versions/{version}",
            "getPolicyVersion",
            "One version of a policy",
            policy,
        ),
        post(
            "/policies/{id}/retire",
            "retirePolicy",
            "Leave a policy with no active version",
            async |it| it.engine().retire_gate_policy(&it.caller, it.id()).await,
        ),
        post(
            "/authority-scopes/{scope}/release",
            "releaseAuthorityScope",
            "Stop gating a scope that has lost its policy",
            async |it| it.engine().release_authority_scope(&it.caller, it.id()).await,
        ),
    ]
}

fn decisions() -> Vec<Route> {
    vec![
        creating("/decisions", "decide", "Ask whether an action may run", async |it| {
            it.engine().decide(&it.caller, it.parse()?).await
        })
        .body::<DecisionRequest>(),
        Route {
            query: &LISTING,
            ..get("/decisions", "listDecisions", "Decisions, the newest first", |it| {
                list(it, false)
            })
        },
        Route {
            query: &LISTING,
            ..get("/reviews", "listReviews", "Decisions with an open review", |it| list(it, true))
        },
        Route {
            query: &[(
                "wait",
                "Answer once it is not pending, or after this many seconds, up to 3600",
            )],
            waits: true,
            ..get(
                "/decisions/{id}",
                "getDecision",
                "A decision, and what has happened to it",
                decision,
            )
        },
        command("/decisions/{id}/approve", "approve", "Fill a seat", Command::Approve),
        command("/decisions/{id}/reject", "reject", "Reject, which is final", Command::Reject),
        command(
            "/decisions/{id}/cancel",
            "cancel",
            "Withdraw a decision that has not been redeemed",
            Command::Cancel,
        ),
        command(
            "/decisions/{id}/redeem",
            "redeem",
            "Use the permission, just before acting",
            Command::Redeem,
        ),
        command(
            "/decisions/{id}/outcome",
            "reportOutcome",
            "Say how the action went",
            Command::Report,
        ),
        creating(
            "/decisions/{id}/override",
            "override",
            "Permit what was refused, by a new decision",
            async |it| {
                Ok((
                    it.engine().act(&it.caller, it.id(), Command::Override(it.parse()?)).await?,
                    true,
                ))
            },
        )
        .body::<OverrideRequest>(),
        command("/decisions/{id}/review", "openReview", "Open a review", Command::OpenReview),
        command(
            "/decisions/{id}/review/close",
            "closeReview",
            "Close the open review with a finding",
            Command::CloseReview,
        ),
        get(
            "/decisions/{id}/evidence",
            "getEvidence",
            "A decision's signed evidence",
            async |it| it.engine().evidence(&it.caller, it.id()).await,
        ),
        Route {
            query: &SEARCH,
            ..get(
                "/sessions",
                "searchSessions",
                "All stored sessions that the caller may read, the newest first",
                sessions,
            )
        },
        get(
            "/sessions/{id}/evidence",
            "getSessionEvidence",
            "A session's signed evidence, with its decisions",
            async |it| it.engine().session_evidence(&it.caller, it.id()).await,
        ),
    ]
}

async fn publish(it: GateCall) -> Result<(PolicyView, bool), GateError> {
    let format = match it.content_type.as_str() {
        "application/json" => Format::Json,
        "application/yaml" | "application/x-yaml" | "text/yaml" | "text/x-yaml" => Format::Yaml,
        _ => {
            return Err(gate_error!(
                ContractValidationFailed,
                "send `content-type: application/yaml`, or `application/json`"
            ));
        }
    };
    it.api.engine.publish_gate_policy(&it.caller, it.body, format).await
}

async fn policy(it: GateCall) -> Result<PolicyView, GateError> {
    it.engine().gate_policy(&it.caller, it.id(), it.path.get(1).map(String::as_str)).await
}

async fn list(it: GateCall, in_review: bool) -> Result<DecisionPage, GateError> {
    let [status, session, awaiting, size, token] = it.query(LISTING.map(|(name, _)| name))?;
    gate_ensure!(
        awaiting.as_ref().is_none_or(|it| it == "me"),
        ContractValidationFailed,
        "`awaiting` can only be `me`"
    );
    let query = DecisionQuery {
        status: parsed("status", status)?,
        session,
        awaiting_me: awaiting.is_some(),
        in_review,
        page_size: parsed("pageSize", size)?,
        page_token: token.unwrap_or_default(),
    };
    it.engine().decisions(&it.caller, &query).await
}

async fn sessions(it: GateCall) -> Result<SessionPage, GateError> {
    let [state, mode, participant, from, until, size, token] =
        it.query(SEARCH.map(|(name, _)| name))?;
    let query = SessionQuery {
        state: parsed("state", state)?,
        mode,
        participant,
        from: parsed("from", from)?,
        until: parsed("until", until)?,
        page_size: parsed("pageSize", size)?,
        page_token: token.unwrap_or_default(),
    };
    let (sessions, next_page_token) = it.engine().search_sessions(&it.caller, &query).await?;
    Ok(SessionPage {
        sessions: sessions.iter().map(|it| Codec::new(&()).render(it)).collect(),
        next_page_token,
    })
}

async fn decision(it: GateCall) -> Result<View, GateError> {
    let [wait] = it.query(["wait"])?;
    let (seconds, longest) = (parsed("wait", wait)?.unwrap_or(0), MAX_WAIT.as_secs());
    gate_ensure!(
        seconds <= longest,
        ContractValidationFailed,
        "`wait` must be at most {longest} seconds"
    );
    if seconds == 0 {
        return it.api.in_time(it.engine().decision(&it.caller, it.id())).await?;
    }
    let _permit = it.as_call().stream_permit()?;
    let give_up =
        tokio::time::timeout(Duration::from_secs(seconds), it.api.stopping.cancelled()).map(drop);
    it.engine().await_decision(&it.caller, it.id(), give_up).await
}

fn parsed<T: FromStr<Err: Display>>(
    name: &str,
    text: Option<String>,
) -> Result<Option<T>, GateError> {
    let value = text.map(|it| it.parse()).transpose();
    value.map_err(|cause| {
        gate_error!(ContractValidationFailed, "the query's `{name}` is not valid: {cause}")
    })
}

fn creating<T: Serialize + JsonSchema, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    handler: impl Fn(GateCall) -> A + Send + Sync + 'static,
) -> Route
where
    A: Future<Output = Result<(T, bool), GateError>> + Send + 'static,
{
    let status = |is_new| if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Route {
        method: Method::POST,
        path,
        name,
        summary,
        query: &[],
        body: None,
        answer: SchemaGenerator::subschema_for::<T>,
        creates: true,
        waits: false,
        handler: Box::new(move |call| {
            handler(call)
                .map(move |it| it.map(|(body, is_new)| reply(status(is_new), &body)))
                .boxed()
        }),
    }
}

fn post<T: Serialize + JsonSchema, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    handler: impl Fn(GateCall) -> A + Send + Sync + 'static,
) -> Route
where
    A: Future<Output = Result<T, GateError>> + Send + 'static,
{
    Route {
        creates: false,
        ..creating(path, name, summary, move |call| {
            handler(call).map(|it| it.map(|body| (body, false)))
        })
    }
}

fn get<T: Serialize + JsonSchema, A>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    handler: impl Fn(GateCall) -> A + Send + Sync + 'static,
) -> Route
where
    A: Future<Output = Result<T, GateError>> + Send + 'static,
{
    Route { method: Method::GET, ..post(path, name, summary, handler) }
}

fn command<B: Contract + 'static>(
    path: &'static str,
    name: &'static str,
    summary: &'static str,
    wrap: fn(B) -> Command,
) -> Route {
    let act = move |it: GateCall| async move {
        let command = wrap(it.parse()?);
        it.engine().act(&it.caller, it.id(), command).await
    };
    post(path, name, summary, act).body::<B>()
}

impl Route {
    fn body<B: Contract>(self) -> Self {
        Self { body: Some((B::schema_name().into_owned(), B::schema)), ..self }
    }
}
