#![cfg(test)]

use std::{env, fs};

use auction::{Auction, MODE, Rules, seal, wire::BidPayload};
use macp_conformance::{Remote, ServerProcess, corpus::Corpus, properties::Suite};
use macp_modes::{ModeDef, Modes};
use macp_types::schema;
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
    let bids = select(&["a", "b"])
        .prop_map(|it| ("Bid".to_owned(), BidPayload { seal: seal(it, 20, "") }.encode_to_vec()));
    let others = json!({
        "Lot": { "reserve": [10, 10, 10, 30] },
        "Close": {},
        "Reveal": { "amount": [20, 20, 21] },
        "Award": { "winner": ["a", "b"], "price": [10, 20] },
    });
    // Each source is drawn from equally often, and an early Close leaves little to test.
    let suite =
        Suite::new(modes(), MODE).strategy(bids.clone()).strategy(bids).choices(&others).unwrap();
    suite.rules(&json!({ "second_price": true, "reveal_ms": 2000 })).check().unwrap();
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
