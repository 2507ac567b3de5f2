use std::fs;

use macp_conformance::{
    Remote, ServerProcess,
    sample::{DecisionSession, LEAD},
};
use macp_types::{
    json,
    receipt::{self, Verdict},
    signing::TrustedKeys,
    wire::{GetDecisionReceiptRequest, GetReceiptKeysRequest},
};

use crate::support::{accept, serve};

fn pem() -> String {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap().serialize_pem()
}

#[tokio::test]
async fn every_receipt_still_verifies_after_its_key_has_retired() {
    let data = tempfile::tempdir().unwrap();
    let retired = data.path().join("retired.json");
    let start = |settings: &[(&str, &str)]| {
        ServerProcess::start(serve(data.path()).envs(settings.iter().copied()))
    };
    let fails = |settings: &[(&str, &str)], cause| {
        let error = start(settings).err().expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    };
    let mut receipts = Vec::new();
    let mut issue_and_verify = async |server: ServerProcess| {
        let (remote, session) =
            (Remote::connect(&server.grpc_url()).await.unwrap(), DecisionSession::random());
        accept(&remote, session.whole()).await;
        let request = GetDecisionReceiptRequest { session_id: session.id };
        receipts.push((request.clone(), remote.call(LEAD, request).await.unwrap()));
        let jwks = remote.0.call(GetReceiptKeysRequest {}).await.unwrap().jwks_json;
        for (request, first) in &receipts {
            assert_eq!(remote.call(LEAD, request.clone()).await.unwrap(), *first);
            let found = receipt::verify(
                &json::parse(&first.receipt_json).unwrap(),
                &TrustedKeys::from_jwks(&jwks).unwrap(),
            );
            assert_eq!(found.verdict, Verdict::Attested);
        }
        fs::write(&retired, jwks).unwrap();
    };

    issue_and_verify(start(&[]).unwrap()).await;
    #[cfg(unix)]
    for name in ["keys/signing.jwk", "keys/hashing.key"] {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(
            fs::metadata(data.path().join(name)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    let (key, kid, public) =
        ("MACP_RECEIPT_SIGNING_KEY", "MACP_RECEIPT_SIGNING_KID", "MACP_RECEIPT_PUBLIC_KEYS_PATH");
    issue_and_verify(start(&[(key, &pem().replace('\n', "\r\n")), (kid, "k1")]).unwrap()).await;

    fails(&[(key, &pem())], "a PEM key needs");
    fails(&[(key, &pem()), (kid, "k1")], "once named another key");
    fails(&[(key, &pem()), (kid, "k2")], "list that key in MACP_RECEIPT_PUBLIC_KEYS_PATH");
    issue_and_verify(
        start(&[(key, &pem()), (kid, "k2"), (public, retired.to_str().unwrap())]).unwrap(),
    )
    .await;

    fs::remove_dir_all(data.path().join("keys")).unwrap();
    fails(&[], "has no hashing.key");
    assert!(!data.path().join("keys").exists(), "a refused start made keys");
    fs::create_dir(data.path().join("keys")).unwrap();
    fs::write(data.path().join("keys/hashing.key"), "0".repeat(64)).unwrap();
    fails(&[], "this store was used with other keys");
    drop(start(&[("MACP_ACCEPT_NEW_KEYS", "1")]).unwrap());
    drop(start(&[]).unwrap());
}
