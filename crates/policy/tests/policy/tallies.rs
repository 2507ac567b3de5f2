//! Which actions are added up together, and which totals a later version can use.

use macp_policy::gate::{Amount, Reconsidered};
use macp_types::{
    AgentId,
    gate::{Action, Actor},
};
use serde_json::{Value, json};

use crate::{
    case::{Asking, Case, always, publication},
    support::{Key, action, actor, merged},
};

/// A policy for the tools `x` and `y`, whose one input is a tally of `n` with these members.
fn tallying(members: &Value) -> Value {
    let tally =
        json!({ "from": "tally", "sum": "n", "windowSeconds": 60, "bands": [{ "name": "any" }] });
    json!({
        "scope": { "taskTypes": ["t"], "tenantRefs": ["n"], "toolRefs": ["x", "y"] },
        "parameters": {
            "n": { "type": "decimal", "min": 0 },
            "to": { "type": "email", "redact": "hash", "rule": "r" },
        },
        "redaction": { "rules": ["r"] },
        "inputs": { "spent": merged(tally, members) },
        "rules": always("allow"),
    })
}

fn payment(to: &str) -> Action {
    action(&json!({ "n": 5, "to": to }).to_string()).unwrap()
}

#[test]
fn a_tally_is_split_by_just_what_it_names() {
    let (usual, requester) = (payment("a@b.example"), actor("requester"));
    let another = AgentId::new("another");
    let variants = [
        ("person", usual.clone(), Actor { person: another.clone(), ..requester.clone() }),
        ("sender", usual.clone(), Actor { sender: another, ..requester.clone() }),
        ("tool", Action { tool_ref: "y".into(), ..usual.clone() }, requester.clone()),
        ("resource", Action { resource: "s".into(), ..usual.clone() }, requester.clone()),
        ("parameter:to", payment("c@b.example"), requester.clone()),
    ];
    for (split, ..) in &variants {
        let policy = publication(&tallying(&json!({ "by": [split] }))).policy;
        let key = |action: &Action, actor: &Actor| policy.counts(action, actor, &Key).remove(0).key;
        for (changed, action, actor) in &variants {
            let is_apart = key(action, actor) != key(&usual, &requester);
            assert_eq!(is_apart, changed == split, "by {split}, with another {changed}");
        }
        assert_eq!(key(&payment("A@B.example"), &actor("Requester")), key(&usual, &requester));
    }
}

#[test]
fn only_a_valid_action_of_a_counted_tool_adds_to_a_tally() {
    let policy = publication(&tallying(&json!({ "tools": ["x"] }))).policy;
    let count = |action| policy.counts(&action, &actor("requester"), &Key).len();
    assert_eq!(count(payment("a@b.example")), 1);
    assert_eq!(count(payment("no address")), 0);
    assert_eq!(count(Action { tool_ref: "y".into(), ..payment("a@b.example") }), 0);
}

#[test]
fn a_later_version_takes_a_recorded_total_only_for_the_same_tally() {
    let by_address = json!({ "by": ["parameter:to"] });
    let asking = Asking { totals: [("spent".into(), "9".into())].into(), ..Asking::default() };
    let case = Case::asked(&tallying(&by_address), payment("a@b.example"), asking);
    let (view, original) = (case.view(), case.active().0.document());
    let retry = |members: Value| {
        let policy = publication(&tallying(&members)).policy;
        let retrial = policy.retrial(&view, Some(original), &Key);
        retrial.map(|retrial| (retrial.totals.len(), retrial.counts.len()))
    };
    assert_eq!(retry(by_address), Ok((1, 0)));
    assert_eq!(retry(json!({ "by": ["person"] })), Ok((0, 1)));
    assert_eq!(retry(json!({ "by": ["parameter:to", "person"], "tools": ["y"] })), Ok((0, 0)));
    let needs_address = Err(Reconsidered::Redacted(vec!["to".into()]));
    assert_eq!(retry(json!({ "by": ["parameter:to", "person"] })), needs_address);
}

#[test]
fn an_amount_is_plain_digits_and_not_too_many() {
    assert_eq!(Amount::parse("-1.50").unwrap().to_string(), "-1.5");
    assert_eq!((Amount::parse("1e9"), Amount::parse(&"1".repeat(101))), (None, None));
}
