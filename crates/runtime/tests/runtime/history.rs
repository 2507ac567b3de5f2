//! Receipts, what-if replay, and the limits on history.

use std::sync::Arc;

use macp_conformance::{
    InProcess, Target,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::{
    auth::Identity,
    engine::Options,
    kernel::{Control, Limits},
    store::SqliteStore,
};
use macp_types::{
    ErrorCode, json, mode_id,
    receipt::{self, Verdict},
    signing::TrustedKeys,
    wire::{what_if_entry_outcome::Kind, *},
};

use crate::support::{TestServer, accept, code, engine, refusal, send, unanimous};

async fn engine_with(options: Options) -> InProcess {
    InProcess::on(Arc::new(SqliteStore::in_memory().unwrap()), options).await.unwrap()
}

#[tokio::test]
async fn a_receipt_is_signed_once_and_only_for_readers() {
    let (server, session) =
        (TestServer::start(&["--runtime-id=eu-1"]).await, DecisionSession::random());
    let request = GetDecisionReceiptRequest { session_id: session.id.clone() };
    assert_eq!(
        refusal(server.grpc.call(LEAD, request.clone()).await).code,
        ErrorCode::SessionNotFound
    );
    accept(&server.grpc, session.whole().into_iter().take(5)).await;
    assert_eq!(
        refusal(server.grpc.call(LEAD, request.clone()).await).code,
        ErrorCode::ReceiptUnavailable
    );
    accept(&server.grpc, [session.commitment()]).await;
    assert_eq!(
        refusal(server.http.call("outsider", request.clone()).await).code,
        ErrorCode::Forbidden
    );

    let (one, other) = tokio::join!(
        server.grpc.call(LEAD, request.clone()),
        server.http.call("agent://a", request)
    );
    let text = one.unwrap().receipt_json;
    assert_eq!(text, other.unwrap().receipt_json);
    let keys = TrustedKeys::from_jwks(
        &server.http.0.call(GetReceiptKeysRequest {}).await.unwrap().jwks_json,
    )
    .unwrap();
    let receipt = json::parse(&text).unwrap();
    assert_eq!(receipt::verify(&receipt, &keys).verdict, Verdict::Attested);
    assert_eq!(
        (&receipt["issuer"], &receipt["session_id"]),
        (&"runtime:eu-1".into(), &session.id.as_str().into())
    );
    assert_eq!(server.grpc.history(LEAD, &session.id).await.unwrap(), session.whole());
}

#[tokio::test]
async fn a_commitment_with_a_field_that_no_hash_covers_has_no_receipt() {
    let (server, session) = (engine().await, DecisionSession::random());
    let mut envelopes = session.whole();
    envelopes[5].payload.extend(b"\x50\x01");
    accept(&server, envelopes).await;
    assert_eq!(
        code(server.engine.receipt(&Identity::dev(LEAD), &session.id).await),
        ErrorCode::ReceiptUnavailable
    );
}

#[tokio::test]
async fn what_if_finds_where_another_policy_diverges_and_changes_nothing() {
    let (server, session) = (TestServer::start(&[]).await, DecisionSession::random());
    accept(&server.grpc, session.whole().into_iter().take(5)).await;
    for control in [Control::Suspend, Control::Resume] {
        server.grpc.control(LEAD, &session.id, control).await.unwrap();
    }
    accept(&server.grpc, [session.commitment()]).await;

    for remote in server.both() {
        let what_if = |agent, candidate| {
            remote.call(agent, WhatIfReplayRequest { session_id: session.id.clone(), candidate })
        };
        let report = what_if(LEAD, Some(unanimous(""))).await.unwrap();
        let [recorded, candidate] = [report.recorded, report.candidate].map(Option::unwrap);
        assert_eq!(
            (recorded.state(), recorded.resolved_by_history_index),
            (SessionState::Resolved, 5)
        );
        assert_eq!((candidate.state(), report.first_divergence), (SessionState::Open, Some(5)));
        let last = report.entries[5].candidate.clone().unwrap();
        assert_eq!(
            (report.entries.len(), last.kind(), &*last.error_code),
            (6, Kind::Refused, "POLICY_DENIED")
        );
        assert_eq!((report.denials.len(), &report.denials[0].details), (1, &last.details));

        let same = what_if(LEAD, Some(PolicyDescriptor { rules: "{}".into(), ..unanimous("") }))
            .await
            .unwrap();
        assert_eq!((same.first_divergence, &*same.recorded_policy_id), (None, "policy.default"));

        let for_tasks =
            PolicyDescriptor { mode: mode_id::TASK.into(), rules: "{}".into(), ..unanimous("") };
        assert_eq!(
            refusal(what_if(LEAD, Some(for_tasks)).await).code,
            ErrorCode::InvalidPolicyDefinition
        );
        assert_eq!(refusal(what_if(LEAD, None).await).code, ErrorCode::InvalidRequest);
        assert_eq!(refusal(what_if("outsider", None).await).code, ErrorCode::Forbidden);
        assert_eq!(remote.state(LEAD, &session.id).await.unwrap(), SessionState::Resolved);
    }
}

#[tokio::test]
async fn history_is_kept_unless_a_retention_is_set() {
    let (server, session) = (engine().await, DecisionSession::random());
    accept(&server, session.whole()).await;
    server.clock.set(InProcess::EPOCH.plus(1 << 40));
    server.engine.apply_retention().await.unwrap();
    assert_eq!(
        server.restarted().await.unwrap().history(LEAD, &session.id).await.unwrap(),
        session.whole()
    );
}

#[tokio::test]
async fn retention_deletes_history_but_keeps_the_id_the_metadata_and_the_receipt() {
    let server = engine_with(Options { retention_ms: Some(1000), ..Options::default() }).await;
    let (lead, [ended, unasked, live]) =
        (Identity::dev(LEAD), [(); 3].map(|()| DecisionSession::random()));
    accept(&server, [ended.whole(), unasked.whole()].concat().into_iter().chain([live.start()]))
        .await;
    let receipt = server.engine.receipt(&lead, &ended.id).await.unwrap();
    let metadata = server.view(LEAD, &ended.id).await.unwrap().metadata;

    server.clock.set(InProcess::EPOCH.plus(1001));
    server.engine.apply_retention().await.unwrap();
    assert_eq!(server.replayed_view(LEAD, &ended.id).await.unwrap().metadata, metadata);
    let server = server.restarted().await.unwrap();
    assert_eq!(server.engine.receipt(&lead, &ended.id).await.unwrap(), receipt);
    server.engine.receipt(&lead, &unasked.id).await.unwrap();
    assert_eq!(code(send(&server, ended.start()).await), ErrorCode::SessionAlreadyExists);
    assert_eq!(server.history(LEAD, &live.id).await.unwrap().len(), 1);

    let gone = refusal(server.engine.subscribe(&lead, &ended.id, 5).await);
    assert_eq!(
        (gone.code, &*gone.details),
        (ErrorCode::HistoryUnavailable, &br#"{"lowest_available_sequence":6}"#[..])
    );
    server.engine.subscribe(&lead, &ended.id, 6).await.unwrap().next_stored().await.unwrap();
    assert_eq!(
        code(server.engine.what_if(&lead, &ended.id, Some(unanimous(""))).await),
        ErrorCode::HistoryUnavailable
    );
}

#[tokio::test]
async fn a_full_session_can_only_be_resolved() {
    let limits = Limits { history_bytes: 2000, ..Limits::default() };
    let (server, session) =
        (engine_with(Options { limits, ..Options::default() }).await, DecisionSession::random());
    accept(&server, [session.start(), session.proposal(0), session.proposal(1)]).await;
    let server = server.restarted().await.unwrap();
    assert_eq!(code(send(&server, session.proposal(2)).await), ErrorCode::PayloadTooLarge);
    accept(&server, [session.commitment()]).await;
}
