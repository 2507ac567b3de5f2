//! The registry of policies, and what a later version makes of an open decision.

use macp_policy::gate::{PolicySet, Published, authority_key};
use macp_types::{
    Timestamp,
    gate::{DecisionEvent, GateCode},
};
use serde_json::{Value, json};

use crate::{case::*, support::actor};

fn add(policies: &mut PolicySet, published: &Published) {
    policies.add(published, Some(actor("admin")), Timestamp(0), 1);
}

fn scope(tenant: &str, tool: &str) -> Value {
    json!({ "taskTypes": ["t"], "tenantRefs": [tenant], "toolRefs": [tool] })
}

#[test]
fn a_decision_is_kept_open_only_by_a_version_that_answers_it_alike() {
    let seated = |approvals| json!({ "rules": rules(&approvals) });
    let with_deputy = json!({ "deputies": { "lead": ["deputy"] } });
    let by_deputy = || Case::under(&with_deputy, PENDING).after("deputy", "approve");
    let two_roles = seated(json!([seats("lead", 1), seats("finance", 1)]));
    let repinned = json!({ "tools": { "x": { "definition": digest("b") } } });
    let cases = [
        (Case::new(PENDING), json!({}), true),
        (by_deputy(), with_deputy.clone(), true),
        (by_deputy(), json!({}), false),
        (Case::new(ALLOWED), json!({ "rules": always("deny") }), false),
        (Case::new(PENDING), seated(json!([seats("lead", 2)])), false),
        (Case::under(&two_roles, PENDING), json!({}), false),
        (call(&json!({}), numbered(PENDING), "a"), repinned, false),
    ];
    for (number, (mut case, changes, is_kept)) in cases.into_iter().enumerate() {
        case.publish(changes);
        case.record(case.reconsidered());
        assert_eq!(case.decision.is_recorded_as_superseded(), !is_kept, "{number}");
        assert_eq!(case.decision.kept_under().eq(["2"]), is_kept, "{number}");
    }
}

#[test]
fn a_redemption_is_judged_again_only_if_the_answer_could_have_changed() {
    let timed = json!({ "inputs": timed_inputs() });
    let observing = json!({ "inputs": timed_inputs(), "enforcement": "observe" });
    let overriding = *Case::under(&timed, DENIED).after("boss", "override").overriding.unwrap();
    for (case, is_rechecked) in [
        (Case::new(ALLOWED), false),
        (Case::new(ALLOWED).then(|case| case.publish(json!({}))), true),
        (Case::under(&timed, ALLOWED), true),
        (Case::under(&observing, ALLOWED), false),
        (overriding, false),
    ] {
        let event = case.rechecked().unwrap();
        assert_eq!(matches!(event, Some(DecisionEvent::Rechecked(_))), is_rechecked);
    }
    let mut case = Case::new(PENDING).after("lead", "approve");
    case.publish(json!({ "rules": rules(&json!([seats("lead", 2)])) }));
    assert_eq!(case.rechecked().unwrap_err().code, GateCode::ConditionsChanged);
}

#[test]
fn the_registry_keeps_scopes_apart_and_knows_what_is_no_longer_active() {
    let claiming = |id, version, scope, authority| {
        let changes = json!({ "policyId": id, "policyVersion": version, "scope": scope, "commitments": { "authorityScopes": [authority] } });
        Published::from(&publication(&changes))
    };
    let mut policies = PolicySet::default();
    for (id, version) in [("p", "1"), ("p", "2"), ("p", "3"), ("q", "1")] {
        add(&mut policies, &claiming(id, version, scope("n", id), id));
    }
    for (scope, authority, expected) in [
        (scope("m", "p"), "r", Ok(true)),
        (scope("n", "p"), "r", Err(GateCode::ScopeOverlap)),
        (scope("*", "p"), "r", Err(GateCode::ScopeOverlap)),
        (scope("m", "p"), "p", Err(GateCode::ScopeOverlap)),
    ] {
        let checked = policies.check_publication(&claiming("r", "1", scope, authority));
        assert_eq!(checked.map_err(|error| error.code), expected);
    }
    let inactive = policies.inactive().map(|known| known.summary.policy_version.as_str());
    assert!(inactive.eq(["1", "2"]) && policies.inactive_count() == 2);
    assert!(policies.latest().map(|known| known.summary.policy_version.as_str()).eq(["3", "1"]));
    assert!(policies.orphaned().is_empty());

    let active = policies.active_version("q").unwrap();
    assert!(active.uncompiled_bytes() > 100 && active.compiled().is_ok());
    assert_eq!(active.uncompiled_bytes(), 0);

    assert_eq!(policies.check_retirement("q"), Ok(true));
    policies.retire("q");
    assert_eq!(policies.check_retirement("q"), Ok(false));
    assert_eq!(policies.orphaned(), [authority_key("q")]);
    assert_eq!(policies.check_retirement("r").unwrap_err().code, GateCode::NotFound);
    assert_eq!(policies.check_release("r").unwrap_err().code, GateCode::NotFound);
}

#[test]
fn the_registry_is_full_at_a_number_of_policies_or_of_bytes() {
    const MIB: usize = 1024 * 1024;
    let sized = |id: usize, version: usize, bytes| Published {
        policy_id: id.to_string(),
        policy_version: version.to_string(),
        document: " ".repeat(bytes),
        ..Published::default()
    };
    let room = |limit, next: &dyn Fn(usize) -> Published| {
        let mut policies = PolicySet::default();
        let accepted = (0..limit).map(next).take_while(|published| {
            let fits = policies.check_publication(published).is_ok();
            add(&mut policies, published);
            fits
        });
        accepted.count()
    };
    assert_eq!(room(1100, &|id| sized(id, 1, 1)), 1000);
    assert_eq!(room(10, &|id| sized(id, 1, 8 * MIB)), 7);
    // Of a version that was replaced, only the summary stays.
    assert_eq!(room(10, &|version| sized(1, version, 8 * MIB)), 10);
    let verbose = |version| Published { meaning: " ".repeat(8 * MIB), ..sized(1, version, 1) };
    assert_eq!(room(10, &verbose), 7);
}
