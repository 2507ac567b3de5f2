//! What the tree holds, and that it only grows.

use std::{fs, path::Path};

use macp_conformance::{
    Remote, refunds,
    sample::{DecisionSession, LEAD},
    specimen,
};
use macp_runtime::client::ClientError;
use macp_types::{
    gate::GateCode,
    wire::{GetDecisionReceiptRequest, RegisterPolicyRequest},
};

use super::{Site, all_are_extended, checkpoint, notes_under_load};
use crate::support::{accept, macp, unanimous, until};

#[tokio::test]
async fn the_server_gives_a_store_of_the_first_release_its_tree() {
    let mut site = Site { folder: tempfile::tempdir().unwrap(), running: None };
    let released = Path::new(specimen::FOLDER).join("format-1");
    fs::create_dir(site.path("data")).unwrap();
    fs::copy(released.join("macp.db"), site.path("data/macp.db")).unwrap();
    site.shell().run("", "verify data", 0);

    // The specimen's keys were never in files.
    site.restart(&[("MACP_ACCEPT_NEW_KEYS", "1")]).await;
    let shell = site.shell();
    shell.run("observer", "checkpoint note", 0);
    shell.run("", "verify data --checkpoint note", 0);
    let found = shell.json("observer", "decision list --tool payments.refund", 0);
    let listed = fs::read_to_string(released.join("contents.jsonl")).unwrap();
    assert_eq!(found.as_array().unwrap().len(), listed.matches(r#"{"decision":{"#).count());
    for view in found.as_array().unwrap() {
        let id = view["record"]["decisionId"].as_str().unwrap();
        shell.run("observer", &format!("decision export {id} --proofs -o bundle.json"), 0);
        shell.run("", "verify bundle.json --keys keys.json", 0);
    }
}

#[tokio::test]
async fn it_takes_every_gate_event_registry_record_and_ended_session_by_itself() {
    let site = Site::start(&[]).await;
    let remote = Remote::connect(&site.server().grpc_url()).await.unwrap();
    let view = site.ask(180).await;
    site.gate("owner").act(&view.record.decision_id, &refunds::approve(&view)).await.unwrap_err();
    let policy_descriptor = Some(unanimous("policy.test.all"));
    assert!(remote.call("admin", RegisterPolicyRequest { policy_descriptor }).await.unwrap().ok);
    let (open, ended) = (DecisionSession::random(), DecisionSession::random());
    accept(&remote, [open.start()].into_iter().chain(ended.whole())).await;
    remote.call(LEAD, GetDecisionReceiptRequest { session_id: ended.id.clone() }).await.unwrap();

    let (decision, session) =
        (format!("gate/{}", view.record.decision_id), format!("session/{}", ended.id));
    let expected = format!(
        "registry/keys 1,registry/gate 1,{decision} 1,{decision} 2,registry/policies 1,{session} 6,{session} 7"
    );
    let sql = "SELECT group_concat(stream || ' ' || position ORDER BY leaf) FROM leaves";
    // Nobody has asked for a checkpoint.
    until(async || site.database().query_one(sql, [], |row| row.get(0)) == Ok(expected.clone()))
        .await;
    assert_eq!(checkpoint(&site.gate("")).await.tree.size, 7);
}

#[tokio::test]
async fn a_proof_is_refused_for_sizes_that_the_tree_has_not_had() {
    let site = Site::start(&[]).await;
    let (gate, leaves) = (site.gate("bystander"), checkpoint(&site.gate("")).await.tree.size);
    for (from, to) in [(1, leaves + 1), (2, 1), (u64::MAX, u64::MAX), (u64::MAX, 1)] {
        let Err(ClientError::Refused(error)) = gate.consistency_proof(from, to).await else {
            panic!()
        };
        assert_eq!(error.code, GateCode::ContractValidationFailed);
    }
    for (from, to) in [(0, 0), (0, leaves), (leaves, leaves)] {
        assert_eq!(gate.consistency_proof(from, to).await.unwrap().hashes, []);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_killed_again_and_again_signs_one_history() {
    let (mut site, mut notes) = (Site::start(&[]).await, Vec::new());
    for round in 0..6 {
        notes.extend(notes_under_load(&[site.gate("")], 5 + round, || site.kill()).await);
        site.restart(&[]).await;
    }
    all_are_extended(&site.gate(""), &notes).await;
    site.shell().says("", "verify data", 0, "Verified");
}

#[tokio::test]
async fn a_store_of_the_first_release_gets_the_same_tree_wherever_it_is_upgraded() {
    let mut roots = Vec::new();
    for _ in 0..2 {
        let folder = tempfile::tempdir().unwrap();
        let specimen = Path::new(specimen::FOLDER).join("format-1/macp.db");
        fs::copy(specimen, folder.path().join("macp.db")).unwrap();
        assert!(macp(folder.path(), "verify .", &[]).stderr.contains("no audit tree yet"));

        let store = macp_runtime::store::SqliteStore::open(folder.path()).unwrap();
        let server = macp_conformance::InProcess::on(std::sync::Arc::new(store), <_>::default());
        let note =
            server.await.unwrap().engine.checkpoint(&crate::gate::who("bystander")).await.unwrap();
        fs::write(folder.path().join("note"), note.to_string()).unwrap();
        let run = macp(folder.path(), "verify . --checkpoint note", &[]);
        assert_eq!(run.code, 0, "{}", run.said());

        let left_out = "SELECT count(*) FROM records JOIN streams ON key = records.stream
            WHERE name NOT LIKE 'session/%' AND sequence NOT IN (SELECT sequence FROM leaves)";
        let database = rusqlite::Connection::open(folder.path().join("macp.db")).unwrap();
        assert_eq!(database.query_one(left_out, [], |row| row.get(0)), Ok(0));
        roots.push(note.unverified().clone());
    }
    assert!(roots[0] == roots[1] && roots[0].tree.size > 20, "{roots:?}");
}

#[tokio::test]
async fn a_checkpoint_still_holds_after_retention_and_forgetting() {
    let mut site = Site::start(&[]).await;
    let (session, id) = (DecisionSession::random(), site.ask(180).await.record.decision_id);
    accept(&Remote::connect(&site.server().grpc_url()).await.unwrap(), session.whole()).await;
    site.shell().run("observer", "checkpoint note", 0);

    site.restart(&[("MACP_SESSION_DISK_RETENTION_SECS", "1")]).await;
    let shell = site.shell();
    shell.run("admin", &format!("decision forget {id}"), 0);
    until(async || {
        shell
            .run("", "verify data --checkpoint note", 0)
            .stdout
            .contains("1 of the leaves are of sessions")
    })
    .await;
    for export in [format!("decision export {id}"), format!("session export {}", session.id)] {
        shell.run("observer", &format!("{export} --proofs -o bundle.json"), 0);
        shell.says("", "verify bundle.json --keys keys.json", 0, "holds all of it");
    }
    shell.says("observer", "checkpoint note", 0, "it extends the one with 4");
}
