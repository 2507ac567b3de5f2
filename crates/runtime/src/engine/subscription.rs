//! Following a session's history: each accepted envelope once, in order, with no gap.

use std::{collections::VecDeque, sync::Arc};

use macp_types::{
    AgentId, Parties, Refusal, SessionId, ensure,
    wire::{Envelope, SessionStartPayload, SessionState, decode_payload},
};

use super::{
    Engine,
    sessions::existing_id,
    topics::Listener,
    transact::{Expect, reported},
};
use crate::{
    auth::Identity,
    kernel::{Plan, Session, SessionEvent, Summary},
    log::{Head, StreamId},
    store::Store,
};

/// A subscriber that has been live and falls this many envelopes behind is ended.
const MAX_LAG: u64 = 256;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Delivery {
    Envelope {
        ordinal: u64,
        envelope: Envelope,
    },
    /// The session has reached this final state. Nothing follows.
    Ended(SessionState),
}

pub struct Subscription {
    store: Arc<dyn Store>,
    listener: Listener,
    caller: Arc<Identity>,
    /// Anyone else hears only their own envelopes.
    is_reader: bool,
    /// How far the stream has been fetched into `fetched`.
    cursor: Head,
    fetched: VecDeque<Arc<SessionEvent>>,
    /// Envelopes up to this ordinal are not delivered.
    delivered: u64,
    ending: Option<SessionState>,
    ended: bool,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// The log may hold records that this node has not heard of, so the tail cannot say where it ends.
    Replaying,
    Woken,
    UpToDate,
}

impl Engine {
    /// Replays the envelopes after ordinal `after` to one of a session's readers, then goes live.
    pub async fn subscribe(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
        after: u64,
    ) -> Result<Subscription, Refusal> {
        let (id, reader) = (existing_id(session_id)?, caller.clone());
        let end = self.transact(&id, Expect::Stored, move |loaded, _| {
            let readable = loaded.readable_by(&reader).and_then(|it| it.check_history(after));
            Plan::answer(readable.map(|()| loaded.head.position()))
        });
        // No envelope has a position below its ordinal. The last record is always read, since it
        // may say that the session has ended.
        let position = after.min(end.await?.saturating_sub(1));
        Ok(Subscription { delivered: after, ..self.subscription(caller, &id, position, true) })
    }

    /// Follows a session from now on, for a caller who is about to send to it. It need not exist yet.
    pub async fn follow(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        id: &SessionId,
    ) -> Result<Subscription, Refusal> {
        let reader = caller.clone();
        let found = self.transact(id, Expect::Stored, move |loaded, _| {
            let ordinal = loaded.session.as_ref().map_or(0, Session::ordinal);
            Plan::answer(Ok((loaded.head.position(), ordinal, loaded.readable_by(&reader).is_ok())))
        });
        let (position, delivered, is_reader) = found.await?;
        Ok(Subscription { delivered, ..self.subscription(caller, id, position, is_reader) })
    }

    fn subscription(
        &self,
        caller: &Arc<Identity>,
        id: &SessionId,
        position: u64,
        is_reader: bool,
    ) -> Subscription {
        Subscription {
            store: self.store.clone(),
            listener: self.topics.listen(&StreamId::session(id)),
            caller: caller.clone(),
            is_reader,
            cursor: Head::after(StreamId::session(id), position),
            fetched: VecDeque::new(),
            delivered: 0,
            ending: None,
            ended: false,
            progress: Progress::Replaying,
        }
    }
}

impl Subscription {
    /// The next delivery, waiting for one if need be.
    pub async fn next(&mut self) -> Result<Delivery, Refusal> {
        loop {
            match self.next_stored().await? {
                Some(delivery) => return Ok(delivery),
                None => self.changed().await,
            }
        }
    }

    /// The next delivery, if the log holds one already.
    pub async fn next_stored(&mut self) -> Result<Option<Delivery>, Refusal> {
        loop {
            if let Some(state) = self.ending.take().filter(|_| !self.ended) {
                self.ended = true;
                return Ok(Some(Delivery::Ended(state)));
            }
            if let Some(event) = self.fetched.pop_front() {
                if let SessionEvent::Discarded(summary) = &*event
                    && self.is_reader
                    && self.delivered < summary.envelopes
                {
                    return Err(Summary::unavailable(summary.envelopes));
                }
                if let Some(delivery) = self.deliver(&event) {
                    return Ok(Some(delivery));
                }
            } else if self.progress != Progress::UpToDate
                || self.listener.tail.borrow().has_changed()
            {
                self.fetch().await?;
            } else {
                return Ok(None);
            }
        }
    }

    /// Waits until the log may have grown. Safe to cancel.
    pub async fn changed(&mut self) {
        // The topic outlives its listeners, so this cannot fail.
        let _ = self.listener.tail.changed().await;
        self.wake();
    }

    /// Makes `next_stored` include all that other nodes have accepted, though their news may be late.
    pub fn refresh(&mut self) {
        if self.store.is_shared() {
            self.progress = Progress::Replaying;
        }
    }

    fn wake(&mut self) {
        if self.progress == Progress::UpToDate {
            self.progress = Progress::Woken;
        }
    }

    async fn fetch(&mut self) -> Result<(), Refusal> {
        self.wake();
        {
            let tail = self.listener.tail.borrow_and_update();
            if self.progress == Progress::Woken && self.delivered > 0 {
                let behind = tail.ordinal.saturating_sub(self.delivered);
                let after = self.delivered;
                ensure!(
                    behind <= MAX_LAG,
                    StreamLagged,
                    "the subscriber fell {behind} envelopes behind; subscribe again after sequence {after}"
                );
            }
            if self.progress == Progress::Woken
                && let Some(events) = tail.after(self.cursor.position())
            {
                self.fetched.extend(events.cloned());
                let position = self.cursor.position() + self.fetched.len() as u64;
                self.cursor = Head::after(self.cursor.stream().clone(), position);
                self.progress = Progress::UpToDate;
                return Ok(());
            }
        }
        let page = self.store.read(self.cursor.stream(), self.cursor.position()).await?;
        let more = page.open(&mut self.cursor, |_, record| {
            self.fetched.push_back(Arc::new(record.event));
            Ok(())
        });
        if !more.map_err(reported)? {
            self.progress = Progress::UpToDate;
        }
        Ok(())
    }

    fn deliver(&mut self, event: &SessionEvent) -> Option<Delivery> {
        if let SessionEvent::Started(started) = event {
            let start = decode_payload::<SessionStartPayload>(&started.envelope.payload).ok()?;
            let parties = Parties::new(AgentId::new(&started.envelope.sender), start.participants);
            self.is_reader = self.caller.may_read(&parties);
        }
        self.ending = Some(event.state()).filter(|state| state.is_final() && self.is_reader);

        let (ordinal, envelope) =
            event.envelope().filter(|(ordinal, _)| *ordinal > self.delivered)?;
        self.delivered = ordinal;
        let audible = self.is_reader || *self.caller.sender() == envelope.sender;
        audible.then(|| Delivery::Envelope { ordinal, envelope: envelope.clone() })
    }
}
