//! Passing a request on and its result back, in the form that each side's revision requires.

use macp_types::gate::ActionOutcome;
use serde_json::{Value, json};

use super::{CallResult, Exchange, Failure, Outgoing, Output, Relay, Stage, wording};
use crate::mcp::{
    settings::Passed,
    wire::{Greeting, Message, Method, Object, Revision, RpcError, meta},
};

impl Relay {
    /// Sends a caller's request under an id of the relay's own, which is its progress token too.
    pub(super) fn forward(&mut self, mut exchange: Exchange) {
        let (id, mut message) = (self.next_number(), exchange.request.clone());
        message.id = Some(id.into());
        message.meta.replace(meta::PROGRESS, exchange.progress.as_ref().map(|_| id));
        message.meta.replace(meta::LOG_LEVEL, self.level_of(&exchange));
        message
            .meta
            .replace(meta::DECISION_ID, exchange.decision().map(|decision| &decision.decision_id));
        message.params.replace("requestState", exchange.round.server_state.take());
        message.params.replace(
            "inputResponses",
            Some(std::mem::take(&mut exchange.round.responses))
                .filter(|responses| !responses.is_empty()),
        );
        if let Some(progress) = &mut exchange.progress {
            progress.offset = progress.last.map_or(0.0, |last| last + 1.0);
        }
        self.send_with(message, exchange.headers.clone());
        self.forwarded.insert(id, exchange.ticket);
        exchange.deadline = self.timeout();
        self.keep(exchange, Stage::Forwarded(id));
    }

    pub(super) fn on_result(&mut self, mut exchange: Exchange, mut answer: Message) {
        let result =
            answer.rest.read::<Object>("result").filter(|_| answer.rest.get("error").is_none());
        let kind = result
            .as_ref()
            .and_then(|result| result.read::<String>("resultType"))
            .filter(|_| self.link.is_stateless());
        let has_failed = match (&result, kind.as_deref()) {
            (Some(result), None | Some("complete")) => result.read("isError") == Some(true),
            (Some(result), Some("input_required")) if exchange.method.subject().is_some() => {
                return self.on_input_required(exchange, result.clone());
            }
            (None, _) if answer.error_code().is_some() => true,
            _ => {
                return self.give_up(
                    exchange,
                    &Failure::unknown("the tool server's answer is neither a result nor an error"),
                );
            }
        };
        if !std::mem::replace(&mut exchange.round.is_reported, true) {
            self.report(
                &exchange,
                if has_failed { ActionOutcome::Failed } else { ActionOutcome::Succeeded },
                "",
            );
        }
        if let Stage::Parked { early_answer, .. } = &mut exchange.stage {
            *early_answer = Some(answer);
            self.exchanges.insert(exchange.ticket, exchange);
            return;
        }
        match result {
            Some(result) => {
                answer.rest.set("result", &self.adapt_result(&exchange, result, "complete"))
            }
            None => self.adapt_error(exchange.method, &mut answer),
        }
        self.respond(
            exchange,
            answer,
            if has_failed { CallResult::Failed } else { CallResult::Succeeded },
        );
    }

    /// Answers with a result of the relay's own.
    pub(super) fn reply(&mut self, exchange: Exchange, result: Object) {
        self.reply_as(exchange, result, CallResult::Succeeded);
    }

    /// Answers a tool's call with a few sentences.
    pub(super) fn explain(&mut self, exchange: Exchange, text: &str, how: CallResult) {
        self.reply_as(exchange, wording::as_result(text), how);
    }

    fn reply_as(&mut self, exchange: Exchange, result: Object, how: CallResult) {
        let result = self.adapt_result(&exchange, result, "complete");
        self.respond(exchange, Message::result(None, &result), how);
    }

    pub(super) fn refuse(&mut self, exchange: Exchange, error: &RpcError, how: CallResult) {
        self.respond(exchange, Message::error(None, error), how);
    }

    fn respond(&mut self, exchange: Exchange, response: Message, how: CallResult) {
        self.tell_last(&exchange, response);
        self.end(exchange, how);
    }

    pub(super) fn tell_last(&mut self, exchange: &Exchange, mut response: Message) {
        response.id.clone_from(&exchange.request.id);
        if !exchange.has_left {
            self.outputs.push(Output::ToCaller(exchange.ticket, Outgoing::last(&response)));
        }
    }

    /// Sends a notice or a request that belongs to an exchange.
    pub(super) fn tell(&mut self, exchange: &Exchange, message: &Message) {
        if !exchange.has_left {
            self.outputs.push(Output::ToCaller(exchange.ticket, Outgoing::of(message)));
        }
    }

    pub(super) fn adapt_result(
        &self,
        exchange: &Exchange,
        mut result: Object,
        kind: &str,
    ) -> Object {
        let revision = self.greeting.revision;
        if revision.is_stateless() {
            result.set("resultType", kind);
            if exchange.method.is_cacheable() && kind == "complete" {
                result.set("ttlMs", &result.read::<u64>("ttlMs").unwrap_or(0));
                // Only a credential gets it, whatever the server behind thinks.
                result.set("cacheScope", "private");
            }
        } else if self.link.is_stateless() {
            let is_object = result
                .get("structuredContent")
                .is_some_and(|content| content.get().starts_with('{'));
            result.retain(|key| {
                !matches!(key, "resultType" | "ttlMs" | "cacheScope")
                    && (is_object || key != "structuredContent")
            });
        }
        if revision == Revision::March2025 {
            links_as_text(&mut result);
        }
        if exchange.call.is_some() {
            let decision = exchange.decision().map(|decision| {
                let status = if decision.superseded && decision.status.is_open() { "superseded" } else { decision.status.as_str() };
                json!({ "decisionId": decision.decision_id, "status": status, "reasonCodes": decision.reason_codes, "url": self.decision_url(decision) })
            });
            result.edit("_meta", |meta| meta.replace(meta::DECISION, decision));
        }
        result
    }

    fn adapt_error(&self, method: Method, answer: &mut Message) {
        let code = match (
            answer.error_code(),
            self.link.is_stateless(),
            self.greeting.revision.is_stateless(),
        ) {
            _ if method != Method::ReadResource => return,
            (Some(RpcError::NO_RESOURCE), false, true) => RpcError::INVALID_PARAMS,
            (Some(RpcError::INVALID_PARAMS), true, false) => RpcError::NO_RESOURCE,
            _ => return,
        };
        answer.rest.edit("error", |error| error.set("code", &code));
    }

    /// Before 2026-07-28, structured content is always an object.
    pub(super) fn adapt_tool(&self, mut tool: Object) -> Object {
        let is_of_object =
            tool.object("outputSchema").read::<String>("type").is_some_and(|kind| kind == "object");
        if self.link.is_stateless() && !self.greeting.revision.is_stateless() && !is_of_object {
            tool.take("outputSchema");
        }
        tool
    }

    /// Answers `initialize` or `server/discover` with what the server said of itself.
    pub(super) fn introduce(&mut self, exchange: Exchange) {
        let Some(peer) = self.link.peer() else { return self.fail(exchange) };
        let (rules, mut capabilities, mut result) =
            (&self.setting.rules, peer.capabilities.clone(), peer.introduction.clone());
        let (has_resources, has_prompts) =
            (rules.passes(Passed::Resources), rules.passes(Passed::Prompts));
        let withheld = [
            ("resources", has_resources),
            ("prompts", has_prompts),
            ("completions", has_resources || has_prompts),
        ];
        let withheld = withheld.iter().filter(|(_, is_passed)| !is_passed).map(|(name, _)| *name);
        Greeting::withhold(&mut capabilities, &withheld.collect::<Vec<_>>());
        // The list changes with the policies, also if the server's own never does.
        capabilities.insert("tools".to_owned(), json!({ "listChanged": true }));
        result.set("capabilities", &capabilities);

        let named = result
            .read::<Value>("serverInfo")
            .or_else(|| result.object("_meta").read(meta::SERVER));
        let named = named.unwrap_or_else(|| json!({ "name": rules.name, "version": "" }));
        result.retain(|key| !matches!(key, "protocolVersion" | "supportedVersions" | "serverInfo"));
        if exchange.method == Method::Discover {
            result.set("supportedVersions", &Revision::ALL.map(Revision::name));
            result.edit("_meta", |meta| meta.set(meta::SERVER, &named));
        } else {
            result.set("protocolVersion", self.greeting.revision.name());
            result.set("serverInfo", &named);
        }
        self.reply(exchange, result);
    }
}

/// A client of 2025-03-26 refuses a whole result for one `resource_link`.
fn links_as_text(result: &mut Object) {
    let as_text = |block: Object| match block.read::<String>("type").as_deref() {
        Some("resource_link") => Object::default()
            .with("type", "text")
            .with("text", &serde_json::to_string(&block).unwrap_or_default()),
        _ => block,
    };
    if let Some(content) = result.read::<Vec<Object>>("content") {
        result.set("content", &content.into_iter().map(as_text).collect::<Vec<_>>());
    }
    if let Some(mut messages) = result.read::<Vec<Object>>("messages") {
        for message in &mut messages {
            message.set("content", &as_text(message.object("content")));
        }
        result.set("messages", &messages);
    }
}
