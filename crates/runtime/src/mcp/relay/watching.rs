//! What callers want to hear of: changes to lists and resources, and log lines.
//!
//! The relay asks the server for all that any of them wants, in the server's own way, and again
//! after each new connection. It then gives each only its own part.

use std::collections::BTreeSet;

use macp_types::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Exchange, Outgoing, Output, OwnRequest, Relay, SessionId, Stage};
use crate::mcp::{
    settings::Passed,
    wire::{Level, Message, Method, Object, RpcError, meta, notice},
};

/// How long callers' requests wait for the server to confirm a subscription or a level.
const CONFIRMATION_MS: i64 = 2000;
/// A server that has ended its stream of changes is asked again after this long.
const RETRY_MS: i64 = 5000;
/// Of one session, or one `subscriptions/listen`.
const MAX_URIS: usize = 256;
const MAX_URI_BYTES: usize = 2048;

/// Those of one session.
#[derive(Default)]
pub(super) struct Interests {
    pub(super) log_level: Option<Level>,
    uris: BTreeSet<String>,
}

/// The `notifications` of a `subscriptions/listen`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Filter {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tools_list_changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    prompts_list_changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    resources_list_changed: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    resource_subscriptions: BTreeSet<String>,
}

impl Exchange {
    /// Only for a `subscriptions/listen`.
    fn filter(&self) -> Option<Filter> {
        self.request.params.read("notifications").filter(|_| self.method == Method::Listen)
    }
}

impl Relay {
    /// Notes what a new request wants to hear of, so that the server has been asked before it is answered.
    pub(super) fn note_interests(&mut self, exchange: &Exchange) -> Result<(), RpcError> {
        let (params, mut level) = (&exchange.request.params, exchange.log_level);
        let session = exchange.session.map(|id| self.sessions.entry(id).or_default());
        let uri = || {
            params.read::<String>("uri").ok_or_else(|| RpcError::params("`uri` must be a string"))
        };
        match (exchange.method, session) {
            (Method::SetLevel, Some(session)) => {
                level = Some(
                    params
                        .read("level")
                        .ok_or_else(|| RpcError::params("`level` is not a level of logging"))?,
                );
                session.log_level = level;
            }
            (Method::Subscribe, Some(session)) => {
                let uri = uri()?;
                check_uris(session.uris.iter().chain([&uri]))?;
                session.uris.insert(uri);
            }
            (Method::Unsubscribe, Some(session)) => drop(session.uris.remove(&uri()?)),
            (Method::Listen, _) => {
                let filter = exchange.filter().ok_or_else(|| {
                    RpcError::params("`notifications` must be a filter of notifications")
                })?;
                check_uris(filter.resource_subscriptions.iter())?;
            }
            _ if level.is_none_or(|level| self.log_level.is_some_and(|known| known <= level)) => {
                return Ok(());
            }
            _ => {}
        }
        self.log_level = self.log_level.into_iter().chain(level).min();
        self.review_interests_at(self.now);
        Ok(())
    }

    fn review_interests_at(&mut self, at: Timestamp) {
        if let Some(peer) = self.link.peer_mut() {
            peer.review_at = peer.review_at.min(at);
        }
    }

    pub(super) fn level_of(&self, exchange: &Exchange) -> Option<Level> {
        exchange.session.and_then(|id| self.sessions.get(&id)?.log_level).or(exchange.log_level)
    }

    /// Whether anyone waits to hear of a resource.
    pub(super) fn is_watched(&self) -> bool {
        self.link.peer().is_some_and(|peer| !peer.uris.is_empty())
    }

    /// Asks the server for what is wanted and it has not been asked for yet.
    pub(super) fn declare_interests(&mut self) {
        let rules = &self.setting.rules;
        let Some(peer) = self.link.peer_mut().filter(|peer| peer.review_at <= self.now) else {
            return;
        };
        peer.review_at = Timestamp::MAX;
        let mut uris: BTreeSet<_> =
            self.sessions.values().flat_map(|session| session.uris.iter().cloned()).collect();
        uris.extend(
            self.exchanges
                .values()
                .filter_map(Exchange::filter)
                .flat_map(|filter| filter.resource_subscriptions),
        );
        uris.retain(|_| rules.passes(Passed::Resources) && peer.has("resources", "subscribe"));
        let before = std::mem::replace(&mut peer.uris, uris.clone());
        if peer.is_stateless() {
            let filter = Filter {
                tools_list_changed: peer.has("tools", "listChanged"),
                prompts_list_changed: rules.passes(Passed::Prompts)
                    && peer.has("prompts", "listChanged"),
                resources_list_changed: rules.passes(Passed::Resources)
                    && peer.has("resources", "listChanged"),
                resource_subscriptions: uris,
            };
            let listening = self
                .own_requests
                .iter()
                .find(|(_, (own, _))| matches!(own, OwnRequest::Listen { .. }))
                .map(|(id, _)| *id);
            if listening.is_some() && filter.resource_subscriptions == before {
                return;
            }
            if let Some(id) = listening {
                self.own_requests.remove(&id);
                self.withdraw(id);
            }
            if filter != Filter::default() {
                self.send_own(
                    OwnRequest::Listen { is_acknowledged: false },
                    Method::Listen,
                    Object::default().with("notifications", &filter),
                    CONFIRMATION_MS,
                );
            }
            return;
        }
        if peer.capabilities.contains_key("logging")
            && std::mem::replace(&mut peer.log_level, self.log_level) != self.log_level
        {
            self.send_own(
                OwnRequest::Configure,
                Method::SetLevel,
                Object::default().with("level", &self.log_level),
                CONFIRMATION_MS,
            );
        }
        for uri in uris.symmetric_difference(&before) {
            let method = if uris.contains(uri) { Method::Subscribe } else { Method::Unsubscribe };
            self.send_own(
                OwnRequest::Configure,
                method,
                Object::default().with("uri", uri),
                CONFIRMATION_MS,
            );
        }
    }

    pub(super) fn on_acknowledged(&mut self, id: u64) {
        if let Some(entry @ (OwnRequest::Listen { .. }, _)) = self.own_requests.get_mut(&id) {
            *entry = (OwnRequest::Listen { is_acknowledged: true }, Timestamp::MAX);
            self.wake();
        }
    }

    pub(super) fn on_listening_ended(&mut self) {
        // A change may be missed from here on.
        self.catalog.outdate();
        self.review_interests_at(self.now.plus(RETRY_MS));
        self.wake();
    }

    /// A listener's interests are read from the table of exchanges, so it goes there first.
    pub(super) fn await_confirmation(&mut self, mut exchange: Exchange) {
        exchange.deadline = self.timeout();
        self.keep(exchange, Stage::AwaitsServer);
        self.declare_interests();
        self.wake();
    }

    pub(super) fn begin_listening(&mut self, exchange: Exchange) {
        let (rules, mut filter) = (&self.setting.rules, exchange.filter().unwrap_or_default());
        let Some(peer) = self.link.peer() else { return self.fail(exchange) };
        filter.prompts_list_changed &=
            rules.passes(Passed::Prompts) && peer.has("prompts", "listChanged");
        filter.resources_list_changed &=
            rules.passes(Passed::Resources) && peer.has("resources", "listChanged");
        filter.resource_subscriptions.retain(|uri| peer.uris.contains(uri));
        let mut acknowledged =
            Message::notice(notice::ACKNOWLEDGED, Object::default().with("notifications", &filter));
        acknowledged.meta.set(meta::SUBSCRIPTION, &exchange.request.id);
        self.tell(&exchange, &acknowledged);
        self.keep(exchange, Stage::Listening(filter));
    }

    pub(super) fn end_listening(&mut self, exchange: Exchange) {
        let named = Object::default().with(meta::SUBSCRIPTION, &exchange.request.id);
        self.reply(exchange, Object::default().with("_meta", &named));
    }

    /// A caller has gone, and with it what only it wanted to hear of.
    pub(super) fn drop_interests(&mut self) {
        self.review_interests_at(self.now);
    }

    pub(super) fn end_session(&mut self, id: SessionId) {
        self.sessions.remove(&id);
        for exchange in self.take_all(|exchange| exchange.session == Some(id)) {
            self.cancel(exchange);
        }
        self.drop_questions_of(id);
        self.drop_interests();
    }

    /// Passes a change on to all who want to hear of it. Any other notice is dropped.
    pub(super) fn tell_watchers(&mut self, mut message: Message) {
        let (rules, uri) =
            (&self.setting.rules, message.params.read::<String>("uri").unwrap_or_default());
        // A server may name a part of the resource that was subscribed to.
        let concerns =
            |uris: &BTreeSet<String>| uris.iter().any(|watched| uri.starts_with(watched));
        let method = message.method.clone().unwrap_or_default();
        let is_wanted = |filter: Option<&Filter>, uris| match method.as_str() {
            notice::TOOLS_CHANGED => filter.is_none_or(|filter| filter.tools_list_changed),
            notice::PROMPTS_CHANGED => {
                rules.passes(Passed::Prompts)
                    && filter.is_none_or(|filter| filter.prompts_list_changed)
            }
            notice::RESOURCES_CHANGED => {
                rules.passes(Passed::Resources)
                    && filter.is_none_or(|filter| filter.resources_list_changed)
            }
            notice::RESOURCE_UPDATED => concerns(uris),
            _ => false,
        };
        message.meta.take(meta::SUBSCRIPTION);
        for (id, _) in self.sessions.iter().filter(|(_, session)| is_wanted(None, &session.uris)) {
            self.outputs.push(Output::ToSession(*id, Outgoing::of(&message)));
        }
        for exchange in self.exchanges.values() {
            if let Stage::Listening(filter) = &exchange.stage
                && is_wanted(Some(filter), &filter.resource_subscriptions)
            {
                message.meta.set(meta::SUBSCRIPTION, &exchange.request.id);
                self.outputs.push(Output::ToCaller(exchange.ticket, Outgoing::of(&message)));
            }
        }
    }
}

fn check_uris<'a>(uris: impl Iterator<Item = &'a String>) -> Result<(), RpcError> {
    if uris.enumerate().all(|(index, uri)| index < MAX_URIS && uri.len() <= MAX_URI_BYTES) {
        return Ok(());
    }
    Err(RpcError::params(format!(
        "a client can subscribe to {MAX_URIS} resources, whose URIs have up to {MAX_URI_BYTES} bytes"
    )))
}
