//! Bundles with proofs.

use macp_conformance::{
    Remote, refunds,
    sample::{DecisionSession, LEAD, VOTERS},
};
use macp_runtime::engine::{Clock, SystemClock};
use macp_types::gate::evidence::Bundle;
use serde_json::{Value, json};

use super::Site;
use crate::support::accept;

#[tokio::test]
async fn a_bundle_proves_its_events_and_its_policy_and_otherwise_has_the_released_form() {
    let site = Site::start(&[]).await;
    let denied = site.ask(30_000).await.record.decision_id;
    let overrule = refunds::overrule(SystemClock.now().plus(60_000));
    let id = site.gate("controller").act(&denied, &overrule).await.unwrap().record.decision_id;
    let shell = site.shell();
    let plain = shell.run("observer", &format!("decision export {id}"), 0).stdout;
    Bundle::open(&plain, &site.gate("").keys().await.unwrap()).unwrap();

    shell.run("observer", &format!("decision export {id} --proofs -o bundle.json"), 0);
    shell.says("", "verify bundle.json --keys keys.json", 0, "with 6 leaves holds all of it");
    let bundle = site.gate("observer").proven_evidence(&id).await.unwrap();
    let streams: Vec<_> =
        bundle.proofs.unwrap().records.into_iter().map(|record| record.stream).collect();
    let [denied, id] = [denied, id].map(|id| format!("gate/{id}"));
    assert_eq!(streams, [&denied, &denied, &id, &id, "registry/gate"]);
}

#[tokio::test]
async fn proofs_that_are_damaged_cut_or_foreign_are_called_so() {
    let (site, other_site) = (Site::start(&[]).await, Site::start(&[]).await);
    let (id, other_id) = (site.refund().await, site.refund().await);
    let shell = site.shell();
    let export = |id| shell.json("observer", &format!("decision export {id} --proofs"), 0);
    let (bundle, other) = (export(&id), export(&other_id));
    let (records, note) = (
        bundle["proofs"]["records"].as_array().unwrap(),
        bundle["proofs"]["checkpoint"].as_str().unwrap(),
    );
    let without = |place: usize| Value::from([&records[..place], &records[place + 1..]].concat());
    let mut unproven = records[1].clone();
    unproven.as_object_mut().unwrap().remove("inclusion");
    for (path, value, fault) in [
        ("/checkpoint", json!(note.replace("\n8\n", "\n9\n")), "`/proofs/checkpoint` is damaged"),
        ("/checkpoint", json!(note.split_at(60).0), "`/proofs/checkpoint` is cut short"),
        (
            "/checkpoint",
            json!(other_site.gate("lead").checkpoint().await.unwrap()),
            "`/proofs/checkpoint` is foreign",
        ),
        ("/records/0/inclusion/index", json!(3), "`/proofs/records/0` is damaged"),
        ("/records/0/inclusion/hashes/0", json!("short"), "must be 32 bytes"),
        ("/records/0/inclusion/hashes", json!([]), "`/proofs/records/0` is damaged"),
        (
            "/records/1/body",
            other["proofs"]["records"][1]["body"].clone(),
            "`/proofs/records/1` is damaged",
        ),
        ("/records/1", unproven, "`/proofs/records/1` is cut short"),
        ("/records", without(1), "`/proofs/records/1` is missing"),
        ("/records", without(2), "do not give the events of"),
        ("/records", without(3), "none published the policy version"),
        ("", other["proofs"].clone(), "`/proofs/records/0` is foreign"),
    ] {
        let mut changed = bundle.clone();
        *changed["proofs"].pointer_mut(path).unwrap() = value;
        shell.write("changed.json", &changed.to_string());
        shell.says("", "verify changed.json --keys keys.json", 1, fault);
    }
    let text = bundle.to_string();
    let foreign = other_site.gate("observer").evidence(&other_site.refund().await).await.unwrap();
    for (changed, flaw) in [
        (text.split_at(text.len() / 2).0.to_owned(), "cut short"),
        (text.replace("checked", "ordered"), "damaged"),
        (json!(foreign).to_string(), "foreign"),
    ] {
        shell.write("changed.json", &changed);
        shell.says(
            "",
            "verify changed.json --keys keys.json",
            1,
            &format!("The evidence is {flaw}."),
        );
    }
}

#[tokio::test]
async fn a_bundle_that_the_key_signed_but_the_tree_does_not_hold_is_refused() {
    let site = Site::start(&[]).await;
    let mut proven = site.gate("observer").proven_evidence(&site.refund().await).await.unwrap();
    let chain = &mut proven.bundle.decisions[0];
    for mut event in std::mem::take(&mut chain.events) {
        if let Some(reason) = event["event"].get_mut("reason") {
            *reason = "ordered".into();
        }
        chain.push(event);
    }
    let jwk: Value = site.shell().read("data/keys/signing.jwk").parse().unwrap();
    let seed = base64::Engine::decode(
        &base64::engine::general_purpose::URL_SAFE_NO_PAD,
        jwk["d"].as_str().unwrap(),
    );
    proven.bundle.sign(&macp_types::signing::Signer::from_seed(
        jwk["kid"].as_str().unwrap(),
        &seed.unwrap().try_into().unwrap(),
    ));

    let shell = site.shell();
    shell.write("plain.json", &json!(proven.bundle).to_string());
    shell.run("", "verify plain.json --keys keys.json", 0);
    shell.write("proven.json", &json!(proven).to_string());
    shell.says("", "verify proven.json --keys keys.json", 1, "do not give the events of");
}

#[tokio::test]
async fn a_session_is_proven_once_it_has_ended() {
    let site = Site::start(&[]).await;
    let (remote, session) =
        (Remote::connect(&site.server().grpc_url()).await.unwrap(), DecisionSession::random());
    let (shell, [start, rest @ ..]) = (site.shell(), session.whole());
    for (envelopes, said) in
        [(vec![start], "not yet the session"), (rest.to_vec(), "holds all of it")]
    {
        accept(&remote, envelopes).await;
        shell.run(LEAD, &format!("session export {} --proofs -o bundle.json", session.id), 0);
        shell.says("", "verify bundle.json --keys keys.json", 0, said);
    }
    shell.run(VOTERS[0], &format!("session export {}", session.id), 0);
    shell.says(
        VOTERS[0],
        &format!("session export {} --proofs", session.id),
        3,
        "its initiator's tenants",
    );
    let mut bundle: Value = shell.read("bundle.json").parse().unwrap();
    bundle["proofs"]["records"] = json!([]);
    shell.write("bundle.json", &bundle.to_string());
    shell.says("", "verify bundle.json --keys keys.json", 1, "do not give the events of");
}
