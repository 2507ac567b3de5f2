//! The routes that auditors use: evidence, and checkpoints of the audit tree.

use std::{fmt::Display, str::FromStr};

use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use macp_types::{
    gate::{ConsistencyProof, GateError, evidence::ProvenBundle},
    gate_error,
};

use super::{
    GateCall,
    route::{Route, get, raw},
    routes::parsed,
};
use crate::{
    http::delivery,
    service::gate::{Download, Proven},
};

pub(super) const FROM: (&str, &str) =
    ("from", "Decisions made at this RFC 3339 time or date, or later");
pub(super) const TO: (&str, &str) = ("to", "Decisions made before this time or date");
const PROOFS: (&str, &str) =
    ("proofs", "`true`: add a checkpoint, and proofs that its tree holds this evidence");
const TEXT: &str = "text/plain; charset=utf-8";

pub(super) fn all() -> impl Iterator<Item = Route> {
    evidence().into_iter().chain(checkpoints())
}

fn evidence() -> [Route; 3] {
    let of_decision = async |request: GateCall| {
        let (evidence, proven) = (&request.engine().evidence, proven(&request)?);
        download(&request, evidence.of_decision(&request.caller, request.id(), proven).await?)
    };
    let of_session = async |request: GateCall| {
        let (evidence, proven) = (&request.engine().evidence, proven(&request)?);
        download(&request, evidence.of_session(&request.caller, request.id(), proven).await?)
    };
    [
        Route {
            query: &[PROOFS],
            ..raw::<ProvenBundle, _>(
                "/decisions/{id}/evidence",
                "getEvidence",
                "A decision's signed evidence",
                of_decision,
            )
        },
        Route {
            query: &[PROOFS],
            ..raw::<ProvenBundle, _>(
                "/sessions/{id}/evidence",
                "getSessionEvidence",
                "A session's signed evidence, with its decisions",
                of_session,
            )
        },
        Route {
            query: &[FROM, TO, PROOFS],
            media_type: "application/jsonl",
            ..raw::<String, _>(
                "/evidence",
                "getPeriodEvidence",
                "The evidence of every decision of a period that the caller may read, and a signed statement",
                of_period,
            )
        },
    ]
}

fn checkpoints() -> [Route; 4] {
    let note = async |request: GateCall| {
        Ok(text(request.engine().checkpoint(&request.caller).await?.to_string()))
    };
    let key = async |request: GateCall| {
        Ok(text(format!("{}\n", request.engine().checkpoints.key().await?)))
    };
    [
        Route {
            media_type: TEXT,
            ..raw::<String, _>(
                "/checkpoint",
                "getCheckpoint",
                "The signed note for the present audit tree",
                note,
            )
        },
        Route {
            media_type: TEXT,
            ..raw::<String, _>(
                "/checkpoint/key",
                "getCheckpointKey",
                "The verifier key of that note",
                key,
            )
        },
        Route {
            query: &[
                ("from", "The size of the earlier tree"),
                ("to", "The size of the later tree"),
            ],
            ..get(
                "/checkpoint/proof",
                "getConsistencyProof",
                "Shows that one tree extends another",
                consistency,
            )
        },
        get(
            "/checkpoint/restores",
            "listRestores",
            "Each restore, and the origin that it started",
            async |request| request.engine().checkpoints.restores().await,
        ),
    ]
}

async fn of_period(request: GateCall) -> Result<Response, GateError> {
    let [from, to, _] = request.query([FROM.0, TO.0, PROOFS.0])?;
    let (times, proven) = (required("from", from)?..required("to", to)?, proven(&request)?);
    download(&request, request.engine().evidence.of_period(&request.caller, times, proven).await?)
}

async fn consistency(request: GateCall) -> Result<ConsistencyProof, GateError> {
    let [from, to] = request.query(["from", "to"])?;
    let (from, to) = (required("from", from)?, required("to", to)?);
    request.engine().consistency_proof(&request.caller, from, to).await
}

/// The first release took any query for a bundle, so other names are passed over.
fn proven(request: &GateCall) -> Result<Proven, GateError> {
    let mut query = url::form_urlencoded::parse(request.query.as_bytes());
    let value = query.find(|(name, _)| name == PROOFS.0).map(|(_, value)| value.into_owned());
    Ok(if parsed(PROOFS.0, value)?.unwrap_or(false) { Proven::Yes } else { Proven::No })
}

fn required<T: FromStr<Err: Display>>(name: &str, text: Option<String>) -> Result<T, GateError> {
    parsed(name, text)?
        .ok_or_else(|| gate_error!(ContractValidationFailed, "the query lacks `{name}`"))
}

fn download(request: &GateCall, download: Download) -> Result<Response, GateError> {
    Ok(delivery::download(&request.call, download, |pieces| pieces)?)
}

fn text(body: String) -> Response {
    ([(CONTENT_TYPE, TEXT), (CACHE_CONTROL, "no-store")], body).into_response()
}
