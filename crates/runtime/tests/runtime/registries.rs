use std::fs;

use macp_conformance::{
    ServerProcess, Target,
    sample::{DecisionSession, LEAD},
};
use macp_runtime::auth::Identity;
use macp_types::{ErrorCode, mode_id, wire::*};
use serde_json::json;

use crate::support::{TestServer, accept, code, engine, next, refusal, send, serve, unanimous};

fn chat(name: &str) -> ModeDescriptor {
    ModeDescriptor {
        mode: name.into(),
        mode_version: "1.0.0".into(),
        message_types: vec!["Say".into(), "Commitment".into()],
        terminal_message_types: vec!["Commitment".into()],
        ..Default::default()
    }
}

fn in_mode(mode: &str, envelope: Envelope) -> Envelope {
    Envelope { mode: mode.into(), ..envelope }
}

#[tokio::test]
async fn a_passthrough_session_outlives_a_restart_and_its_mode() {
    let (server, admin, session) =
        (engine().await, Identity::dev("admin"), DecisionSession::random());
    let say = |sender, kind, id| {
        in_mode(
            "ext.chat",
            Envelope { payload: vec![0xff], ..session.envelope(sender, kind, id, &()) },
        )
    };
    assert_eq!(
        code(send(&server, in_mode("ext.chat", session.start())).await),
        ErrorCode::ModeNotSupported
    );
    server.engine.register_mode(&admin, chat("ext.chat")).await.unwrap();
    accept(&server, [in_mode("ext.chat", session.start())]).await;

    let server = server.restarted().await.unwrap();
    accept(&server, [say("agent://a", "Say", "1")]).await;
    assert_eq!(code(send(&server, say("outsider", "Say", "2")).await), ErrorCode::Forbidden);
    assert_eq!(code(send(&server, say(LEAD, "Shout", "2")).await), ErrorCode::InvalidEnvelope);

    server.engine.unregister_mode(&admin, "ext.chat".into()).await.unwrap();
    let server = server.restarted().await.unwrap();
    assert_eq!(code(send(&server, say(LEAD, "Say", "2")).await), ErrorCode::ModeNotSupported);
    assert_eq!(server.history(LEAD, &session.id).await.unwrap().len(), 2);

    server.engine.register_mode(&admin, chat("ext.chat")).await.unwrap();
    server.engine.promote_mode(&admin, "ext.chat".into(), "acme.chat".into()).await.unwrap();
    accept(&server, [in_mode("ext.chat", session.commitment())]).await;
    server.engine.receipt(&Identity::dev(LEAD), &session.id).await.unwrap();
}

#[tokio::test]
async fn modes_are_registered_promoted_and_watched() {
    for transport in 0..2 {
        let server = TestServer::start(&[]).await;
        let remote = server.both()[transport];
        let mut changes = remote.0.watch(WatchModeRegistryRequest {}).await.unwrap();
        assert_eq!(next(&mut changes).await.change.unwrap().registry, "modes");

        let register = async |mode| {
            remote
                .call(LEAD, RegisterExtModeRequest { mode_descriptor: Some(mode) })
                .await
                .unwrap()
                .ok
        };
        assert!(register(chat("ext.chat")).await);
        next(&mut changes).await;
        for bad in [
            chat("ext.chat"),
            chat(" "),
            chat("macp.mode.chat.v1"),
            chat(mode_id::MULTI_ROUND),
            ModeDescriptor { mode_version: String::new(), ..chat("ext.b") },
            ModeDescriptor { terminal_message_types: vec!["Say".into()], ..chat("ext.b") },
            ModeDescriptor { message_types: vec![], ..chat("ext.b") },
        ] {
            assert!(!register(bad.clone()).await, "{bad:?}");
        }
        let bare = SessionStartPayload { ttl_ms: 1000, ..Default::default() };
        let start = |mode| {
            in_mode(mode, DecisionSession::random().envelope(LEAD, "SessionStart", "m", &bare))
        };
        accept(remote, [start("ext.chat")]).await;

        let promote = async |mode: &str, new: &str| {
            remote
                .call(
                    LEAD,
                    PromoteModeRequest { mode: mode.into(), promoted_mode_name: new.into() },
                )
                .await
                .unwrap()
                .mode
        };
        assert_eq!(
            promote(mode_id::MULTI_ROUND, "acme.rounds").await,
            "",
            "the built-in extension keeps its name"
        );
        assert_eq!(promote("ext.chat", "macp.mode.chat.v1").await, "");
        assert_eq!(promote("ext.chat", "acme.chat").await, "acme.chat");
        assert_eq!(
            code(send(remote, start("acme.chat")).await),
            ErrorCode::InvalidEnvelope,
            "promoted modes are strict"
        );
        for kept in ["acme.chat", mode_id::MULTI_ROUND, "unknown"] {
            assert!(
                !remote
                    .call(LEAD, UnregisterExtModeRequest { mode: kept.into() })
                    .await
                    .unwrap()
                    .ok
            );
        }

        let listed = remote.0.call(ListModesRequest {}).await.unwrap().modes;
        assert_eq!(
            (listed.len(), &*listed[0].mode, &*listed[5].mode),
            (6, mode_id::DECISION, "acme.chat")
        );
        assert_eq!(remote.0.call(ListExtModesRequest {}).await.unwrap().modes.len(), 1);
        assert_eq!(
            remote
                .0
                .call(GetManifestRequest::default())
                .await
                .unwrap()
                .manifest
                .unwrap()
                .supported_modes
                .len(),
            7
        );
    }
}

#[tokio::test]
async fn policies_are_watched_and_rules_that_are_not_json_are_refused() {
    let server = TestServer::start(&[]).await;
    for (remote, count) in server.both().into_iter().zip(4..) {
        let mut lists = remote.0.with_token(LEAD).watch(WatchPoliciesRequest {}).await.unwrap();
        assert_eq!(next(&mut lists).await.descriptors.len(), count);
        let broken = PolicyDescriptor { rules: "majority".into(), ..unanimous("policy.broken") };
        let error = remote.register_policy(LEAD, broken).await.unwrap_err().to_string();
        assert!(error.starts_with("INVALID_POLICY_DEFINITION: rules: "), "{error}");
        remote.register_policy(LEAD, unanimous(&format!("policy.{count}"))).await.unwrap();
        assert_eq!(next(&mut lists).await.descriptors.len(), count + 1);
    }
}

#[tokio::test]
async fn a_folder_of_policies_is_checked_and_makes_the_registry_read_only() {
    let (data, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let file = json!({"policy_id": "policy.ours", "mode": "*", "description": "", "schema_version": 3, "rules": {}, "owner": "us"});
    fs::write(folder.path().join("a.json"), format!("\u{feff}{file:#}").replace('\n', "\r\n"))
        .unwrap();
    fs::write(folder.path().join("notes.txt"), "not a policy").unwrap();

    let server = TestServer::start(&["--policies-dir", folder.path().to_str().unwrap()]).await;
    accept(
        &server.grpc,
        [DecisionSession { policy: "policy.ours".into(), ..DecisionSession::random() }.start()],
    )
    .await;
    assert_eq!(
        refusal(server.grpc.0.call(UnregisterPolicyRequest::default()).await).code,
        ErrorCode::RegistryReadOnly
    );
    assert_eq!(
        refusal(server.http.register_policy(LEAD, unanimous("policy.new")).await).code,
        ErrorCode::RegistryReadOnly
    );
    let hello =
        InitializeRequest { supported_protocol_versions: vec!["1.0".into()], ..Default::default() };
    let capabilities = server.grpc.0.call(hello).await.unwrap().capabilities.unwrap();
    assert!(!capabilities.policy_registry.unwrap().register_policy);

    let dry_run = || {
        serve(data.path())
            .env("MACP_POLICIES_DIR", folder.path())
            .env("MACP_POLICIES_DRY_RUN", "1")
            .output()
            .unwrap()
    };
    assert!(dry_run().status.success());
    fs::write(folder.path().join("b.json"), file.to_string()).unwrap();
    let (output, started) = (
        dry_run(),
        ServerProcess::start(serve(data.path()).env("MACP_POLICIES_DIR", folder.path())),
    );
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        printed.starts_with("OK ") && printed.contains("b.json: an earlier file has the id"),
        "{printed}"
    );
    assert!(output.status.code() == Some(1) && started.is_err());
}
