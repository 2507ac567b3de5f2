//! Who counts as whom, who answers for an override, and what the evidence keeps.

use std::sync::Arc;

use macp_conformance::{refunds::*, sample::LEAD};
use macp_policy::gate::{Command, verify};
use macp_runtime::auth::Identity;
use macp_types::gate::{
    Finding, Remark, Status, Terms, View,
    evidence::{Bundle, Chain},
};
use serde_json::{Value, json};

use super::{Desk, who};

fn holder(sender: &str, acts_for: &str, roles: &[&str]) -> Arc<Identity> {
    let grants = json!({ "roles": roles, "tenants": ["acme"], "acts_for": acts_for });
    Identity::new(sender, serde_json::from_value(grants).unwrap()).unwrap()
}

async fn act(desk: &Desk, caller: &Arc<Identity>, view: &View, command: Command) -> &'static str {
    let outcome = desk.0.engine.act(caller, &view.record.decision_id, command).await;
    outcome.map_or_else(|error| error.code.as_str(), |view| view.status.as_str())
}

async fn bundle(desk: &Desk, view: &View) -> Bundle {
    desk.0.engine.evidence(&who("observer"), &view.record.decision_id).await.unwrap()
}

/// The verifier's verdict on a bundle whose last decision a dishonest server has changed.
fn verdict(honest: &Bundle, change: impl FnOnce(&mut Value)) -> Result<(), String> {
    let mut forged = honest.clone();
    let last = forged.decisions.last_mut().unwrap();
    let mut events = json!(last.events);
    change(&mut events);
    let terms: Terms = serde_json::from_value(events[0]["event"].clone()).unwrap();
    events[0]["event"]["actionDigest"] = terms.digest().into();
    *last = Chain::new(&last.id);
    for event in events.as_array().unwrap() {
        last.push(event.as_object().unwrap().clone());
    }
    verify(&forged).map(drop).map_err(|problems| problems.to_string())
}

#[tokio::test]
async fn names_that_differ_only_in_case_or_form_are_one_person() {
    let desk = Desk::open().await;
    for (one, same, other) in [
        ("Ana@acme.example", "ana@ACME.example", "anna@acme.example"),
        ("Jos\u{e9}", "JOSE\u{301}", "Jose"),
        ("stra\u{df}e", "STRA\u{1e9e}E", "strase"),
        ("kim", "\u{212a}\u{ff49}m", "kin"),
    ] {
        let ask = async |agent| desk.0.engine.decide(&agent, request(5000)).await.unwrap().0;
        let approver = |name, role| holder(name, name, &[role]);
        let own = ask(holder("agent", one, &["support"])).await;
        assert_eq!(
            act(&desk, &approver(same, "finance"), &own, approve(&own)).await,
            "separation-of-duties"
        );
        // Being the same person bars, and grants nothing.
        let cancel = Command::Cancel(Remark::default());
        assert_eq!(act(&desk, &approver(same, "none"), &own, cancel).await, "not-found");

        let view = ask(who(LEAD)).await;
        assert_eq!(
            act(&desk, &approver(one, "support-lead"), &view, approve(&view)).await,
            "pending"
        );
        assert_eq!(act(&desk, &approver(same, "finance"), &view, approve(&view)).await, "pending");
        assert_eq!(
            act(&desk, &approver(other, "finance"), &view, approve(&view)).await,
            "approved"
        );
    }
    let denied = desk.ask(20_001).await;
    let publisher = holder("ADMIN", "ADMIN", &["controller"]);
    let until = desk.0.engine.now().plus(9);
    assert_eq!(act(&desk, &publisher, &denied, overrule(until)).await, "separation-of-duties");
}

#[tokio::test]
async fn evidence_verifies_by_the_rule_that_its_decision_records() {
    let desk = Desk::open().await;
    let view = desk.ask(180).await;
    desk.act("lead", &view, approve(&view)).await;
    let honest = bundle(&desk, &view).await;
    let by_the_requester = |events: &mut Value| {
        events[1]["by"] = json!({ "sender": "Owner", "person": "Owner" });
        events[1]["approverRef"] = "Owner".into();
    };
    assert!(verdict(&honest, by_the_requester).unwrap_err().contains("had a hand"));
    let as_first_released = |events: &mut Value| {
        by_the_requester(events);
        let fingerprint = &mut events[0]["event"]["fingerprint"];
        *fingerprint = fingerprint.as_str().unwrap().strip_prefix("v2:").unwrap().into();
    };
    assert_eq!(verdict(&honest, as_first_released), Ok(()));
}

#[tokio::test]
async fn an_override_is_reviewed_by_a_third_person_and_its_maker_can_cancel_it() {
    let desk = Desk::open().await;
    let denied = desk.ask(20_001).await;
    let (id, until) = (&denied.record.decision_id, desk.0.engine.now().plus(9));
    let view = desk.0.engine.act(&who("controller"), id, overrule(until)).await.unwrap();
    let close = || Command::CloseReview(Finding { finding: "fine".into() });
    for person in ["owner", "OWNER", "Controller"] {
        let reviewer = holder(person, person, &["auditor"]);
        assert_eq!(act(&desk, &reviewer, &view, close()).await, "separation-of-duties");
    }
    assert_eq!(desk.act("auditor", &view, close()).await, "allowed");
    let by_the_requester = |events: &mut Value| events[2]["by"]["person"] = "owner".into();
    assert!(
        verdict(&bundle(&desk, &view).await, by_the_requester).unwrap_err().contains("had a hand")
    );

    let cancel = || Command::Cancel(Remark::default());
    assert_eq!(desk.act("auditor", &view, cancel()).await, "forbidden");
    assert_eq!(desk.act("controller", &view, cancel()).await, "cancelled");
    assert_eq!(verify(&bundle(&desk, &view).await).unwrap()[1].status, Status::Cancelled);
}

#[tokio::test]
async fn a_hashed_number_with_bands_does_not_switch_off_the_check_of_inputs() {
    let desk = Desk::open().await;
    let policy = policy_version(2)
        .replace("parameters:\n", "parameters:\n  score: { type: integer, optional: true, redact: hash, rule: hash-bank-details }\n")
        .replace("inputs:\n", "inputs:\n  risk: { from: parameter, parameter: score, bands: [{ name: low, upTo: 5 }, { name: high }] }\n");
    desk.publish(&policy).await;
    let mut request = request(1);
    request.action.parameters.insert("score".into(), 7.into());
    let view = desk.0.engine.decide(&who(LEAD), request).await.unwrap().0;
    let honest = bundle(&desk, &view).await;
    assert_eq!(verdict(&honest, |_| ()), Ok(()));
    for (pointer, value) in [
        ("/0/event/action/parameters/amount", json!(99_999)),
        ("/0/event/action/parameters/currency", json!("USD")),
        ("/0/event/record/inputs/risk", json!("unheard-of")),
        ("/0/event/requesterRoles", json!([])),
    ] {
        let fault = verdict(&honest, |events| *events.pointer_mut(pointer).unwrap() = value);
        assert!(fault.unwrap_err().contains("inputs that do not follow"), "{pointer}");
    }
}

#[tokio::test]
async fn nobody_can_use_up_the_room_for_other_peoples_refusals() {
    let desk = Desk::open().await;
    let view = desk.ask(180).await;
    for number in 0..400 {
        let name = format!("reader-{}", number % 200);
        assert_eq!(
            act(&desk, &holder(&name, &name, &["auditor"]), &view, approve(&view)).await,
            "forbidden"
        );
    }
    for _ in 0..100 {
        desk.act("executor", &view, redeem(refund(180), "early")).await;
    }
    assert_eq!(desk.act("owner", &view, approve(&view)).await, "separation-of-duties");
    let events = bundle(&desk, &view).await.decisions.remove(0).events;
    let count = |code: &str| events.iter().filter(|event| event["event"]["code"] == code).count();
    assert_eq!(["forbidden", "not-permitted", "separation-of-duties"].map(count), [128, 32, 1]);
}
