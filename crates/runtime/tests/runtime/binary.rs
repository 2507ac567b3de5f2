//! The `macp` binary, as an operator runs it.

use macp_conformance::{Remote, SCENARIOS, ServerProcess, corpus::Corpus};
use macp_modes::Modes;

use crate::support::serve;

#[tokio::test]
async fn every_scenario_gives_the_same_answers_over_grpc_and_http() {
    let (data, modes) = (tempfile::tempdir().unwrap(), Modes::built_in());
    let server = ServerProcess::start(&mut serve(data.path())).unwrap();
    let corpus = Corpus::load(&[SCENARIOS]).unwrap();
    let grpc = corpus.run(&Remote::connect(&server.grpc_url()).await.unwrap(), &modes).await;
    let http = corpus.run(&Remote::http(&server.http_url(), &modes).unwrap(), &modes).await;
    assert!(grpc.is_success() && http.is_success(), "{grpc}{http}");
    for ((name, grpc), (_, http)) in grpc.0.values().flatten().zip(http.0.values().flatten()) {
        assert_eq!((&grpc.outcome, &grpc.transcript), (&http.outcome, &http.transcript), "{name}");
    }
}

#[test]
fn a_bad_setting_stops_start_up_and_is_named() {
    let data = tempfile::tempdir().unwrap();
    for (name, value) in [
        ("MACP_ALLOW_INSECURE", "0"),
        ("MACP_BIND_ADDR", "localhost"),
        ("MACP_MAX_PAYLOAD_BYTES", "0"),
        ("MACP_MESSAGE_LIMIT_PER_MINUTE", "many"),
        ("MACP_STORAGE_BACKEND", "redis"),
        ("MACP_MEMORY_ONLY", "true"),
        ("MACP_HTTP_PUBLIC_URL", "https://example.com/"),
        ("MACP_HTTP_CORS_ORIGINS", "https://example.com,*"),
        ("MACP_HTTP_MAX_BODY_BYTES", "1463637"),
        ("MACP_TLS_CERT_PATH", "lonely.pem"),
        ("MACP_AUTH_TOKENS_FILE", "missing.json"),
        (
            "MACP_AUTH_TOKENS_JSON",
            r#"[{"token": "s3cret", "sender": "a", "can_start_session": false}]"#,
        ),
        ("MACP_AUTH_TOKENS_JSON", r#"["s3cret"]"#),
        ("MACP_AUTH_ISSUER", "https://issuer.example"),
        ("MACP_AUTH_JWT_ALGS", "RS256,none"),
        ("MACP_POLICIES_DIR", "missing"),
        ("MACP_RECEIPT_SIGNING_KEY", "s3cret"),
        ("MACP_RECEIPT_SIGNING_KID", "k1"),
    ] {
        let error = ServerProcess::start(serve(data.path()).env(name, value)).err().expect(name);
        assert!(
            error.to_string().contains(name) && !error.to_string().contains("s3cret"),
            "{error}"
        );
    }
    let server = ServerProcess::start(
        serve(data.path()).envs([("MACP_COLOUR", "blue"), ("MACP_MEMORY_ONLY", "")]),
    )
    .unwrap();
    assert!(server.log().contains("`MACP_COLOUR` is not a setting"));
}

#[test]
fn behind_a_proxy_it_needs_no_certificate_and_still_needs_credentials() {
    let data = tempfile::tempdir().unwrap();
    let mut command = serve(data.path());
    command.envs([("MACP_ALLOW_INSECURE", "0"), ("MACP_BEHIND_TLS_PROXY", "1")]);
    let error = ServerProcess::start(&mut command).err().unwrap().to_string();
    assert!(error.contains("refusing to start without credentials"), "{error}");
    command.env("MACP_AUTH_TOKENS_JSON", r#"[{"token": "s3cret", "sender": "a"}]"#);
    ServerProcess::start(&mut command).unwrap();
}
