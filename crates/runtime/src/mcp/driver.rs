//! Runs one relay: feeds it, and does what it asks for.
//!
//! Whoever has an input for the relay also carries out what follows, under its lock, so that
//! messages keep their order. Nothing there waits: it queues, or spawns.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use http::HeaderMap;
use macp_types::{Timestamp, gate::GateError, gate_error};
use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::timeout};

use super::{
    gate::Gate,
    hub::Hub,
    outlet::Outlet,
    relay::{
        Answer, CallResult, Input, Outgoing, OutgoingKind, Output, Question, Relay, Request,
        SessionId, Ticket,
    },
    upstream::Connection,
    wire::Message,
};
use crate::budget::Sender;

/// For any answer of the gate that is not a wait for approval.
const GATE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pauses before an outcome is reported again, which is harmless. They outlast a rate limit's window.
const REPORT_PAUSES: [u64; 6] = [1, 2, 4, 8, 16, 32];
/// How many of the server's requests are kept for a session until it opens its stream.
const MAX_BACKLOG: usize = 8;

pub(super) struct Driver {
    pub(super) hub: Arc<Hub>,
    pub(super) sender: Sender,
    state: Mutex<State>,
}

struct State {
    relay: Relay,
    callers: HashMap<Ticket, Waiting>,
    streams: HashMap<SessionId, Stream>,
    connection: Option<Connection>,
    last_ticket: u64,
}

/// Who has sent a request.
pub(super) struct Caller {
    pub(super) gate: Arc<dyn Gate>,
    pub(super) outlet: Outlet,
    /// It is called when a tool's call ends, and dropped when any request does.
    pub(super) on_end: Box<dyn FnOnce(CallResult) + Send>,
}

struct Waiting {
    caller: Caller,
    /// Its wait for approval.
    wait: Option<AbortHandle>,
}

/// Where a session gets what belongs to none of its requests.
#[derive(Default)]
struct Stream {
    outlet: Option<Outlet>,
    backlog: Vec<Outgoing>,
}

/// A request that is under way. Dropping it says that its caller has left.
pub(super) struct Pending {
    driver: Arc<Driver>,
    ticket: Ticket,
}

/// A client of a revision with sessions. Dropping it ends the session.
pub(super) struct Session {
    pub(super) driver: Arc<Driver>,
    pub(super) id: SessionId,
}

impl Driver {
    pub(super) fn new(hub: Arc<Hub>, sender: Sender, relay: Relay) -> Arc<Self> {
        let state = State {
            relay,
            callers: HashMap::new(),
            streams: HashMap::new(),
            connection: None,
            last_ticket: 0,
        };
        Arc::new(Self { hub, sender, state: Mutex::new(state) })
    }

    pub(super) fn begin_session(self: &Arc<Self>, id: SessionId) -> Session {
        self.state.lock().streams.insert(id, Stream::default());
        Session { driver: self.clone(), id }
    }

    pub(super) fn request(
        self: &Arc<Self>,
        session: Option<SessionId>,
        message: Message,
        headers: Option<HeaderMap>,
        caller: Caller,
    ) -> Pending {
        let state = &mut *self.state.lock();
        state.last_ticket += 1;
        let ticket = Ticket(state.last_ticket);
        // A session that has ended must not begin again.
        if session.is_none_or(|id| state.streams.contains_key(&id)) {
            state.callers.insert(ticket, Waiting { caller, wait: None });
            self.handle(
                state,
                Input::Request(Box::new(Request { ticket, session, message, headers })),
            );
        }
        Pending { driver: self.clone(), ticket }
    }

    pub(super) fn feed(self: &Arc<Self>, input: Input) {
        self.feed_if(|| true, input);
    }

    /// `is_current` is asked under the lock, so an input of a connection that has just been replaced is dropped.
    pub(super) fn feed_if(self: &Arc<Self>, is_current: impl FnOnce() -> bool, input: Input) {
        let state = &mut *self.state.lock();
        if is_current() {
            self.handle(state, input);
        }
    }

    pub(super) fn idle_since(&self) -> Option<Timestamp> {
        self.state.lock().relay.idle_since()
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.state.lock().relay.is_at_rest()
    }

    fn handle(self: &Arc<Self>, state: &mut State, input: Input) {
        for output in state.relay.handle(input, self.hub.now()) {
            match output {
                Output::ToCaller(ticket, message) => {
                    if let Some(waiting) = state.callers.get(&ticket) {
                        // If nobody reads, the relay is about to hear that the caller has left.
                        let _ = waiting.caller.outlet.send(message);
                    }
                }
                Output::ToSession(id, message) => {
                    if let Some(stream) = state.streams.get_mut(&id) {
                        stream.send(message);
                    }
                }
                Output::ToGate(ticket, question) => {
                    if let Some(waiting) = state.callers.get_mut(&ticket) {
                        let wait = self.ask(ticket, waiting.caller.gate.clone(), question);
                        std::mem::replace(&mut waiting.wait, wait)
                            .iter()
                            .for_each(AbortHandle::abort);
                    }
                }
                Output::End(ticket, result) => {
                    if let Some(Waiting { caller, wait }) = state.callers.remove(&ticket) {
                        wait.iter().for_each(AbortHandle::abort);
                        result.map(caller.on_end);
                    }
                }
                Output::Connect => state.connection = Some(Connection::open(self.clone())),
                Output::Connected { needs_sessions } => {
                    self.hub.expects_sessions.store(needs_sessions, Ordering::Relaxed);
                    state.connection.iter().for_each(Connection::note_started);
                }
                Output::ToServer(message) => {
                    if let Some(connection) = &state.connection {
                        connection.send(message);
                    }
                }
                Output::Disconnect => state.connection = None,
            }
        }
    }

    /// Only a wait can be aborted. Any other question may be changing the gate's log.
    fn ask(
        self: &Arc<Self>,
        ticket: Ticket,
        gate: Arc<dyn Gate>,
        question: Box<Question>,
    ) -> Option<AbortHandle> {
        let (driver, is_wait) = (self.clone(), matches!(*question, Question::Await(_)));
        let task = self.hub.tasks.spawn(async move {
            let answer = match &*question {
                Question::Report(id, _) => return report(&*gate, &question, id).await,
                Question::Await(_) => gate.ask(&question).await,
                _ => ask_in_time(&*gate, &question).await,
            };
            driver.feed(Input::FromGate(ticket, answer));
        });
        is_wait.then(|| task.abort_handle())
    }
}

async fn ask_in_time(gate: &dyn Gate, question: &Question) -> Result<Answer, GateError> {
    let answer = timeout(GATE_TIMEOUT, gate.ask(question)).await;
    answer.unwrap_or_else(|_| Err(gate_error!(Unavailable, "it did not answer in time")))
}

async fn report(gate: &dyn Gate, question: &Question, decision_id: &str) {
    let mut pauses = REPORT_PAUSES.into_iter();
    while let Err(error) = ask_in_time(gate, question).await {
        let Some(seconds) = pauses.next().filter(|_| error.code.is_retryable()) else {
            return tracing::warn!(%error, decision_id, "a call's outcome could not be recorded");
        };
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
}

impl Stream {
    fn send(&mut self, message: Outgoing) {
        let unsent = match &self.outlet {
            Some(outlet) => outlet.send(message).err(),
            None => Some(message),
        };
        self.backlog.extend(unsent.filter(|message| {
            message.kind == OutgoingKind::Request && self.backlog.len() < MAX_BACKLOG
        }));
    }
}

impl Session {
    /// It takes the place of any earlier stream.
    pub(super) fn stream_to(&self, outlet: Outlet) {
        if let Some(stream) = self.driver.state.lock().streams.get_mut(&self.id) {
            stream.outlet = Some(outlet);
            for message in std::mem::take(&mut stream.backlog) {
                stream.send(message);
            }
        }
    }

    pub(super) fn end(&self) {
        let state = &mut *self.driver.state.lock();
        if state.streams.remove(&self.id).is_some() {
            self.driver.handle(state, Input::SessionEnded(self.id));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
    }
}

impl Pending {
    pub(super) fn is_over(&self) -> bool {
        !self.driver.state.lock().callers.contains_key(&self.ticket)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.driver.feed(Input::Left(self.ticket));
    }
}
