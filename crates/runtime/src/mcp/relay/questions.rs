//! What a tool server asks of its caller: a person's input, a model's completion, or roots.
//!
//! A server with sessions asks in a request of its own, and a stateless one in its result. A caller
//! gets the question in the way of its own revision.

use macp_types::gate::ActionOutcome;
use serde_json::Value;

use super::{
    CallResult, Exchange, Failure, Outgoing, Output, Relay, SessionId, Stage, Ticket,
    state::ANSWER_MS,
};
use crate::mcp::wire::{Message, Method, Object, RpcError, notice};

/// Of one relay, at a time.
const MAX_ASKED: usize = 64;
/// The gate has the same limit for a tool's call.
const MAX_ROUNDS: u32 = 64;

/// A question that awaits the caller's answer.
pub(super) struct Asked {
    origin: Origin,
    /// The exchange that carries it, and the session that may answer it.
    ticket: Option<Ticket>,
    session: Option<SessionId>,
    /// With no id.
    request: Message,
}

#[derive(PartialEq)]
enum Origin {
    /// The id of the server's request.
    Request(Value),
    /// Its key among a result's `inputRequests`.
    Input(String),
}

impl Asked {
    pub(super) fn outlives_connection(&self) -> bool {
        matches!(self.origin, Origin::Input(_))
    }
}

impl Relay {
    pub(super) fn on_server_request(&mut self, mut request: Message, via: Option<u64>) {
        let id = request.id.take().unwrap_or_default();
        if request.is(Method::Ping.name()) {
            return self.send(Message::result(Some(id), &Object::default()));
        }
        let can_be_asked = |exchange: &&Exchange| {
            exchange.is_parked()
                || (!exchange.has_left
                    && (exchange.session.is_some() || exchange.method.subject().is_some()))
        };
        let owner = self.owner(via).filter(can_be_asked).map(|exchange| exchange.ticket);
        // A session that can be asked has the relay to itself.
        let session = self.sessions.keys().next().copied();
        let checked = self.greeting.check_can_answer(&request).and_then(|()| {
            let can_be_put = (owner.is_some() || session.is_some())
                && self.asked.len() < MAX_ASKED
                && !self.link.is_stateless();
            can_be_put.then_some(()).ok_or_else(|| RpcError::internal("the gateway cannot tell which call this question belongs to, or has too many open"))
        });
        if let Err(error) = checked {
            return self.send(Message::error(
                Some(id),
                &RpcError::new(RpcError::NO_METHOD, error.message),
            ));
        }
        let asked = Asked { origin: Origin::Request(id), ticket: owner, session, request };
        let Some(mut exchange) = owner.and_then(|ticket| self.exchanges.remove(&ticket)) else {
            return self.put(asked);
        };
        exchange.deadline = exchange.deadline.max(self.now.plus(ANSWER_MS));
        if session.is_some() {
            self.put(asked);
            self.exchanges.insert(exchange.ticket, exchange);
        } else {
            let number = self.next_number();
            self.asked.insert(number, asked);
            self.park(exchange);
        }
    }

    /// The exchange that a server's request or notice belongs to, if there is no doubt whose it is.
    /// On stdio nothing says so, and all that are running must then be of one session.
    pub(super) fn owner(&self, via: Option<u64>) -> Option<&Exchange> {
        let running =
            self.forwarded.iter().rev().filter(|(id, _)| via.is_none_or(|via| via == **id));
        let mut running = running.filter_map(|(_, ticket)| self.exchanges.get(ticket));
        let newest =
            running.next().filter(|_| via.is_some() || self.withdrawn_until <= self.now)?;
        running
            .all(|other| other.session.is_some() && other.session == newest.session)
            .then_some(newest)
    }

    /// Sends a question to a caller with a session.
    fn put(&mut self, asked: Asked) {
        let number = self.next_number();
        let outgoing = Outgoing::of(&Message { id: Some(number.into()), ..asked.request.clone() });
        self.outputs.extend(match (asked.ticket, asked.session) {
            (Some(ticket), _) => Some(Output::ToCaller(ticket, outgoing)),
            (None, session) => session.map(|session| Output::ToSession(session, outgoing)),
        });
        self.asked.insert(number, asked);
    }

    pub(super) fn on_caller_answer(&mut self, session: Option<SessionId>, mut answer: Message) {
        let number = answer.id.as_ref().and_then(Value::as_u64);
        let number = number.filter(|number| {
            self.asked
                .get(number)
                .is_some_and(|asked| session.is_some() && asked.session == session)
        });
        let Some(Asked { origin, ticket, .. }) =
            number.and_then(|number| self.asked.remove(&number))
        else {
            return;
        };
        let timeout = self.timeout();
        let key = match origin {
            Origin::Input(key) => key,
            Origin::Request(id) => {
                if let Some(exchange) = ticket.and_then(|ticket| self.exchanges.get_mut(&ticket)) {
                    exchange.deadline = exchange.deadline.max(timeout);
                }
                return self.send(Message { id: Some(id), ..answer });
            }
        };
        let Some(mut exchange) = ticket.and_then(|ticket| self.exchanges.remove(&ticket)) else {
            return;
        };
        let Some(result) = answer.rest.take("result") else {
            return self.give_up(
                exchange,
                &Failure::unknown("the client could not answer the tool's question"),
            );
        };
        exchange.round.responses.set(&key, &result);
        self.repeat_once_answered(exchange);
    }

    /// A stateless server has answered that it needs input.
    pub(super) fn on_input_required(&mut self, mut exchange: Exchange, mut result: Object) {
        let inputs = result.object("inputRequests");
        let parse = |(key, request): (&str, &serde_json::value::RawValue)| {
            let request = Message::parse(request.get()).map_err(|_| {
                RpcError::internal("the tool server asked for input in a form that is not valid")
            })?;
            self.greeting.check_can_answer(&request).map(|()| (key.to_owned(), request))
        };
        let fits = exchange.round.number < MAX_ROUNDS
            && self.asked.len() + inputs.members().count() <= MAX_ASKED;
        let too_many = || RpcError::internal("the tool server asks for input too often");
        let requests = fits
            .then_some(())
            .ok_or_else(too_many)
            .and_then(|()| inputs.members().map(parse).collect::<Result<Vec<_>, _>>());
        let requests = match requests {
            Ok(requests) => requests,
            Err(error) => {
                self.report(&exchange, ActionOutcome::Failed, &error.message);
                return self.refuse(exchange, &error, CallResult::Failed);
            }
        };
        let server_state = result.read("requestState");
        if exchange.has_left {
            self.end(exchange, CallResult::Cancelled);
        } else if exchange.session.is_none() {
            let keys = requests.into_iter().map(|(key, _)| key).collect();
            result.set("requestState", &self.issue_state(&exchange, keys, server_state, None));
            self.send_away(&exchange, result);
            self.end(exchange, CallResult::InputRequired);
        } else {
            for (key, request) in requests {
                self.put(Asked {
                    origin: Origin::Input(key),
                    ticket: Some(exchange.ticket),
                    session: exchange.session,
                    request,
                });
            }
            exchange.round.number += 1;
            (exchange.round.server_state, exchange.deadline) =
                (server_state, self.now.plus(ANSWER_MS));
            exchange.stage = Stage::Asking;
            self.repeat_once_answered(exchange);
        }
    }

    fn repeat_once_answered(&mut self, exchange: Exchange) {
        if self.asked.values().any(|asked| asked.ticket == Some(exchange.ticket)) {
            self.keep(exchange, Stage::Asking);
        } else {
            self.start(exchange);
        }
    }

    fn send_away(&mut self, exchange: &Exchange, result: Object) {
        let result = self.adapt_result(exchange, result, "input_required");
        self.tell_last(exchange, Message::result(None, &result));
    }

    /// Sends a stateless caller away with the questions of a call that stays open with its server.
    fn park(&mut self, mut exchange: Exchange) {
        let Stage::Forwarded(upstream_id) = exchange.stage else {
            // It gets further questions when it comes back.
            self.exchanges.insert(exchange.ticket, exchange);
            return;
        };
        let mut inputs = Object::default();
        for (number, asked) in
            self.asked.iter().filter(|(_, asked)| asked.ticket == Some(exchange.ticket))
        {
            let mut request: Object =
                serde_json::from_str(&asked.request.to_line()).unwrap_or_default();
            request.take("jsonrpc");
            inputs.set(&number.to_string(), &request);
        }
        let (keys, number) =
            (inputs.members().map(|(key, _)| key.to_owned()).collect(), self.next_number());
        let state = self.issue_state(&exchange, keys, None, Some(number));
        self.send_away(
            &exchange,
            Object::default().with("inputRequests", &inputs).with("requestState", &state),
        );
        (exchange.has_left, exchange.deadline) = (true, self.now.plus(ANSWER_MS));
        self.keep(exchange, Stage::Parked { upstream_id, state, early_answer: None });
    }

    /// The caller has come back, and its new request takes the parked one's place.
    pub(super) fn unpark(&mut self, mut exchange: Exchange) {
        let is_it = |parked: &Exchange| matches!(&parked.stage, Stage::Parked { state, .. } if *state == exchange.round.state);
        let Some(Exchange {
            ticket,
            stage: Stage::Parked { upstream_id, early_answer, .. },
            round,
            call,
            ..
        }) = self.take_all(is_it).pop()
        else {
            let fault = "`requestState` has been used, or its call has ended or is open on another node; the tool may have run";
            return self.refuse(exchange, &RpcError::params(fault), CallResult::Invalid);
        };
        self.outputs.push(Output::End(ticket, call.map(|_| CallResult::InputRequired)));
        let responses = std::mem::take(&mut exchange.round.responses);
        let own: Vec<_> =
            self.asked.extract_if(.., |_, asked| asked.ticket == Some(ticket)).collect();
        for (number, mut asked) in own {
            match (responses.get(&number.to_string()), &asked.origin) {
                (Some(response), Origin::Request(id)) => {
                    self.send(Message::result(Some(id.clone()), &response))
                }
                _ => {
                    asked.ticket = Some(exchange.ticket);
                    self.asked.insert(number, asked);
                }
            }
        }
        (exchange.stage, exchange.deadline) = (Stage::Forwarded(upstream_id), self.timeout());
        exchange.round.is_reported = round.is_reported;
        if let Some(answer) = early_answer {
            return self.on_result(exchange, answer);
        }
        self.forwarded.insert(upstream_id, exchange.ticket);
        if self.asked.values().any(|asked| asked.ticket == Some(exchange.ticket)) {
            self.park(exchange);
        } else {
            self.exchanges.insert(exchange.ticket, exchange);
        }
    }

    /// The server no longer wants an answer to its request.
    pub(super) fn on_question_withdrawn(&mut self, mut notice: Message) {
        let origin = notice.params.read("requestId").map(Origin::Request);
        let withdrawn =
            self.asked.extract_if(.., |_, asked| Some(&asked.origin) == origin.as_ref()).next();
        if let Some((number, Asked { ticket, session: Some(session), .. })) = withdrawn {
            notice.params.set("requestId", &number);
            let outgoing = Outgoing::of(&notice);
            self.outputs.push(match ticket {
                Some(ticket) => Output::ToCaller(ticket, outgoing),
                None => Output::ToSession(session, outgoing),
            });
        }
    }

    /// An exchange has ended. Its session can still answer what the server asked, but nobody else can.
    pub(super) fn drop_questions(&mut self, ticket: Ticket) {
        for asked in self.asked.values_mut().filter(|asked| {
            asked.ticket == Some(ticket) && asked.session.is_some() && !asked.outlives_connection()
        }) {
            asked.ticket = None;
        }
        self.refuse_questions(|asked| asked.ticket == Some(ticket));
    }

    pub(super) fn drop_questions_of(&mut self, session: SessionId) {
        self.refuse_questions(|asked| asked.session == Some(session));
    }

    fn refuse_questions(&mut self, is_dropped: impl Fn(&Asked) -> bool) {
        let dropped: Vec<_> = self.asked.extract_if(.., |_, asked| is_dropped(asked)).collect();
        for (number, Asked { origin, session, .. }) in dropped {
            match (origin, session) {
                (Origin::Request(id), _) => {
                    self.send(Message::error(Some(id), &RpcError::internal("the caller has gone")))
                }
                (Origin::Input(_), Some(session)) => {
                    let cancelled = Message::notice(
                        notice::CANCELLED,
                        Object::default().with("requestId", &number),
                    );
                    self.outputs.push(Output::ToSession(session, Outgoing::of(&cancelled)));
                }
                (Origin::Input(_), None) => {}
            }
        }
    }
}
