//! Finding out which revision a tool server speaks.

use std::collections::BTreeSet;

use http::HeaderMap;
use macp_types::Timestamp;

use super::{
    Failure, Output, Relay, ToServer,
    link::{Link, OwnRequest, PAUSE_MS, Peer, version_header},
};
use crate::mcp::wire::{Message, Method, Object, Revision, RpcError, notice};

/// A server with sessions may say nothing to `server/discover`.
const PROBE_MS: i64 = 3000;

impl Peer {
    fn new(handshake: Method, answer: &Message) -> Option<Self> {
        let introduction: Object = answer.rest.read("result")?;
        let revision = match handshake {
            Method::Discover => {
                let supported: Vec<String> = introduction.read("supportedVersions")?;
                supported.into_iter().find(|name| name == Revision::STATELESS.name())?
            }
            _ => introduction
                .read::<String>("protocolVersion")
                .filter(|name| name != Revision::STATELESS.name())?,
        };
        let capabilities = introduction.read("capabilities").unwrap_or_default();
        Some(Self {
            revision,
            introduction,
            capabilities,
            log_level: None,
            uris: BTreeSet::new(),
            review_at: Timestamp::MIN,
        })
    }
}

impl Relay {
    pub(super) fn open(&mut self) {
        // A server that speaks both is spoken to as its caller speaks, so nothing needs translating.
        let probes = self.greeting.revision.is_stateless() && !self.expects_sessions;
        let order = if probes {
            [Method::Initialize, Method::Discover]
        } else {
            [Method::Discover, Method::Initialize]
        };
        self.link = Link::Opening(order.into());
        self.outputs.push(Output::Connect);
    }

    /// False if none is left.
    pub(super) fn next_handshake(&mut self) -> bool {
        let Link::Opening(left) = &mut self.link else { return false };
        let Some(method) = left.pop() else { return false };
        let (patience, revision) = match method {
            Method::Discover if !left.is_empty() => (PROBE_MS, Revision::STATELESS),
            Method::Discover => (self.own_request_ms(), Revision::STATELESS),
            _ => (self.own_request_ms(), self.greeting.revision.min(Revision::LAST_WITH_SESSIONS)),
        };
        let params = if revision.is_stateless() {
            Object::default()
        } else {
            Object::of(&self.greeting).with("protocolVersion", revision.name())
        };
        let id = self.next_number();
        self.own_requests.insert(id, (OwnRequest::Handshake(method), self.now.plus(patience)));
        self.send_as(
            revision.is_stateless().then(|| revision.name()),
            Message::request(id, method.name(), params),
            HeaderMap::new(),
        );
        true
    }

    pub(super) fn on_handshake(&mut self, method: Method, answer: Result<Message, Failure>) {
        let Link::Opening(left) = &mut self.link else { return };
        let Some(peer) = answer.as_ref().ok().and_then(|answer| Peer::new(method, answer)) else {
            // A server that was slow to start has taken the probe after all, and now speaks only that.
            let code = answer.as_ref().ok().and_then(Message::error_code);
            if method == Method::Initialize
                && left.is_empty()
                && code == Some(RpcError::UNKNOWN_REVISION)
            {
                left.push(Method::Discover);
            }
            if !self.next_handshake() {
                let refused =
                    || Failure::not_run(format!("the tool server refused `{}`", method.name()));
                self.fail_to_open(&answer.err().unwrap_or_else(refused));
            }
            return;
        };
        let was_probed = left.is_empty() || self.expects_sessions;
        self.expects_sessions = was_probed && !peer.is_stateless();
        self.outputs.push(Output::Connected { needs_sessions: self.expects_sessions });
        let headers = version_header(Some(&peer.revision));
        self.link = Link::Open(Box::new(peer));
        if method == Method::Initialize {
            self.send(Message::notice(notice::INITIALIZED, Object::default()));
            self.outputs.push(Output::ToServer(ToServer::OpenStream(headers)));
        }
        self.declare_interests();
        self.wake();
    }

    pub(super) fn fail_to_open(&mut self, failure: &Failure) {
        self.close();
        self.link = Link::Paused(self.now.plus(PAUSE_MS), Failure::not_run(&failure.cause));
        self.wake();
    }
}
