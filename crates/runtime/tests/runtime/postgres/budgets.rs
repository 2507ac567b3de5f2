//! Tallies, halts and temporary values across two nodes.

use std::time::Duration;

use futures_util::future::join_all;
use macp_conformance::{
    assistant::{POLICY, credit, mail},
    refunds::{SECRET, redeem},
    sample::LEAD,
};
use macp_policy::gate::Format;
use macp_runtime::client::ClientError;
use macp_types::gate::{DecisionRequest, GateError, HaltRequest, Remark, View};

use super::Cluster;

fn word(answer: Result<View, ClientError<GateError>>) -> &'static str {
    match answer {
        Ok(view) => view.status.as_str(),
        Err(ClientError::Refused(error)) => error.code.as_str(),
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test]
async fn fifty_racing_redemptions_of_ten_spend_exactly_a_hundred() {
    let cluster = Cluster::new();
    let nodes = cluster.gated(&[]).await;
    nodes[0].gate.with_token("admin").publish(POLICY, Format::Yaml).await.unwrap();
    let on = |number: usize| nodes[number % 2].gate.with_token(LEAD);
    let ask = async |number: usize| {
        on(number).decide(&DecisionRequest::new(number.to_string(), credit(10))).await.unwrap()
    };
    let views = join_all((0..50).map(ask)).await;
    let redemptions = views.iter().enumerate().map(async |(number, view)| {
        word(on(number).act(&view.record.decision_id, &redeem(credit(10), "k")).await)
    });
    let mut outcomes = join_all(redemptions).await;
    outcomes.sort_unstable();
    assert_eq!(outcomes, [&["conditions-changed"; 40][..], &["redeemed"; 10]].concat());
    assert_eq!(ask(50).await.tallies["credited"], "110");
}

#[tokio::test]
async fn a_halt_and_a_temporary_value_hold_on_the_other_node_at_once() {
    let cluster = Cluster::new();
    let nodes = cluster.gated(&[]).await;
    let (admin, requester) = (nodes[0].gate.with_token("admin"), nodes[1].gate.with_token(LEAD));
    admin.publish(POLICY, Format::Yaml).await.unwrap();
    let (action, request) =
        (mail("a@acme.example"), DecisionRequest::new("k", mail("a@acme.example")));
    // Each but the first is refused by the store, and must leave the first one's values alone.
    let views = join_all((0..8).map(|_| requester.decide(&request))).await;
    let id = &views[0].as_ref().unwrap().record.decision_id;
    assert_eq!(
        nodes[0].gate.with_token(LEAD).decision(id, Duration::ZERO).await.unwrap().action,
        action
    );
    for _ in 0..10 {
        let halt = admin.halt(&HaltRequest::new("an incident")).await.unwrap();
        assert_eq!(word(requester.act(id, &redeem(action.clone(), "k")).await), "halted");
        admin.lift_halt(&halt.halt_id, &Remark::default()).await.unwrap();
        assert_eq!(word(requester.decide(&request).await), "allowed");
    }
    admin.forget(id, &Remark::default()).await.unwrap();
    let view = requester.decision(id, Duration::ZERO).await.unwrap();
    assert!(!serde_json::to_string(&view).unwrap().contains(SECRET));
    assert!(
        cluster.sql().await.query("SELECT FROM macp.attachments", &[]).await.unwrap().is_empty()
    );
}
