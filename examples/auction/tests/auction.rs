#![cfg(test)]

use std::{env, fs};

use auction::{Auction, MODE, Rules, seal, wire::BidPayload};
use macp_conformance::{
    InProcess, Outcome, Remote, Scenario, ServerProcess, Target, corpus::Corpus, properties::Suite,
};
use macp_modes::{ModeDef, Modes};
use macp_policy::gate::Format;
use macp_runtime::{auth::Identity, engine::DecisionQuery};
use macp_types::{gate::Status, schema, wire::PolicyDescriptor};
use proptest::{sample::select, strategy::Strategy};
use prost::Message;
use serde_json::json;

fn modes() -> Modes {
    Modes::built_in().with::<Auction>()
}

#[tokio::test]
async fn the_scenarios_pass_in_process() {
    let report = Corpus::load(&["scenarios"]).unwrap().run_in_process(&modes()).await.unwrap();
    assert!(report.is_success(), "{report}");
}

#[tokio::test]
async fn the_server_speaks_it_in_protobuf_and_in_json() {
    let (corpus, data) = (Corpus::load(&["scenarios"]).unwrap(), tempfile::tempdir().unwrap());
    let server = ServerProcess::start(&mut ServerProcess::command(
        env!("CARGO_BIN_EXE_auction"),
        data.path(),
    ))
    .unwrap();
    let grpc = Remote::connect(&server.grpc_url()).await.unwrap();
    for remote in [grpc, Remote::http(&server.http_url(), &modes()).unwrap()] {
        let report = corpus.run(&remote, &modes()).await;
        assert!(report.is_success(), "{report}");
    }
}

#[test]
fn what_holds_in_every_mode_holds_in_this_one() {
    let bids = select(&["a", "b"]).prop_map(|bidder| {
        ("Bid".to_owned(), BidPayload { seal: seal(bidder, 20, "") }.encode_to_vec())
    });
    let others = json!({
        "Lot": { "item": ["x"], "reserve": [10, 10, 10, 30] },
        "Close": {},
        "Reveal": { "amount": [20, 20, 21] },
        "Award": { "winner": ["a", "b"], "price": [10, 20] },
    });
    // Each source is drawn from equally often, and an early Close leaves little to test.
    let suite =
        Suite::new(modes(), MODE).strategy(bids.clone()).strategy(bids).choices(&others).unwrap();
    suite.rules(&json!({ "second_price": true, "reveal_ms": 2000 })).check().unwrap();
}

#[tokio::test]
async fn a_misspelled_rule_is_refused_when_it_is_registered() {
    let server = InProcess::new(modes()).await.unwrap();
    let policy = PolicyDescriptor {
        policy_id: "policy.ours".into(),
        mode: MODE.into(),
        schema_version: 3,
        rules: r#"{"secondprice": true}"#.into(),
        ..Default::default()
    };
    assert!(
        server
            .register_policy("seller", policy)
            .await
            .unwrap_err()
            .to_string()
            .contains("secondprice")
    );
}

#[tokio::test]
async fn the_gate_sees_the_sale() {
    let policy = r#"
        policyId: sales
        policyVersion: "1"
        scope: { taskTypes: [sale], tenantRefs: [seller], toolRefs: [auction.settle] }
        parameters: { winner: { type: string }, price: { type: integer } }
        inputs: { price: { from: parameter, parameter: price } }
        rules: [{ id: dear, when: context.price > 5, decision: allow, reasonCodes: [dear] }]
        expiresAfterSeconds: 60
    "#;
    let (server, seller) = (InProcess::new(modes()).await.unwrap(), Identity::dev("seller"));
    server.engine.publish_gate_policy(&seller, policy.into(), Format::Yaml).await.unwrap();
    let scenario =
        Scenario::from_json(include_str!("../scenarios/second_price.json").parse().unwrap())
            .unwrap();
    assert_eq!(scenario.run(&server, &modes()).await.outcome, Outcome::Passed(vec![]));

    let decisions =
        server.engine.decisions(&seller, &DecisionQuery::default()).await.unwrap().decisions;
    assert_eq!((decisions.len(), decisions[0].status), (1, Status::Redeemed));
    assert_eq!(json!(decisions[0].action.parameters), json!({ "winner": "a", "price": 20 }));
}

/// `UPDATE=1 cargo test` writes them.
#[test]
fn the_schemas_are_current() {
    let mode = ModeDef::of::<Auction>();
    let payloads = mode.payload_types().map(|(name, payload)| (name, schema::for_message(payload)));
    for (name, schema) in payloads.chain([("rules", schema::for_type::<Rules>())]) {
        let (path, mut json) = (format!("schemas/{name}.schema.json"), schema.to_value());
        json.sort_all_objects();
        if env::var_os("UPDATE").is_some() {
            fs::create_dir_all("schemas").unwrap();
            fs::write(&path, format!("{json:#}\n")).unwrap();
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), format!("{json:#}\n"), "{path}");
    }
}
