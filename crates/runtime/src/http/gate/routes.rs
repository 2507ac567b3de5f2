//! Every route of the gate that needs a credential.

use std::{fmt::Display, str::FromStr, time::Duration};

use futures_util::FutureExt;
use macp_policy::gate::{Command, Format};
use macp_types::{
    canonical::Codec,
    gate::{
        Ask, DecisionPage, Facet, GateError, HaltRequest, OverrideRequest, PolicyDocument,
        PolicyView, PublishOptions, Remark, SessionPage, ToolCall, ToolOffer, View,
    },
    gate_ensure, gate_error,
};

use super::{
    GateCall, audit,
    route::{Route, command, creating, get, post},
};
use crate::{
    query::{DecisionQuery, SessionQuery},
    service::gate::MAX_WAIT,
};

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

const PUBLISHING: [(&str, &str); 2] = [
    (
        "keepOpen",
        "`true`: open decisions that this version answers alike, with the same seats, stay usable",
    ),
    (
        "dryRun",
        "`true`: publish nothing, and count the open decisions that would be kept and superseded",
    ),
];

/// Those after the first eight are the names of [`Facet`]s.
const LISTING: [(&str, &str); 16] = [
    ("status", "Only decisions with this status, or `superseded` for the open ones that are"),
    ("session", "Only the decisions of this session"),
    ("awaiting", "`me`: only those that the caller could approve now"),
    (
        "wouldBe",
        "Only those that a policy which observes would have answered so, such as `deny`, or found `invalid`",
    ),
    PAGE_SIZE,
    PAGE_TOKEN,
    audit::FROM,
    audit::TO,
    ("requester", "Only those that this sender asked for"),
    ("person", "Only those asked for in this person's name"),
    ("approver", "Only those that this sender or person approved, rejected or overrode"),
    ("tenant", "Only those of this tenant"),
    ("tool", "Only those about this tool"),
    ("resource", "Only those about this resource"),
    ("policy", "Only those of the policy with this id"),
    ("reason", "Only those with this reason code"),
];

pub(super) fn all() -> impl Iterator<Item = Route> {
    policies()
        .into_iter()
        .chain(decisions())
        .chain(tool_calls())
        .chain(halts())
        .chain([search()])
        .chain(audit::all())
}

fn policies() -> Vec<Route> {
    vec![
        Route {
            query: &PUBLISHING,
            ..creating("/policies", "publishPolicy", "Publish a policy, as JSON or YAML", publish)
                .body::<PolicyDocument>()
        },
        get("/policies", "listPolicies", "The last version of each policy", async |request| {
            request.engine().policies.list(&request.caller).await
        }),
        get("/policies/{id}", "getPolicy", "A policy's last version", policy),
        get(
            "/policies/{id}/versions",
            "listPolicyVersions",
            "A policy's versions, the newest first",
            async |request| request.engine().policies.versions(&request.caller, request.id()).await,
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
            async |request| request.engine().policies.retire(&request.caller, request.id()).await,
        ),
        post(
            "/authority-scopes/{scope}/release",
            "releaseAuthorityScope",
            "Stop gating a scope that has lost its policy",
            async |request| request.engine().policies.release(&request.caller, request.id()).await,
        ),
    ]
}

fn decisions() -> Vec<Route> {
    vec![
        creating("/decisions", "decide", "Ask whether an action may run", async |request| {
            request.engine().decisions.decide(&request.caller, &request.parse()?).await
        })
        .body::<Ask>(),
        Route {
            query: &LISTING,
            ..get("/decisions", "listDecisions", "Decisions, the newest first", |request| {
                list(request, false)
            })
        },
        Route {
            query: &LISTING,
            ..get("/reviews", "listReviews", "Decisions with an open review", |request| {
                list(request, true)
            })
        },
        Route {
            query: &[(
                "wait",
                "Answer once it is not pending or is superseded, or after this many seconds, up to 3600",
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
        Route {
            // The action may have filled its request, and comes back beside a key, perhaps spelled otherwise.
            payloads: 2,
            ..command(
                "/decisions/{id}/redeem",
                "redeem",
                "Use the permission, just before acting",
                Command::Redeem,
            )
        },
        command(
            "/decisions/{id}/claim",
            "claim",
            "Become the one executor of an accepted Commitment",
            Command::Claim,
        ),
        post(
            "/decisions/{id}/forget",
            "forget",
            "Erase the temporary values, and cancel the decision if it is open",
            async |request| {
                request
                    .engine()
                    .decisions
                    .forget(&request.caller, request.id(), &request.parse()?)
                    .await
            },
        )
        .body::<Remark>(),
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
            async |request| {
                Ok((
                    request
                        .engine()
                        .decisions
                        .act(&request.caller, request.id(), &Command::Override(request.parse()?))
                        .await?,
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
    ]
}

/// What `macp mcp` asks.
fn tool_calls() -> Vec<Route> {
    vec![
        post(
            "/tools",
            "coverTools",
            "Which of an MCP server's tools the active policies cover",
            async |request| {
                request.engine().decisions.covered_tools(&request.caller, &request.parse()?).await
            },
        )
        .body::<ToolOffer>(),
        Route {
            payloads: 2,
            ..post(
                "/tool-calls",
                "callTool",
                "Find or make the decision for a live call, and redeem it if it permits the call",
                async |request| {
                    request.engine().call_tool(&request.caller, &request.parse()?).await
                },
            )
            .body::<ToolCall>()
        },
        get(
            "/decisions/{id}/tool-call",
            "getToolCall",
            "The whole action of one of the caller's own calls, if it was kept",
            async |request| request.engine().decisions.recall(&request.caller, request.id()).await,
        ),
        Route {
            payloads: 2,
            ..command(
                "/decisions/{id}/round",
                "continueToolCall",
                "Use one further round of a redeemed call",
                Command::Continue,
            )
        },
    ]
}

fn halts() -> Vec<Route> {
    vec![
        creating("/halts", "halt", "Stop actions, whatever their policy says", async |request| {
            request.engine().halts.place(&request.caller, &request.parse()?).await
        })
        .body::<HaltRequest>(),
        get(
            "/halts",
            "listHalts",
            "The halts that hold, and those that were lifted lately",
            async |request| request.engine().halts.list(&request.caller).await,
        ),
        post("/halts/{id}/lift", "liftHalt", "Let a halt's actions run again", async |request| {
            request.engine().halts.lift(&request.caller, request.id(), &request.parse()?).await
        })
        .body::<Remark>(),
    ]
}

fn search() -> Route {
    let summary = "All stored sessions that the caller may read, the newest first";
    Route { query: &SEARCH, ..get("/sessions", "searchSessions", summary, sessions) }
}

async fn publish(request: GateCall) -> Result<(PolicyView, bool), GateError> {
    let format = match request.content_type.as_str() {
        "application/json" => Format::Json,
        "application/yaml" | "application/x-yaml" | "text/yaml" | "text/x-yaml" => Format::Yaml,
        _ => {
            return Err(gate_error!(
                ContractValidationFailed,
                "send `content-type: application/yaml`, or `application/json`"
            ));
        }
    };
    let [keep_open, dry_run] = request.query(PUBLISHING.map(|(name, _)| name))?;
    let mut options = PublishOptions::default();
    options.keep_open = parsed("keepOpen", keep_open)?.unwrap_or_default();
    options.dry_run = parsed("dryRun", dry_run)?.unwrap_or_default();
    request.call.engine().policies.publish(&request.caller, request.body, format, options).await
}

async fn policy(request: GateCall) -> Result<PolicyView, GateError> {
    request
        .engine()
        .policies
        .get(&request.caller, request.id(), request.path.get(1).map(String::as_str))
        .await
}

async fn list(request: GateCall, in_review: bool) -> Result<DecisionPage, GateError> {
    let names = LISTING.map(|(name, _)| name);
    let values = request.query(names)?;
    let facet = |(name, value): (&str, Option<String>)| Some((name.parse::<Facet>().ok()?, value?));
    let facets = names.into_iter().zip(values.clone()).filter_map(facet).collect();
    let [status, session, awaiting, would_be, size, token, from, to, ..] = values;
    gate_ensure!(
        awaiting.as_ref().is_none_or(|who| who == "me"),
        ContractValidationFailed,
        "`awaiting` can only be `me`"
    );
    let query = DecisionQuery {
        session,
        awaiting_me: awaiting.is_some(),
        would_be: parsed("wouldBe", would_be)?,
        in_review,
        from: parsed("from", from)?,
        to: parsed("to", to)?,
        facets,
        page_size: parsed("pageSize", size)?,
        page_token: token.unwrap_or_default(),
        ..DecisionQuery::of_status(parsed("status", status)?)
    };
    request.engine().decision_listing.list(&request.caller, &query).await
}

async fn sessions(request: GateCall) -> Result<SessionPage, GateError> {
    let [state, mode, participant, from, until, size, token] =
        request.query(SEARCH.map(|(name, _)| name))?;
    let query = SessionQuery {
        state: parsed("state", state)?,
        mode,
        participant,
        person: None,
        from: parsed("from", from)?,
        until: parsed("until", until)?,
        page_size: parsed("pageSize", size)?,
        page_token: token.unwrap_or_default(),
    };
    let (sessions, next_page_token) =
        request.engine().session_listing.search(&request.caller, &query).await?;
    Ok(SessionPage {
        sessions: sessions.iter().map(|session| Codec::new(&()).render(session)).collect(),
        next_page_token,
    })
}

async fn decision(request: GateCall) -> Result<View, GateError> {
    let [wait] = request.query(["wait"])?;
    let (seconds, longest) = (parsed("wait", wait)?.unwrap_or(0), MAX_WAIT.as_secs());
    gate_ensure!(
        seconds <= longest,
        ContractValidationFailed,
        "`wait` must be at most {longest} seconds"
    );
    if seconds == 0 {
        return request
            .call
            .api
            .in_time(request.engine().decisions.view(&request.caller, request.id()))
            .await?;
    }
    let give_up =
        tokio::time::timeout(Duration::from_secs(seconds), request.call.api.stopping.cancelled())
            .map(drop);
    request
        .call
        .waiting(request.engine().decisions.wait(&request.caller, request.id(), give_up))
        .await?
}

pub(super) fn parsed<T: FromStr<Err: Display>>(
    name: &str,
    text: Option<String>,
) -> Result<Option<T>, GateError> {
    let value = text.map(|text| text.parse()).transpose();
    value.map_err(|cause| {
        gate_error!(ContractValidationFailed, "the query's `{name}` is not valid: {cause}")
    })
}
