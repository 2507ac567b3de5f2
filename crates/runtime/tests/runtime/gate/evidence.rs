use macp_conformance::{
    Remote, Target,
    refunds::*,
    sample::{DecisionSession, LEAD},
};
use macp_policy::gate::verify;
use macp_types::{
    gate::evidence::{Bundle, Chain},
    wire::GetDecisionReceiptRequest,
};
use serde_json::{Value, json};

use super::{Desk, gated_server, who};
use crate::support::{macp, web};

/// The evidence of an override of a rejection that came after an approval.
async fn overridden(desk: &Desk) -> Bundle {
    let view = desk.ask(5000).await;
    desk.act("lead", &view, approve(&view)).await;
    desk.act("finance", &view, reject(&view)).await;
    let new = desk
        .0
        .engine
        .act(&who("controller"), &view.record.decision_id, overrule(desk.0.engine.now().plus(9)))
        .await
        .unwrap();
    desk.act(LEAD, &new, redeem(refund(5000), "k")).await;
    desk.0.engine.evidence(&who("auditor"), &new.record.decision_id).await.unwrap()
}

#[tokio::test]
async fn changing_any_byte_of_a_bundle_is_found() {
    let desk = Desk::open().await;
    let view = desk.ask(1).await;
    let text = json!(desk.0.engine.evidence(&who(LEAD), &view.record.decision_id).await.unwrap())
        .to_string();
    let keys = desk.0.engine.keys().public();
    verify(&Bundle::open(&text, keys).unwrap()).unwrap();
    for index in 0..text.len() {
        let mut bytes = text.clone().into_bytes();
        bytes[index] ^= 1;
        assert!(
            Bundle::open(&String::from_utf8(bytes).unwrap(), keys).is_err(),
            "byte {index} of {text}"
        );
    }
}

#[tokio::test]
async fn a_server_that_signs_what_its_policy_forbids_is_found_out() {
    let desk = Desk::open().await;
    let honest = overridden(&desk).await;
    assert_eq!(verify(&honest).unwrap().len(), 2);
    for (pointer, value, fault) in [
        (
            "/0/events/0/event/record/decision",
            json!("allow"),
            "`/decisions/0/events/0` has a record that is not the policy's answer",
        ),
        (
            "/0/events/0/event/action/parameters/amount",
            json!(99_999),
            "`/decisions/0/events/0` has inputs that do not follow",
        ),
        (
            "/0/events/0/event/requester/person",
            json!("x"),
            "`/decisions/0/events/0` has an `actionDigest`",
        ),
        (
            "/0/events/1/event/complete",
            json!(true),
            "`/decisions/0/events/1` does not fill the seats",
        ),
        (
            "/0/events/1/event/roles",
            json!(["auditor"]),
            "`/decisions/0/events/1` should have been refused",
        ),
        (
            "/0/events/1/by/person",
            json!("owner"),
            "`/decisions/0/events/1` should have been refused",
        ),
        (
            "/0/events/2/event",
            json!({ "type": "redeemed", "attempt": null }),
            "`/decisions/0/events/2` was not permitted",
        ),
        ("/0/events/2/approverRef", json!("x"), "`/decisions/0` does not carry the fields"),
        (
            "/1/events/0/event/overrides/person",
            json!("admin"),
            "`/decisions/1/events/0` should have been refused",
        ),
        (
            "/1/events/0/event/action/resource",
            json!("x"),
            "`/decisions/1/events/0` is not the override",
        ),
        (
            "/1/events/2/utc",
            json!("2999-01-01T00:00:00Z"),
            "`/decisions/1/events/2` was not permitted",
        ),
    ] {
        let mut chains = json!(honest.decisions);
        *chains.pointer_mut(pointer).unwrap() = value;
        let rechain = |forged: Chain| {
            let mut chain = Chain::new(forged.id);
            forged.events.into_iter().for_each(|event| chain.push(event));
            chain
        };
        let decisions = serde_json::from_value::<Vec<Chain>>(chains)
            .unwrap()
            .into_iter()
            .map(rechain)
            .collect();
        let mut forged = Bundle { decisions, ..honest.clone() };
        forged.sign(desk.0.engine.keys().signer());
        let problems = verify(
            &Bundle::open(&json!(forged).to_string(), desk.0.engine.keys().public()).unwrap(),
        )
        .unwrap_err();
        assert!(problems.to_string().starts_with(fault), "{pointer}: {problems}");
    }
}

#[tokio::test]
async fn macp_verify_says_where_a_bundle_a_receipt_or_the_store_was_changed() {
    let folder = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(&folder.path().join("data"), &[]).await;
    let view = gate.with_token(LEAD).decide(&request(180)).await.unwrap();
    let id = &view.record.decision_id;
    gate.with_token("lead").act(id, &approve(&view)).await.unwrap();
    let (remote, session) =
        (Remote::connect(&server.grpc_url()).await.unwrap(), DecisionSession::random());
    for envelope in session.whole() {
        assert!(remote.send(&envelope.sender.clone(), envelope).await.unwrap().ok);
    }
    let receipt = remote
        .call(LEAD, GetDecisionReceiptRequest { session_id: session.id.clone() })
        .await
        .unwrap()
        .receipt_json;
    let keys = web()
        .get(format!("{}/gate/v1/keys", server.http_url()))
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    std::fs::write(folder.path().join("keys"), keys).unwrap();
    let pretty = |value: Value| format!("{value:#}");
    let (bundle, whole) = (
        pretty(json!(gate.with_token(LEAD).evidence(id).await.unwrap())),
        pretty(json!(gate.with_token(LEAD).session_evidence(&session.id).await.unwrap())),
    );
    let record = pretty(json!(view.record));

    for (command, text, code, said) in [
        ("verify file --keys keys", bundle.clone(), 0, "approved by lead"),
        (
            "verify file --keys keys",
            bundle.replace("checked", "chucked"),
            1,
            "`/decisions/0/events/1` does not match its hash",
        ),
        ("verify file --keys keys", bundle.replace("20000", "30000"), 1, "`/policies/0`"),
        ("verify file", bundle, 2, "pass --keys"),
        ("verify file --keys keys", whole.clone(), 0, "7 events"),
        ("verify file --keys keys", whole.replace("agreed", "argued"), 1, "`/session/events/5`"),
        ("verify file --keys keys", receipt.clone(), 0, "Verified"),
        ("verify file --keys keys", receipt.replace("agreed", "argued"), 1, "`/commitment`"),
        ("contract validate file", record.clone(), 0, "a valid"),
        (
            "contract validate file",
            record.replace("\"count\": 1", "\"count\": 0"),
            1,
            "`/requiredApprovals/0/count` must be at least 1",
        ),
        ("policy check file", POLICY.into(), 0, "tests passed: 5"),
        (
            "policy check file",
            POLICY.replace("upTo: 50 ", "upTo: 49 "),
            1,
            "file:67: error: `/tests/0/expect`",
        ),
        ("verify data", String::new(), 0, "Verified: 11 records in 4 streams"),
    ] {
        std::fs::write(folder.path().join("file"), text).unwrap();
        let run = macp(folder.path(), command, &[]);
        assert!(run.code == code && run.said().contains(said), "{command}: {}", run.said());
    }

    drop(server);
    let named = format!("(SELECT key FROM streams WHERE name = 'gate/{id}')");
    for (number, (change, said)) in [
        (format!("UPDATE records SET body = CAST(replace(body, 'checked', 'chucked') AS BLOB) WHERE stream = {named} AND position = 2"), format!("{id} is damaged: record 2")),
        (format!("DELETE FROM records WHERE stream = {named} AND position = 2"), format!("{id} is damaged: record 2 is missing")),
        (format!("DELETE FROM streams WHERE key = {named}"), "belongs to no stream".into()),
        ("UPDATE records SET hash = zeroblob(32) WHERE sequence = 2".into(), "registry/gate is damaged: record 1".into()),
    ].into_iter().enumerate() {
        assert_eq!(macp(folder.path(), &format!("backup copy{number} --data-dir data"), &[]).code, 0);
        rusqlite::Connection::open(folder.path().join(format!("copy{number}/macp.db"))).unwrap().execute_batch(&change).unwrap();
        let run = macp(folder.path(), "verify", &[("MACP_DATA_DIR", &format!("copy{number}"))]);
        assert!(run.code == 1 && run.said().contains(&said), "{}", run.said());
    }
}
