//! Databases as companies have them: many hosts, passwords in files, private authorities and standbys.

use std::{fs, os::unix::fs::PermissionsExt};

use macp_conformance::{ServerProcess, sample::DecisionSession};
use macp_types::ErrorCode;

use super::{Cluster, Node};
use crate::{
    doctor::{doctor, expect},
    support::{accept, send, until, web},
};

async fn is_ready(node: &Node) -> bool {
    web().get(node.process.http_url() + "/readyz").send().await.unwrap().status() == 200
}

fn start(
    cluster: &Cluster,
    url: &str,
    variables: &[(&str, &str)],
) -> Result<ServerProcess, String> {
    let mut command = cluster.command();
    command.env("MACP_DATABASE_URL", url).envs(variables.iter().copied());
    ServerProcess::start(&mut command).map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_host_that_accepts_and_hangs_is_passed_over() {
    let (cluster, hung) = (Cluster::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = hung.local_addr().unwrap();
    let url = cluster.database.url().replace('@', &format!("@{address},"));
    let node = Node::new(start(&cluster, &url, &[]).unwrap()).await;
    accept(&node.remote, DecisionSession::random().whole()).await;
    assert!(is_ready(&node).await);
    assert_eq!(node.process.log().matches(&format!("{address}: it did not let us in")).count(), 1);

    let error = start(&cluster, &format!("postgres://macp@{address}/d?connect_timeout=1"), &[])
        .err()
        .unwrap();
    assert!(error.contains("did not let us in within 1s"), "{error}");
}

#[tokio::test]
async fn variables_and_the_password_file_fill_in_what_the_url_omits() {
    let cluster = Cluster::new();
    let sql = cluster.sql().await;
    let rules: String = sql.query_one("SHOW hba_file", &[]).await.unwrap().get(0);
    fs::write(rules, "host all all 127.0.0.1/32 scram-sha-256\n").unwrap();
    let change = "ALTER ROLE macp PASSWORD 's3cret:1'; CREATE ROLE guest LOGIN PASSWORD 'g'; SELECT pg_reload_conf(), pg_sleep(1)";
    sql.batch_execute(change).await.unwrap();
    let url = cluster.database.url();
    let port = url.rsplit([':', '/']).nth(1).unwrap();

    let as_guest = [("MACP_DATABASE_URL", &*url.replace("macp@", "guest:g@"))];
    expect(
        &doctor(cluster.folder.path(), &as_guest).await,
        &[("database", "failed", "may not create the schema")],
    );
    let wrong = [("MACP_DATABASE_URL", &*url), ("PGPASSWORD", "s3cret")];
    expect(
        &doctor(cluster.folder.path(), &wrong).await,
        &[("database", "failed", "password authentication failed")],
    );
    let right = [("MACP_DATABASE_URL", &*url), ("PGPASSWORD", "s3cret:1")];
    expect(
        &doctor(cluster.folder.path(), &right).await,
        &[("database", "ok", "the first start makes")],
    );
    assert!(
        sql.query("SELECT FROM pg_namespace WHERE nspname = 'macp'", &[]).await.unwrap().is_empty()
    );

    let all = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", port),
        ("PGUSER", "macp"),
        ("PGDATABASE", "postgres"),
        right[1],
    ];
    start(&cluster, "postgres://", &all).unwrap();
    sql.batch_execute("GRANT pg_read_all_data TO guest").await.unwrap();
    expect(
        &doctor(cluster.folder.path(), &as_guest).await,
        &[("database", "failed", "may not write")],
    );
    start(
        &cluster,
        &url.replace('@', ":s3cret%3A1@"),
        &[("PGPASSWORD", "other"), ("PGUSER", "guest")],
    )
    .unwrap();
    let file = cluster.folder.path().join("pgpass");
    fs::write(&file, format!("127.0.0.1:{port}:*:macp:s3cret\\:1\n")).unwrap();
    let in_file = [("PGPASSFILE", file.to_str().unwrap())];
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(start(&cluster, &url, &in_file).err().unwrap().contains("give it mode 0600"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    start(&cluster, &url, &in_file).unwrap();
}

#[tokio::test]
async fn only_an_opt_out_gives_require_the_meaning_that_it_has_in_libpq() {
    let cluster = Cluster::new();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["db.example".into()]).unwrap());
    cluster.database.insist_on_tls(&own.cert.pem(), &own.signing_key.serialize_pem()).unwrap();
    let url = |mode: &str| format!("{}?sslmode={mode}", cluster.database.url());
    let trusting = |name: &str, pem: String| {
        fs::write(cluster.folder.path().join(name), pem).unwrap();
        format!("{}&sslrootcert={}", url("require"), cluster.folder.path().join(name).display())
    };
    let error = start(&cluster, &url("require"), &[]).err().unwrap();
    assert!(
        error.contains("`sslrootcert=FILE`") && error.contains("MACP_DATABASE_TLS_UNVERIFIED=1"),
        "{error}"
    );

    for (url, works) in [
        (url("require"), true),
        (trusting("own.pem", own.cert.pem()), true),
        (trusting("other.pem", other.cert.pem()), false),
        (url("verify-full"), false),
    ] {
        match start(&cluster, &url, &[("MACP_DATABASE_TLS_UNVERIFIED", "1")]) {
            Ok(server) => assert!(works && server.log().contains("is not checked"), "{url}"),
            Err(error) => assert!(!works && error.contains("invalid peer certificate"), "{error}"),
        }
    }
}

#[tokio::test]
async fn without_its_standby_no_node_is_ready_and_no_backend_leaks() {
    let cluster = Cluster::new();
    let ([one, idle], session, sql) =
        (cluster.nodes(&[]).await, DecisionSession::random(), cluster.sql().await);
    accept(&one.remote, [session.start()]).await;
    let set_standby = async |name: &str| {
        sql.batch_execute(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"))
            .await
            .unwrap();
        sql.batch_execute("SELECT pg_reload_conf(), pg_sleep(1)").await.unwrap();
    };
    set_standby("never").await;
    let unknown = send(&one.remote, session.proposal(0)).await.unwrap_err();
    assert!(
        unknown.code == ErrorCode::InternalError && !unknown.message.contains("PostgreSQL"),
        "{unknown}"
    );
    let appends =
        "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%macp.append%'";
    until(async || sql.query(appends, &[]).await.unwrap().is_empty()).await;

    // The cancelled commit can now be read, but no standby has it, so it must not be acknowledged.
    for node in [&one, &idle] {
        assert!(!is_ready(node).await);
        assert_eq!(
            send(&node.remote, session.proposal(0)).await.unwrap_err().code,
            ErrorCode::InternalError
        );
        assert!(node.process.log().contains("waiting for a synchronous standby"));
    }
    assert!(sql.query(appends, &[]).await.unwrap().is_empty());
    let long_waits = "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query_start < now() - interval '3 s'";
    until(async || sql.query(long_waits, &[]).await.unwrap().len() == 1).await;
    assert!(
        start(&cluster, &cluster.database.url(), &[])
            .err()
            .unwrap()
            .contains("synchronous standby")
    );

    set_standby("").await;
    until(async || is_ready(&one).await && is_ready(&idle).await).await;
    assert!(send(&idle.remote, session.proposal(0)).await.unwrap().duplicate);
}
