//! Histories that a server could sign, and that its rules forbid. Each breaks just one rule.

use macp_policy::gate::{Verifier, verify};
use macp_types::{
    Timestamp,
    gate::{
        ActionOutcome, DecisionEvent, Reassessment,
        evidence::{Bundle, Chain, policy_digest},
    },
};
use serde_json::{Value, json};

use crate::{
    bundles::{assert_found, bend, bent, bundle, chain},
    case::*,
    support::action,
};

fn with(case: Case, event: DecisionEvent) -> Case {
    case.then(|case| case.record_by(Some("requester"), event))
}

#[test]
fn a_decision_must_be_its_policys_answer() {
    let allowed = || Case::new(ALLOWED);
    let justified = || {
        let asking = Asking { justification: Some("because"), ..Asking::default() };
        Case::asked(&json!({}), numbered(ALLOWED), asking)
    };
    let changed = || call(&pinned(), numbered(ALLOWED), "b");
    let unchecked = json!({ "enforcement": "observe" });
    let invalid = || Case::asked(&unchecked, action(r#"{"n": "a"}"#).unwrap(), Asking::default());
    let elsewhere = action(r#"{"n": 1}"#).map(|mut action| {
        action.tool_ref = "y".into();
        Case::asked(&json!({}), action, Asking::default())
    });
    for (case, fault) in [
        (bent(allowed(), 0, "/fingerprint", json!("x")), "has an `actionDigest`"),
        (bent(allowed(), 0, "/record/reasonCodes", json!(["x"])), "not the policy's answer"),
        (bent(allowed(), 0, "/readerRoles", json!([])), "has readers or an addendum"),
        (bent(justified(), 1, "/forgetUtc", json!("2999-01-01T00:00:00Z")), "or an addendum"),
        (elsewhere.unwrap(), "outside its policy's scope"),
        (bent(allowed(), 0, "/action/parameters/n", json!(3)), "has inputs that do not follow"),
        (bent(allowed(), 0, "/action/parameters/m", json!(1)), "has inputs that do not follow"),
        (bent(changed(), 0, "/action/parameters/n", json!(1)), "has inputs that do not follow"),
        (bent(invalid(), 0, "/record/inputs/n", json!(1)), "has inputs that do not follow"),
    ] {
        assert_found(&bundle(&case), fault);
    }
}

#[test]
fn each_event_must_have_been_possible_after_those_before_it() {
    use DecisionEvent::*;
    let (allowed, pending, denied) =
        (|| Case::new(ALLOWED), || Case::new(PENDING), || Case::new(DENIED));
    let reminding = || Case::under(&json!({ "remindAfterSeconds": 10 }), PENDING);
    let running = || call(&pinned(), numbered(ALLOWED), "a").after("requester", "redeem");
    let reviewed = || denied().after("requester", "review");
    let forgotten = || Forgotten { reason: "asked".into() };
    let outcome = || Outcome { outcome: ActionOutcome::Failed, detail: String::new() };
    let claimed = in_session(ALLOWED).then(|case| {
        case.record(Redeemed { attempt: None });
        case.record_by(Some("executor"), Claimed { attempt: "k".into() });
    });
    let honest = [
        with(reminding().at(10_000), Reminded),
        with(running(), Continued { round: 1 }),
        with(reviewed().at(300_000), ReviewOverdue),
        with(denied(), forgotten()),
        claimed.clone(),
    ];
    for case in &honest {
        verify(&bundle(case)).unwrap();
    }
    let [_, _, overdue, once_forgotten, _] = honest;
    let again = || Overridden { by_decision_id: "e".into() };
    for (case, fault) in [
        (with(reminding(), Reminded), "`/decisions/0/events/2` is a reminder that was not due"),
        (with(pending(), Expired), "an expiry that was not due"),
        (with(pending(), Redeemed { attempt: None }), "was not permitted"),
        (with(running(), Continued { round: 2 }), "was not permitted"),
        (with(pending(), forgotten()), "forgets a decision that was open"),
        (with(once_forgotten, forgotten()), "forgotten already"),
        (with(allowed(), outcome()), "is the outcome of"),
        (with(claimed, outcome()), "is the outcome of"),
        (with(reviewed(), ReviewOverdue), "no late review"),
        (with(overdue, ReviewOverdue), "no late review"),
        (with(with(denied(), again()), again()), "is a second override"),
        (with(reviewed(), Addendum(Box::default())), "is out of place"),
        (with(pending().at(-1), Superseded), "is earlier than"),
    ] {
        assert_found(&bundle(&case), fault);
    }
}

#[test]
fn a_decision_is_kept_and_judged_again_only_as_its_versions_say() {
    let seen = |case: &Case| {
        let inputs = case.decision.terms().record.inputs.clone();
        Box::new(Reassessment::new("2".into(), case.active().1, inputs))
    };
    let kept_under = |case: Case, changes| {
        let case = case.then(|case| case.publish(changes));
        with(case.clone(), DecisionEvent::Kept(seen(&case)))
    };
    let kept = || kept_under(Case::new(ALLOWED), json!({}));
    let denying = Case::new(ALLOWED).then(|case| case.publish(json!({ "rules": always("deny") })));
    let elsewhere =
        json!({ "scope": { "taskTypes": ["t"], "tenantRefs": ["n"], "toolRefs": ["y"] } });
    let superseded = with(Case::new(ALLOWED), DecisionEvent::Superseded);
    let timed = || Case::under(&json!({ "inputs": timed_inputs() }), ALLOWED);
    let rechecked = || timed().then(|case| case.record(case.rechecked().unwrap().unwrap()));
    verify(&bundle(&rechecked().after("requester", "redeem"))).unwrap();
    for (case, fault) in [
        (bent(kept(), 1, "/policyVersion", json!("3")), "is not the decision's"),
        (kept_under(Case::new(ALLOWED), elsewhere), "is not the decision's"),
        (bent(kept(), 1, "/inputs/n", json!(2)), "do not follow from the decision's action"),
        (bent(kept(), 1, "/deputies", json!({ "boss": ["x"] })), "does not answer alike"),
        (kept_under(Case::new(DENIED), json!({})), "does not answer alike"),
        (kept_under(superseded, json!({})), "does not answer alike"),
        (kept_under(Case::new(ALLOWED), json!({ "rules": always("deny") })), "answer alike"),
        (with(denying.clone(), DecisionEvent::Rechecked(seen(&denying))), "have been refused"),
        (timed().after("requester", "redeem"), "was not judged again"),
        (rechecked().at(1).after("requester", "redeem"), "was not judged again"),
    ] {
        assert_found(&bundle(&case), fault);
    }
}

#[test]
fn an_override_must_be_the_one_that_its_original_allows() {
    let changes = json!({ "deputies": { "boss": ["deputy"] } });
    let honest = Case::under(&changes, DENIED).after("boss", "override");
    assert_found(
        &bundle(&bent(honest.clone(), 2, "/byDecisionId", json!("e"))),
        "not the override",
    );
    for (index, pointer, value, fault) in [
        (0, "/overrides/reason", json!(" "), "without a reason or evidence"),
        (0, "/overrides/evidenceRefs", json!([]), "without a reason or evidence"),
        (0, "/action/resource", json!("another"), "is not the override"),
        (1, "/deputies/boss", json!(["another"]), "is not the override"),
    ] {
        let mut case = honest.clone();
        bend(&mut case.overriding.as_mut().unwrap().entries[index], pointer, value);
        assert_found(&bundle(&case), fault);
    }
}

#[test]
fn a_bundle_is_about_what_it_holds_and_its_session_ends_as_its_decision_says() {
    let accepted = with(in_session(ALLOWED), DecisionEvent::Redeemed { attempt: None });
    let ending = |case: &Case, about: &str, event: Value| {
        let mut session = Chain::new("s");
        session.push([("event".to_owned(), event)].into_iter().collect());
        Bundle { about: about.into(), session: Some(session), ..bundle(case) }
    };
    let commitment = |action| json!({ "commitment": { "action": action }, "decisionId": "d" });
    verify(&ending(&accepted, "s", commitment("go"))).unwrap();
    assert_found(&ending(&accepted, "t", commitment("go")), "names nothing");
    assert_found(&Bundle { about: "e".into(), ..bundle(&accepted) }, "names nothing");
    assert_found(&ending(&accepted, "s", commitment("stop")), "does not end in");
    assert_found(&ending(&accepted, "s", json!({})), "does not end in");
    assert_found(&ending(&in_session(PENDING), "s", commitment("go")), "does not end in");

    let mut renamed = bundle(&accepted);
    renamed.decisions[0].id = "e".into();
    assert_found(&renamed, "does not carry the fields");

    let mut verifier = Verifier::default();
    let digest = policy_digest(&accepted.documents[0]);
    assert!(!verifier.has_policy(&digest));
    verifier.add_policies(&accepted.documents).unwrap();
    assert!(verifier.has_policy(&digest));
}

#[test]
fn each_event_carries_the_fields_that_its_policy_requires() {
    let fields = ["actionDigest", "approverRef", "decisionUtc", "requesterRef", "status"];
    let changes = json!({ "evidence": { "recordDecision": true, "requiredFields": fields } });
    let case = Case::under(&changes, PENDING).at(5).after("lead", "approve");
    let (last, terms) = (chain(&case.entries).events.pop().unwrap(), case.decision.terms());
    assert_eq!(terms.record.issued_utc.0, Timestamp(0));
    assert_eq!(
        json!(fields.map(|name| &last[name])),
        json!([terms.action_digest, "lead", terms.record.issued_utc, "requester", "approved"])
    );
}
