//! Notifications, each of which goes only to whom it concerns.

use serde_json::Value;

use super::{Exchange, Outgoing, Output, Relay, SessionId};
use crate::mcp::wire::{Level, Message, meta, notice};

impl Relay {
    pub(super) fn on_caller_notice(&mut self, session: Option<SessionId>, message: &Message) {
        if message.is(notice::CANCELLED) {
            let id = message.params.read::<Value>("requestId");
            let is_it = |exchange: &Exchange| {
                exchange.session == session && exchange.request.id == id && !exchange.is_parked()
            };
            for exchange in self.take_all(is_it) {
                self.cancel(exchange);
            }
            return;
        }
        let is_wanted = match message.method.as_deref() {
            Some(notice::ROOTS_CHANGED) => self.greeting.capabilities.contains_key("roots"),
            Some(notice::PROGRESS) => !self.asked.is_empty(),
            _ => false,
        };
        if is_wanted && session.is_some() && !self.link.is_stateless() {
            self.send(message.clone());
        }
    }

    pub(super) fn on_server_notice(&mut self, message: Message, via: Option<u64>) {
        match message.method.as_deref().unwrap_or_default() {
            notice::PROGRESS => self.on_progress(message),
            notice::LOG => self.pass_on(&message, via, message.params.read("level")),
            notice::ELICITED if !self.sessions.is_empty() && self.greeting.can_be_asked() => {
                self.pass_on(&message, via, None)
            }
            notice::CANCELLED => self.on_question_withdrawn(message),
            notice::ACKNOWLEDGED => message
                .meta
                .read(meta::SUBSCRIPTION)
                .or(via)
                .into_iter()
                .for_each(|id| self.on_acknowledged(id)),
            notice::TOOLS_CHANGED => {
                self.catalog.outdate();
                self.tell_watchers(message);
            }
            _ => self.tell_watchers(message),
        }
    }

    fn on_progress(&mut self, mut message: Message) {
        let ticket = message.params.read(meta::PROGRESS).and_then(|id| self.forwarded.get(&id));
        let Some(exchange) = ticket
            .and_then(|ticket| self.exchanges.get_mut(ticket))
            .filter(|exchange| !exchange.has_left)
        else {
            return;
        };
        let (Some(progress), Some(step)) =
            (&mut exchange.progress, message.params.read::<f64>("progress"))
        else {
            return;
        };
        message.params.set(meta::PROGRESS, &progress.token);
        if progress.offset > 0.0 {
            message.params.set("progress", &(step + progress.offset));
            message.params.replace(
                "total",
                message.params.read::<f64>("total").map(|total| total + progress.offset),
            );
        }
        progress.last = Some(step + progress.offset);
        self.outputs.push(Output::ToCaller(exchange.ticket, Outgoing::of(&message)));
    }

    /// Passes on a notice that names no request, but only if there is no doubt whose it is.
    fn pass_on(&mut self, message: &Message, via: Option<u64>, level: Option<Level>) {
        let is_wanted = |session: Option<SessionId>, least: Option<Level>| match (level, least) {
            (Some(level), Some(least)) => level >= least,
            _ => session.is_some(),
        };
        let output = match (self.owner(via), self.sessions.first_key_value()) {
            (Some(owner), _) => (!owner.has_left && is_wanted(owner.session, self.level_of(owner)))
                .then(|| Output::ToCaller(owner.ticket, Outgoing::of(message))),
            (None, Some((id, session))) if via.is_none() && self.sessions.len() == 1 => {
                let is_clear = self.greeting.can_be_asked()
                    || (self.forwarded.is_empty() && self.withdrawn_until <= self.now);
                (is_clear && is_wanted(Some(*id), session.log_level))
                    .then(|| Output::ToSession(*id, Outgoing::of(message)))
            }
            (None, _) => None,
        };
        self.outputs.extend(output);
    }
}
