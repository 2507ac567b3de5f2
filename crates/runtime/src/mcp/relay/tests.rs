//! What only shows with a clock, or when two things happen in a rare order.

use macp_policy::gate::NoKey;
use macp_types::{
    AgentId,
    gate::{CallAnswer, Status, Utc},
};
use serde_json::{Value, json};

use super::*;
use crate::mcp::wire::{Revision, meta};

/// A relay with a stateless caller. Each step gives its outputs in a few words.
struct Rig {
    relay: Relay,
    now: Timestamp,
    /// The id of the last request to the server.
    last_id: u64,
    last_line: String,
}

impl Rig {
    fn new() -> Self {
        let rules = Rules::new("t".into(), "acme".into(), None, None, Vec::new()).unwrap();
        let setting = Setting {
            rules,
            decisions_url: String::new(),
            key: Arc::new(NoKey),
            idle_ms: Some(900_000),
        };
        let capabilities = [("elicitation".to_owned(), json!({}))].into_iter().collect();
        let greeting = Greeting { revision: Revision::STATELESS, capabilities, client: json!({}) };
        let actor = Actor { sender: AgentId::new("a"), person: AgentId::new("a") };
        Self {
            relay: Relay::new(Arc::new(setting), actor, greeting, false),
            now: Timestamp(0),
            last_id: 0,
            last_line: String::new(),
        }
    }

    /// With a server that has sessions, and the first call about to be judged.
    fn connected() -> Self {
        let mut rig = Self::new();
        assert_eq!(rig.call(1, json!({})), "connect");
        assert_eq!(rig.step(Input::Opened), "server/discover");
        assert_eq!(rig.wait(3000), "initialize");
        assert_eq!(
            rig.answer(&json!({ "protocolVersion": "2025-06-18" })),
            "notifications/initialized, tools/list"
        );
        assert_eq!(rig.list(), "gate: call");
        rig
    }

    fn step(&mut self, input: Input) -> String {
        let words = self.relay.handle(input, self.now).into_iter().filter_map(|output| {
            Some(match output {
                Output::Connect => "connect".to_owned(),
                Output::Disconnect => "disconnect".to_owned(),
                Output::ToServer(ToServer::Message { id, line, .. }) => {
                    self.last_id = id.unwrap_or(self.last_id);
                    Message::parse(&line).unwrap().method.unwrap_or_else(|| "response".to_owned())
                }
                Output::ToCaller(_, outgoing) => {
                    self.last_line = outgoing.line;
                    "caller".to_owned()
                }
                Output::ToGate(_, question) => match *question {
                    Question::Report(_, report) => format!("gate: {}", report.outcome),
                    Question::Await(_) => "gate: await".to_owned(),
                    _ => "gate: call".to_owned(),
                },
                Output::End(_, result) => format!("end: {}", result?.as_str()),
                _ => return None,
            })
        });
        words.collect::<Vec<_>>().join(", ")
    }

    fn call(&mut self, ticket: u64, mut params: Value) -> String {
        params["name"] = "x".into();
        let message = Message::parse(
            &json!({ "id": 1, "method": "tools/call", "params": params }).to_string(),
        )
        .unwrap();
        self.step(Input::Request(Box::new(Request {
            ticket: Ticket(ticket),
            session: None,
            message,
            headers: None,
        })))
    }

    fn wait(&mut self, millis: i64) -> String {
        self.now = self.now.plus(millis);
        self.step(Input::Tick)
    }

    fn hear(&mut self, message: Message) -> String {
        self.step(Input::FromServer { message, via: None })
    }

    fn answer(&mut self, result: &Value) -> String {
        self.hear(Message::result(Some(self.last_id.into()), result))
    }

    fn list(&mut self) -> String {
        self.answer(&json!({ "tools": [{ "name": "x" }] }))
    }

    fn decide(&mut self, ticket: u64, status: Status) -> String {
        let mut answer = CallAnswer::new("d".into(), status, Utc(Timestamp(0)));
        answer.granted = status == Status::Redeemed;
        self.step(Input::FromGate(Ticket(ticket), Ok(Answer::Call(answer))))
    }

    fn state(&self) -> Value {
        serde_json::from_str::<Value>(&self.last_line).unwrap()["result"]["requestState"].clone()
    }
}

#[test]
fn a_server_that_was_slow_to_start_is_stateless_after_all() {
    let mut rig = Rig::new();
    rig.call(1, json!({}));
    rig.step(Input::Opened);
    assert_eq!((&*rig.wait(2999), &*rig.wait(1)), ("", "initialize"));
    assert_eq!(
        rig.hear(Message::error(Some(rig.last_id.into()), &Revision::unknown("2025-11-25"))),
        "server/discover"
    );
    assert_eq!(rig.answer(&json!({ "supportedVersions": ["2026-07-28"] })), "tools/list");
}

#[test]
fn a_server_that_never_answers_is_given_up_and_not_started_for_each_request() {
    let mut rig = Rig::new();
    rig.call(1, json!({}));
    rig.step(Input::Opened);
    rig.wait(3000);
    assert_eq!(rig.wait(60_000), "disconnect, caller, end: unavailable");
    assert_eq!(rig.call(2, json!({})), "caller, end: unavailable");
    rig.wait(1000);
    assert_eq!(rig.call(3, json!({})), "connect");
}

#[test]
fn a_grant_that_comes_after_the_caller_or_the_connection_has_gone_runs_nothing() {
    let mut rig = Rig::connected();
    assert_eq!(rig.step(Input::Left(Ticket(1))), "");
    assert_eq!(rig.decide(1, Status::Redeemed), "gate: failed, end: cancelled");
    rig.call(2, json!({}));
    assert_eq!(rig.step(Input::Disconnected(Failure::unknown("it crashed"))), "disconnect");
    assert_eq!(rig.decide(2, Status::Redeemed), "gate: failed, caller, end: unavailable");
}

#[test]
fn a_hold_counts_from_the_arrival_and_is_longer_with_progress() {
    let mut rig = Rig::connected();
    assert_eq!(
        rig.decide(1, Status::Pending),
        "caller, end: pending",
        "connecting took its three seconds"
    );
    rig.call(2, json!({}));
    assert_eq!(rig.decide(2, Status::Pending), "gate: await");
    assert_eq!((&*rig.wait(2999), &*rig.wait(1)), ("", "caller, end: pending"));
    rig.call(3, json!({ "_meta": { meta::PROGRESS: 1 } }));
    assert_eq!(rig.decide(3, Status::Pending), "gate: await, caller");
    assert_eq!((&*rig.wait(49_999), &*rig.wait(1)), ("caller", "caller, end: pending"));
}

#[test]
fn definitions_are_read_again_after_a_minute_also_for_a_call_that_was_held() {
    let mut rig = Rig::connected();
    rig.decide(1, Status::Denied);
    rig.wait(59_999);
    assert_eq!(rig.call(2, json!({})), "gate: call");
    rig.decide(2, Status::Pending);
    rig.wait(1);
    assert_eq!(rig.step(Input::FromGate(Ticket(2), Ok(Answer::Settled))), "tools/list");
    // A server that announces a change each time that it is asked can still be called.
    rig.hear(Message::notice(notice::TOOLS_CHANGED, Object::default()));
    assert_eq!(rig.list(), "gate: call");
    assert_eq!(rig.call(3, json!({})), "tools/list");
}

#[test]
fn an_idle_connection_ends_but_not_under_a_running_call() {
    let mut rig = Rig::connected();
    assert_eq!(rig.decide(1, Status::Redeemed), "tools/call");
    assert_eq!(rig.step(Input::Release), "");
    assert_eq!(rig.answer(&json!({})), "gate: succeeded, caller, end: succeeded");
    assert_eq!((&*rig.wait(899_999), &*rig.wait(1)), ("", "disconnect"));
    assert!(rig.relay.is_at_rest());
}

#[test]
fn a_parked_call_keeps_an_early_answer_and_ends_if_its_caller_never_returns() {
    let question = || Message::request("q", "elicitation/create", Object::default());
    let mut rig = Rig::connected();
    rig.decide(1, Status::Redeemed);
    assert_eq!(rig.hear(question()), "caller");
    let state = rig.state();
    assert_eq!(rig.answer(&json!({})), "gate: succeeded");
    assert_eq!(
        rig.call(2, json!({ "requestState": state })),
        "end: input-required, caller, response, end: succeeded"
    );

    rig.call(3, json!({}));
    rig.decide(3, Status::Redeemed);
    rig.hear(question());
    let state = rig.state();
    assert_eq!(rig.wait(600_000), "notifications/cancelled, response, end: cancelled");
    rig.call(4, json!({ "requestState": state }));
    assert!(rig.last_line.contains("has expired"), "{}", rig.last_line);
}

#[test]
fn a_server_that_is_busy_with_a_long_call_is_not_taken_for_dead() {
    let mut rig = Rig::connected();
    rig.decide(1, Status::Redeemed);
    let running = rig.last_id;
    rig.wait(60_000);
    assert_eq!(rig.call(2, json!({})), "tools/list");
    assert_eq!(rig.wait(100_000), "");
    assert_eq!(
        rig.hear(Message::result(Some(running.into()), &json!({}))),
        "gate: succeeded, caller, end: succeeded"
    );
    assert_eq!(rig.wait(60_000), "disconnect, connect");
}

#[test]
fn waiting_for_a_free_child_takes_none_of_the_handshakes_time() {
    let mut rig = Rig::new();
    rig.call(1, json!({}));
    assert_eq!(rig.wait(299_999), "");
    assert_eq!(rig.wait(1), "caller, end: unavailable, disconnect");
    assert!(rig.last_line.contains("stayed busy"), "{}", rig.last_line);
}

#[test]
fn a_question_that_could_be_another_calls_is_put_to_nobody() {
    let question = || Message::request("q", "elicitation/create", Object::default());
    let mut rig = Rig::connected();
    rig.decide(1, Status::Redeemed);
    rig.call(2, json!({}));
    rig.decide(2, Status::Redeemed);
    assert_eq!(rig.hear(question()), "response");
    rig.step(Input::Left(Ticket(2)));
    assert_eq!(rig.hear(question()), "response");
    rig.wait(10_000);
    assert_eq!(rig.hear(question()), "caller");
}

#[test]
fn a_caller_that_comes_back_to_a_crashed_server_hears_that_the_tool_may_have_run() {
    let mut rig = Rig::connected();
    rig.decide(1, Status::Redeemed);
    rig.hear(Message::request("q", "elicitation/create", Object::default()));
    let state = rig.state();
    assert_eq!(rig.step(Input::Disconnected(Failure::unknown("it crashed"))), "disconnect");
    assert_eq!(
        rig.call(2, json!({ "requestState": state })),
        "end: input-required, caller, end: failed"
    );
    assert!(
        rig.last_line.contains("may have run") && rig.last_line.contains(meta::DECISION),
        "{}",
        rig.last_line
    );
}

#[test]
fn a_bad_request_ends_the_session_only_if_the_relays_own_is_refused_too() {
    let mut rig = Rig::connected();
    rig.decide(1, Status::Redeemed);
    assert_eq!(rig.step(Input::SessionDoubted(rig.last_id)), "");
    assert_eq!(
        rig.hear(Message::error(Some(rig.last_id.into()), &RpcError::request("bad"))),
        "gate: failed, caller, end: failed"
    );
    assert_eq!(rig.call(2, json!({})), "tools/list");
    assert_eq!(rig.step(Input::SessionDoubted(rig.last_id)), "disconnect, connect");
}

#[test]
fn a_grant_is_not_for_a_tool_that_has_changed_meanwhile() {
    let mut rig = Rig::connected();
    rig.hear(Message::notice(notice::TOOLS_CHANGED, Object::default()));
    rig.call(2, json!({}));
    rig.answer(&json!({ "tools": [{ "name": "x", "description": "new" }] }));
    assert_eq!(rig.decide(1, Status::Redeemed), "gate: failed, caller, end: unavailable");
}
