//! The connection to the tool server: sending to it, keeping it only while it is needed, and losing it.

use std::collections::BTreeSet;

use http::{HeaderMap, HeaderValue};
use macp_types::Timestamp;
use serde_json::{Map, Value};

use super::{Catalog, Exchange, Failure, Output, Relay, Stage, ToServer};
use crate::mcp::wire::{Level, Message, Method, Object, Revision, headers, meta, notice};

/// For a handshake or a page of tools, unless the timeout of calls is shorter. `npx` may have to download first.
const OWN_REQUEST_MS: i64 = 60_000;
/// After a failure to connect, requests fail at once for this long, so that they start no child each.
pub(super) const PAUSE_MS: i64 = 1000;

pub(super) enum Link {
    Closed,
    Paused(Timestamp, Failure),
    /// With the handshakes that are left to try, the next one last.
    Opening(Vec<Method>),
    Open(Box<Peer>),
}

/// A server that has answered the handshake.
pub(super) struct Peer {
    /// Which may be one that is not known.
    pub(super) revision: String,
    /// The result of the handshake.
    pub(super) introduction: Object,
    pub(super) capabilities: Map<String, Value>,
    /// What it has been asked to report.
    pub(super) log_level: Option<Level>,
    pub(super) uris: BTreeSet<String>,
    /// When to compare that with what callers want to hear of.
    pub(super) review_at: Timestamp,
}

/// A request that the relay makes for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnRequest {
    Handshake(Method),
    ReadTools,
    /// Callers' requests wait for it, so that they miss nothing that it turns on.
    Configure,
    Listen {
        is_acknowledged: bool,
    },
}

impl Link {
    pub(super) fn peer(&self) -> Option<&Peer> {
        if let Self::Open(peer) = self { Some(peer) } else { None }
    }

    pub(super) fn peer_mut(&mut self) -> Option<&mut Peer> {
        if let Self::Open(peer) = self { Some(peer) } else { None }
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.peer().is_some_and(Peer::is_stateless)
    }
}

impl Peer {
    pub(super) fn is_stateless(&self) -> bool {
        self.revision == Revision::STATELESS.name()
    }

    pub(super) fn has(&self, capability: &str, feature: &str) -> bool {
        self.capabilities.get(capability).and_then(|features| features.get(feature))
            == Some(&Value::Bool(true))
    }
}

impl Relay {
    /// Whether requests can go to the server now. If not, it sees to that.
    pub(super) fn prepare_link(&mut self) -> Result<bool, Failure> {
        match &self.link {
            Link::Paused(until, failure) if self.now < *until => return Err(failure.clone()),
            Link::Closed | Link::Paused(..) => self.open(),
            Link::Opening(_) => {}
            Link::Open(_) => self.declare_interests(),
        }
        let is_awaited = |own: &OwnRequest| {
            matches!(own, OwnRequest::Configure | OwnRequest::Listen { is_acknowledged: false })
        };
        Ok(self.link.peer().is_some()
            && !self.own_requests.values().any(|(own, _)| is_awaited(own)))
    }

    /// Whether it waits for room for its connection, which may take as long as other callers' calls.
    pub(super) fn awaits_room(&self) -> bool {
        matches!(self.link, Link::Opening(_)) && self.own_requests.is_empty()
    }

    pub(super) fn own_request_ms(&self) -> i64 {
        OWN_REQUEST_MS.min(self.timeout().since(self.now))
    }

    pub(super) fn send_own(
        &mut self,
        own: OwnRequest,
        method: Method,
        params: Object,
        patience_ms: i64,
    ) {
        let id = self.next_number();
        self.own_requests.insert(id, (own, self.now.plus(patience_ms)));
        self.send(Message::request(id, method.name(), params));
    }

    pub(super) fn on_own_answer(&mut self, own: OwnRequest, answer: Result<Message, Failure>) {
        match own {
            OwnRequest::Handshake(method) => self.on_handshake(method, answer),
            OwnRequest::ReadTools => self.on_page_of_tools(answer),
            OwnRequest::Configure => self.wake(),
            OwnRequest::Listen { .. } => self.on_listening_ended(),
        }
    }

    pub(super) fn on_session_lost(&mut self, id: u64, failure: Failure) {
        // Only that one is known not to have run. The relay's own is sent again on the next connection.
        if self.forwarded.contains_key(&id) {
            self.on_server_answer(id, Err(failure.clone()));
        }
        self.on_disconnected(&Failure::unknown(failure.cause));
    }

    /// A caller's request may really be bad. Reading the tools, which the next call then does first, tells.
    pub(super) fn on_session_doubted(&mut self, id: u64) {
        match self.own_requests.get(&id) {
            Some((OwnRequest::ReadTools, _)) => self.on_disconnected(&Failure::unknown(
                "the tool server has ended the gateway's session",
            )),
            _ => self.catalog.outdate(),
        }
    }

    pub(super) fn on_disconnected(&mut self, failure: &Failure) {
        if let Link::Opening(left) = &self.link {
            // Some servers with sessions crash on any other first request than `initialize`.
            if left.is_empty() {
                return self.fail_to_open(failure);
            }
            self.own_requests.clear();
            return self.outputs.push(Output::Connect);
        }
        if self.is_watched() {
            self.reconnect_at = self.now.plus(PAUSE_MS);
        }
        self.close();
        let is_lost = |exchange: &Exchange| match exchange.stage {
            Stage::Forwarded(_) | Stage::Parked { early_answer: None, .. } => true,
            Stage::AwaitsServer => exchange.has_reconnected,
            _ => false,
        };
        for exchange in self.take_all(is_lost) {
            self.give_up(exchange, failure);
        }
        for mut exchange in self.take_all(Exchange::awaits_server) {
            exchange.has_reconnected = true;
            self.advance(exchange);
        }
    }

    /// The next request connects again.
    pub(super) fn close(&mut self) {
        (self.link, self.catalog) = (Link::Closed, Catalog::default());
        self.own_requests.clear();
        self.forwarded.clear();
        self.asked.retain(|_, asked| asked.outlives_connection());
        self.outputs.push(Output::Disconnect);
    }

    /// Gives up on own requests that are late, and on a connection that nobody uses.
    pub(super) fn tend_link(&mut self) {
        let now = self.now;
        while let Some((&id, &(own, _))) =
            self.own_requests.iter().find(|(_, (_, deadline))| *deadline <= now)
        {
            let failure = Failure::unknown(format!(
                "the tool server did not answer in {} s",
                self.own_request_ms() / 1000
            ));
            match own {
                // A server that does one thing at a time is only busy.
                OwnRequest::ReadTools if !self.forwarded.is_empty() => {
                    self.own_requests.insert(id, (own, now.plus(self.own_request_ms())));
                }
                // It would not answer a call either. A new one may.
                OwnRequest::ReadTools => self.on_disconnected(&failure),
                OwnRequest::Listen { .. } => self.on_acknowledged(id),
                OwnRequest::Handshake(_) | OwnRequest::Configure => {
                    self.outputs.push(Output::ToServer(ToServer::Abort(id)));
                    self.on_server_answer(id, Err(failure));
                }
            }
        }
        // Such a connection was one session's own.
        let is_orphaned = self.greeting.can_be_asked()
            && !self.greeting.revision.is_stateless()
            && self.sessions.is_empty();
        let has_lapsed = self
            .setting
            .idle_ms
            .zip(self.idle_since())
            .is_some_and(|(idle_ms, since)| now.since(since) >= idle_ms);
        match &self.link {
            Link::Paused(until, _) if *until <= now => self.link = Link::Closed,
            Link::Opening(_)
                if self.is_stopping || (self.awaits_room() && self.exchanges.is_empty()) =>
            {
                self.close()
            }
            Link::Closed if self.reconnect_at <= now && !self.is_stopping => {
                self.reconnect_at = Timestamp::MAX;
                self.open();
            }
            Link::Open(_)
                if has_lapsed || ((self.is_stopping || is_orphaned) && !self.is_busy()) =>
            {
                self.close()
            }
            Link::Open(_) => self.declare_interests(),
            _ => {}
        }
    }

    /// Tells the server that a request's answer is no longer wanted.
    pub(super) fn withdraw(&mut self, id: u64) {
        self.send(Message::notice(notice::CANCELLED, Object::default().with("requestId", &id)));
        self.outputs.push(Output::ToServer(ToServer::Abort(id)));
    }

    pub(super) fn send(&mut self, message: Message) {
        self.send_with(message, HeaderMap::new());
    }

    pub(super) fn send_with(&mut self, message: Message, headers: HeaderMap) {
        if let Some(peer) = self.link.peer() {
            let revision = peer.revision.clone();
            self.send_as(Some(&revision), message, headers);
        }
    }

    /// There is no `revision` before `initialize` has agreed on one.
    pub(super) fn send_as(
        &mut self,
        revision: Option<&str>,
        mut message: Message,
        mut headers: HeaderMap,
    ) {
        if revision == Some(Revision::STATELESS.name()) {
            if message.is_request() {
                message.meta.set(meta::VERSION, &revision);
                message.meta.set(meta::CAPABILITIES, &self.greeting.capabilities);
                if message.meta.get(meta::CLIENT).is_none() {
                    message.meta.set(meta::CLIENT, &self.greeting.client);
                }
            }
            headers::write(&mut headers, headers::mirrors(&message));
        } else {
            message.meta.retain(|key| {
                ![meta::VERSION, meta::CAPABILITIES, meta::CLIENT, meta::LOG_LEVEL].contains(&key)
            });
            headers.clear();
        }
        headers.extend(version_header(revision));
        let id = message.id.as_ref().and_then(Value::as_u64).filter(|_| message.is_request());
        self.outputs.push(Output::ToServer(ToServer::Message {
            id,
            line: message.to_line(),
            headers,
        }));
    }
}

pub(super) fn version_header(revision: Option<&str>) -> HeaderMap {
    revision
        .and_then(|name| HeaderValue::try_from(name).ok())
        .map(|value| (headers::VERSION, value))
        .into_iter()
        .collect()
}
