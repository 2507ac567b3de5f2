//! Halts.

use macp_conformance::{
    assistant::{credit, mail},
    refunds::{self, approve, overrule, redeem},
    sample::LEAD,
};
use macp_runtime::engine::DecisionQuery;
use macp_types::gate::{Contract, DecisionRequest, GateError, HaltRequest, Remark, Status};
use serde_json::{Value, json};

use super::{Desk, gated_server, who};
use crate::{console::Browser, support::web};

impl Desk {
    /// The halt's id, or the code of the refusal.
    pub(crate) async fn halt(&self, sender: &str, mut request: Value) -> String {
        request["reason"] = "an incident".into();
        let placed =
            async { self.0.engine.halt(&who(sender), &HaltRequest::from_json(&request)?).await };
        placed
            .await
            .map_or_else(|error: GateError| error.code.to_string(), |(halt, _)| halt.halt_id)
    }

    pub(crate) async fn lift(&self, sender: &str, id: &str) -> &'static str {
        let lifted = self.0.engine.lift_halt(&who(sender), id, &Remark::default()).await;
        lifted.map_or_else(|error| error.code.as_str(), |_| "lifted")
    }
}

#[tokio::test]
async fn a_halt_stops_what_fits_all_that_it_names() {
    let desk = Desk::assisting().await;
    for (target, stops) in [
        (json!({}), true),
        (json!({ "tenantRef": "acme", "toolRef": "shop.credit" }), true),
        (json!({ "person": "Owner" }), true),
        (json!({ "sender": LEAD.to_uppercase() }), true),
        (json!({ "tenantRef": "acme", "toolRef": "mail.send" }), false),
        (json!({ "tenantRef": "other" }), false),
        (json!({ "person": "owner", "sender": "lead" }), false),
    ] {
        let request = DecisionRequest::new(uuid::Uuid::new_v4(), credit(1));
        let (open, _) = desk.0.engine.decide(&who(LEAD), request.clone()).await.unwrap();
        let id = desk.halt("admin", target.clone()).await;
        let restarted = Desk(desk.0.restarted().await.unwrap());
        for request in [DecisionRequest::new(uuid::Uuid::new_v4(), credit(1)), request] {
            let refusal = restarted.0.engine.decide(&who(LEAD), request).await.err();
            assert_eq!(
                refusal.map(|error| error.code.as_str()),
                stops.then_some("halted"),
                "{target}"
            );
        }
        assert_eq!(
            restarted.act("executor", &open, redeem(credit(1), "k")).await,
            if stops { "halted" } else { "redeemed" }
        );
        assert_eq!(desk.lift("admin", &id).await, "lifted");
        assert_eq!(desk.act("executor", &open, redeem(credit(1), "k")).await, "redeemed");
        desk.verified(&open).await;
    }
    let open = desk.ask_for(credit(1)).await;
    desk.halt("admin", json!({ "sender": "executor" })).await;
    assert_eq!(desk.act("executor", &open, redeem(credit(1), "k")).await, "halted");
}

#[tokio::test]
async fn only_a_manager_lifts_and_nothing_overrides_or_observes_its_way_past() {
    let desk = Desk::assisting().await;
    let (denied, pending) = (desk.ask(99_999).await, desk.ask(180).await);
    desk.publish(&(macp_conformance::assistant::policy_version(2) + "enforcement: observe\n"))
        .await;
    for (sender, target, outcome) in [
        ("lead", json!({ "tenantRef": "acme" }), "forbidden"),
        ("guard", json!({ "toolRef": "shop.credit" }), "forbidden"),
        ("guard", json!({ "tenantRef": "other" }), "forbidden"),
        ("admin", json!({ "toolRef": "shop.*" }), "contract-validation-failed"),
        ("admin", json!({ "tenant": "acme" }), "contract-validation-failed"),
        ("guard", json!({ "tenantRef": "acme" }), "halt:1"),
        ("guard", json!({ "tenantRef": "acme" }), "halt:1"),
    ] {
        assert_eq!(desk.halt(sender, target).await, outcome);
    }
    assert_eq!(
        desk.act("controller", &denied, overrule(desk.0.engine.now().plus(9))).await,
        "halted"
    );
    assert_eq!(desk.act("lead", &pending, approve(&pending)).await, "approved");
    let observed = desk.0.engine.decide(&who(LEAD), DecisionRequest::new("k", credit(1))).await;
    assert_eq!(
        observed.unwrap_err().to_string(),
        "halted: halt:1 stops this action until it is lifted: `an incident`"
    );
    for (reader, count) in [("bystander", 1), ("foreigner", 0)] {
        assert_eq!(desk.0.engine.halts(&who(reader)).await.unwrap().halts.len(), count);
    }
    for (sender, id, outcome) in [
        ("guard", "halt:1", "forbidden"),
        ("admin", "halt:2", "not-found"),
        ("admin", "halt:1", "lifted"),
        ("admin", "halt:1", "lifted"),
    ] {
        assert_eq!(desk.lift(sender, id).await, outcome);
    }
    assert_eq!(desk.act(LEAD, &pending, redeem(refunds::refund(180), "k")).await, "redeemed");
}

#[tokio::test]
async fn a_halt_can_cancel_the_open_decisions_that_it_stops() {
    let desk = Desk::assisting().await;
    for _ in 0..150 {
        desk.ask_for(mail("a@acme.example")).await;
        desk.ask_for(mail("a@example.com")).await;
    }
    let spared = desk.ask_for(credit(1)).await;
    let id = desk
        .halt("guard", json!({ "tenantRef": "acme", "toolRef": "mail.send", "cancelOpen": true }))
        .await;
    desk.lift("admin", &id).await;
    let mut query = DecisionQuery::default();
    query.page_size = std::num::NonZeroU32::new(1000);
    let views = desk.0.engine.decisions(&who("observer"), &query).await.unwrap().decisions;
    let (open, cancelled): (Vec<_>, Vec<_>) =
        views.into_iter().partition(|view| view.status != Status::Cancelled);
    assert_eq!((open, cancelled.len()), (vec![spared], 300));
    assert_eq!(
        desk.verified(&cancelled[0]).await.cancellation.unwrap().reason,
        "halt:1 cancelled it: an incident"
    );
}

#[tokio::test]
async fn the_console_places_and_lifts_a_halt() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[]).await;
    let mut guard = Browser::signed_in(&server.http_url(), "guard").await;
    guard
        .submit("/halts", &[("reason", "<b>wild")])
        .await
        .says("must name one of its own tenants")
        .says("&#60;b&#62;wild");
    assert_eq!(
        guard
            .submit("/halts", &[("reason", "wild"), ("tenantRef", "acme"), ("sender", LEAD)])
            .await
            .status,
        303
    );
    guard
        .get("/halts")
        .await
        .says(&format!("all actions by {LEAD} in acme"))
        .lacks("Lift the halt");
    let refused = web()
        .post(format!("{}/gate/v1/decisions", server.http_url()))
        .bearer_auth(LEAD)
        .header("content-type", "application/json")
        .body(json!(refunds::request(1)).to_string());
    assert_eq!(refused.send().await.unwrap().status(), 409);
    let mut admin = Browser::signed_in(&server.http_url(), "admin").await;
    assert_eq!(admin.submit("/halts", &[("lift", "halt:1")]).await.status, 303);
    admin.get("/halts").await.says("No halt holds");
    gate.with_token(LEAD).decide(&refunds::request(1)).await.unwrap();
}
