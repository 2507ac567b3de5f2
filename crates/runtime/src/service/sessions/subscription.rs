//! Following a session's history: each accepted envelope once, in order, with no gap.

use std::{collections::VecDeque, sync::Arc};

use macp_types::{
    AgentId, Parties, Refusal, SessionId, ensure,
    wire::{Envelope, SessionStartPayload, SessionState, decode_payload},
};

use super::{Sessions, found};
use crate::{
    auth::Identity,
    budget::Budget,
    kernel::{Session, SessionEvent, Summary},
    log::{Head, StreamId},
    store::Store,
    transaction::{Listener, Read, Reader, anyone},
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
    reader: Reader,
    /// Events from the topic's tail, which `reader` has been moved past.
    recent: VecDeque<Arc<SessionEvent>>,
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
    /// It is reading what has been added from the log, since the tail did not have it.
    CatchingUp,
    UpToDate,
}

impl Subscription {
    /// Replays the envelopes after ordinal `after` to one of a session's readers, then goes live.
    pub(crate) async fn replaying(
        sessions: &Sessions,
        caller: &Arc<Identity>,
        session_id: &str,
        after: u64,
    ) -> Result<Self, Refusal> {
        let look =
            |read: &Read<Session>| found(read)?.check_history(after).map(|()| read.head().clone());
        let end = sessions.read_as(caller, session_id, &look).await?;
        // No envelope has a position below its ordinal. The last record is always read, since it
        // may say that the session has ended.
        let start = Head::after(end.stream().clone(), after.min(end.position().saturating_sub(1)));
        Ok(Self::new(sessions, caller, start, after, true))
    }

    /// Follows a session from now on, for a caller who is about to send to it. It need not exist yet.
    pub(crate) async fn live(
        sessions: &Sessions,
        caller: &Arc<Identity>,
        id: &SessionId,
    ) -> Result<Self, Refusal> {
        let look = |read: &Read<Session>| {
            let is_reader = read.state().is_some_and(|session| caller.check_reads(session).is_ok());
            (read.head().position(), read.state().map_or(0, Session::ordinal), is_reader)
        };
        let (position, delivered, is_reader) = sessions.look(id, &anyone, &look).await?;
        Ok(Self::new(
            sessions,
            caller,
            Head::after(StreamId::session(id), position),
            delivered,
            is_reader,
        ))
    }

    fn new(
        sessions: &Sessions,
        caller: &Arc<Identity>,
        start: Head,
        delivered: u64,
        is_reader: bool,
    ) -> Self {
        Self {
            store: sessions.transactions.store.clone(),
            listener: sessions.transactions.topics.listen(start.stream()),
            caller: caller.clone(),
            is_reader,
            reader: Reader::new(start),
            recent: VecDeque::new(),
            delivered,
            ending: None,
            ended: false,
            progress: Progress::Replaying,
        }
    }

    /// Counts what it reads from the log towards `answers`, for a client that may stop reading.
    pub(crate) fn charged_to(mut self, answers: &Budget) -> Self {
        self.reader.charge_to(answers, Some(self.caller.sender().clone()));
        self
    }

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
            let Some(event) = self.next_event().await? else { return Ok(None) };
            if let SessionEvent::Discarded(summary) = &*event
                && self.is_reader
                && self.delivered < summary.envelopes
            {
                return Err(Summary::unavailable(summary.envelopes));
            }
            if let Some(delivery) = self.deliver(&event) {
                return Ok(Some(delivery));
            }
        }
    }

    /// Waits until the log may have grown. Safe to cancel.
    pub async fn changed(&mut self) {
        // The topic outlives its listeners, so this cannot fail.
        let _ = self.listener.tail.changed().await;
        self.listener.tail.mark_changed();
    }

    /// Makes `next_stored` include all that other nodes have accepted, though their news may be late.
    pub fn refresh(&mut self) {
        if self.store.is_shared() {
            self.reader.refresh();
            self.progress = Progress::Replaying;
        }
    }

    async fn next_event(&mut self) -> Result<Option<Arc<SessionEvent>>, Refusal> {
        loop {
            if let Some(event) = self.recent.pop_front() {
                return Ok(Some(event));
            }
            if self.progress != Progress::UpToDate {
                if self.progress == Progress::CatchingUp && self.reader.needs_page() {
                    self.check_lag()?;
                }
                if let Some(record) = self.reader.next(&*self.store).await? {
                    return Ok(Some(Arc::new(record.event)));
                }
                self.progress = Progress::UpToDate;
            }
            if !self.listener.tail.borrow().has_changed() {
                return Ok(None);
            }
            self.take_from_tail()?;
        }
    }

    /// Takes what is new from the topic's tail, or else prepares to read it from the log.
    fn take_from_tail(&mut self) -> Result<(), Refusal> {
        self.check_lag()?;
        let (tail, position) =
            (self.listener.tail.borrow_and_update(), self.reader.head().position());
        if let Some(events) = tail.after(position) {
            self.recent.extend(events.cloned());
            self.reader.skip_to(position + self.recent.len() as u64);
        } else {
            self.reader.refresh();
            self.progress = Progress::CatchingUp;
        }
        Ok(())
    }

    fn check_lag(&self) -> Result<(), Refusal> {
        let after = self.delivered;
        let behind = self.listener.tail.borrow().ordinal.saturating_sub(after);
        ensure!(
            after == 0 || behind <= MAX_LAG,
            StreamLagged,
            "the subscriber fell {behind} envelopes behind; subscribe again after sequence {after}"
        );
        Ok(())
    }

    fn deliver(&mut self, event: &SessionEvent) -> Option<Delivery> {
        if let SessionEvent::Started(started) = event {
            let start = decode_payload::<SessionStartPayload>(&started.envelope.payload).ok()?;
            let parties = Parties::new(AgentId::new(&started.envelope.sender), start.participants);
            self.is_reader = self.caller.may_read(&parties, &started.tenants);
        }
        self.ending = Some(event.state()).filter(|state| state.is_final() && self.is_reader);

        let (ordinal, envelope) =
            event.envelope().filter(|(ordinal, _)| *ordinal > self.delivered)?;
        self.delivered = ordinal;
        let audible = self.is_reader || *self.caller.sender() == envelope.sender;
        audible.then(|| Delivery::Envelope { ordinal, envelope: envelope.clone() })
    }
}
