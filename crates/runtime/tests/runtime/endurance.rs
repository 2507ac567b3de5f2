//! The real binary under crashes, a full disk, damage and hostile clients.

use std::{
    fs,
    net::TcpStream,
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
};

use futures_util::stream;
use macp_conformance::{
    Remote, ServerProcess, Target, peak_kib,
    sample::{DecisionSession, LEAD},
};
use macp_types::{
    ErrorCode,
    wire::{
        GetSessionRequest, PolicyDescriptor, SessionStartPayload, StreamSessionRequest,
        UnregisterPolicyRequest, WatchSessionsRequest, decode_payload, message_type,
    },
};
use tokio::{sync::Semaphore, task::JoinSet};

use crate::support::{accept, code, eventually, macp, send, serve, unanimous, web};

async fn start(command: &mut Command) -> (ServerProcess, Remote) {
    let server = ServerProcess::start(command).unwrap();
    let remote = Remote::connect(&server.grpc_url()).await.unwrap();
    (server, remote)
}

fn verifies(data: &Path) -> bool {
    macp(data, "verify .", &[]).code == 0
}

#[tokio::test]
async fn a_hundred_kills_under_load_lose_nothing_that_was_acknowledged() {
    let data = tempfile::tempdir().unwrap();
    let (server, remote) = start(&mut serve(data.path())).await;
    let governed = DecisionSession { policy: "policy.gone".into(), ..DecisionSession::random() };
    remote.register_policy(LEAD, unanimous(&governed.policy)).await.unwrap();
    accept(&remote, governed.whole().into_iter().take(5)).await;
    assert!(
        remote
            .call(LEAD, UnregisterPolicyRequest { policy_id: governed.policy.clone() })
            .await
            .unwrap()
            .ok
    );
    drop(server);

    // Each client's sessions, and how many messages it has had acknowledged. It goes on where a kill stopped it.
    let clients = [(); 12].map(|()| Arc::new(Mutex::new((Vec::<DecisionSession>::new(), 0))));
    for cycle in 0..100 {
        let (server, remote) = start(&mut serve(data.path())).await;
        let (acks, mut tasks) = (Arc::new(Semaphore::new(0)), JoinSet::new());
        for client in clients.clone() {
            let (remote, acks) = (remote.clone(), acks.clone());
            tasks.spawn(async move {
                for attempt in 0..10_000 {
                    let envelope = {
                        let (sessions, count) = &mut *client.lock().unwrap();
                        sessions.resize_with(*count / 6 + 1, DecisionSession::random);
                        sessions[*count / 6].whole()[*count % 6].clone()
                    };
                    let Ok(ack) = remote.send(&envelope.sender.clone(), envelope).await else {
                        return;
                    };
                    // Only the message that the kill cut off may have been stored already.
                    assert!(ack.ok && (attempt == 0 || !ack.duplicate), "{ack:?}");
                    client.lock().unwrap().1 += 1;
                    acks.add_permits(1);
                }
            });
        }
        drop(eventually(acks.acquire_many(1 + cycle * 7 % 60)).await.unwrap());
        drop(server);
        tasks.join_all().await;
    }

    let (_server, remote) = start(&mut serve(data.path())).await;
    for client in clients {
        let (sessions, count) = client.lock().unwrap().clone();
        for (session, number) in sessions.iter().zip(0..count.div_ceil(6)) {
            let history = remote.history(LEAD, &session.id).await.unwrap();
            assert!(
                history.len() >= (count - number * 6).min(6)
                    && session.whole().starts_with(&history)
            );
        }
    }
    // It is still under the policy that it started with.
    assert_eq!(code(send(&remote, governed.commitment()).await), ErrorCode::PolicyDenied);
    accept(&remote, [governed.vote(LEAD, "APPROVE"), governed.commitment()]).await;
    assert!(verifies(data.path()));
}

/// A limit on the size of its files stands in for a full disk, since it needs no privilege.
#[tokio::test]
async fn a_full_disk_refuses_writes_serves_reads_and_recovers_without_a_restart() {
    let data = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"trap '' XFSZ; exec "$0" serve"#, env!("CARGO_BIN_EXE_macp")])
        .env_clear();
    command.envs(serve(data.path()).get_envs().map(|(name, value)| (name, value.unwrap())));
    let (mut server, remote) = start(&mut command).await;
    let mut limit = |bytes: &str| {
        let flags = [format!("--pid={}", server.child().id()), format!("--fsize={bytes}:")];
        assert!(Command::new("prlimit").args(flags).status().unwrap().success());
    };

    let session = DecisionSession::random();
    let proposal = |number| session.proposal_with(number, vec![1; 50_000]);
    accept(&remote, [session.start()]).await;
    limit("1000000");
    let mut stored = 0;
    while send(&remote, proposal(stored)).await.is_ok() {
        stored += 1;
        assert!(stored < 20, "the disk never filled");
    }
    assert_eq!(code(send(&remote, proposal(stored)).await), ErrorCode::InternalError);
    assert_eq!(remote.history(LEAD, &session.id).await.unwrap().len(), 1 + stored);

    limit("unlimited");
    accept(&remote, [proposal(stored)]).await;
    drop(server);
    let (_server, remote) = start(&mut serve(data.path())).await;
    let expected: Vec<_> =
        [session.start()].into_iter().chain((0..=stored).map(proposal)).collect();
    assert!(remote.history(LEAD, &session.id).await.unwrap() == expected);
    assert!(verifies(data.path()));
}

#[tokio::test]
async fn a_flipped_bit_stops_one_session_and_a_newer_format_stops_start_up() {
    let data = tempfile::tempdir().unwrap();
    let (server, remote) = start(&mut serve(data.path())).await;
    let [damaged, sound] = [(); 2].map(|()| DecisionSession::random());
    accept(&remote, [damaged.start(), damaged.proposal_with(0, b"a needle".into()), sound.start()])
        .await;
    drop(server);

    let file = data.path().join("macp.db");
    let sql = |sql| rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    sql("PRAGMA wal_checkpoint(TRUNCATE)");
    let mut bytes = fs::read(&file).unwrap();
    let needle = bytes.windows(8).position(|window| window == b"a needle").unwrap();
    bytes[needle] ^= 1;
    fs::write(&file, bytes).unwrap();

    let (server, remote) = start(&mut serve(data.path())).await;
    let refusal = send(&remote, damaged.commitment()).await.unwrap_err();
    assert!(refusal.message.contains("record 2 does not match its hash"), "{refusal}");
    accept(&remote, sound.whole().into_iter().skip(1)).await;
    assert!(!verifies(data.path()));
    drop(server);

    sql("PRAGMA user_version = 1000");
    let before = fs::read(&file).unwrap();
    let error = ServerProcess::start(&mut serve(data.path())).err().unwrap().to_string();
    assert!(error.contains("format 1000") && error.contains("upgrade macp"), "{error}");
    assert!(fs::read(&file).unwrap() == before);
}

#[tokio::test]
async fn hostile_clients_cost_bounded_memory_while_others_are_served() {
    const CAP_KIB: u32 = 256 * 1024;
    let data = tempfile::tempdir().unwrap();
    let (mut server, remote) = start(&mut serve(data.path())).await;

    let addresses = [server.address("gRPC is"), server.address("HTTP is")];
    let _idle: Vec<_> = addresses
        .iter()
        .cycle()
        .take(400)
        .map(|address| TcpStream::connect(address).unwrap())
        .collect();

    // Were each to be sent everything, they would hold 2 GB.
    let (session, mut stalled) = (DecisionSession::random(), Vec::new());
    accept(&remote, [session.start()]).await;
    for _ in 0..4 {
        let connection = Remote::connect(&server.grpc_url()).await.unwrap();
        for _ in 0..25 {
            stalled.push(connection.subscribe(LEAD, &session.id, 0).await.unwrap());
        }
    }
    accept(&remote, (0..200).map(|number| session.proposal_with(number, vec![1; 100_000]))).await;

    let oversized = |bytes| session.proposal_with(999, vec![1; bytes]);
    assert_eq!(code(send(&remote, oversized(1 << 20)).await), ErrorCode::PayloadTooLarge);
    remote.send(LEAD, oversized(64 << 20)).await.unwrap_err();
    let deep = PolicyDescriptor { rules: r#"{"a":"#.repeat(20_000), ..unanimous("policy.deep") };
    assert!(
        remote.register_policy(LEAD, deep).await.unwrap_err().to_string().contains("deeper than")
    );
    for (path, media) in [
        ("macp/v1/Send", "application/json"),
        ("gate/v1/decisions", "application/json"),
        ("gate/v1/policies", "application/json"),
        ("gate/v1/policies", "application/yaml"),
    ] {
        let post = |body| {
            web()
                .post(format!("{}/{path}", server.http_url()))
                .bearer_auth(LEAD)
                .header("content-type", media)
                .body(body)
                .send()
        };
        let status = post("[".repeat(60_000)).await.unwrap().status();
        assert!([400, 422].contains(&status.as_u16()), "{path}: {status}");
        // The server may hang up before the client has read why.
        if let Ok(response) = post(" ".repeat(64 << 20)).await {
            assert_eq!(response.status(), 413, "{path}");
        }
    }

    accept(&Remote::connect(&server.grpc_url()).await.unwrap(), DecisionSession::random().whole())
        .await;
    let peak = peak_kib(server.child()).unwrap();
    assert!(peak < CAP_KIB, "it held {peak} KiB");
}

/// The watch stops between two sessions, with neither one's lock nor a reader of the store.
#[tokio::test]
async fn a_watcher_that_stops_reading_holds_up_nobody() {
    let data = tempfile::tempdir().unwrap();
    // With no cache, each step of the watch waits for the store.
    let (server, remote) = start(serve(data.path()).env("MACP_CACHE_BYTES", "0")).await;
    // 4 MB of events fill HTTP/2's windows. Each is small, so gRPC looks for another to send with it.
    let sessions = [(); 200].map(|()| DecisionSession::random());
    for session in &sessions {
        let mut start: SessionStartPayload = decode_payload(&session.start().payload).unwrap();
        start.participants.extend((0..50).map(|number| format!("{number:0400}")));
        accept(&remote, [session.envelope(LEAD, message_type::SESSION_START, "s", &start)]).await;
    }

    let watcher = Remote::connect(&server.grpc_url()).await.unwrap().0.with_token(LEAD);
    let _unread = watcher.watch(WatchSessionsRequest {}).await.unwrap();
    for session in sessions.iter().cycle().take(2 * sessions.len()) {
        let request = GetSessionRequest { session_id: session.id.clone() };
        eventually(remote.call(LEAD, request)).await.unwrap();
    }
}

/// The stream stops between two messages, and not while the next one has the session's lock.
#[tokio::test]
async fn a_sender_that_stops_reading_its_stream_holds_up_nobody() {
    let data = tempfile::tempdir().unwrap();
    let (server, remote) = start(&mut serve(data.path())).await;
    let session = DecisionSession::random();
    accept(&remote, [session.start()]).await;

    // As above: the echoes fill the windows, and each is small.
    let frames = (0..200).map(|number| StreamSessionRequest {
        envelope: Some(session.proposal_with(number, vec![b'x'; 20_000])),
        ..StreamSessionRequest::default()
    });
    let frames: Vec<_> = frames.collect();
    let sender = Remote::connect(&server.grpc_url()).await.unwrap().0.with_token(LEAD);
    let _unread = sender.converse(stream::iter(frames)).await.unwrap();
    // The lock is fair, so these take turns with the stream until it stops.
    for number in 200..400 {
        eventually(accept(&remote, [session.proposal(number)])).await;
    }
}
