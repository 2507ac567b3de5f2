//! Lists, watches and signals show a session only to its readers.

use futures_util::StreamExt;
use macp_conformance::{
    InProcess, Target,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::{
    auth::Identity,
    client::{Gate, SessionQuery},
    kernel::Control,
};
use macp_types::{
    ErrorCode,
    wire::{session_lifecycle_event::EventType, *},
};
use serde_json::json;

use crate::support::{TestServer, accept, engine, eventually, next, refusal};

async fn server() -> TestServer {
    let senders = json!({LEAD: {}, "agent://a": {}, "agent://b": {}, "agent://c": {}, "outsider": {}, "auditor": {"is_observer": true}});
    TestServer::with_tokens(&senders, &["--list-sessions-max-page-size=4"]).await
}

/// A session that `outsider` starts, and nobody else is in.
fn private() -> Envelope {
    let start = SessionStartPayload {
        mode_version: "1.0.0".into(),
        configuration_version: "1".into(),
        ttl_ms: 60_000,
        ..Default::default()
    };
    DecisionSession::random().envelope("outsider", "SessionStart", "start", &start)
}

fn signal(sender: &str, id: &str, about: &str) -> Envelope {
    let payload = SignalPayload {
        signal_type: "note".into(),
        correlation_session_id: about.into(),
        ..Default::default()
    };
    Envelope {
        mode: String::new(),
        session_id: String::new(),
        ..DecisionSession::random().envelope(sender, "Signal", id, &payload)
    }
}

#[tokio::test]
async fn lists_are_filtered_sorted_and_paged() {
    let server = server().await;
    let mut ours: Vec<_> = (0..8).map(|_| DecisionSession::random().start()).collect();
    ours.sort_by(|a, b| a.session_id.cmp(&b.session_id));
    accept(&server.grpc, ours.iter().cloned().chain([private()])).await;

    for remote in server.both() {
        let list = async |agent| {
            let (mut pages, mut page_token) = (Vec::new(), String::new());
            loop {
                let page = remote
                    .call(agent, ListSessionsRequest { page_size: 99, page_token })
                    .await
                    .unwrap();
                pages.push(
                    page.sessions.into_iter().map(|session| session.session_id).collect::<Vec<_>>(),
                );
                page_token = page.next_page_token;
                if page_token.is_empty() {
                    return pages;
                }
            }
        };
        let ids: Vec<_> = ours.iter().map(|start| start.session_id.clone()).collect();
        assert_eq!(list("agent://a").await, [&ids[..4], &ids[4..]]);
        assert_eq!(
            [list("outsider").await.concat().len(), list("auditor").await.concat().len()],
            [1, 9]
        );

        for (page_size, page_token) in [(-1, ""), (0, "junk"), (0, ids[0].as_str())] {
            let request = ListSessionsRequest { page_size, page_token: page_token.into() };
            assert_eq!(refusal(remote.call(LEAD, request).await).code, ErrorCode::InvalidRequest);
        }
        let get = GetSessionRequest { session_id: ids[0].clone() };
        assert_eq!(refusal(remote.call("outsider", get.clone()).await).code, ErrorCode::Forbidden);
        remote.call("auditor", get).await.unwrap();
        assert_eq!(
            refusal(remote.control("auditor", &ids[0], Control::Cancel).await).code,
            ErrorCode::Forbidden
        );
    }
}

#[tokio::test]
async fn an_ended_session_leaves_the_list_but_still_answers() {
    let (server, session) = (engine().await, DecisionSession::random());
    accept(&server, session.whole()).await;
    for (age, listed) in [(3_600_000, 1), (3_600_001, 0)] {
        server.clock.set(InProcess::EPOCH.plus(age));
        let (sessions, _) =
            server.engine.list_sessions(&Identity::dev("anyone"), None, 10).await.unwrap();
        assert_eq!(sessions.len(), listed);
    }
    assert_eq!(server.state(LEAD, &session.id).await.unwrap(), SessionState::Resolved);
}

#[tokio::test]
async fn a_watch_tells_readers_of_each_change_once() {
    for transport in 0..2 {
        let server = server().await;
        let remote = server.both()[transport];
        let (old, new) = (DecisionSession::random(), DecisionSession::random());
        accept(remote, old.whole()).await;
        let mut reader =
            remote.0.with_token("agent://a").watch(WatchSessionsRequest {}).await.unwrap();
        let mut outsider =
            remote.0.with_token("outsider").watch(WatchSessionsRequest {}).await.unwrap();

        accept(remote, [new.start(), new.proposal(0)]).await;
        for control in [Control::Suspend, Control::Resume, Control::Cancel] {
            remote.control(LEAD, &new.id, control).await.unwrap();
        }
        let (brief, theirs) =
            (DecisionSession { ttl_ms: 1, ..DecisionSession::random() }, private());
        accept(remote, [brief.start(), theirs.clone()]).await;

        for (session, kind) in [
            (&old, EventType::Created),
            (&new, EventType::Created),
            (&new, EventType::Suspended),
            (&new, EventType::Resumed),
            (&new, EventType::Cancelled),
            (&brief, EventType::Created),
            (&brief, EventType::Expired),
        ] {
            let event = next(&mut reader).await.event.unwrap();
            assert_eq!(
                (event.event_type(), &event.session.unwrap().session_id),
                (kind, &session.id)
            );
        }
        assert_eq!(
            next(&mut outsider).await.event.unwrap().session.unwrap().session_id,
            theirs.session_id
        );
    }
}

#[tokio::test]
async fn a_signal_about_a_session_reaches_only_its_readers() {
    let (server, session) = (server().await, DecisionSession::random());
    accept(&server.grpc, [session.start()]).await;
    for remote in server.both() {
        let mut reader =
            remote.0.with_token("agent://a").watch(WatchSignalsRequest {}).await.unwrap();
        let mut outsider =
            remote.0.with_token("outsider").watch(WatchSignalsRequest {}).await.unwrap();
        let progress = session.envelope(
            LEAD,
            "Progress",
            &format!("in session {}", remote.0.is_grpc()),
            &ProgressPayload::default(),
        );
        accept(
            remote,
            [progress, signal(LEAD, "private", &session.id), signal(LEAD, "public", "")],
        )
        .await;

        let heard = [next(&mut reader).await, next(&mut reader).await, next(&mut outsider).await];
        assert!(heard.iter().all(|signal| signal.sender_authenticated));
        assert_eq!(
            heard.map(|signal| signal.envelope.unwrap().message_id),
            ["private", "public", "public"]
        );
    }
}

#[tokio::test]
async fn a_watcher_that_misses_signals_is_told() {
    let server = engine().await;
    let mut signals = server.engine.clone().watch_signals(Identity::dev("slow")).boxed();
    accept(&server, (0..256).map(|n| signal(LEAD, &n.to_string(), ""))).await;
    assert!(!eventually(signals.next()).await.unwrap().unwrap().sender_authenticated);
    accept(&server, (0..2).map(|_| signal(LEAD, "more", ""))).await;
    assert_eq!(refusal(eventually(signals.next()).await.unwrap()).code, ErrorCode::StreamLagged);
}

#[tokio::test]
async fn a_confined_observer_sees_only_sessions_begun_in_its_tenants() {
    let observer = |confined| json!({ "is_observer": true, "confine_to_tenants": confined, "tenants": ["eu", "acme"] });
    let senders = json!({
        "acme": { "tenants": ["acme"] }, "other": { "tenants": ["other"] }, "both": { "tenants": ["acme", "other"] },
        "any": { "tenants": ["*"] }, "none": {}, "confined": observer(true), "free": observer(false),
    });
    let server = TestServer::with_tokens(&senders, &[]).await;
    let confined = server.grpc.0.with_token("confined");
    let mut watch = confined.watch(WatchSessionsRequest {}).await.unwrap();
    let mut signals = confined.watch(WatchSignalsRequest {}).await.unwrap();
    let gate = Gate::new(&server.url(""), None).unwrap().with_token("confined");
    for initiator in ["other", "both", "any", "none", "acme"] {
        let start = Envelope { sender: initiator.into(), ..private() };
        let id = &start.session_id.clone();
        accept(&server.grpc, [start, signal(initiator, initiator, id)]).await;
        server.grpc.state("free", id).await.unwrap();
        let reads = [
            server.grpc.state("confined", id).await.is_ok(),
            server.grpc.history("confined", id).await.is_ok_and(|history| history.len() == 1),
            gate.session_evidence(id).await.is_ok(),
        ];
        assert_eq!(reads, [initiator == "acme"; 3], "{initiator}");
    }
    assert_eq!(next(&mut watch).await.event.unwrap().session.unwrap().initiator, "acme");
    assert_eq!(next(&mut signals).await.envelope.unwrap().sender, "acme");
    let listed = confined.call(ListSessionsRequest::default()).await.unwrap().sessions;
    assert_eq!(listed.iter().map(|session| &*session.initiator).collect::<Vec<_>>(), ["acme"]);
    assert_eq!(gate.sessions(&SessionQuery::default()).await.unwrap().sessions.len(), 1);
}
