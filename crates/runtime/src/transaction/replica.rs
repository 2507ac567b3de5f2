//! This node's copy of a registry. Nearly every transaction of the gate reads one, so they share
//! snapshots of it and take no lock.

use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use futures_util::{Stream, stream};
use macp_modes::Modes;
use tokio::sync::Mutex;

use super::{Error, Reader, watch};
use crate::{
    kernel::Registry,
    log::{Head, StreamId, Unreadable},
    store::Records,
};

pub(crate) struct Replica<R> {
    current: watch::Sender<Snapshot<R>>,
    /// The log may be ahead, because the last attempt to catch up has not succeeded.
    needs_refresh: AtomicBool,
    refreshing: Mutex<()>,
}

#[derive(Clone)]
pub(super) struct Snapshot<R> {
    pub(super) head: Head,
    /// A registry that cannot be read refuses whatever depends on it, and nothing else.
    pub(super) state: Result<Arc<R>, Unreadable>,
}

/// A replica of any registry.
#[async_trait]
pub(crate) trait AnyReplica: Any + Send + Sync {
    fn stream(&self) -> &'static str;

    fn head(&self) -> Head;

    /// Catches up with the log.
    async fn refresh(&self, store: &dyn Records, modes: &Modes) -> Result<(), Error>;
}

impl<R: Registry> Replica<R> {
    pub(crate) fn boxed(initial: R) -> Box<dyn AnyReplica> {
        let empty =
            Snapshot { head: Head::start(StreamId::new(R::STREAM)), state: Ok(initial.into()) };
        let (current, refreshing) = (watch::Sender::new(empty), Mutex::new(()));
        Box::new(Self { current, needs_refresh: AtomicBool::new(true), refreshing })
    }

    /// The state as last seen, and whether that has all of this node's own changes.
    pub(super) fn snapshot(&self) -> (Snapshot<R>, bool) {
        let is_current = !self.needs_refresh.load(Ordering::SeqCst);
        (self.current.borrow().clone(), is_current)
    }

    /// The state now, and again after each change. One who reads slowly sees only the latest.
    pub(super) fn watch(&self) -> impl Stream<Item = Result<Arc<R>, Unreadable>> + use<R> {
        let mut current = self.current.subscribe();
        current.mark_changed();
        stream::unfold(current, |mut current| async {
            current.changed().await?;
            let state = current.borrow_and_update().state.clone();
            Some((state, current))
        })
    }
}

#[async_trait]
impl<R: Registry> AnyReplica for Replica<R> {
    fn stream(&self) -> &'static str {
        R::STREAM
    }

    fn head(&self) -> Head {
        self.current.borrow().head.clone()
    }

    async fn refresh(&self, store: &dyn Records, modes: &Modes) -> Result<(), Error> {
        let _turn = self.refreshing.lock().await;
        let (Snapshot { head, state: Ok(known) }, _) = self.snapshot() else { return Ok(()) };
        self.needs_refresh.store(true, Ordering::SeqCst);
        let (mut reader, mut changed) = (Reader::new(head), None);
        let folded = async {
            while let Some(record) = reader.next(store).await? {
                changed.get_or_insert_with(|| R::clone(&known));
                reader.apply(&mut changed, &record, modes)?;
            }
            Ok(())
        };
        let state = match folded.await {
            Ok(()) => changed.map(|state| Ok(Arc::new(state))),
            Err(Error::Unreadable(unreadable)) => Some(Err(unreadable)),
            Err(error) => return Err(error),
        };
        if let Some(state) = state {
            self.current.send(Snapshot { head: reader.head().clone(), state });
        }
        self.needs_refresh.store(false, Ordering::SeqCst);
        Ok(())
    }
}
