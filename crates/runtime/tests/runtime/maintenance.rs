//! Indexes that do not follow from the log, and records that this release cannot read.

use std::{fs, path::Path, sync::Arc};

use macp_conformance::{
    InProcess, Target,
    refunds::{self, POLICY},
    sample::{DecisionSession, LEAD},
};
use macp_runtime::{
    auth::{Grants, Identity},
    engine::{DecisionQuery, Options, SessionQuery},
    kernel::Control,
    log::{Sealed, StreamId},
    store::{Records, SqliteStore, Store, Write},
};
use macp_types::{ErrorCode, gate::GateCode};
use prost::encoding::{bytes, int64};
use sha2::{Digest, Sha256};

use crate::{
    gate::{Desk, who},
    store::write,
    support::{accept, macp, refusal},
};

/// Each breaks one index. `{}` stands for what the names of the tables begin with.
pub(crate) const BREAKAGES: [&str; 9] = [
    "DELETE FROM {}labels",
    "INSERT INTO {}labels SELECT 7, began, key FROM {}streams",
    "INSERT INTO {}labels VALUES (7, 0, 999999)",
    "UPDATE {}labels SET began = began + 1",
    "DELETE FROM {}series",
    "UPDATE {}series SET number = number + 1 WHERE label = (SELECT max(label) FROM {}series)",
    "UPDATE {}streams SET due_at = NULL",
    "UPDATE {}streams SET active_until = 5, began = 5",
    "UPDATE {}records SET announced = NOT announced",
];

/// Sessions that are discarded, resolved and suspended, and decisions that are pending and in review.
pub(crate) async fn fill(store: Arc<dyn Store>) {
    let options = Options { retention_ms: Some(1), ..Options::default() };
    let desk = Desk(InProcess::on(store, options).await.unwrap());
    let [discarded, resolved, suspended] = [(); 3].map(|()| DecisionSession::random());
    accept(&desk.0, discarded.whole()).await;
    desk.wait(2);
    desk.0.engine.apply_retention().await.unwrap();
    accept(&desk.0, resolved.whole().into_iter().chain([suspended.start()])).await;
    desk.0.control(LEAD, &suspended.id, Control::Suspend).await.unwrap();
    desk.publish(POLICY).await;
    let view = desk.ask(180).await;
    desk.act("auditor", &view, refunds::approve(&view)).await;
    desk.0.engine.decide(&who("lead"), refunds::request(1)).await.unwrap();
}

/// Checks that `verify` finds what is wrong with the store's indexes, and that `reindex` mends it.
pub(crate) fn is_found_and_mended(folder: &Path, store: (&str, &str), breakage: &str) {
    let found = macp(folder, "verify", &[store]);
    assert!(found.code == 1 && found.stdout.contains("the index "), "{breakage}: {}", found.said());
    for command in ["store reindex", "verify"] {
        let run = macp(folder, command, &[store]);
        assert_eq!(run.code, 0, "{breakage}: {}", run.said());
    }
}

#[tokio::test]
async fn every_index_is_checked_and_rebuilt_from_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let (store, data) =
        (Arc::new(SqliteStore::open(folder.path()).unwrap()), ("MACP_DATA_DIR", "."));
    fill(store.clone()).await;
    assert!(
        macp(folder.path(), "store reindex", &[data])
            .stderr
            .contains("another macp server is using it")
    );
    drop(store);

    // It files what waits in the backlog.
    assert!(
        macp(folder.path(), "store reindex", &[data]).stdout.contains("repaired the index of 0")
    );
    let db = rusqlite::Connection::open(folder.path().join("macp.db")).unwrap();
    let indexes = || {
        let sql = "SELECT (SELECT json_group_array(json_array(label, began, stream)) FROM labels)
            || (SELECT json_group_array(json_array(key, began, due_at, active_until)) FROM (SELECT * FROM streams ORDER BY key))
            || (SELECT json_group_array(announced) FROM records)";
        db.query_one(sql, [], |row| row.get::<_, String>(0)).unwrap()
    };
    let written = indexes();
    let stray = hex::encode([0, 999_999, 0, 1, 7].map(i64::to_le_bytes).as_flattened());
    let unfiled = format!("INSERT INTO backlog VALUES (1, x'{stray}')");
    for breakage in BREAKAGES.into_iter().chain([&*unfiled]) {
        db.execute_batch(&breakage.replace("{}", "")).unwrap();
        is_found_and_mended(folder.path(), data, breakage);
        assert_eq!(indexes(), written, "{breakage}");
    }
    assert!(
        macp(folder.path(), "store reindex --data-dir nowhere", &[])
            .stderr
            .contains("holds no macp.db")
    );
}

#[tokio::test]
async fn the_first_releases_open_sessions_and_decisions_count_after_an_upgrade() {
    let folder = tempfile::tempdir().unwrap();
    let specimen = Path::new(macp_conformance::specimen::FOLDER).join("format-1/macp.db");
    fs::copy(specimen, folder.path().join("macp.db")).unwrap();
    assert_eq!(macp(folder.path(), "verify .", &[]).code, 0, "it verifies before the upgrade too");

    let options = Options { pending_decisions: 1, ..Options::default() };
    let server =
        InProcess::on(Arc::new(SqliteStore::open(folder.path()).unwrap()), options).await.unwrap();
    let mut query = DecisionQuery::default();
    query.awaiting_me = true;
    assert!(!server.engine.decisions(&who("lead"), &query).await.unwrap().decisions.is_empty());
    let refused = server.engine.decide(&who(LEAD), refunds::request(180)).await.unwrap_err();
    assert_eq!(refused.code, GateCode::RateLimited);

    let listed =
        server.engine.search_sessions(&who("observer"), &SessionQuery::default()).await.unwrap().0;
    let mut grants = Grants::default();
    grants.max_open_sessions =
        listed.iter().filter(|session| !session.state().is_final()).count().try_into().ok();
    let ack =
        server.engine.send(Identity::new(LEAD, grants), DecisionSession::random().start()).await;
    assert_eq!(ack.error.unwrap().code, ErrorCode::RateLimited.as_str());
}

/// Chains on a record that is intact, whatever `event` holds.
async fn append_event(store: &SqliteStore, stream: &StreamId, event: &[u8]) {
    let last = store.read(stream, 0).await.unwrap().records.pop().unwrap();
    let (position, name, mut body) = (last.position + 1, stream.as_str(), Vec::new());
    bytes::encode(1, &last.hash.to_vec(), &mut body);
    int64::encode(2, &InProcess::EPOCH.0, &mut body);
    bytes::encode(5, &event.to_vec(), &mut body);
    let covered: [&[u8]; 5] = [
        b"macp-log/1",
        &(name.len() as u64).to_be_bytes(),
        name.as_bytes(),
        &position.to_be_bytes(),
        &body,
    ];
    let records = vec![Sealed { position, hash: Sha256::digest(covered.concat()).into(), body }];
    store.append(vec![Write { records, ..write(name, last.position, &[]) }]).await.unwrap();
}

#[tokio::test]
async fn an_event_of_a_newer_release_is_told_apart_from_damage() {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(SqliteStore::open(folder.path()).unwrap());
    let desk = Desk(InProcess::on(store.clone(), Options::default()).await.unwrap());
    desk.publish(POLICY).await;
    let newer = "cannot be read: record 2 was written by a newer release; upgrade macp";
    let damaged = "is damaged: record 2 cannot be decoded";
    for (protobuf, json, said, detail) in [
        // The tag 15 is no event's yet.
        (&b"\x7a\x00"[..], &br#"{"type":"halted"}"#[..], newer, "newer_stream"),
        (b"\x12\x7f", br#"{"type":"#, damaged, "damaged_stream"),
    ] {
        let (session, id) = (DecisionSession::random(), desk.ask(180).await.record.decision_id);
        accept(&desk.0, [session.start()]).await;
        append_event(&store, &StreamId::new(format!("session/{}", session.id)), protobuf).await;
        append_event(&store, &StreamId::decision(&id), json).await;

        let refused = refusal(desk.0.restarted().await.unwrap().state(LEAD, &session.id).await);
        assert!(
            refused.message.ends_with(said)
                && str::from_utf8(&refused.details).unwrap().contains(detail),
            "{refused}"
        );
        assert!(desk.0.engine.decision(&who(LEAD), &id).await.unwrap_err().message.ends_with(said));
        let run = macp(folder.path(), "verify .", &[]);
        assert_eq!((run.code, run.stdout.matches(said).count()), (1, 2), "{}", run.said());
    }
}
