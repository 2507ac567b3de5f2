//! All that happens between one caller and one tool server, as a state machine that does no I/O.
//!
//! [`Relay::handle`] takes an [`Input`] and the time, and returns what to do. A relay serves one
//! credential, since nothing ties what an older stdio server says to any one call.
//!
//! The two sides may speak different revisions. So the relay has its own connection to the server,
//! with its own ids, and answers by itself whatever only concerns the connection.
//!
//! Each request is an exchange. A tool's call goes through these stages, and can end in any of them:
//!
//! ```text
//! AwaitsServer -> AwaitsGate -> Forwarded <-> Parked   (the server has sessions, and its caller none)
//!      ^              |             |
//!      +---- Held <---+             |
//!      +---- Asking <---------------+                  (the other way round)
//! ```
//!
//! A step takes its exchange out of the table, and must then either `keep` it or `end` it.

mod call;
mod catalog;
mod exchange;
mod handshake;
mod io;
mod link;
mod notices;
mod questions;
mod state;
#[cfg(test)]
mod tests;
mod translate;
mod watching;
mod wording;

use std::{collections::BTreeMap, sync::Arc};

use macp_policy::gate::KeyedHash;
use macp_types::{Timestamp, gate::Actor};

pub(super) use io::*;

use super::{
    settings::Rules,
    wire::{Greeting, Level, Message, Method, Object, RpcError, notice},
};
use catalog::Catalog;
use exchange::{Exchange, Stage};
use link::{Link, OwnRequest};
use questions::Asked;
use watching::Interests;

/// Of one relay, at a time. The transports' own limits are usually reached first.
const MAX_EXCHANGES: usize = 4096;

/// How long a server may go on talking about a request that was cancelled.
const WITHDRAWAL_MS: i64 = 10_000;

/// What the relays of one tool server have in common.
pub(super) struct Setting {
    pub(super) rules: Rules,
    /// A decision's page is at this and its id.
    pub(super) decisions_url: String,
    /// Signs the state of a further round. Nodes that share it take each other's.
    pub(super) key: Arc<dyn KeyedHash + Send>,
    /// How long a connection that nothing uses is kept, if not for good.
    pub(super) idle_ms: Option<i64>,
}

pub(super) struct Relay {
    setting: Arc<Setting>,
    requester: Actor,
    greeting: Greeting,
    link: Link,
    /// The server is known to speak only revisions with sessions, so it is not probed first.
    expects_sessions: bool,
    catalog: Catalog,
    sessions: BTreeMap<SessionId, Interests>,
    /// The lowest level that anyone has asked for. Each gets only what it asked for itself.
    log_level: Option<Level>,
    exchanges: BTreeMap<Ticket, Exchange>,
    /// Callers' requests that the server has, by the id that it knows them by.
    forwarded: BTreeMap<u64, Ticket>,
    /// The relay's own requests, by id, with their deadlines.
    own_requests: BTreeMap<u64, (OwnRequest, Timestamp)>,
    /// The server's requests, by the id that the caller knows them by.
    asked: BTreeMap<u64, Asked>,
    /// No id is used twice, so an answer that comes late matches nothing.
    last_number: u64,
    now: Timestamp,
    last_used: Timestamp,
    /// When to connect again unasked, since a connection with subscriptions has broken.
    reconnect_at: Timestamp,
    /// Until then, what the server says of no request may be about one that was withdrawn.
    withdrawn_until: Timestamp,
    is_stopping: bool,
    outputs: Vec<Output>,
}

impl Relay {
    pub(super) fn new(
        setting: Arc<Setting>,
        requester: Actor,
        greeting: Greeting,
        expects_sessions: bool,
    ) -> Self {
        Self {
            setting,
            requester,
            greeting,
            expects_sessions,
            link: Link::Closed,
            catalog: Catalog::default(),
            sessions: BTreeMap::new(),
            log_level: None,
            exchanges: BTreeMap::new(),
            forwarded: BTreeMap::new(),
            own_requests: BTreeMap::new(),
            asked: BTreeMap::new(),
            last_number: 0,
            now: Timestamp::MIN,
            last_used: Timestamp::MIN,
            reconnect_at: Timestamp::MAX,
            withdrawn_until: Timestamp::MIN,
            is_stopping: false,
            outputs: Vec::new(),
        }
    }

    pub(super) fn handle(&mut self, input: Input, now: Timestamp) -> Vec<Output> {
        self.now = now;
        match input {
            Input::Request(request) => self.admit(*request),
            Input::FromCaller(session, message) if message.method.is_some() => {
                self.on_caller_notice(session, &message)
            }
            Input::FromCaller(session, message) => self.on_caller_answer(session, message),
            Input::Left(ticket) => self.on_left(ticket),
            Input::SessionEnded(session) => self.end_session(session),
            Input::Opened => drop(self.next_handshake()),
            Input::FromServer { message, via } => self.on_server_message(message, via),
            Input::Failed(id, failure) => self.on_server_answer(id, Err(failure)),
            Input::SessionLost(id, failure) => self.on_session_lost(id, failure),
            Input::SessionDoubted(id) => self.on_session_doubted(id),
            Input::Disconnected(failure) => self.on_disconnected(&failure),
            Input::FromGate(ticket, answer) => self.on_gate_answer(ticket, answer),
            Input::PoliciesChanged => {
                self.tell_watchers(Message::notice(notice::TOOLS_CHANGED, Object::default()))
            }
            Input::Release if self.idle_since().is_some() => self.close(),
            Input::Release => {}
            Input::Stop => {
                self.is_stopping = true;
                self.on_tick();
            }
            Input::Tick => self.on_tick(),
        }
        std::mem::take(&mut self.outputs)
    }

    /// When it was last used, if it has a connection that it can give up.
    pub(super) fn idle_since(&self) -> Option<Timestamp> {
        (self.link.peer().is_some() && !self.is_busy() && !self.is_watched())
            .then_some(self.last_used)
    }

    /// Whether an exchange needs the connection. A held call does not.
    fn is_busy(&self) -> bool {
        !self
            .exchanges
            .values()
            .all(|exchange| matches!(exchange.stage, Stage::Held { .. } | Stage::Listening(_)))
    }

    /// Whether it has nothing under way, and no connection.
    pub(super) fn is_at_rest(&self) -> bool {
        self.exchanges.is_empty() && matches!(self.link, Link::Closed)
    }

    fn admit(&mut self, request: Request) {
        self.last_used = self.now;
        let (ticket, id, is_call) = (
            request.ticket,
            request.message.id.clone(),
            request.message.is(Method::CallTool.name()),
        );
        match self.begin(request) {
            Ok(exchange) if exchange.method == Method::Ping => {
                self.reply(exchange, Object::default())
            }
            Ok(exchange) => self.take_up(exchange),
            Err(error) => {
                self.outputs
                    .push(Output::ToCaller(ticket, Outgoing::last(&Message::error(id, &error))));
                self.outputs.push(Output::End(ticket, is_call.then_some(CallResult::Invalid)));
            }
        }
    }

    fn begin(&mut self, request: Request) -> Result<Exchange, RpcError> {
        let mut exchange =
            Exchange::new(request, self.greeting.revision, &self.setting.rules, self.now)?;
        if self.is_stopping || self.exchanges.len() >= MAX_EXCHANGES {
            let cause = if self.is_stopping {
                "is stopping"
            } else {
                "has too many of this caller's requests under way"
            };
            return Err(RpcError::internal(format!(
                "the gateway {cause}; nothing was done, so try again"
            )));
        }
        self.open_state(&mut exchange)?;
        self.note_interests(&exchange)?;
        Ok(exchange)
    }

    fn take_up(&mut self, exchange: Exchange) {
        if exchange.round.is_parked {
            self.unpark(exchange);
        } else if self.is_resumption(&exchange) {
            self.recall(exchange);
        } else if exchange.method == Method::Listen {
            self.await_confirmation(exchange);
        } else {
            self.start(exchange);
        }
    }

    /// Begins a step that needs the server, with the whole timeout ahead of it.
    fn start(&mut self, mut exchange: Exchange) {
        (exchange.since, exchange.deadline) = (self.next_number(), self.timeout());
        self.advance(exchange);
    }

    /// Takes an exchange as far as the connection and the tools' definitions allow.
    fn advance(&mut self, exchange: Exchange) {
        match self.prepare_link() {
            Ok(true) => {}
            Ok(false) => return self.keep(exchange, Stage::AwaitsServer),
            Err(failure) => return self.give_up(exchange, &failure),
        }
        match exchange.method {
            Method::Initialize | Method::Discover => self.introduce(exchange),
            Method::SetLevel | Method::Subscribe | Method::Unsubscribe => {
                self.reply(exchange, Object::default())
            }
            Method::Listen => self.begin_listening(exchange),
            Method::ListTools | Method::CallTool if !self.has_definitions_for(&exchange) => {
                self.read_definitions();
                self.keep(exchange, Stage::AwaitsServer);
            }
            Method::ListTools => self.ask_which_tools(exchange),
            Method::CallTool => self.ask_gate(exchange),
            _ => self.forward(exchange),
        }
    }

    /// Lets those go on that waited for the connection or the definitions.
    fn wake(&mut self) {
        for exchange in self.take_all(Exchange::awaits_server) {
            self.advance(exchange);
        }
    }

    fn on_server_message(&mut self, message: Message, via: Option<u64>) {
        match (&message.id, &message.method) {
            (Some(_), Some(_)) => self.on_server_request(message, via),
            (None, Some(_)) => self.on_server_notice(message, via),
            // Over HTTP, an error about a request may lack its id.
            (id, None) => {
                if let Some(id) = via.or_else(|| id.as_ref()?.as_u64()) {
                    self.on_server_answer(id, Ok(message));
                }
            }
        }
    }

    fn on_server_answer(&mut self, id: u64, answer: Result<Message, Failure>) {
        if let Some((own, _)) = self.own_requests.remove(&id) {
            return self.on_own_answer(own, answer);
        }
        let Some(exchange) =
            self.forwarded.remove(&id).and_then(|ticket| self.exchanges.remove(&ticket))
        else {
            return;
        };
        self.last_used = self.now;
        match answer {
            Ok(message) => self.on_result(exchange, message),
            Err(failure) => self.give_up(exchange, &failure),
        }
    }

    fn on_left(&mut self, ticket: Ticket) {
        let Some(mut exchange) = self.exchanges.remove(&ticket) else { return };
        // With sessions, a broken connection is no cancellation. A tool that is running goes on.
        if exchange.is_parked() || (exchange.session.is_some() && exchange.upstream_id().is_some())
        {
            exchange.has_left = true;
            self.exchanges.insert(ticket, exchange);
        } else {
            self.cancel(exchange);
        }
    }

    /// Drops an exchange without an answer.
    fn cancel(&mut self, mut exchange: Exchange) {
        exchange.has_left = true;
        // The gate may be redeeming just now, and must then hear that the tool was never called.
        if matches!(exchange.stage, Stage::AwaitsGate) {
            return self.keep(exchange, Stage::AwaitsGate);
        }
        self.end(exchange, CallResult::Cancelled);
    }

    fn on_tick(&mut self) {
        let (now, is_stopping) = (self.now, self.is_stopping);
        let is_due = |exchange: &Exchange| {
            exchange.next_due() <= now || (is_stopping && !exchange.is_working())
        };
        for exchange in self.take_all(is_due) {
            self.on_due(exchange);
        }
        self.tend_link();
    }

    fn on_due(&mut self, exchange: Exchange) {
        let seconds = self.setting.rules.timeout_seconds;
        let cause = match exchange.stage {
            Stage::Held { .. } => return self.hold(exchange),
            Stage::Listening(_) => return self.end_listening(exchange),
            Stage::Parked { .. } => return self.cancel(exchange),
            _ if self.is_stopping => "the gateway is stopping".to_owned(),
            Stage::AwaitsServer if self.awaits_room() => format!(
                "all of the gateway's connections to the tool server stayed busy for {seconds} s"
            ),
            Stage::Asking => "the tool's question was not answered in time".to_owned(),
            _ => format!("the tool server did not answer in {seconds} s"),
        };
        self.give_up(exchange, &Failure::unknown(cause));
    }

    /// For a step whose caller has already seen to what it needs. An exchange must not vanish even then.
    fn fail(&mut self, exchange: Exchange) {
        self.give_up(exchange, &Failure::unknown("the gateway has lost track of the request"));
    }

    fn keep(&mut self, mut exchange: Exchange, stage: Stage) {
        exchange.stage = stage;
        self.exchanges.insert(exchange.ticket, exchange);
    }

    fn take_all(&mut self, is_wanted: impl Fn(&Exchange) -> bool) -> Vec<Exchange> {
        self.exchanges
            .extract_if(.., |_, exchange| is_wanted(exchange))
            .map(|(_, exchange)| exchange)
            .collect()
    }

    /// Forgets an exchange, and withdraws whatever it still has with the server.
    fn end(&mut self, exchange: Exchange, result: CallResult) {
        if let Some(id) = exchange.upstream_id().filter(|id| self.forwarded.remove(id).is_some()) {
            self.withdraw(id);
            self.withdrawn_until = self.now.plus(WITHDRAWAL_MS);
        }
        self.drop_questions(exchange.ticket);
        if exchange.method == Method::Listen {
            self.drop_interests();
        }
        self.outputs.push(Output::End(exchange.ticket, exchange.call.map(|_| result)));
    }

    fn timeout(&self) -> Timestamp {
        self.now.plus(i64::from(self.setting.rules.timeout_seconds) * 1000)
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}
