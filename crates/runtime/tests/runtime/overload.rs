//! The real binary, when clients ask for more than it should give.

use std::time::Duration;

use futures_util::{StreamExt, future::join_all};
use hyper_util::rt::{TokioExecutor, TokioIo};
use macp_conformance::{
    Remote, ServerProcess, peak_kib,
    refunds::*,
    sample::{DecisionSession, LEAD},
};
use macp_policy::gate::Format;
use macp_runtime::client::Gate;
use macp_types::{gate::Status, wire::StreamSessionRequest};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    task::JoinSet,
};

use crate::{
    gate::gated_server,
    support::{accept, eventually, web},
};

const CAP_KIB: u32 = 256 * 1024;
const MIB: usize = 1024 * 1024;

/// Sends a request over HTTP/1.1, from a socket that takes little unless it is read.
async fn raw(server: &ServerProcess, token: &str, route: &str, body: &str) -> TcpStream {
    raw_start(server, token, route, body, body.len()).await
}

/// The same, with only the start of a body of `length` bytes.
async fn raw_start(
    server: &ServerProcess,
    token: &str,
    route: &str,
    body: &str,
    length: usize,
) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 * 1024).unwrap();
    let mut socket = socket.connect(server.address("HTTP is").parse().unwrap()).await.unwrap();
    let head = format!(
        "{route} HTTP/1.1\r\nhost: macp\r\nauthorization: Bearer {token}\r\n\
         content-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    );
    socket.write_all((head + body).as_bytes()).await.unwrap();
    socket
}

async fn head_of(socket: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(eventually(socket.read_u8()).await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

async fn session_of(server: &ServerProcess, megabytes: usize) -> (Remote, DecisionSession) {
    let remote = Remote::connect(&server.grpc_url()).await.unwrap();
    let session = DecisionSession { ttl_ms: 3_600_000, ..DecisionSession::random() };
    accept(&remote, [session.start()]).await;
    accept(&remote, (0..megabytes).map(|number| session.proposal_with(number, vec![1; 1_000_000])))
        .await;
    (remote, session)
}

/// Lets an action carry anything as `data`.
async fn publish_with_data(gate: &Gate) {
    let policy = policy_version(2)
        .replace("parameters:\n", "parameters:\n  data: { type: json, optional: true }\n");
    gate.with_token("admin").publish(&policy, Format::Yaml).await.unwrap();
}

#[tokio::test]
async fn one_senders_waits_leave_connections_for_approvals_and_probes() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[("MACP_HTTP_MAX_CONNECTIONS", "16")]).await;
    let view = gate.with_token(LEAD).decide(&request(180)).await.unwrap();
    let route = format!("GET /gate/v1/decisions/{}?wait=600", view.record.decision_id);
    let mut answers = JoinSet::new();
    // The sender gets half of the connections, and all senders together three quarters.
    for (token, refused) in [(LEAD, 32), ("observer", 36)] {
        for _ in 0..40 {
            let mut socket = raw(&server, token, &route, "").await;
            answers.spawn(async move { head_of(&mut socket).await });
        }
        for _ in 0..refused {
            let head = answers.join_next().await.unwrap().unwrap();
            assert!(
                head.starts_with("HTTP/1.1 429") && head.contains("retry-after: 1\r"),
                "{head}"
            );
        }
    }
    // Connections that say nothing give way too.
    let _idle = join_all((0..8).map(|_| TcpStream::connect(server.address("HTTP is")))).await;
    assert!(
        head_of(&mut raw(&server, "", "GET /healthz", "").await).await.starts_with("HTTP/1.1 200")
    );
    let (approver, ballot) =
        (Gate::new(&server.http_url(), None).unwrap().with_token("lead"), approve(&view));
    eventually(approver.act(&view.record.decision_id, &ballot)).await.unwrap();
    let woken = answers.join_all().await;
    assert!(woken.len() == 12 && woken.iter().all(|head| head.starts_with("HTTP/1.1 200")));
}

#[tokio::test]
async fn waits_do_not_block_their_http2_connection() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[]).await;
    let view = gate.with_token(LEAD).decide(&request(180)).await.unwrap();
    let socket = TokioIo::new(TcpStream::connect(server.address("HTTP is")).await.unwrap());
    let (client, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let call = |method: &str, rest: &str, body: String| {
        let url =
            format!("{}/gate/v1/decisions/{}{rest}", server.http_url(), view.record.decision_id);
        let request =
            http::Request::builder().method(method).uri(url).header("authorization", "Bearer lead");
        let (mut client, request) =
            (client.clone(), request.header("content-type", "application/json").body(body));
        async move { client.send_request(request.unwrap()).await.unwrap().status().as_u16() }
    };
    let mut waits: JoinSet<_> = (0..120).map(|_| call("GET", "?wait=600", String::new())).collect();
    for _ in 112..120 {
        assert_eq!(eventually(waits.join_next()).await.unwrap().unwrap(), 429);
    }
    let ballot = json!({ "actionDigest": view.action_digest }).to_string();
    assert_eq!(eventually(call("POST", "/approve", ballot)).await, 200);
    assert_eq!(eventually(waits.join_all()).await, [200; 112]);
}

#[tokio::test]
async fn stalled_readers_and_unread_downloads_hold_little_and_hold_up_nobody() {
    let data = tempfile::tempdir().unwrap();
    let (mut server, _) = gated_server(data.path(), &[]).await;
    let (remote, session) = session_of(&server, 28).await;
    let (mut sockets, mut streams) = (Vec::new(), Vec::new());
    let subscribe = json!({ "subscribe_session_id": session.id }).to_string();
    for _ in 0..50 {
        sockets.push(raw(&server, LEAD, "POST /macp/v1/StreamSession", &subscribe).await);
        let connection = Remote::connect(&server.grpc_url()).await.unwrap();
        streams.push(connection.subscribe(LEAD, &session.id, 0).await.unwrap());
    }
    for _ in 0..20 {
        sockets.push(
            raw(&server, "observer", &format!("GET /gate/v1/sessions/{}/evidence", session.id), "")
                .await,
        );
    }
    eventually(accept(&remote, [session.proposal(99)])).await;

    // A reader of the same sender gets all of it, once enough of those that do not read are cut.
    let request = StreamSessionRequest {
        subscribe_session_id: session.id,
        ..StreamSessionRequest::default()
    };
    let mut replay = remote.0.with_token(LEAD).watch(request).await.unwrap();
    for _ in 0..30 {
        eventually(replay.next()).await.unwrap().unwrap();
    }
    let peak = peak_kib(server.child()).unwrap();
    assert!(peak < CAP_KIB, "it held {peak} KiB");
}

#[tokio::test]
async fn a_steady_slow_download_outlasts_the_idle_timeout() {
    let data = tempfile::tempdir().unwrap();
    let (server, _) = gated_server(data.path(), &[("MACP_IDLE_TIMEOUT_SECS", "1")]).await;
    let (_, session) = session_of(&server, 8).await;
    let mut socket =
        raw(&server, LEAD, &format!("GET /gate/v1/sessions/{}/evidence", session.id), "").await;
    // For longer than it takes to fall idle, be asked to leave and be cut.
    for _ in 0..130 {
        socket.read_exact(&mut vec![0; 16 * 1024]).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let mut rest = Vec::new();
    eventually(socket.read_to_end(&mut rest)).await.unwrap();
    assert!(rest.ends_with(b"\"}\n\r\n0\r\n\r\n"), "it was cut after {} bytes", rest.len());
}

#[tokio::test]
async fn many_large_requests_at_once_take_turns() {
    let data = tempfile::tempdir().unwrap();
    let (mut server, gate) =
        gated_server(data.path(), &[("MACP_REQUEST_TIMEOUT_SECS", "600")]).await;
    publish_with_data(&gate).await;
    // Parsed, the numbers take far more memory than the text.
    let heavy = json!({ "text": "x".repeat(800_000), "numbers": vec![0; 100_000] });
    let gate = gate.with_token(LEAD);
    let asked = join_all((0..24).map(async |_| {
        let mut request = request(180);
        request.action.parameters.insert("data".into(), heavy.clone());
        gate.decide(&request).await.unwrap().record.decision_id
    }));
    let read = asked
        .await
        .into_iter()
        .map(async |id| gate.decision(&id, Duration::ZERO).await.unwrap().status);
    assert_eq!(join_all(read).await, [Status::Pending; 24]);
    let peak = peak_kib(server.child()).unwrap();
    assert!(peak < CAP_KIB, "it held {peak} KiB");
}

#[tokio::test]
async fn only_so_many_large_requests_wait_for_room_and_stalled_ones_give_way() {
    let data = tempfile::tempdir().unwrap();
    let settings = [("MACP_BUFFER_BYTES", "1000000"), ("MACP_REQUEST_TIMEOUT_SECS", "600")];
    let (server, gate) = gated_server(data.path(), &settings).await;
    let (start, mut answers) = (" ".repeat(20_000), JoinSet::new());
    // One takes all the room, 256 wait, and the rest are too many.
    for _ in 0..300 {
        let mut socket = raw_start(&server, LEAD, "POST /gate/v1/decisions", &start, MIB).await;
        answers.spawn(async move { head_of(&mut socket).await });
    }
    for _ in 0..43 {
        let head = answers.join_next().await.unwrap().unwrap();
        assert!(head.starts_with("HTTP/1.1 429"), "{head}");
    }
    let padded = format!("{POLICY}#{}", "x".repeat(100_000));
    eventually(gate.with_token("admin").publish(&padded, Format::Yaml)).await.unwrap();
}

#[tokio::test]
async fn half_sent_bodies_leave_connections_for_probes() {
    let data = tempfile::tempdir().unwrap();
    let settings = [("MACP_HTTP_MAX_CONNECTIONS", "16"), ("MACP_REQUEST_TIMEOUT_SECS", "600")];
    let (server, _) = gated_server(data.path(), &settings).await;
    let mut stalled = Vec::new();
    for (token, route) in [(LEAD, "POST /gate/v1/decisions"), ("", "POST /console/sign-in")] {
        for _ in 0..16 {
            stalled.push(raw_start(&server, token, route, "{", 100).await);
        }
    }
    let head = head_of(&mut raw(&server, "", "GET /healthz", "").await).await;
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
}

#[tokio::test]
async fn the_largest_action_can_be_redeemed_and_refusals_say_what_to_do() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[("MACP_MESSAGE_LIMIT_PER_MINUTE", "2")]).await;
    publish_with_data(&gate).await;
    let mut largest = request(1);
    largest.action.parameters.insert("data".into(), "".into());
    largest.action.parameters["data"] = "x".repeat(MIB - json!(largest).to_string().len()).into();
    let gate = gate.with_token(LEAD);
    let id = gate.decide(&largest).await.unwrap().record.decision_id;
    gate.act(&id, &redeem(largest.action, &"k".repeat(256))).await.unwrap();

    let cancel = json!({ "session_id": DecisionSession::random().id }).to_string();
    for (route, body) in [
        ("POST /gate/v1/decisions", json!(request(1)).to_string()),
        ("POST /macp/v1/CancelSession", cancel),
    ] {
        let head = head_of(&mut raw(&server, LEAD, route, &body).await).await;
        let seconds: u32 =
            head.split("retry-after: ").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
        assert!(head.starts_with("HTTP/1.1 429") && (2..=60).contains(&seconds), "{head}");
    }
    // Like many clients, this one reads nothing until it has sent everything.
    for (route, status) in [
        ("POST /gate/v1/decisions", 413),
        ("POST /macp/v1/Send", 413),
        ("POST /gate/v1/none", 404),
        ("POST /healthz", 405),
    ] {
        let head = head_of(&mut raw(&server, LEAD, route, &" ".repeat(20 * MIB)).await).await;
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
    }
    let wrong = web()
        .get(format!("{}/gate/v1/decisions/{id}/approve", server.http_url()))
        .send()
        .await
        .unwrap();
    assert_eq!(
        (wrong.status().as_u16(), wrong.headers()["allow"].to_str().unwrap()),
        (405, "POST")
    );
    let error: Value = serde_json::from_str(&wrong.text().await.unwrap()).unwrap();
    assert_eq!(error["error"]["code"], "method-not-allowed");
}
