//! A tool's call: asking the gate, holding it for approval, and sending it at most once.

use http::HeaderMap;
use macp_policy::gate::tool_action;
use macp_types::{
    Pointer, Problem, Timestamp,
    gate::{
        Action, ActionOutcome, Ask, CallAnswer, GateError, OutcomeReport, RoundRequest, Status,
        ToolCall,
    },
    json,
};
use serde_json::{Value, value::RawValue};

use super::{
    Answer, CallResult, Exchange, Failure, Output, Question, Relay, Stage, Ticket, wording,
};
use crate::mcp::{
    settings::Rules,
    wire::{Message, Object, RpcError, headers, meta, notice},
};

/// Some clients give up on a call after five seconds.
const HOLD_SECONDS: u32 = 3;
/// Those that ask for progress wait longer, but some only for a minute.
const HOLD_SECONDS_WITH_PROGRESS: u32 = 50;
const PROGRESS_MS: i64 = 5000;

pub(super) struct Call {
    pub(super) tool: String,
    /// That of the tool's definition when the gate was last asked.
    digest: String,
    justification: Option<String>,
    /// Those with which the caller repeated arguments, until they have been checked.
    headers: Option<HeaderMap>,
    /// It counts from the call's arrival, as the caller's own patience does.
    hold_until: Timestamp,
    /// The gate's last word. If it is granted, the call may go to the tool.
    pub(super) decision: Option<CallAnswer>,
}

impl Call {
    pub(super) fn new(
        request: &mut Message,
        headers: Option<HeaderMap>,
        rules: &Rules,
        has_progress: bool,
        now: Timestamp,
    ) -> Result<Self, RpcError> {
        let tool = request
            .params
            .read("name")
            .ok_or_else(|| RpcError::params("`name` must be a string"))?;
        if request
            .params
            .get("arguments")
            .is_some_and(|arguments| !arguments.get().starts_with('{'))
        {
            return Err(RpcError::params("`arguments` must be an object"));
        }
        if request.params.get("arguments").is_none() {
            // A null is judged as no arguments, so that is what the tool gets.
            request.params.take("arguments");
        }
        let justification = request.meta.take(meta::JUSTIFICATION).map(|raw| {
            let (text, limit) =
                (serde_json::from_str::<String>(raw.get()).ok(), Ask::MAX_JUSTIFICATION_BYTES);
            let fault = || {
                RpcError::params(format!(
                    "`{}` must be a string of up to {limit} bytes",
                    meta::JUSTIFICATION
                ))
            };
            text.filter(|text| text.len() <= limit).ok_or_else(fault)
        });
        let seconds = rules.hold_seconds.unwrap_or(if has_progress {
            HOLD_SECONDS_WITH_PROGRESS
        } else {
            HOLD_SECONDS
        });
        Ok(Self {
            tool,
            digest: String::new(),
            justification: justification.transpose()?,
            headers,
            hold_until: now.plus(i64::from(seconds) * 1000),
            decision: None,
        })
    }
}

impl Exchange {
    pub(super) fn decision(&self) -> Option<&CallAnswer> {
        self.call.as_ref()?.decision.as_ref()
    }
}

impl Relay {
    pub(super) fn ask(&mut self, exchange: Exchange, question: Question) {
        self.outputs.push(Output::ToGate(exchange.ticket, Box::new(question)));
        self.keep(exchange, Stage::AwaitsGate);
    }

    pub(super) fn resume_tool_name(&self) -> String {
        format!("resume_{}_call", self.setting.rules.name)
    }

    pub(super) fn is_resumption(&self, exchange: &Exchange) -> bool {
        let server = exchange
            .call
            .as_ref()
            .and_then(|call| call.tool.strip_prefix("resume_")?.strip_suffix("_call"));
        server == Some(&self.setting.rules.name)
    }

    pub(super) fn recall(&mut self, exchange: Exchange) {
        match exchange.request.params.object("arguments").read("decisionId") {
            Some(id) => self.ask(exchange, Question::Recall(id)),
            None => self.explain(exchange, &wording::no_decision_id(), CallResult::Invalid),
        }
    }

    /// Turns a call of the resume tool into the call that it names.
    fn on_recalled(&mut self, mut exchange: Exchange, action: &Action) {
        let Rules { name, tenant, .. } = &self.setting.rules;
        let tool = action.tool_ref.strip_prefix(name).and_then(|rest| rest.strip_prefix('.'));
        let (Some(call), Some(tool)) =
            (&mut exchange.call, tool.filter(|_| action.tenant_ref == *tenant))
        else {
            return self.explain(exchange, &wording::of_another_server(), CallResult::Invalid);
        };
        (call.tool, call.headers) = (tool.to_owned(), None);
        exchange.request.params.set("name", tool);
        exchange.request.params.set("arguments", &action.parameters);
        self.start(exchange);
    }

    /// The connection is open, and the definitions are fresh.
    pub(super) fn ask_gate(&mut self, mut exchange: Exchange) {
        let action = self.action_of(&exchange);
        let Some(call) = &mut exchange.call else { return self.fail(exchange) };
        let Some(tool) = self.catalog.tool(&call.tool) else {
            let text = wording::unknown_tool(&call.tool);
            return self.explain(exchange, &text, CallResult::Invalid);
        };
        let action = match action {
            Ok(action) => action,
            Err(problem) => return self.on_gate_refusal(exchange, &problem.into()),
        };
        if !tool.marks.is_empty() {
            let mirrors = tool.marks.mirrors(&action.parameters);
            let checked = call.headers.take().map(|given| {
                headers::check(&given, &mirrors, self.greeting.revision.is_stateless())
            });
            if let Some(Err(error)) = checked {
                return self.refuse(exchange, &error, CallResult::Invalid);
            }
            exchange.headers.clear();
            headers::write(&mut exchange.headers, mirrors);
        }
        call.digest.clone_from(&tool.digest);
        let question = match &call.decision {
            Some(redeemed) if redeemed.granted => Question::Continue(
                redeemed.decision_id.clone(),
                RoundRequest::new(action, exchange.round.number),
            ),
            held => {
                let mut asked = ToolCall::new(action, tool.digest.clone());
                asked.justification.clone_from(&call.justification);
                asked.held_for = held.as_ref().map(|held| held.decision_id.clone());
                Question::Call(asked)
            }
        };
        self.ask(exchange, question);
    }

    /// The tool gets the very text that is read here, in which every number is held exactly.
    fn action_of(&self, exchange: &Exchange) -> Result<Action, Problem> {
        /// A request to the gate holds the arguments this deep.
        const LEVELS_ABOVE: usize = 2;
        let (rules, tool) =
            (&self.setting.rules, exchange.call.as_ref().map_or("", |call| &call.tool));
        let mut action = tool_action(&rules.tenant, &rules.tool_ref(tool), &rules.name);
        let text = exchange.request.params.get("arguments").map_or("{}", RawValue::get);
        let parsed = json::parse_exact(text, json::EXACT_DEPTH - LEVELS_ABOVE);
        match parsed.map_err(|problem| problem.under(wording::ARGUMENTS))? {
            Value::Object(arguments) => action.parameters = arguments,
            _ => return Err(Problem::new(Pointer::new(wording::ARGUMENTS), "must be an object")),
        }
        Ok(action)
    }

    pub(super) fn on_gate_answer(&mut self, ticket: Ticket, answer: Result<Answer, GateError>) {
        let Some(mut exchange) = self.exchanges.remove(&ticket) else { return };
        match (&exchange.stage, answer) {
            (Stage::Held { .. }, Ok(_)) => self.start(exchange),
            (Stage::Held { .. }, Err(_)) => {
                exchange.deadline = self.now;
                self.hold(exchange);
            }
            (Stage::AwaitsGate, Ok(Answer::Call(decision))) => self.on_decision(exchange, decision),
            (Stage::AwaitsGate, Ok(Answer::Recorded)) => self.run(exchange),
            (Stage::AwaitsGate, _) if exchange.has_left => {
                self.end(exchange, CallResult::Cancelled)
            }
            (Stage::AwaitsGate, Ok(Answer::Covered(covered))) => {
                self.list_tools(exchange, &covered)
            }
            (Stage::AwaitsGate, Ok(Answer::Recalled(action))) => {
                self.on_recalled(exchange, &action)
            }
            (Stage::AwaitsGate, Err(error)) => self.on_gate_refusal(exchange, &error),
            _ => drop(self.exchanges.insert(ticket, exchange)),
        }
    }

    fn on_gate_refusal(&mut self, exchange: Exchange, error: &GateError) {
        let (text, result) = wording::gate_refusal(error, exchange.round.number > 0);
        match exchange.call {
            Some(_) => self.explain(exchange, &text, result),
            None => self.refuse(
                exchange,
                &RpcError::internal(format!(
                    "the gate does not say which tools may be listed ({error})"
                )),
                result,
            ),
        }
    }

    fn on_decision(&mut self, mut exchange: Exchange, decision: CallAnswer) {
        let (is_granted, is_pending) =
            (decision.granted, decision.status == Status::Pending && !decision.superseded);
        let Some(call) = &mut exchange.call else { return self.fail(exchange) };
        let (decision, hold_until) = (call.decision.insert(decision), call.hold_until);
        if is_granted {
            self.run(exchange);
        } else if exchange.has_left {
            self.end(exchange, CallResult::Cancelled);
        } else if is_pending {
            exchange.deadline = hold_until;
            if self.now < exchange.deadline {
                self.outputs.push(Output::ToGate(
                    exchange.ticket,
                    Box::new(Question::Await(decision.decision_id.clone())),
                ));
            }
            self.hold(exchange);
        } else {
            let text = wording::refusal(decision);
            self.explain(exchange, &text, CallResult::Refused);
        }
    }

    /// Keeps a call waiting for approval, or answers that it is pending once its time is up.
    pub(super) fn hold(&mut self, mut exchange: Exchange) {
        let Some(decision) = exchange.decision() else { return self.fail(exchange) };
        let url = self.decision_url(decision);
        if exchange.deadline <= self.now || self.is_stopping {
            let text = wording::pending(decision, &url, &self.resume_tool_name());
            return self.explain(exchange, &text, CallResult::Pending);
        }
        let mut next_notice = Timestamp::MAX;
        if let Some(progress) = &mut exchange.progress {
            let step = progress.last.insert(progress.last.map_or(0.0, |last| last + 1.0));
            let params = Object::default()
                .with(meta::PROGRESS, &progress.token)
                .with("progress", step)
                .with("message", &format!("Waiting for approval at {url}"));
            self.tell(&exchange, &Message::notice(notice::PROGRESS, params));
            next_notice = self.now.plus(PROGRESS_MS);
        }
        self.keep(exchange, Stage::Held { next_notice });
    }

    /// The gate has just permitted this round, so it goes to the tool now or never.
    fn run(&mut self, exchange: Exchange) {
        // A connection that breaks takes its definitions with it.
        let is_as_judged = |call: &Call| {
            self.catalog.tool(&call.tool).is_some_and(|tool| tool.digest == call.digest)
        };
        if exchange.has_left {
            self.report(
                &exchange,
                ActionOutcome::Failed,
                "the caller left before the tool was called",
            );
            self.end(exchange, CallResult::Cancelled);
        } else if !exchange.call.as_ref().is_some_and(is_as_judged) {
            self.give_up(
                exchange,
                &Failure::not_run(
                    "the tool changed, or its connection broke, while the gate decided",
                ),
            );
        } else {
            self.forward(exchange);
        }
    }

    /// Tells the gate how a call went, if the call has redeemed a decision.
    pub(super) fn report(&mut self, exchange: &Exchange, outcome: ActionOutcome, detail: &str) {
        if let Some(decision) = exchange.decision().filter(|decision| decision.granted) {
            let report = OutcomeReport { outcome, detail: detail.to_owned() };
            self.outputs.push(Output::ToGate(
                exchange.ticket,
                Box::new(Question::Report(decision.decision_id.clone(), report)),
            ));
        }
    }

    /// Answers an exchange for which the server has no answer.
    pub(super) fn give_up(&mut self, mut exchange: Exchange, failure: &Failure) {
        // Its caller hears of it on coming back.
        if let Stage::Parked { early_answer, .. } = &mut exchange.stage {
            *early_answer = Some(match exchange.call {
                Some(_) => {
                    Message::result(None, &wording::as_result(&wording::lost(&failure.cause)))
                }
                None => Message::error(None, &RpcError::internal(&failure.cause)),
            });
            exchange.round.is_reported = true;
            self.exchanges.insert(exchange.ticket, exchange);
            return;
        }
        if exchange.call.is_none() {
            return self.refuse(
                exchange,
                &RpcError::internal(&failure.cause),
                CallResult::Unavailable,
            );
        }
        let was_sent = exchange.upstream_id().is_some();
        if exchange.round.number > 0 || (was_sent && failure.may_have_run) {
            return self.explain(exchange, &wording::lost(&failure.cause), CallResult::Lost);
        }
        self.report(
            &exchange,
            ActionOutcome::Failed,
            &format!("the tool was not called: {}", failure.cause),
        );
        self.explain(exchange, &wording::not_run(&failure.cause), CallResult::Unavailable);
    }

    pub(super) fn decision_url(&self, decision: &CallAnswer) -> String {
        [self.setting.decisions_url.as_str(), &decision.decision_id].concat()
    }
}
