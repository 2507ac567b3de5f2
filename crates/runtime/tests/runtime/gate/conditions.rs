//! Tallies and the clock, when a decision is made and again when it is redeemed.

use futures_util::future::join_all;
use macp_conformance::{
    assistant::{self, action, credit, policy_version},
    refunds::{self, approve, overrule, redeem},
    sample::LEAD,
};
use macp_policy::gate::{Format, verify};
use macp_types::{
    Timestamp,
    gate::{DecisionRequest, Status, evidence::Chain},
};
use serde_json::{Value, json};

use super::{Desk, who};

const DAY_MS: i64 = 86_400_000;

#[tokio::test]
async fn racing_redemptions_spend_exactly_the_budget() {
    let desk = Desk::assisting().await;
    let views = join_all((0..50).map(|_| desk.ask_for(credit(10)))).await;
    assert!(
        views.iter().all(|view| view.status == Status::Allowed && view.tallies["credited"] == "10")
    );
    let mut outcomes =
        join_all(views.iter().map(|view| desk.act(LEAD, view, redeem(credit(10), "k")))).await;
    outcomes.sort_unstable();
    assert_eq!(outcomes, [&["conditions-changed"; 40][..], &["redeemed"; 10]].concat());
    for view in &views {
        assert!(matches!(desk.verified(view).await.status, Status::Redeemed | Status::Cancelled));
    }

    // Asking again gives today's answer, and an approval holds however far over the budget it then is.
    let (one, other) = (desk.ask_for(credit("0.01")).await, desk.ask_for(credit(500)).await);
    assert_eq!((one.status, one.tallies["credited"].as_str()), (Status::Pending, "100.01"));
    for (view, amount) in [(other, json!(500)), (one, json!(0.01))] {
        desk.act("finance", &view, approve(&view)).await;
        assert_eq!(desk.act("executor", &view, redeem(credit(amount), "k")).await, "redeemed");
        desk.verified(&view).await;
    }
}

#[tokio::test]
async fn a_tally_counts_only_redemptions_in_its_window_and_sums_exactly() {
    let desk = Desk::assisting().await;
    let total = async || desk.ask_for(credit(0)).await.tallies["credited"].clone();
    let tiny = "0.0000000000000000000000000001";
    desk.ask_for(credit(50)).await;
    for amount in ["60", tiny, "40"] {
        desk.run(credit(amount)).await;
        desk.wait(1000);
    }
    assert_eq!(total().await, "60.0000000000000000000000000001");
    desk.wait(DAY_MS - 3001);
    assert_eq!(total().await, "60.0000000000000000000000000001");
    desk.wait(1);
    assert_eq!(total().await, tiny);
    desk.wait(DAY_MS);
    assert_eq!(total().await, "0");
}

#[tokio::test]
async fn a_tally_is_split_by_who_and_what_and_outlives_versions_that_leave_it_alone() {
    let desk = Desk::assisting().await;
    let publish = async |text: String| {
        let (view, _) =
            desk.0.engine.publish_gate_policy(&who("admin"), text, Format::Yaml).await.unwrap();
        view.warnings.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    };
    let total = async |caller, action| {
        let (view, _) = desk
            .0
            .engine
            .decide(&caller, DecisionRequest::new(uuid::Uuid::new_v4(), action))
            .await
            .unwrap();
        view.tallies.into_values().collect::<String>()
    };
    desk.run(credit(70)).await;
    let mut spelled_otherwise = (*who("owner")).clone();
    spelled_otherwise.actor.person = macp_types::AgentId::new("OWNER");
    assert_eq!(total(spelled_otherwise.into(), credit(1)).await, "71");
    assert_eq!(total(who("lead"), credit(1)).await, "1");
    assert_eq!(total(who(LEAD), assistant::mail("a@acme.example")).await, "");

    let wider = policy_version(2).replace("86400", "172800").replace("[acme]", "[acme, other]");
    assert_eq!(publish(wider).await, "");
    assert_eq!(total(who(LEAD), credit(1)).await, "71");
    let mut abroad = (*who(LEAD)).clone();
    abroad.grants.tenants = vec!["other".into()];
    assert_eq!(
        total(abroad.into(), macp_types::gate::Action { tenant_ref: "other".into(), ..credit(1) })
            .await,
        "1"
    );

    let by_holder = policy_version(3).replace("by: [person]", "by: ['parameter:account.holder']");
    assert!(
        publish(by_holder)
            .await
            .contains("`/inputs/credited` has another `sum` or `by` than before")
    );
    desk.run(credit(5)).await;
    assert_eq!(total(who("lead"), credit(1)).await, "6");
    let retyped = policy_version(5)
        .replace("by: [person]", "by: ['parameter:account.holder']")
        .replace("holder: { type: string", "holder: { type: json");
    assert!(publish(retyped).await.contains("whose type has changed"));
    assert!(
        publish(policy_version(4).replace("credited", "given"))
            .await
            .contains("no longer have the tally `credited`")
    );
}

#[tokio::test]
async fn redeeming_reads_the_clock_again_and_an_override_counts_but_is_not_judged() {
    let desk = Desk::assisting().await;
    let restart = || action("ops.restart", &json!({}));
    desk.0.clock.set(Timestamp::parse("2031-01-10T05:59:00Z").unwrap());
    let (early, late) = (desk.ask_for(restart()).await, desk.ask_for(restart()).await);
    desk.wait(59_999);
    assert_eq!(desk.act(LEAD, &early, redeem(restart(), "k")).await, "redeemed");
    desk.wait(1);
    assert_eq!(desk.act(LEAD, &late, redeem(restart(), "k")).await, "conditions-changed");
    assert!(
        desk.verified(&late)
            .await
            .cancellation
            .unwrap()
            .reason
            .contains("would now abstain (no-matching-rule)")
    );

    let overridable = "overridePolicy: {allowed: true, authorityRefs: ['role:controller'], requiresReason: true}\n";
    desk.publish(&(policy_version(2) + overridable)).await;
    let view = desk.ask_for(credit(300)).await;
    desk.act("finance", &view, refunds::reject(&view)).await;
    let until = desk.0.engine.now().plus(1000);
    let new = desk
        .0
        .engine
        .act(&who("controller"), &view.record.decision_id, overrule(until))
        .await
        .unwrap();
    assert_eq!(desk.act(LEAD, &new, redeem(credit(300), "k")).await, "redeemed");
    desk.verified(&new).await;
    assert_eq!(desk.ask_for(credit(1)).await.tallies["credited"], "301");
}

#[tokio::test]
async fn evidence_that_skips_or_bends_the_recheck_does_not_verify() {
    let desk = Desk::assisting().await;
    let view = desk.run(credit(10)).await;
    let honest = desk.0.engine.evidence(&who(LEAD), &view.record.decision_id).await.unwrap();
    let rechecked = &honest.decisions[0].events[2]["event"];
    let mut over = rechecked.clone();
    (over["tallies"]["credited"], over["inputs"]["credited"]) = ("101".into(), "large".into());
    for (pointer, value, fault) in [
        ("/1/event/tallies/credited", json!("9"), "has inputs that do not follow"),
        ("/1/event/tallies/credited", json!("101"), "has inputs that do not follow"),
        ("/0/event/record/inputs/shift", json!("night"), "has inputs that do not follow"),
        (
            "/1/event",
            json!({ "type": "addendum", "tallies": { "credited": "10" }, "deputies": { "finance": ["x"] } }),
            "do not follow from its policy",
        ),
        ("/2/event/tallies/credited", json!("101"), "has inputs that do not follow"),
        ("/2/event", over, "should have been refused"),
        (
            "/2/event",
            json!({ "type": "refused", "attempt": "redeem", "code": "halted" }),
            "was not judged again",
        ),
    ] {
        let (mut forged, mut events) = (honest.clone(), json!(honest.decisions[0].events));
        *events.pointer_mut(pointer).unwrap() = value;
        forged.decisions[0] = Chain::new(&view.record.decision_id);
        for event in events.as_array().unwrap().iter().filter_map(Value::as_object) {
            forged.decisions[0].push(event.clone());
        }
        let problems = verify(&forged).unwrap_err().to_string();
        assert!(problems.contains(fault), "{pointer}: {problems}");
    }
}

#[tokio::test]
async fn an_abstention_says_which_input_is_unavailable_and_why() {
    let desk = Desk::open().await;
    let (view, _) = desk.0.engine.decide(&who("bystander"), refunds::request(1)).await.unwrap();
    desk.publish(&refunds::policy_version(2)).await;
    for view in [desk.read(&view.record.decision_id).await, view] {
        assert_eq!(view.record.reason_codes, ["input-unavailable"]);
        let causes: Vec<_> = view.unavailable_inputs.values().collect();
        assert!(
            causes.len() == 1
                && causes[0].starts_with("the requester holds none of the roles support"),
            "{causes:?}"
        );
    }
}
