//! The engine, when its store fails, stalls or is shared.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use macp_conformance::{
    InProcess, Target,
    sample::{DecisionSession, LEAD, VOTERS},
};
use macp_runtime::{
    auth::Identity,
    engine::{Delivery, Options},
    log::StreamId,
    store::{
        Cursor, FeedPage, Found, Held, Note, Page, Search, SqliteStore, Store, StoreError, Write,
    },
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

struct Faulty {
    inner: SqliteStore,
    shared: bool,
    next: Mutex<Option<Fault>>,
}

async fn faulty(shared: bool) -> (Arc<Faulty>, InProcess) {
    let store = Arc::new(Faulty {
        inner: SqliteStore::in_memory().unwrap(),
        shared,
        next: Mutex::default(),
    });
    (store.clone(), InProcess::on(store, Options::default()).await.unwrap())
}

#[async_trait]
impl Store for Faulty {
    async fn append(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let fault = self.next.lock().unwrap().take();
        if !matches!(fault, Some(Fault::FailBefore)) {
            self.inner.append(writes).await?;
        }
        match fault {
            Some(Fault::FailBefore | Fault::FailAfter) => {
                return Err(StoreError::Failed("planned".into()));
            }
            Some(Fault::Stall(made, resume)) => {
                made.send(()).unwrap();
                resume.await.unwrap();
            }
            None => {}
        }
        Ok(())
    }

    async fn read(&self, stream: &StreamId, after: u64) -> Result<Page, StoreError> {
        self.inner.read(stream, after).await
    }

    async fn due(&self, now: Timestamp, limit: u32) -> Result<Vec<StreamId>, StoreError> {
        self.inner.due(now, limit).await
    }

    async fn postpone(&self, stream: &StreamId, until: Timestamp) -> Result<(), StoreError> {
        self.inner.postpone(stream, until).await
    }

    async fn search(&self, search: Search) -> Result<Vec<Found>, StoreError> {
        self.inner.search(search).await
    }

    async fn held(&self, held: Held) -> Result<Vec<(StreamId, Cursor)>, StoreError> {
        self.inner.held(held).await
    }

    async fn inactive(&self, cutoff: Timestamp, limit: u32) -> Result<Vec<StreamId>, StoreError> {
        self.inner.inactive(cutoff, limit).await
    }

    async fn feed(&self, after: Cursor) -> Result<FeedPage, StoreError> {
        self.inner.feed(after).await
    }

    async fn feed_end(&self) -> Result<Cursor, StoreError> {
        self.inner.feed_end().await
    }

    async fn streams(&self, after: &StreamId, limit: u32) -> Result<Vec<StreamId>, StoreError> {
        self.inner.streams(after, limit).await
    }

    async fn audit(&self) -> Result<Vec<String>, StoreError> {
        self.inner.audit().await
    }

    async fn note(&self, name: &str, now: Timestamp) -> Result<Option<Vec<u8>>, StoreError> {
        self.inner.note(name, now).await
    }

    async fn swap_note(
        &self,
        name: &str,
        expected: Option<Vec<u8>>,
        new: Option<Note>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        self.inner.swap_note(name, expected, new, now).await
    }

    fn is_shared(&self) -> bool {
        self.shared
    }

    fn runtime_id(&self) -> &str {
        self.inner.runtime_id()
    }
}

#[tokio::test]
async fn a_failed_write_is_never_acknowledged_and_its_retry_takes_effect_once() {
    for written in [false, true] {
        let (store, server) = faulty(false).await;
        let session = DecisionSession::random();
        for envelope in session.whole() {
            *store.next.lock().unwrap() =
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

    *store.next.lock().unwrap() = Some(Fault::FailAfter);
    send(&server, session.proposal(0)).await.unwrap_err();
    let expected = Delivery::Envelope { ordinal: 2, envelope: session.proposal(0) };
    assert_eq!(eventually(subscription.next()).await, Ok(expected));

    let ((made, was_made), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
    *store.next.lock().unwrap() = Some(Fault::Stall(made, resumed));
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
async fn a_deadline_whose_write_failed_is_handled_at_the_next_sweep() {
    let (store, server) = faulty(false).await;
    let session = DecisionSession::random();
    accept(&server, [session.start()]).await;
    server.clock.set(InProcess::EPOCH.plus(session.ttl_ms + 1));
    *store.next.lock().unwrap() = Some(Fault::FailBefore);
    server.engine.handle_deadlines().await.unwrap_err();
    server.engine.handle_deadlines().await.unwrap();
    assert_eq!(store.due(Timestamp::MAX, 1).await, Ok(vec![]));
}
