//! The engine, when its store fails, stalls or is shared.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use macp_conformance::{
    InProcess, Target,
    faulty::{Faults, Faulty, Moment},
    sample::{DecisionSession, LEAD, VOTERS},
};
use macp_runtime::{
    auth::Identity,
    engine::{Delivery, Options},
    store::{Indexes, SqliteStore, StoreError},
};
use macp_types::{ErrorCode, Timestamp, wire::SessionState};
use tokio::sync::oneshot;

use crate::support::{accept, code, eventually, send, unanimous};

enum Fault {
    FailBefore,
    FailAfter,
    /// Says when the append has been made, and returns from it when told to.
    Stall(oneshot::Sender<()>, oneshot::Receiver<()>),
}

/// The fault of the next append.
#[derive(Default)]
struct Next(Mutex<Option<Fault>>);

#[async_trait]
impl Faults for Next {
    async fn at(&self, moment: Moment) -> Result<(), StoreError> {
        let is_due = |fault: &mut Fault| {
            moment
                == if matches!(fault, Fault::FailBefore) {
                    Moment::BeforeAppend
                } else {
                    Moment::AfterAppend
                }
        };
        let fault = self.0.lock().unwrap().take_if(is_due);
        match fault {
            Some(Fault::Stall(made, resume)) => {
                made.send(()).unwrap();
                resume.await.map_err(|_| panic!())
            }
            Some(_) => Err(StoreError::Failed("planned".into())),
            None => Ok(()),
        }
    }
}

async fn faulty(is_shared: bool) -> (Arc<Faulty<Next>>, InProcess) {
    let store = Arc::new(Faulty {
        inner: Arc::new(SqliteStore::in_memory().unwrap()),
        faults: Next::default(),
        is_shared,
    });
    (store.clone(), InProcess::on(store, Options::default()).await.unwrap())
}

#[tokio::test]
async fn a_failed_write_is_never_acknowledged_and_its_retry_takes_effect_once() {
    for written in [false, true] {
        let (store, server) = faulty(false).await;
        let session = DecisionSession::random();
        for envelope in session.whole() {
            *store.faults.0.lock().unwrap() =
                Some(if written { Fault::FailAfter } else { Fault::FailBefore });
            assert_eq!(code(send(&server, envelope.clone()).await), ErrorCode::InternalError);
            assert_eq!(send(&server, envelope).await.unwrap().duplicate, written);
        }
        assert_eq!(server.history(LEAD, &session.id).await.unwrap(), session.whole());
        server.replayed_view(LEAD, &session.id).await.unwrap();
    }
}

#[tokio::test]
async fn subscribers_get_what_was_written_whatever_became_of_its_sender() {
    let (store, server) = faulty(false).await;
    let session = DecisionSession::random();
    accept(&server, [session.start()]).await;
    let mut subscription =
        server.engine.subscribe(&Identity::dev(LEAD), &session.id, 1).await.unwrap();
    assert_eq!(subscription.next_stored().await, Ok(None));

    *store.faults.0.lock().unwrap() = Some(Fault::FailAfter);
    send(&server, session.proposal(0)).await.unwrap_err();
    let expected = Delivery::Envelope { ordinal: 2, envelope: session.proposal(0) };
    assert_eq!(eventually(subscription.next()).await, Ok(expected));

    let ((made, was_made), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
    *store.faults.0.lock().unwrap() = Some(Fault::Stall(made, resumed));
    tokio::select! {
        _ = send(&server, session.proposal(1)) => panic!("acknowledged too soon"),
        _ = was_made => {}
    }
    resume.send(()).unwrap();
    let expected = Delivery::Envelope { ordinal: 3, envelope: session.proposal(1) };
    assert_eq!(eventually(subscription.next()).await, Ok(expected));
    assert!(send(&server, session.proposal(1)).await.unwrap().duplicate);
}

#[tokio::test]
async fn engines_on_a_shared_store_never_answer_from_a_stale_cache() {
    let (_, one) = faulty(true).await;
    let other = one.restarted().await.unwrap();
    one.register_policy(LEAD, unanimous("policy.ours")).await.unwrap();
    let session = DecisionSession { policy: "policy.ours".into(), ..DecisionSession::random() };
    accept(&other, [session.start()]).await;
    accept(&one, [session.proposal(0)]).await;
    for (voter, server) in [LEAD].iter().chain(&VOTERS).zip([&other, &one, &other, &one]) {
        accept(server, [session.vote(voter, "APPROVE")]).await;
    }
    accept(&other, [session.commitment()]).await;
    assert_eq!(one.state(LEAD, &session.id).await.unwrap(), SessionState::Resolved);

    one.engine.unregister_policy(&Identity::dev(LEAD), session.policy.clone()).await.unwrap();
    let late = DecisionSession { policy: session.policy, ..DecisionSession::random() };
    assert_eq!(code(send(&other, late.start()).await), ErrorCode::UnknownPolicyVersion);
}

#[tokio::test]
async fn a_replay_includes_what_another_node_accepted_before_any_news_of_it() {
    let (_, one) = faulty(true).await;
    let other = one.restarted().await.unwrap();
    let session = DecisionSession::random();
    accept(&one, [session.start()]).await;
    // While anyone listens, a node keeps the last records that it wrote itself.
    let lead = Identity::dev(LEAD);
    let mut early = one.engine.subscribe(&lead, &session.id, 1).await.unwrap();
    assert_eq!(early.next_stored().await, Ok(None));
    accept(&one, [session.proposal(0)]).await;
    accept(&other, [session.proposal(1)]).await;

    let mut late = one.engine.subscribe(&lead, &session.id, 1).await.unwrap();
    early.refresh();
    for subscription in [&mut late, &mut early] {
        for (ordinal, envelope) in [(2, session.proposal(0)), (3, session.proposal(1))] {
            let expected = Delivery::Envelope { ordinal, envelope };
            assert_eq!(subscription.next_stored().await, Ok(Some(expected)));
        }
        assert_eq!(subscription.next_stored().await, Ok(None));
    }
}

#[tokio::test]
async fn a_deadline_whose_write_failed_is_handled_at_the_next_sweep() {
    let (store, server) = faulty(false).await;
    let session = DecisionSession::random();
    accept(&server, [session.start()]).await;
    server.clock.set(InProcess::EPOCH.plus(session.ttl_ms + 1));
    *store.faults.0.lock().unwrap() = Some(Fault::FailBefore);
    server.engine.handle_deadlines().await.unwrap_err();
    server.engine.handle_deadlines().await.unwrap();
    assert_eq!(store.due("", Timestamp::MAX, 1).await, Ok(vec![]));
}
