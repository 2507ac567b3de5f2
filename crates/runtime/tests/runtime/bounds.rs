//! What one caller, or a crowd, can make the engine do.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use async_trait::async_trait;
use futures_util::future::join_all;
use macp_conformance::{
    InProcess, Target,
    faulty::{Faults, Faulty, Moment},
    refunds::{POLICY, WINDOW_MS},
    sample::{DecisionSession, LEAD},
};
use macp_runtime::{
    auth::Identity,
    engine::{Delivery, Options},
    kernel::Control,
    log::StreamId,
    store::{SqliteStore, StoreError},
};
use macp_types::{
    ErrorCode,
    wire::{SessionStartPayload, SessionState, decode_payload, message_type},
};
use serde_json::json;

use crate::{
    gate::Desk,
    support::{Counting, TestServer, accept, code, engine, eventually, refusal, send},
};

/// A session of about 1.5 MiB, which is several pages.
async fn long_session(server: &InProcess) -> DecisionSession {
    let session = DecisionSession::random();
    accept(server, [session.start()]).await;
    accept(server, (0..8).map(|number| session.proposal_with(number, vec![1; 200_000]))).await;
    session
}

#[tokio::test]
async fn an_outsider_is_refused_after_one_page_of_a_long_session() {
    let (counts, server) = Counting::server(Options::default()).await;
    let id = long_session(&server).await.id;
    let (server, outsider) = (server.restarted().await.unwrap(), Identity::dev("outsider"));
    let before = counts.reads();
    assert_eq!(
        code(server.engine.read_session(&outsider, &id, |_| ()).await),
        ErrorCode::Forbidden
    );
    assert_eq!(code(server.engine.subscribe(&outsider, &id, 0).await), ErrorCode::Forbidden);
    assert_eq!(code(server.engine.receipt(&outsider, &id).await), ErrorCode::Forbidden);
    assert_eq!(
        refusal(server.control("outsider", &id, Control::Cancel).await).code,
        ErrorCode::Forbidden
    );
    server.engine.session_evidence(&outsider, &id).await.unwrap_err();
    assert_eq!(counts.reads() - before, 5);
    assert_eq!(server.view(LEAD, &id).await.unwrap().message_ids.len(), 9);
}

#[tokio::test]
async fn long_sessions_that_take_turns_are_not_loaded_again() {
    // As by default, the cache has room for two of them.
    let (counts, server) =
        Counting::server(Options { cache_bytes: 3_500_000, ..Options::default() }).await;
    let sessions =
        [long_session(&server).await, long_session(&server).await, long_session(&server).await];
    let before = counts.reads();
    for (number, session) in (100..112).zip(sessions.iter().cycle()) {
        accept(&server, [session.proposal(number)]).await;
    }
    assert_eq!(counts.reads(), before);
}

#[tokio::test]
async fn a_suspended_session_counts_as_open_and_controls_count_as_messages() {
    let flags = ["--message-limit-per-minute=2"];
    let server =
        TestServer::with_tokens(&json!({ LEAD: { "max_open_sessions": 1 } }), &flags).await;
    let [first, second] = [(); 2].map(|()| DecisionSession::random());
    accept(&server.grpc, [first.start()]).await;
    assert!(server.grpc.control(LEAD, &first.id, Control::Suspend).await.unwrap().ok);
    assert_eq!(code(send(&server.grpc, second.start()).await), ErrorCode::RateLimited);
    assert!(server.grpc.control(LEAD, &first.id, Control::Cancel).await.unwrap().ok);
    accept(&server.grpc, [second.start()]).await;
    let third = server.grpc.control(LEAD, &second.id, Control::Suspend).await;
    assert_eq!(refusal(third).code, ErrorCode::RateLimited);
}

#[tokio::test]
async fn a_suspension_cannot_be_made_to_last_for_ever() {
    const LIMIT_MS: i64 = 30 * 24 * 3_600_000;
    let server = engine().await;
    for (max_suspend_ms, admitted) in [(LIMIT_MS, true), (LIMIT_MS + 1, false), (i64::MAX, false)] {
        let session = DecisionSession::random();
        let start = SessionStartPayload {
            max_suspend_ms,
            ..decode_payload(&session.start().payload).unwrap()
        };
        let outcome =
            send(&server, session.envelope(LEAD, message_type::SESSION_START, "s", &start)).await;
        assert_eq!(
            outcome.err().map(|refusal| refusal.code),
            (!admitted).then_some(ErrorCode::InvalidEnvelope)
        );
    }
}

/// Once it is armed, no append to a decision ever returns.
#[derive(Default)]
struct StuckDecisions {
    is_armed: AtomicBool,
    is_decision: AtomicBool,
}

#[async_trait]
impl Faults for StuckDecisions {
    async fn at(&self, moment: Moment) -> Result<(), StoreError> {
        let is_stuck =
            self.is_armed.load(Ordering::SeqCst) && self.is_decision.load(Ordering::SeqCst);
        if moment == Moment::AfterAppend && is_stuck {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    fn appended(&self, streams: Vec<StreamId>) {
        let is_decision = streams.iter().any(|stream| stream.decision_id().is_some());
        self.is_decision.store(is_decision, Ordering::SeqCst);
    }
}

#[tokio::test]
async fn a_flood_of_expiring_decisions_does_not_hold_up_a_sessions_expiry() {
    let inner = Arc::new(SqliteStore::without_threads().unwrap());
    let store = Arc::new(Faulty { inner, faults: StuckDecisions::default(), is_shared: false });
    let desk = Desk(InProcess::on(store.clone(), Options::default()).await.unwrap());
    desk.publish(POLICY).await;
    join_all((0..300).map(|_| desk.ask(180))).await;
    let session = DecisionSession { ttl_ms: WINDOW_MS + 1, ..DecisionSession::random() };
    accept(&desk.0, [session.start()]).await;
    let mut subscription =
        desk.0.engine.subscribe(&Identity::dev(LEAD), &session.id, 1).await.unwrap();

    store.faults.is_armed.store(true, Ordering::SeqCst);
    desk.wait(WINDOW_MS + 2);
    tokio::spawn(desk.0.engine.clone().keep_up());
    assert_eq!(eventually(subscription.next()).await, Ok(Delivery::Ended(SessionState::Expired)));
}
