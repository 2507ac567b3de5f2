//! Keeps a registry's state in memory, in step with its stream.

use std::sync::Arc;

use futures_util::{Stream, stream};
use macp_types::{Refusal, Timestamp};
use tokio::sync::{Mutex, watch};

use super::{MAX_ATTEMPTS, kept_changing, transact::reported};
use crate::{
    kernel::{Registry, Snapshot},
    log::{Actor, Head, Record, StreamId},
    store::{Store, StoreError, Write},
};

pub(super) struct Replica<R> {
    store: Arc<dyn Store>,
    current: watch::Sender<Arc<Snapshot<R>>>,
    /// Held while the stream is read or appended to.
    turn: Mutex<()>,
}

impl<R: Registry> Replica<R> {
    pub(super) async fn load(store: Arc<dyn Store>, initial: R) -> Result<Self, Refusal> {
        let empty = Snapshot { head: Head::start(StreamId::new(R::STREAM)), state: Ok(initial) };
        let replica =
            Self { store, current: watch::Sender::new(Arc::new(empty)), turn: Mutex::new(()) };
        replica.refresh().await?;
        Ok(replica)
    }

    /// The state as last seen, for a decision that asserts its position.
    pub(super) fn snapshot(&self) -> Arc<Snapshot<R>> {
        self.current.borrow().clone()
    }

    /// The state as it is now.
    pub(super) async fn read(&self) -> Result<Arc<Snapshot<R>>, Refusal> {
        let head = &self.snapshot().head;
        if self.store.is_shared()
            && self.store.ends(std::slice::from_ref(head.stream())).await? != [head.position()]
        {
            self.refresh().await?;
        }
        Ok(self.snapshot())
    }

    /// The state now, and again after each change. One who reads slowly sees only the latest.
    pub(super) fn watch(&self) -> impl Stream<Item = Arc<Snapshot<R>>> + use<R> {
        let mut current = self.current.subscribe();
        current.mark_changed();
        stream::unfold(current, |mut current| async {
            current.changed().await.ok()?;
            let snapshot = current.borrow_and_update().clone();
            Some((snapshot, current))
        })
    }

    pub(super) async fn refresh(&self) -> Result<(), Refusal> {
        let _turn = self.turn.lock().await;
        self.catch_up().await
    }

    /// Appends the event that `decide` returns, and says whether there was one. Run it under
    /// [`finish`](super::finish::finish).
    pub(super) async fn change<E: From<Refusal>>(
        &self,
        actor: Option<&Actor>,
        now: Timestamp,
        decide: impl Fn(&R) -> Result<Option<R::Event>, E>,
    ) -> Result<bool, E> {
        let _turn = self.turn.lock().await;
        self.catch_up().await?;
        for _ in 0..MAX_ATTEMPTS {
            let snapshot = self.snapshot();
            let mut head = snapshot.head.clone();
            let Some(event) = decide(snapshot.state()?)? else { return Ok(false) };
            let record = Record { at: head.now(now), actor: actor.cloned(), event };
            let appended = self.store.append(vec![Write::records(&mut head, &[record])]).await;
            // Changes are rare, so the state simply follows the log, whatever the outcome was.
            self.catch_up().await?;
            if !matches!(appended, Err(StoreError::Conflict(_))) {
                return Ok(appended.map(|()| true).map_err(Refusal::from)?);
            }
        }
        Err(kept_changing(R::STREAM).into())
    }

    async fn catch_up(&self) -> Result<(), Refusal> {
        let known = self.snapshot();
        let Ok(state) = &known.state else { return Ok(()) };
        let mut page = self.store.read(known.head.stream(), known.head.position()).await?;
        if page.records.is_empty() && page.end == known.head.position() {
            return Ok(());
        }
        let (mut head, mut state) = (known.head.clone(), state.clone());
        let state = loop {
            let more = page.open(&mut head, |_, record| {
                state.apply(record);
                Ok(())
            });
            match more {
                Ok(true) => page = self.store.read(head.stream(), head.position()).await?,
                Ok(false) => break Ok(state),
                Err(damage) => break Err(reported(damage)),
            }
        };
        self.current.send_replace(Arc::new(Snapshot { head, state }));
        Ok(())
    }
}
