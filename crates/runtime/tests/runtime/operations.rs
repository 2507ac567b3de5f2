//! Probes, metrics, logs, traces, limits on connections, backup and shutdown.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use macp_conformance::{
    Remote, ServerProcess, Target,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::client::Rpc;
use macp_types::{ErrorCode, wire::*};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::support::{
    TestServer, accept, eventually, mock, refusal, send, serve, tokens, until, web,
};

async fn get(url: String) -> String {
    web().get(url).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn probes_health_reflection_and_metrics_answer() {
    let (server, session) =
        (TestServer::start(&["--metrics-addr=127.0.0.1:0"]).await, DecisionSession::random());
    assert_eq!(
        [get(server.url("/healthz")).await, get(server.url("/readyz")).await],
        ["alive\n", "ready\n"]
    );

    let channel = tonic::transport::Endpoint::new(format!("http://{}", server.server.grpc_addr()))
        .unwrap()
        .connect_lazy();
    let check = HealthCheckRequest { service: "macp.v1.MACPRuntimeService".into() };
    until(async || {
        HealthClient::new(channel.clone())
            .check(check.clone())
            .await
            .is_ok_and(|reply| reply.get_ref().status() == ServingStatus::Serving)
    })
    .await;
    let list = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let replies = ServerReflectionClient::new(channel)
        .server_reflection_info(futures_util::stream::iter([list]))
        .await;
    assert!(
        format!("{:?}", replies.unwrap().into_inner().message().await).contains(&check.service)
    );

    accept(&server.grpc, session.whole()).await;
    send(&server.http, session.proposal(1)).await.unwrap_err();
    server.http.state("outsider", &session.id).await.unwrap_err();
    let metrics = get(format!("http://{}/metrics", server.server.metrics_addr().unwrap())).await;
    for line in [
        r#"macp_messages_total{outcome="accepted"} 6"#,
        r#"macp_messages_total{outcome="SESSION_NOT_OPEN"} 1"#,
        r#"macp_session_changes_total{state="open"} 1"#,
        r#"macp_session_changes_total{state="resolved"} 1"#,
        r#"macp_requests_total{transport="http",method="GetSession",code="FORBIDDEN"} 1"#,
        // One more records the keys.
        "macp_append_seconds_count 7",
    ] {
        assert!(metrics.lines().any(|written| written == line), "{line} is not in {metrics}");
    }
}

#[tokio::test]
async fn malformed_protobuf_gets_the_protocols_code() {
    /// Its first field is text, where a request's is a message.
    #[derive(prost::Message, prost_reflect::ReflectMessage)]
    #[prost_reflect(descriptor_pool = "PROTOS", message_name = "macp.v1.SendRequest")]
    struct Malformed {
        #[prost(string, tag = 1)]
        envelope: String,
    }
    impl Rpc for Malformed {
        const METHOD: &str = "Send";
        type Reply = SendResponse;
    }
    let server = TestServer::start(&[]).await;
    let refusal = refusal(server.grpc.call(LEAD, Malformed { envelope: "\n\x7f".into() }).await);
    assert!(
        refusal.code == ErrorCode::InvalidRequest
            && refusal.message.contains("SendRequest.envelope"),
        "{refusal}"
    );
}

#[tokio::test]
async fn connections_and_streams_are_limited() {
    let server = TestServer::start(&[
        "--max-connections=2",
        "--max-streams-per-sender=1",
        "--idle-timeout-secs=1",
    ])
    .await;
    let watch = async |agent| server.grpc.0.with_token(agent).watch(WatchSignalsRequest {}).await;
    let (first, _other) = (watch("a").await.unwrap(), watch("b").await.unwrap());
    assert_eq!(refusal(watch("a").await).code, ErrorCode::RateLimited);
    drop(first);
    until(async || watch("a").await.is_ok()).await;

    // The first of these is closed for saying nothing, and the second for being one too many.
    let address = server.server.grpc_addr();
    for socket in
        [TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap()]
    {
        until(async || socket.try_read(&mut [0; 1024]).is_ok_and(|read| read == 0)).await;
    }
    let metrics = server.server.engine().metrics();
    assert!(
        metrics.contains("macp_refused_connections_total 1\n")
            && metrics.contains("macp_streams 1\n"),
        "{metrics}"
    );
}

#[cfg(unix)]
#[tokio::test]
async fn logs_and_spans_follow_a_request_without_its_secrets() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let exported = Arc::new(Mutex::new(Vec::new()));
    let sink = exported.clone();
    let collector = mock(move |_, body| {
        sink.lock().unwrap().extend(body);
        (200, String::new())
    })
    .await;
    let data = tempfile::tempdir().unwrap();
    let mut server = ServerProcess::start(serve(data.path()).envs([
        ("MACP_LOG_FORMAT", "json"),
        ("MACP_LOG_LEVEL", "trace"),
        (
            "MACP_AUTH_TOKENS_JSON",
            &tokens(&json!({LEAD: {}})).replacen("\"token\":\"", "\"token\":\"MARKER", 1),
        ),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector),
    ]))
    .unwrap();
    let (remote, session) =
        (Remote::connect(&server.grpc_url()).await.unwrap(), DecisionSession::random());
    for envelope in
        [session.start(), session.proposal_with(0, b"MARKER".into()), session.vote(LEAD, "MARKER")]
    {
        remote.send(&format!("MARKER{LEAD}"), envelope).await.unwrap();
    }
    let request =
        web().post(server.http_url() + "/macp/v1/ListPolicies").bearer_auth("MARKER").body("{}");
    request
        .header("content-type", "application/json")
        .header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-01"))
        .send()
        .await
        .unwrap();

    Command::new("kill").arg(server.child().id().to_string()).status().unwrap();
    until(async || {
        server.child().try_wait().unwrap().inspect(|status| assert!(status.success())).is_some()
    })
    .await;
    until(async || server.log().contains("stopping")).await;
    let lines: Vec<Value> = server.log().lines().map(|line| line.parse().unwrap()).collect();
    assert!(
        lines
            .iter()
            .any(|line| line["method"] == "ListPolicies" && line["code"] == "UNAUTHENTICATED")
    );
    let exported = hex::encode(&*exported.lock().unwrap());
    assert!(exported.contains(TRACE) && exported.contains(&hex::encode("ListPolicies")));
    assert!(!server.log().contains("MARKER") && !exported.contains(&hex::encode("MARKER")));
}

#[tokio::test]
async fn shutdown_answers_a_request_that_is_under_way() {
    let server = TestServer::start(&[]).await;
    let (rest, mut chunks) = tokio::sync::mpsc::channel::<std::io::Result<&str>>(1);
    let body = reqwest::Body::wrap_stream(futures_util::stream::poll_fn(move |context| {
        chunks.poll_recv(context)
    }));
    let (url, probe) = (server.url("/macp/v1/ListRoots"), server.url("/readyz"));
    let response =
        tokio::spawn(web().post(url).header("content-type", "application/json").body(body).send());
    for chunk in ["{", " "] {
        rest.send(Ok(chunk)).await.unwrap();
    }
    get(probe.clone()).await;

    let stopped = tokio::spawn(server.server.shutdown());
    until(async || web().get(&probe).send().await.is_err()).await;
    rest.send(Ok("}")).await.unwrap();
    drop(rest);
    assert_eq!(eventually(response).await.unwrap().unwrap().status(), 200);
    eventually(stopped).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_is_a_whole_store() {
    let (data, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let server = ServerProcess::start(&mut serve(data.path())).unwrap();
    let (remote, session) =
        (Remote::connect(&server.grpc_url()).await.unwrap(), DecisionSession::random());
    accept(
        &remote,
        [session.start()]
            .into_iter()
            .chain((0..10).map(|n| session.proposal_with(n, vec![1; 1_000_000]))),
    )
    .await;
    let busy = session.clone();
    let load =
        tokio::spawn(async move { accept(&remote, (10..10_000).map(|n| busy.proposal(n))).await });

    let backup = || {
        Command::new(env!("CARGO_BIN_EXE_macp"))
            .arg("backup")
            .arg(copy.path())
            .env("MACP_DATA_DIR", data.path())
            .output()
            .unwrap()
    };
    assert!(backup().status.success());
    assert!(String::from_utf8(backup().stderr).unwrap().contains("already exists"));
    load.abort();

    let restored =
        ServerProcess::start(serve(copy.path()).env("MACP_KEYS_DIR", data.path().join("keys")))
            .unwrap();
    let remote = Remote::connect(&restored.grpc_url()).await.unwrap();
    assert!(remote.history(LEAD, &session.id).await.unwrap().len() >= 11);
    accept(&remote, [session.commitment()]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn the_switch_of_open_telemetry_stops_every_export() {
    let exports = Arc::new(Mutex::new(0));
    let sink = exports.clone();
    let collector = mock(move |_, _| {
        *sink.lock().unwrap() += 1;
        (200, String::new())
    })
    .await;
    for (disabled, expected) in [("TRUE", 0), ("false", 1)] {
        let data = tempfile::tempdir().unwrap();
        let variables =
            [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector), ("OTEL_SDK_DISABLED", disabled)];
        let mut server = ServerProcess::start(serve(data.path()).envs(variables)).unwrap();
        web().get(server.http_url() + "/gate/v1/decisions").send().await.unwrap();
        // It sends what is left before it ends.
        Command::new("kill").arg(server.child().id().to_string()).status().unwrap();
        until(async || server.child().try_wait().unwrap().is_some()).await;
        assert_eq!(*exports.lock().unwrap(), expected);
    }
}
