//! The rules for calls of MCP tools: pins, rounds, and calls that are sent again.

use macp_policy::gate::{Command, Linked, Policy, Reconsidered};
use macp_types::{
    Timestamp,
    gate::{GateCode, RoundRequest},
};
use serde_json::json;

use crate::{
    case::*,
    support::{Key, action, actor},
};

#[test]
fn a_changed_tool_is_hidden_and_its_calls_can_be_neither_overridden_nor_retried() {
    let mut changed = call(&pinned(), numbered(ALLOWED), "b");
    assert!(changed.decision.is_of_changed_tool());
    assert!(!call(&pinned(), numbered(ABSTAINED), "a").decision.is_of_changed_tool());
    assert_eq!(changed.does("boss", "override"), GateCode::OverrideNotAllowed.as_str());

    let (enforcing, plain) = (publication(&pinned()).policy, publication(&json!({})).policy);
    let retried = |policy: &Policy| {
        format!("{:?}", policy.reconsider(&changed.view(), Some(enforcing.document())))
    };
    assert!(retried(&enforcing).contains("tool-changed"));
    assert_eq!(retried(&plain), r#"Redacted(["n"])"#);

    let unchanged = call(&pinned(), numbered(ALLOWED), "a").view();
    let answer = plain.reconsider(&unchanged, Some(enforcing.document()));
    assert!(matches!(answer, Reconsidered::Ruled(_)), "{answer:?}");

    let mut observing = pinned();
    observing["enforcement"] = "observe".into();
    let observing = publication(&observing).policy;
    assert!(enforcing.lists("x", &digest("a")) && !enforcing.lists("x", &digest("b")));
    assert!(observing.lists("x", &digest("b")));
    assert!(enforcing.may_need_approval() && !observing.may_need_approval());
    assert!(!publication(&json!({ "rules": always("allow") })).policy.may_need_approval());
}

#[test]
fn a_call_goes_on_only_for_its_requester_with_its_action_and_each_round_once() {
    let asked = || call(&pinned(), numbered(ALLOWED), "a");
    let check = |case: Case, who, n| {
        case.decision.check_is_of_call(&actor(who), &numbered(n), &Key).map_err(|error| error.code)
    };
    assert_eq!(check(asked(), "requester", ALLOWED), Ok(()));
    assert_eq!(check(asked(), "requester", PENDING), Err(GateCode::ActionMismatch));
    assert_eq!(check(asked(), "other", ALLOWED), Err(GateCode::NotFound));
    assert_eq!(check(Case::new(ALLOWED), "requester", ALLOWED), Err(GateCode::NotFound));

    let is_redeemable = |at| asked().decision.redeem_by_call(Timestamp(at), false).is_some();
    assert!(is_redeemable(WINDOW - 1) && !is_redeemable(WINDOW));

    let running = || asked().after("requester", "redeem");
    let round = |n, round| Command::Continue(RoundRequest::new(numbered(n), round));
    let mut long = running();
    assert_eq!(long.view().rounds, None);
    for number in 1..=64 {
        assert_eq!(long.act("requester", &round(ALLOWED, number)), "redeemed");
    }
    assert_eq!(long.view().rounds, Some(64));
    for (mut case, command, expected) in [
        (asked(), round(ALLOWED, 1), GateCode::NotPermitted),
        (running(), round(ALLOWED, 2), GateCode::NotPermitted),
        (running(), round(PENDING, 1), GateCode::ActionMismatch),
        (running().then(halt), round(ALLOWED, 1), GateCode::Halted),
        (running().after("requester", "report"), round(ALLOWED, 1), GateCode::DecisionClosed),
        (long.clone(), round(ALLOWED, 64), GateCode::AlreadyRedeemed),
        (long, round(ALLOWED, 65), GateCode::NotPermitted),
    ] {
        assert_eq!(case.act("requester", &command), expected.as_str(), "{command:?}");
    }
}

#[test]
fn a_call_that_is_sent_again_gets_its_decision_while_that_still_holds() {
    let (pending, denied) = (|| Case::new(PENDING), || Case::new(DENIED));
    let rejected = || pending().after("lead", "reject");
    let cases = [
        (pending().at(WINDOW - 1), PENDING, true),
        (pending().at(WINDOW), PENDING, false),
        (pending().after("requester", "cancel"), PENDING, false),
        (pending().then(|case| case.publish(json!({}))), PENDING, false),
        (Case::new(ALLOWED).after("requester", "redeem"), ALLOWED, false),
        (denied(), DENIED, true),
        (denied(), ALLOWED, false),
        (rejected(), PENDING, true),
        (rejected().at(WINDOW), PENDING, false),
    ];
    for (number, (case, fresh, expected)) in cases.into_iter().enumerate() {
        let linked = Linked { original: &case.decision, overriding: None };
        let answer = linked.answer_to_call(&Case::new(fresh).decision, &case.policies, case.now);
        assert_eq!(answer.is_some(), expected, "{number}");
    }
}

#[test]
fn a_call_is_made_from_its_view_only_if_that_has_each_argument_as_it_was_sent() {
    const WIDE: &str = "9007199254740993";
    let (integer, text) = (json!({ "type": "integer" }), json!({ "type": "string" }));
    for (declared, value, expected) in [
        (integer.clone(), json!(7), true),
        (integer.clone(), json!(WIDE), false),
        (text.clone(), json!(WIDE), true),
        (json!({ "type": "decimal" }), json!("7"), true),
        (json!({ "type": "list", "of": integer }), json!([WIDE]), false),
        (json!({ "type": "object", "fields": { "a": integer } }), json!({ "a": WIDE }), false),
        (json!({ "type": "string", "redact": "hash", "rule": "r" }), json!("secret"), false),
    ] {
        let changes = json!({ "parameters": { "v": declared }, "inputs": {}, "rules": always("allow"), "redaction": { "rules": ["r"] } });
        let case = call(&changes, action(&json!({ "v": value }).to_string()).unwrap(), "a");
        assert_eq!(case.decision.shows_whole_call(&case.view(), &Key), expected, "{declared}");
    }
}
