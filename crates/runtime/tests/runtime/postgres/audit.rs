//! The audit trail on many nodes.

use std::{fs, path::Path};

use macp_conformance::{refunds, sample::LEAD, specimen};
use macp_runtime::store::PostgresStore;
use macp_types::gate::Status;

use super::Cluster;
use crate::{
    audit::{all_are_extended, checkpoint, notes_under_load, refund, tampering::TAMPERINGS},
    support::Shell,
};

#[tokio::test(flavor = "multi_thread")]
async fn nodes_sign_one_history_however_they_and_their_database_are_killed() {
    let (cluster, mut signed) = (Cluster::new(), Vec::new());
    for round in 0..3 {
        let nodes = cluster.gated(&[]).await;
        let gates = nodes.each_ref().map(|node| node.gate.clone());
        let kill = || {
            if round == 1 {
                cluster.database.crash().unwrap();
                cluster.database.recover().unwrap();
            }
            drop(nodes);
        };
        signed.extend(notes_under_load(&gates, 30, kill).await);
    }
    let [one, other] = cluster.gated(&[]).await;
    all_are_extended(&one.gate, &signed).await;
    assert_eq!(checkpoint(&one.gate).await, checkpoint(&other.gate).await);
    let shell = Shell { folder: cluster.folder.path(), url: String::new() };
    shell.write("note", signed.last().unwrap());
    shell.run(
        "",
        &format!("verify --checkpoint note --database-url {}", cluster.database.url()),
        0,
    );
}

#[tokio::test]
async fn one_node_proves_what_another_wrote_and_tampering_is_named() {
    let cluster = Cluster::new();
    let [one, other] = cluster.gated(&[]).await;
    let shell = Shell { folder: cluster.folder.path(), url: other.process.http_url() };
    let id = refund(&one.gate).await;
    let keys =
        crate::support::web().get(format!("{}/gate/v1/keys", shell.url)).send().await.unwrap();
    shell.write("keys.json", &keys.text().await.unwrap());
    for export in [id.as_str(), "--from 2020-01-01 --to 2200-01-01"] {
        shell.run("observer", &format!("decision export {export} --proofs -o evidence"), 0);
        shell.says("", "verify evidence --keys keys.json", 0, "audit tree");
    }
    shell.says("observer", "decision list --approver lead --tool payments.refund", 0, &id);
    shell.run("observer", "checkpoint note", 0);

    let verify = format!("verify --checkpoint note --database-url {}", cluster.database.url());
    for (sql, fault) in TAMPERINGS {
        let sql = sql.replace("{}", "macp.").replace("NAME", &format!("gate/{id}"));
        cluster.sql().await.batch_execute(&sql).await.unwrap();
        shell.says("", &verify, 1, &format!("stream gate/{id} {fault}"));
    }
}

#[tokio::test]
async fn after_postgresqls_own_restore_nothing_is_granted_again() {
    let cluster = Cluster::new();
    let [one, other] = cluster.gated(&[]).await;
    let mut shell = Shell { folder: cluster.folder.path(), url: other.process.http_url() };
    let id =
        one.gate.with_token(LEAD).decide(&refunds::request(5)).await.unwrap().record.decision_id;
    let tool = |name, arguments: &[&str]| {
        let mut command =
            std::process::Command::new(macp_conformance::Postgres::programs().unwrap().join(name));
        command
            .current_dir(shell.folder)
            .args(arguments)
            .args(["--dbname", &cluster.database.url()]);
        assert!(command.status().unwrap().success());
    };
    tool("pg_dump", &["--format=custom", "--file=dump"]);
    let redeem = refunds::redeem(refunds::refund(5), "k");
    one.gate.with_token(LEAD).act(&id, &redeem).await.unwrap();
    shell.run("observer", "checkpoint note", 0);

    drop([one, other]);
    tool("pg_restore", &["--clean", "dump"]);
    shell.says(
        "",
        &format!("store restored --database-url {}", cluster.database.url()),
        0,
        "1 open decisions",
    );
    let [node, _] = cluster.gated(&[]).await;
    let gate = node.gate.with_token(LEAD);
    gate.act(&id, &redeem).await.unwrap_err();
    assert_eq!(gate.decision(&id, <_>::default()).await.unwrap().status, Status::Cancelled);
    shell.url = node.process.http_url();
    shell.says(
        "observer",
        "checkpoint note --accept-restore",
        0,
        "1 of the 4 witnessed leaves were lost",
    );
}

#[tokio::test]
async fn a_node_of_the_first_release_cannot_write_to_an_upgraded_store() {
    let cluster = Cluster::new();
    let dump =
        fs::read_to_string(Path::new(specimen::FOLDER).join("format-1/postgres.sql")).unwrap();
    let old_node = cluster.sql().await;
    old_node.batch_execute(&dump).await.unwrap();
    let append = old_node.prepare("SELECT * FROM macp.append('{}', '{}', '{}')").await.unwrap();
    old_node.query(&append, &[]).await.unwrap();

    let shell = Shell { folder: cluster.folder.path(), url: String::new() };
    shell.says(
        "",
        &format!("verify --database-url {}", cluster.database.url()),
        0,
        "no audit tree yet",
    );
    shell.run("", &format!("store reindex --database-url {}", cluster.database.url()), 0);
    old_node.query(&append, &[]).await.unwrap();
    PostgresStore::open(&cluster.database.url(), 1).await.unwrap();
    old_node.query(&append, &[]).await.unwrap_err();
}
