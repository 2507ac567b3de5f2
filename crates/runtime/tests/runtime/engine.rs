use std::sync::Arc;

use futures_util::future::join_all;
use macp_conformance::{
    InProcess, Target,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::{
    auth::Identity,
    engine::{Clock, Delivery, Engine, Options, Subscription},
    kernel::{Control, MAX_RESUMES},
    keys::Keys,
    store::SqliteStore,
};
use macp_types::{
    ErrorCode,
    wire::{Envelope, SessionState},
};

use crate::support::{accept, code, engine, eventually, send, unanimous};

#[tokio::test]
async fn of_racing_votes_one_wins() {
    let (server, session) = (engine().await, DecisionSession::random());
    accept(&server, [session.start(), session.proposal(0)]).await;
    let votes = (0..20)
        .map(|n| Envelope { message_id: n.to_string(), ..session.vote("agent://b", "APPROVE") });
    let outcomes = join_all(votes.map(|vote| send(&server, vote))).await;
    let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 19);
    assert!(
        refusals[0].message.starts_with("`agent://b` already voted on `p0`"),
        "{}",
        refusals[0]
    );
}

#[tokio::test]
async fn a_session_that_left_the_cache_is_still_there() {
    let store = Arc::new(SqliteStore::in_memory().unwrap());
    let server =
        InProcess::on(store, Options { cache_bytes: 0, ..Options::default() }).await.unwrap();
    let sessions = [(); 2].map(|()| DecisionSession::random());
    for (one, other) in sessions[0].whole().into_iter().zip(sessions[1].whole()) {
        accept(&server, [one, other]).await;
    }
    let again = Envelope { message_id: "again".into(), ..sessions[0].start() };
    assert_eq!(code(send(&server, again).await), ErrorCode::SessionAlreadyExists);
    let ack = send(&server, sessions[1].start()).await.unwrap();
    assert_eq!((ack.duplicate, ack.session_state()), (true, SessionState::Resolved));
}

#[tokio::test]
async fn sessions_expire_untouched_even_while_suspended_or_across_a_restart() {
    let server = engine().await;
    let sessions: Vec<_> = (0..300).map(|_| DecisionSession::random()).collect();
    accept(&server, sessions.iter().map(DecisionSession::start)).await;
    server.control(LEAD, &sessions[0].id, Control::Suspend).await.unwrap();

    let server = server.restarted().await.unwrap();
    let mut subscriptions = Vec::new();
    for session in &sessions {
        subscriptions
            .push(server.engine.subscribe(&Identity::dev(LEAD), &session.id, 1).await.unwrap());
    }
    for (days, expired) in [(0, 0), (1, 299), (7, 1)] {
        server.clock.set(server.clock.now().plus(days * 86_400_000));
        server.engine.handle_deadlines().await.unwrap();
        let news = join_all(subscriptions.iter_mut().map(Subscription::next_stored)).await;
        let ended = Ok(Some(Delivery::Ended(SessionState::Expired)));
        assert_eq!(news.iter().filter(|delivery| **delivery == ended).count(), expired);
    }
}

#[tokio::test]
async fn one_resume_too_many_expires_the_session() {
    let (server, session) = (engine().await, DecisionSession::random());
    accept(&server, [session.start()]).await;
    for resumes in 1..=MAX_RESUMES + 1 {
        assert!(server.control(LEAD, &session.id, Control::Suspend).await.unwrap().ok);
        let ack = server.control(LEAD, &session.id, Control::Resume).await.unwrap();
        assert_eq!(ack.ok, resumes <= MAX_RESUMES);
    }
    assert_eq!(server.state(LEAD, &session.id).await.unwrap(), SessionState::Expired);
}

#[tokio::test]
async fn a_subscriber_that_falls_behind_is_told_where_to_resume() {
    let (server, session, lead) = (engine().await, DecisionSession::random(), Identity::dev(LEAD));
    accept(&server, [session.start()]).await;
    let mut slow = server.engine.subscribe(&lead, &session.id, 0).await.unwrap();
    eventually(slow.next()).await.unwrap();
    accept(&server, (0..300).map(|n| session.proposal(n))).await;
    let refusal = eventually(slow.next()).await.unwrap_err();
    assert_eq!(refusal.code, ErrorCode::StreamLagged);
    assert!(refusal.message.ends_with("after sequence 1"), "{refusal}");
    assert_eq!(server.history(LEAD, &session.id).await.unwrap().len(), 301);
}

#[tokio::test]
async fn the_registry_is_durable_and_stamps_its_policies() {
    let server = engine().await;
    for id in ["policy.b", "policy.a"] {
        server.register_policy(LEAD, unanimous(id)).await.unwrap();
    }
    server.register_policy(LEAD, unanimous("policy.a")).await.unwrap_err();
    let unregister = |id: &'static str| async {
        server.engine.unregister_policy(&Identity::dev(LEAD), id.into()).await
    };
    unregister("policy.b").await.unwrap();
    unregister("policy.b").await.unwrap_err();
    unregister("policy.std.majority").await.unwrap_err();

    let restarted = server.restarted().await.unwrap();
    let listed = restarted.engine.list_policies("").await.unwrap();
    assert_eq!((listed.len(), listed[0].policy_id.as_str()), (5, "policy.a"));
    assert_eq!(listed[0].registered_at_unix_ms, InProcess::EPOCH.0);
    assert_eq!(restarted.engine.list_policies("macp.mode.task.v1").await.unwrap().len(), 1);
}

#[tokio::test]
async fn limits_refuse_with_their_codes() {
    let keys = Arc::new(Keys::from_secrets(&[1; 32], &[2; 32]).unwrap());
    let options = Options { starts_per_minute: 1, messages_per_minute: 2, ..Options::default() };
    let engine =
        Engine::open(Arc::new(SqliteStore::in_memory().unwrap()), keys, options).await.unwrap();
    let session = DecisionSession::random();
    let mut codes = Vec::new();
    for envelope in [
        session.start(),
        DecisionSession::random().start(),
        session.proposal_with(0, vec![0; 1 << 20]),
        session.proposal(0),
        session.proposal(0),
        session.proposal(1),
    ] {
        codes.push(
            engine.send(Ok(Identity::dev(LEAD)), envelope).await.error.unwrap_or_default().code,
        );
    }
    assert_eq!(codes, ["", "RATE_LIMITED", "PAYLOAD_TOO_LARGE", "", "", "RATE_LIMITED"]);
}
