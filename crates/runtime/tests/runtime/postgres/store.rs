use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use macp_conformance::{
    InProcess, Remote, ServerProcess, Target, refunds,
    sample::{DecisionSession, LEAD},
};
use macp_policy::gate::Format;
use macp_runtime::{
    engine::{Clock, Options, SystemClock},
    log::{IndexEntry, IndexUpdate, Series, SeriesNumber, StreamId},
    store::{Feed, Maintenance, PostgresStore, Records, SqliteStore, StoreError, Write},
};
use macp_types::gate::{GateCode, Status};

use super::Cluster;
use crate::{
    gate::{gated_server, who},
    maintenance,
    store::{suite, write},
    support::{accept, macp, send},
};

async fn open(cluster: &Cluster) -> PostgresStore {
    PostgresStore::open(&cluster.database.url(), 4).await.unwrap()
}

#[tokio::test]
async fn it_passes_the_store_suite() {
    let cluster = Cluster::new();
    suite(Arc::new(open(&cluster).await)).await;
}

#[tokio::test]
async fn nodes_that_start_together_migrate_once_and_a_newer_format_is_refused() {
    let cluster = Cluster::new();
    let stores = join_all((0..8).map(|_| open(&cluster))).await;
    assert!(stores.iter().all(|store| store.runtime_id() == stores[0].runtime_id()));

    cluster
        .sql()
        .await
        .batch_execute("UPDATE macp.meta SET value = '99' WHERE name = 'format'")
        .await
        .unwrap();
    let error = ServerProcess::start(&mut cluster.command()).err().unwrap().to_string();
    assert!(error.contains("it is in format 99") && error.contains("upgrade macp"), "{error}");
}

#[tokio::test]
async fn crossing_batches_neither_deadlock_nor_pass_a_quota() {
    let cluster = Cluster::new();
    let stores = join_all((0..3).map(|_| open(&cluster))).await;
    let label = IndexEntry::new("test", "scarce");
    for round in 0..20 {
        let names: Vec<_> = (0..30).map(|number| format!("{round}-{number}")).collect();
        let pairs = |turn: usize| {
            (0..15).map(move |pair| (2 * pair + turn) % 30).map(|first| [first, (first + 1) % 30])
        };
        let appends = stores.iter().enumerate().flat_map(|(turn, store)| {
            let names = &names;
            pairs(turn).map(move |pair| {
                store.append(pair.iter().map(|index| write(&names[*index], 0, &["x"])).collect())
            })
        });
        let outcomes = join_all(appends).await;
        assert!(
            outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(StoreError::Conflict(_)))),
            "{outcomes:?}"
        );
        let written: u64 = stores[0]
            .ends(&names.iter().map(StreamId::new).collect::<Vec<_>>())
            .await
            .unwrap()
            .iter()
            .sum();
        assert_eq!(written, 2 * outcomes.iter().flatten().count() as u64);
    }
    let index = Some(IndexUpdate { added: vec![label], ..IndexUpdate::default() });
    let takers = (0..60).map(|number| {
        stores[number % 3].append(vec![Write {
            index: index.clone(),
            quota: Some((label, 7)),
            ..write(&format!("q{number}"), 0, &["x"])
        }])
    });
    assert_eq!(join_all(takers).await.iter().flatten().count(), 7);
}

#[tokio::test]
async fn nodes_that_add_the_same_series_in_any_order_all_commit() {
    let cluster = Cluster::new();
    let stores = [open(&cluster).await, open(&cluster).await];
    for round in 0..20 {
        let series = |number: i64| Series {
            number: SeriesNumber(round * 100 + number),
            entries: (0..20).map(IndexEntry).collect(),
        };
        let appends =
            (0..100).flat_map(|turn| [(0, turn), (1, 99 - turn)]).map(|(node, number)| {
                let index = Some(IndexUpdate { series: Some(series(number)), ..<_>::default() });
                let name = format!("{round}-{node}-{number}");
                stores[node].append(vec![Write { index, ..write(&name, 0, &["x"]) }])
            });
        assert_eq!(join_all(appends).await, vec![Ok(()); 200]);
        assert_eq!(stores[0].holds_series(&series(99)).await, Ok(true));
        assert_eq!(stores[0].holds_series(&series(100)).await, Ok(false));
    }
}

#[tokio::test]
async fn an_append_that_the_database_rejects_spares_its_neighbours() {
    let cluster = Cluster::new();
    let store = open(&cluster).await;
    let outcomes =
        join_all(["a", "b\0", "c"].map(|name| store.append(vec![write(name, 0, &["x"])]))).await;
    assert!(matches!(outcomes[..], [Ok(()), Err(StoreError::Failed(_)), Ok(())]), "{outcomes:?}");
}

#[tokio::test]
async fn the_feed_waits_for_a_late_commit_and_for_nothing_else() {
    let cluster = Cluster::new();
    let (store, slow, unrelated) = (open(&cluster).await, cluster.sql().await, cluster.sql().await);
    unrelated.batch_execute("BEGIN; CREATE TABLE unrelated ()").await.unwrap();
    let start = store.feed_end().await.unwrap();
    let append = "BEGIN; SELECT macp.append_batch('{}',
        ARRAY[(0, 'late', 0, 1, 1, false, 0, NULL, NULL, '{}', '{}', false, NULL, NULL, NULL)::macp.write],
        ARRAY[(1, 1, true, '', '')::macp.new_record])";
    slow.batch_execute(append).await.unwrap();
    store.append(vec![Write { announced: true, ..write("prompt", 0, &["x"]) }]).await.unwrap();

    let early = store.feed(start).await.unwrap();
    assert_eq!((early.records, store.feed_end().await), (vec![], Ok(start)));
    slow.batch_execute("COMMIT").await.unwrap();
    let names: Vec<_> = store
        .feed(early.next)
        .await
        .unwrap()
        .records
        .iter()
        .map(|announced| announced.stream.to_string())
        .collect();
    assert_eq!(names, ["late", "prompt"]);
}

#[tokio::test]
async fn a_clock_that_jumps_back_neither_rewinds_a_stream_nor_revives_an_approval() {
    let cluster = Cluster::new();
    let node = InProcess::on(Arc::new(open(&cluster).await), Options::default()).await.unwrap();
    assert!(
        node.engine.now().since(SystemClock.now()).abs() < 60_000,
        "it goes by the database's clock"
    );
    let (session, jump) =
        (DecisionSession::random(), |millis| node.clock.set(node.clock.now().plus(millis)));
    let started = send(&node, session.start()).await.unwrap().accepted_at_unix_ms;
    jump(-3_600_000);
    assert_eq!(send(&node, session.proposal(0)).await.unwrap().accepted_at_unix_ms, started);

    // By this node's clock the permission is fresh, but its half hour ended half an hour ago.
    node.engine
        .publish_gate_policy(&who("admin"), refunds::POLICY.into(), Format::Yaml)
        .await
        .unwrap();
    let id =
        node.engine.decide(&who(LEAD), refunds::request(1)).await.unwrap().0.record.decision_id;
    let redeemed = node.engine.act(&who(LEAD), &id, refunds::redeem(refunds::refund(1), "k")).await;
    assert_eq!(redeemed.unwrap_err().code, GateCode::Expired);
    assert_eq!(node.engine.decision(&who(LEAD), &id).await.unwrap().status, Status::Expired);
}

#[tokio::test]
async fn tls_checks_the_certificate_and_its_name() {
    let cluster = Cluster::new();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    cluster.database.insist_on_tls(&own.cert.pem(), &own.signing_key.serialize_pem()).unwrap();
    let trusting = |name: &str, pem: String| {
        std::fs::write(cluster.folder.path().join(name), pem).unwrap();
        format!(
            "{}?sslmode=verify-full&sslrootcert={}",
            cluster.database.url(),
            cluster.folder.path().join(name).display()
        )
    };
    let right = trusting("own.pem", own.cert.pem());
    PostgresStore::open(&right, 1)
        .await
        .unwrap()
        .append(vec![write("a", 0, &["x"])])
        .await
        .unwrap();
    for (url, cause) in [
        (trusting("other.pem", other.cert.pem()), "invalid peer certificate"),
        (right.replace("@127.0.0.1", "@localhost") + "&hostaddr=127.0.0.1", "not valid for name"),
        (cluster.database.url() + "?sslmode=require", "invalid peer certificate"),
        (cluster.database.url(), "no encryption"),
    ] {
        let error = format!("{:#}", PostgresStore::open(&url, 1).await.err().unwrap());
        assert!(error.contains(cause), "{url}: {error}");
    }
}

#[tokio::test]
async fn a_copied_store_goes_on_where_it_stopped() {
    let cluster = Cluster::new();
    let (old, gate) = gated_server(cluster.folder.path(), &[]).await;
    let (sessions, request) = ([(); 20].map(|()| DecisionSession::random()), refunds::request(100));
    let remote = Remote::connect(&old.grpc_url()).await.unwrap();
    join_all(sessions.iter().map(|session| accept(&remote, session.whole().into_iter().take(4))))
        .await;
    let pending = gate.with_token(LEAD).decide(&request).await.unwrap();
    let (url, folder) = (cluster.database.url(), cluster.folder.path());
    let run =
        |command| macp(folder, command, &[("MACP_DATA_DIR", "."), ("MACP_DATABASE_URL", &url)]);
    assert!(run("store copy").stderr.contains("another macp server is using it"));
    drop(old);
    assert_eq!(run("store copy").stdout, "Verified: 83 records in 23 streams\n");
    assert!(run("store copy").stderr.contains("holds a store already"));
    let refusal = SqliteStore::open(folder).err().unwrap().to_string();
    assert!(refusal.contains("it was copied to PostgreSQL"), "{refusal}");

    let [one, other] = cluster.gated(&[]).await;
    assert_eq!(one.gate.with_token(LEAD).decide(&request).await.unwrap(), pending);
    other
        .gate
        .with_token("lead")
        .act(&pending.record.decision_id, &refunds::approve(&pending))
        .await
        .unwrap();
    join_all(
        sessions.iter().map(|session| accept(&one.remote, session.whole().into_iter().skip(4))),
    )
    .await;
    let histories =
        try_join_all(sessions.iter().map(|session| other.remote.history(LEAD, &session.id)))
            .await
            .unwrap();
    assert_eq!(histories, sessions.each_ref().map(DecisionSession::whole));
    assert_eq!(run("verify").code, 0);
    assert!(run("backup copy").stderr.contains("MACP_DATABASE_URL is set"));

    cluster
        .sql()
        .await
        .batch_execute("UPDATE macp.records SET body = body || 'x' WHERE position = 5")
        .await
        .unwrap();
    assert!(run("verify").stdout.contains("record 5 does not match its hash"));
}

#[tokio::test]
async fn commits_stay_synced_whatever_the_database_is_told_later() {
    let cluster = Cluster::new();
    let ([node], sql) = (cluster.nodes(&[]).await, cluster.sql().await);
    let session = DecisionSession::random();
    accept(&node.remote, [session.start()]).await;
    for statement in [
        "ALTER TABLE macp.records ADD CHECK (current_setting('synchronous_commit') = 'on')",
        "ALTER SYSTEM SET synchronous_commit = off",
        "SELECT pg_reload_conf()",
    ] {
        sql.batch_execute(statement).await.unwrap();
    }
    let setting =
        async || sql.query_one("SHOW synchronous_commit", &[]).await.unwrap().get::<_, String>(0);
    crate::support::until(async || setting().await == "off").await;
    accept(&node.remote, session.whole().into_iter().skip(1)).await;
}

#[tokio::test]
async fn every_index_is_checked_and_rebuilt_from_the_log() {
    let (cluster, folder) = (Cluster::new(), tempfile::tempdir().unwrap());
    maintenance::fill(Arc::new(open(&cluster).await)).await;
    let (sql, url) = (cluster.sql().await, cluster.database.url());
    for breakage in maintenance::BREAKAGES {
        sql.batch_execute(&breakage.replace("{}", "macp.")).await.unwrap();
        maintenance::is_found_and_mended(folder.path(), ("MACP_DATABASE_URL", &url), breakage);
    }
}
