use std::{fs, path::Path, sync::Arc};

use macp_conformance::{
    InProcess, Target,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::{
    engine::{Clock, Options},
    log::{IndexEntry, IndexUpdate, StreamId},
    store::{ActiveQuery, Indexes, Maintenance, OpenError, Records, Search, SqliteStore, Write},
};
use macp_types::{ErrorCode, Timestamp, wire::SessionState};

use crate::{
    store::write,
    support::{accept, send, unanimous},
};

async fn open(folder: &Path) -> InProcess {
    InProcess::on(Arc::new(SqliteStore::open(folder).unwrap()), Options::default()).await.unwrap()
}

fn tamper(folder: &Path, sql: &str) {
    rusqlite::Connection::open(folder.join("macp.db")).unwrap().execute_batch(sql).unwrap();
}

#[tokio::test]
async fn passes_the_store_suite() {
    let folder = tempfile::tempdir().unwrap();
    crate::store::suite(Arc::new(SqliteStore::open(folder.path()).unwrap())).await;
    crate::store::suite(Arc::new(SqliteStore::in_memory().unwrap())).await;
}

#[test]
fn one_server_at_a_time_keeps_the_same_name() {
    let folder = tempfile::tempdir().unwrap();
    let first = SqliteStore::open(folder.path()).unwrap();
    assert!(matches!(SqliteStore::open(folder.path()), Err(OpenError::Locked)));
    let name = first.runtime_id().to_owned();
    drop(first);
    assert_eq!(SqliteStore::open(folder.path()).unwrap().runtime_id(), name);
}

#[test]
fn what_is_not_ours_to_read_is_refused_untouched() {
    for (sql, cause) in [
        ("PRAGMA user_version = 99", "it is in format 99"),
        ("PRAGMA application_id = 1", "another program's database"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        drop(SqliteStore::open(folder.path()).unwrap());
        tamper(folder.path(), sql);
        let before = fs::read(folder.path().join("macp.db")).unwrap();
        let error = SqliteStore::open(folder.path()).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(fs::read(folder.path().join("macp.db")).unwrap() == before);
    }

    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("sessions")).unwrap();
    assert!(matches!(SqliteStore::open(folder.path()), Err(OpenError::ReferenceFormat(_))));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn damage_is_reported_for_its_stream_alone() {
    for (sql, cause) in [
        (
            "UPDATE records SET body = unhex(hex(body) || '00') WHERE stream = 2 AND position = 2",
            "record 2 does not match its hash",
        ),
        (
            "UPDATE records SET hash = x'00' WHERE stream = 2 AND position = 1",
            "record 1 does not match its hash",
        ),
        ("DELETE FROM records WHERE stream = 2 AND position = 2", "record 2 is missing"),
        ("DELETE FROM records WHERE stream = 2 AND position = 3", "record 3 is missing"),
        ("UPDATE streams SET position = 2 WHERE key = 2", "record 3 lies past"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let [damaged, sound] = [(); 2].map(|()| DecisionSession::random());
        let server = open(folder.path()).await;
        for session in [&damaged, &sound] {
            accept(&server, session.whole().into_iter().take(3)).await;
        }
        drop(server);
        tamper(folder.path(), sql);

        let server = open(folder.path()).await;
        for envelope in [damaged.commitment(), damaged.start()] {
            let refusal = send(&server, envelope).await.unwrap_err();
            assert_eq!(refusal.code, ErrorCode::InternalError);
            assert!(
                refusal.message.contains(&damaged.id) && refusal.message.contains(cause),
                "{refusal}"
            );
        }
        accept(&server, [sound.vote("agent://b", "APPROVE")]).await;

        server.clock.set(server.clock.now().plus(sound.ttl_ms + 1));
        server.engine.handle_deadlines().await.unwrap();
        server.clock.set(InProcess::EPOCH);
        assert_eq!(server.state(LEAD, &sound.id).await.unwrap(), SessionState::Expired);
    }
}

#[tokio::test]
async fn a_damaged_registry_refuses_only_what_depends_on_it() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).await.register_policy(LEAD, unanimous("policy.ours")).await.unwrap();
    tamper(folder.path(), "UPDATE records SET body = x'' WHERE stream = 2");

    let server = open(folder.path()).await;
    let governed = DecisionSession { policy: "policy.ours".into(), ..DecisionSession::random() };
    assert!(send(&server, governed.start()).await.unwrap_err().message.contains("is damaged"));
    accept(&server, DecisionSession::random().whole()).await;
}

#[tokio::test]
async fn an_assertion_fails_after_a_write_in_the_same_commit() {
    let store = SqliteStore::in_memory().unwrap();
    store.append(vec![write("registry", 0, &["first"])]).await.unwrap();
    for end in 1..100 {
        // They are queued in this order, and mostly share a commit.
        let appends = [&[][..], &["next"], &[]]
            .map(|bodies| store.append(vec![write("registry", end, bodies)]));
        let outcomes = futures_util::future::join_all(appends).await;
        assert_eq!(outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, false]);
    }
}

#[tokio::test]
async fn index_entries_that_wait_behind_the_log_are_checked_found_and_filed() {
    let folder = tempfile::tempdir().unwrap();
    let rows = |table: &str| {
        let db = rusqlite::Connection::open(folder.path().join("macp.db")).unwrap();
        db.query_one(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    };
    let (store, entry) = (SqliteStore::open(folder.path()).unwrap(), IndexEntry(7));
    let labelled = |name: &str, expected, added: &[_], removed: &[_]| {
        let (added, removed, active_until) = (added.into(), removed.into(), Some(Timestamp::MAX));
        let index = IndexUpdate { added, removed, active_until, ..IndexUpdate::default() };
        vec![Write { index: Some(index), ..write(name, expected, &["x"]) }]
    };
    let many: Vec<_> = (0..4096).map(IndexEntry).collect();
    store.append(labelled("a", 0, &many, &[])).await.unwrap();
    assert_eq!((rows("labels"), rows("backlog")), (4096, 0), "the backlog is bounded");
    store.append(labelled("a", 1, &[IndexEntry(8)], &[entry])).await.unwrap();
    store.append(labelled("b", 0, &[entry], &[])).await.unwrap();
    assert_eq!((rows("labels"), rows("backlog")), (4096, 2));

    // Reading writes nothing, so it also works on a full disk.
    let reader = SqliteStore::open_read_only(folder.path()).unwrap();
    for (label, name) in [(entry, "b"), (IndexEntry(8), "a"), (IndexEntry(9), "a")] {
        let (began, after) = (Timestamp::MIN..Timestamp::MAX, StreamId::new(""));
        let search =
            Search { all_of: vec![vec![label]], began, after: None, limit: 9, series: None };
        let query = ActiveQuery { since: Timestamp(0), entry: Some(label), after, limit: 9 };
        let found = reader.search(search).await.unwrap().into_iter().map(|hit| hit.stream);
        let active = reader.active(query).await.unwrap().into_iter().map(|(stream, _)| stream);
        assert_eq!(found.chain(active).collect::<Vec<_>>(), [name, name].map(StreamId::new));
        assert_eq!([reader.count(label, 1).await, reader.count(label, 9).await], [Ok(1), Ok(1)]);
    }
    let scanned = reader.scan_indexes(0, 9).await.unwrap();
    assert_eq!(scanned.iter().map(|it| it.index.entries.len()).collect::<Vec<_>>(), [4095, 1]);

    drop((reader, store));
    drop(SqliteStore::open(folder.path()).unwrap());
    assert_eq!((rows("labels"), rows("backlog")), (4096, 0));
}

#[tokio::test]
async fn the_wal_begins_again_under_commits_that_never_pause() {
    let folder = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(folder.path()).unwrap();
    // The header counts how often it has.
    let restarts = || {
        let mut header = [0; 16];
        let mut wal = fs::File::open(folder.path().join("macp.db-wal")).unwrap();
        std::io::Read::read_exact(&mut wal, &mut header).unwrap();
        header[15]
    };
    let (before, mut end) = (restarts(), 0);
    while restarts() < before + 2 {
        assert!(end < 5000, "SQLite's own checkpoint is only for large commits");
        store.append(vec![write("a", end, &["x"])]).await.unwrap();
        end += 1;
    }
}
