//! An operator who can write to the database.

use macp_conformance::InProcess;
use macp_runtime::{
    engine::{Clock, Options, SystemClock},
    store::SqliteStore,
};
use prost::encoding::bytes;
use rusqlite::Connection;
use sha2::{Digest, Sha256};

use super::Site;
use crate::gate::Desk;

/// SQL to run in turn, with what `verify` then says of the stream. `{}` stands for
/// what the names of the tables begin with, and `NAME` for the stream.
pub(crate) const TAMPERINGS: [(&str, &str); 5] = [
    (
        "DELETE FROM {}records WHERE position = 3 AND stream = (SELECT key FROM {}streams WHERE name = 'NAME');
         UPDATE {}streams SET position = 2 WHERE name = 'NAME'",
        "was cut short: it ends at record 2, and the audit tree holds its record 3",
    ),
    (
        "UPDATE {}records SET sequence = -sequence WHERE stream = (SELECT key FROM {}streams WHERE name = 'NAME')",
        "was hidden from the checks",
    ),
    (
        "UPDATE {}records SET sequence = -sequence + 1000000000000000 WHERE sequence < 0",
        "was cut short",
    ),
    (
        "DELETE FROM {}labels WHERE stream = (SELECT key FROM {}streams WHERE name = 'NAME');
         UPDATE {}records SET stream = -stream WHERE stream = (SELECT key FROM {}streams WHERE name = 'NAME');
         UPDATE {}streams SET key = -key WHERE name = 'NAME'",
        "was hidden from the checks",
    ),
    (
        "DELETE FROM {}records WHERE stream = (SELECT key FROM {}streams WHERE name = 'NAME');
         DELETE FROM {}labels WHERE stream = (SELECT key FROM {}streams WHERE name = 'NAME');
         DELETE FROM {}streams WHERE name = 'NAME'",
        "was removed",
    ),
];

/// A stopped server whose three decisions have been witnessed, and the stream of the second.
async fn witnessed() -> (Site, String) {
    let mut site = Site::start(&[]).await;
    let ids = [site.refund().await, site.refund().await, site.refund().await];
    site.shell().run("observer", "checkpoint note", 0);
    site.kill();
    site.shell().says(
        "",
        "verify data --checkpoint note",
        0,
        "begins with the 11 that the checkpoint covered",
    );
    (site, format!("gate/{}", ids[1]))
}

/// Stores the records of `from` as those of `to`, with `old` replaced by `new` and every hash made again.
fn forge(database: &Connection, from: &str, to: &str, old: &str, new: &str) {
    let sql = "SELECT body FROM records JOIN streams ON key = stream WHERE name = ? ORDER BY records.position";
    let mut select = database.prepare(sql).unwrap();
    let bodies: Vec<Vec<u8>> =
        select.query_map([from], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    let mut link = Vec::new();
    for (position, mut body) in (1_i64..).zip(bodies) {
        body.splice(..link.len(), link.drain(..));
        while let Some(at) = body.windows(old.len()).position(|bytes| bytes == old.as_bytes()) {
            body.splice(at..at + old.len(), new.bytes());
        }
        let covered: [&[u8]; 5] = [
            b"macp-log/1",
            &(to.len() as u64).to_be_bytes(),
            to.as_bytes(),
            &position.to_be_bytes(),
            &body,
        ];
        let hash = Sha256::digest(covered.concat()).to_vec();
        let sql = "UPDATE records SET hash = ?, body = ? WHERE position = ? AND stream = (SELECT key FROM streams WHERE name = ?)";
        assert_eq!(database.execute(sql, (&hash, &body, position, to)), Ok(1));
        bytes::encode(1, &hash, &mut link);
    }
}

#[tokio::test]
async fn a_stream_that_is_cut_short_hidden_or_removed_is_named() {
    let (site, stream) = witnessed().await;
    for (sql, fault) in TAMPERINGS {
        site.database().execute_batch(&sql.replace("{}", "").replace("NAME", &stream)).unwrap();
        site.shell().says(
            "",
            "verify data --checkpoint note",
            1,
            &format!("stream {stream} {fault}"),
        );
    }
}

#[tokio::test]
async fn a_rewritten_chain_is_named_and_a_tree_that_is_made_again_is_caught() {
    let (mut site, stream) = witnessed().await;
    forge(&site.database(), &stream, &stream, "checked", "ordered");
    let found = site.shell().run("", "verify data --checkpoint note", 1).stdout;
    let fault = format!(
        "Not verified: stream {stream} was rewritten: its record 2 is not the one in the audit tree\n"
    );
    assert_eq!(found, fault);

    // The server builds a tree for the false history, and signs it with the true key.
    site.database().execute_batch("DELETE FROM leaves").unwrap();
    site.restart(&[]).await;
    let (shell, kept) = (site.shell(), site.shell().read("note"));
    shell.says("", "verify data", 0, "Only --checkpoint can show");
    shell.says(
        "",
        "verify data --checkpoint note",
        1,
        "history was rewritten: the first 11 leaves",
    );
    for _ in 0..2 {
        shell.says("observer", "checkpoint note --accept-restore", 1, "history was rewritten");
        site.ask(5).await;
    }
    assert_eq!(shell.read("note"), kept);
    let names = std::fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    let conflicts: Vec<_> = names
        .filter_map(|name| name.into_string().ok())
        .filter(|name| name.ends_with(".conflict"))
        .collect();
    assert_eq!(conflicts.len(), 1);
    shell.run("", &format!("verify data --checkpoint {}", conflicts[0]), 0);
}

#[tokio::test]
async fn a_decision_that_is_slipped_into_the_past_is_named() {
    let (site, stream) = witnessed().await;
    let forged = format!("gate/decision:{}", "0".repeat(32));
    let sql = format!(
        "UPDATE records SET sequence = sequence + 100; UPDATE leaves SET sequence = sequence + 100;
         INSERT INTO streams SELECT 50, '{forged}', position, 0, NULL, NULL, began FROM streams WHERE name = '{stream}';
         INSERT INTO records SELECT 49 + records.position, 50, records.position, 1, hash, body
         FROM records JOIN streams ON key = stream WHERE name = '{stream}'"
    );
    site.database().execute_batch(&sql).unwrap();
    forge(&site.database(), &stream, &forged, &stream, &forged);
    site.shell().run("", "store reindex --data-dir data", 0);
    site.shell().says(
        "",
        "verify data --checkpoint note",
        1,
        &format!("stream {forged} was added to"),
    );
}

#[tokio::test]
async fn a_decision_that_comes_after_the_checkpoint_with_a_date_before_it_is_named() {
    let (site, _) = witnessed().await;
    let store = std::sync::Arc::new(SqliteStore::open(&site.path("data")).unwrap());
    let server = InProcess::on(store, Options { accept_new_keys: true, ..Options::default() });
    let desk = Desk(server.await.unwrap());
    desk.0.clock.set(SystemClock.now().plus(-2 * 3_600_000));
    let id = desk.ask(5).await.record.decision_id;
    site.shell().says(
        "",
        "verify data --checkpoint note",
        1,
        &format!("stream gate/{id} was backdated"),
    );
}

#[tokio::test]
async fn a_damaged_tree_is_reported_and_the_gate_goes_on() {
    for (sql, fault) in [
        ("DELETE FROM leaves WHERE leaf = 7", "leaf 7 of the audit tree is missing"),
        ("UPDATE leaves SET subtrees = x'' WHERE leaf = 7", "one up to leaf 7 was changed"),
        ("UPDATE leaves SET stream = 'session/x' WHERE leaf = 6", "one up to leaf 7 was changed"),
        (
            "UPDATE leaves SET leaf = 9223372036854775807 WHERE leaf = 10",
            "leaf 10 of the audit tree is missing",
        ),
    ] {
        let (mut site, _) = witnessed().await;
        site.database().execute_batch(sql).unwrap();
        site.shell().says("", "verify data --checkpoint note", 1, fault);
        site.restart(&[]).await;
        site.refund().await;
        // A leaf that no hash is worked out from can be wrong without changing the root.
        if !sql.contains("session/x") {
            site.shell().says(
                "observer",
                "checkpoint note --every 1",
                1,
                "the audit tree is damaged",
            );
        }
    }
}

#[tokio::test]
async fn a_store_that_is_rolled_back_is_caught_also_once_it_has_grown_again() {
    let mut site = Site::start(&[]).await;
    site.snapshot("earlier");
    site.refund().await;
    site.shell().run("observer", "checkpoint note", 0);
    site.put_back("earlier");
    site.restart(&[]).await;

    let shell = site.shell();
    shell.says(
        "",
        "verify data --checkpoint note",
        1,
        "the store was rolled back: its audit tree has 2 leaves, and the checkpoint covered 5",
    );
    shell.says("observer", "checkpoint note --every 1", 1, "history was rolled back");
    site.refund().await;
    site.refund().await;
    shell.says("observer", "checkpoint note", 1, "history was rewritten");
    shell.says("", "verify data --checkpoint note", 1, "history was rewritten");
}

#[tokio::test]
async fn a_node_whose_tree_is_changed_under_it_signs_no_other() {
    let site = Site::start(&[]).await;
    let stream = format!("gate/{}", site.refund().await);
    site.shell().run("observer", "checkpoint note", 0);
    forge(&site.database(), &stream, &stream, "checked", "ordered");
    site.database().execute_batch("DELETE FROM leaves WHERE leaf > 1").unwrap();
    site.shell().says("observer", "checkpoint another", 1, "history-rewritten");
}
