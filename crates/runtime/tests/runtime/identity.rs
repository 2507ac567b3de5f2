//! Static tokens and TLS.

use std::{fs, path::Path};

use futures_util::StreamExt;
use macp_conformance::{
    Remote, Target,
    refunds::{self, POLICY, cast},
    sample::{DecisionSession, LEAD},
};
use macp_modes::Modes;
use macp_runtime::{
    client::{Client, ClientError, Gate},
    config::Config,
    kernel::Control,
    server::Server,
};
use macp_types::{ErrorCode, gate::GateCode, mode_id, wire::*};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{
    TestServer, accept, code, eventually, next, refusal, send, tokens, unanimous, until, web,
};

#[tokio::test]
async fn only_the_open_rpcs_answer_without_a_credential() {
    let server = TestServer::with_tokens(&json!({LEAD: {}}), &[]).await;
    let (mut open, service) = (Vec::new(), PROTOS.services().next().unwrap());
    assert_eq!(service.methods().len(), 27);
    for method in service.methods() {
        let request = web().post(server.url(&format!("/macp/v1/{}", method.name())));
        let response = request
            .header("content-type", "application/json")
            .bearer_auth("wrong")
            .body("{}")
            .send()
            .await
            .unwrap();
        assert_ne!(response.status(), 404);
        if response.status() != 401 {
            open.push(method.name().to_owned());
        }
    }
    let expected = "Initialize GetManifest ListModes WatchModeRegistry ListRoots WatchRoots ListExtModes GetReceiptKeys";
    assert_eq!(open.join(" "), expected);

    let nobody = &server.grpc.0;
    assert_eq!(
        refusal(nobody.call(ListPoliciesRequest::default()).await).code,
        ErrorCode::Unauthenticated
    );
    assert_eq!(
        refusal(nobody.call(RegisterPolicyRequest::default()).await).code,
        ErrorCode::Unauthenticated
    );
    assert_eq!(
        refusal(nobody.call(UnregisterPolicyRequest::default()).await).code,
        ErrorCode::Unauthenticated
    );
    let ack = nobody
        .call(SendRequest { envelope: Some(DecisionSession::random().start()) })
        .await
        .unwrap()
        .ack
        .unwrap();
    assert_eq!(ack.error.unwrap().code, "UNAUTHENTICATED");
}

#[tokio::test]
async fn a_token_does_only_what_its_options_allow() {
    let senders = json!({
        LEAD: {"max_open_sessions": 1, "allowed_modes": []},
        "agent://a": {"can_start_sessions": false},
        "agent://b": {"allowed_modes": [mode_id::TASK]},
        "with.dots.inside": {"can_manage_mode_registry": true, "can_manage_policies": false},
        "policies": {"can_manage_policies": true},
        "both": {"can_manage_mode_registry": true},
    });
    let TestServer { grpc: remote, server: _server, .. } =
        TestServer::with_tokens(&senders, &[]).await;
    let (first, second) = (DecisionSession::random(), DecisionSession::random());
    accept(&remote, [first.start(), first.proposal(0), first.vote("agent://a", "APPROVE")]).await;
    assert_eq!(code(send(&remote, second.start()).await), ErrorCode::RateLimited);
    assert_eq!(
        code(send(&remote, Envelope { sender: "agent://a".into(), ..second.start() }).await),
        ErrorCode::Forbidden
    );
    assert_eq!(code(send(&remote, first.vote("agent://b", "APPROVE")).await), ErrorCode::Forbidden);
    remote.control(LEAD, &first.id, Control::Cancel).await.unwrap();
    accept(&remote, [second.start()]).await;

    let signal = Envelope {
        mode: String::new(),
        session_id: String::new(),
        ..first.envelope("agent://b", "Signal", "s", &())
    };
    accept(&remote, [signal]).await;

    for (sender, policies, modes) in [
        (LEAD, false, false),
        ("with.dots.inside", false, true),
        ("policies", true, false),
        ("both", true, true),
    ] {
        assert_eq!(
            remote.register_policy(sender, unanimous(sender)).await.is_ok(),
            policies,
            "{sender}"
        );
        assert_eq!(
            remote.call(sender, UnregisterExtModeRequest::default()).await.is_ok(),
            modes,
            "{sender}"
        );
    }
}

#[tokio::test]
async fn the_token_file_may_hold_hashes_and_is_followed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let hashed =
        json!({"tokens": [{"token_sha256": hex::encode(Sha256::digest("secret")), "sender": "a"}]});
    fs::write(&file, format!("\u{feff}{hashed}\r\n")).unwrap();
    let server = TestServer::start(&["--auth-tokens-file", file.path().to_str().unwrap()]).await;
    let admits =
        async |token: &str| server.grpc.call(token, ListPoliciesRequest::default()).await.is_ok();
    assert!(
        admits("secret").await
            && !admits(hashed["tokens"][0]["token_sha256"].as_str().unwrap()).await
    );

    fs::write(&file, tokens(&json!({"new": {}}))).unwrap();
    until(async || admits("new").await).await;
    assert!(!admits("secret").await);

    fs::write(&file, "[]").unwrap();
    until(async || !admits("new").await).await;
    assert!(!admits("anyone").await, "an empty file is not dev mode");
}

/// Writes a new certificate for loopback and its key, and returns the certificate.
fn certify(folder: &Path) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(folder.join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    fs::write(folder.join("cert.pem"), made.cert.pem()).unwrap();
    made.cert.pem()
}

#[tokio::test]
async fn both_listeners_speak_tls_and_follow_their_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let first = certify(folder.path());
    let path = |name| folder.path().join(name).display().to_string();
    let usual = ["--memory-only", "--bind-addr=127.0.0.1:0", "--http-bind-addr=127.0.0.1:0"]
        .map(String::from)
        .to_vec();
    let tls = vec![
        format!("--tls-cert-path={}", path("cert.pem")),
        format!("--tls-key-path={}", path("key.pem")),
    ];
    let credentials = vec![format!("--auth-tokens-json={}", tokens(&json!({LEAD: {}})))];
    let start = async |flags: &[&Vec<String>]| {
        Server::start(
            &Config::from_flags(flags.iter().copied().flatten()).unwrap(),
            Modes::built_in(),
        )
        .await
    };
    for (half, missing) in [(&tls, "without credentials"), (&credentials, "without TLS")] {
        assert!(start(&[&usual, half]).await.err().unwrap().to_string().contains(missing));
    }

    let server = start(&[&usual, &tls, &credentials]).await.unwrap();
    let works = async |scheme: &str, trusted: &str| {
        let grpc = Client::grpc(&format!("{scheme}://{}", server.grpc_addr()), Some(trusted)).await;
        let http = Client::http(
            &format!("{scheme}://{}", server.http_addr().unwrap()),
            Some(trusted),
            Modes::built_in(),
        );
        let mut works = Vec::new();
        for client in [grpc, http] {
            let Ok(client) = client else { continue };
            works.extend(Remote(client).call(LEAD, ListPoliciesRequest::default()).await);
        }
        works.len()
    };
    assert_eq!([works("https", &first).await, works("http", &first).await], [2, 0]);

    let second = certify(folder.path());
    until(async || works("https", &second).await == 2).await;
    assert_eq!(works("https", &first).await, 0);
}

#[tokio::test]
async fn streams_and_waits_end_with_their_token_or_its_rights() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, tokens(&cast())).unwrap();
    let server = TestServer::start(&["--auth-tokens-file", file.path().to_str().unwrap()]).await;
    let gate = Gate::new(&server.url(""), None).unwrap();
    gate.with_token("admin").publish(POLICY, macp_policy::gate::Format::Yaml).await.unwrap();
    let (gate, session) = (gate.with_token(LEAD), DecisionSession::random());
    let id = gate.decide(&refunds::request(180)).await.unwrap().record.decision_id;
    let wait =
        tokio::spawn(async move { gate.decision(&id, std::time::Duration::from_mins(10)).await });
    accept(&server.grpc, [session.start()]).await;
    let mut ending = Vec::new();
    for reader in [LEAD, "observer"] {
        let (subscribe_session_id, client) = (session.id.clone(), server.http.0.with_token(reader));
        let request =
            StreamSessionRequest { subscribe_session_id, after_sequence: 1, envelope: None };
        ending.push(client.watch(request).await.unwrap());
        ending.push(server.grpc.subscribe(reader, &session.id, 1).await.unwrap());
    }
    let mut watch = server.grpc.0.with_token(LEAD).watch(WatchSessionsRequest {}).await.unwrap();
    next(&mut watch).await;
    let mut unaffected = server.grpc.subscribe("agent://b", &session.id, 1).await.unwrap();

    let mut changed = cast();
    changed.as_object_mut().unwrap().remove(LEAD);
    changed["observer"]["is_observer"] = false.into();
    fs::write(&file, tokens(&changed)).unwrap();
    for stream in &mut ending {
        assert_eq!(
            refusal(eventually(stream.next()).await.unwrap()).code,
            ErrorCode::Unauthenticated
        );
    }
    assert_eq!(refusal(eventually(watch.next()).await.unwrap()).code, ErrorCode::Unauthenticated);
    let waited = eventually(wait).await.unwrap();
    assert!(
        matches!(waited, Err(ClientError::Refused(error)) if error.code == GateCode::Unauthenticated)
    );
    accept(&server.grpc, [Envelope { sender: "agent://b".into(), ..session.proposal(0) }]).await;
    next(&mut unaffected).await;
}
