//! Names and rights from a company's directory, and tokens that expire.

use std::fs;

use macp_conformance::{Remote, ServerProcess};
use macp_types::wire::{ListPoliciesRequest, WatchSessionsRequest};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{
    console::Browser,
    jwt::{ISSUER, Issuer, claims},
    support::{Shell, TestServer, eventually, refusal, serve, tokens, until, web},
};

pub(crate) fn claims_file(issuer: &str, mapping: &Value) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, json!({ issuer: mapping }).to_string()).unwrap();
    file
}

/// Who the console says that a JWT with these claims is, or else why it is refused.
async fn seen_as(server: &TestServer, issuer: &Issuer, changes: Value) -> String {
    let token = issuer.sign(&claims(&changes));
    if let Err(error) = server.grpc.call(&token, ListPoliciesRequest::default()).await {
        return refusal::<()>(Err(error)).message;
    }
    Browser::signed_in(&server.url(""), &token).await.get("").await.badge()
}

#[tokio::test]
async fn a_jwt_takes_its_name_and_rights_from_ordinary_claims() {
    let file = claims_file(
        ISSUER,
        &json!({
            "name_claim": ["oid", "sub"],
            "roles_claim": "/realm_access/roles",
            "require": { "hd": ["acme.example", "acme.test"] },
            "grants": [
                { "when": { "groups": ["finance-eu", "finance-us"] }, "roles": ["finance"], "tenants": ["acme"] },
                { "when": { "groups": "leads", "email": "lead@acme.example" }, "roles": ["lead"] },
                { "when": { "sub": "system:serviceaccount:agents:support" }, "acts_for": "desk-owner" },
            ],
        }),
    );
    let issuer = Issuer::new("k1");
    let usual = ["--auth-issuer", ISSUER, "--auth-jwks-json", &issuer.jwks()];
    let mapped = ["--auth-claims-file", file.path().to_str().unwrap()];
    let server = TestServer::start(&[&usual[..], &mapped].concat()).await;
    for (mut changes, expected) in [
        (json!({ "oid": "1f", "groups": ["other", "finance-us"] }), "1f: finance"),
        (
            json!({ "groups": { "finance-eu": {} }, "realm_access": { "roles": ["a", "finance"] } }),
            "agent://lead: a, finance",
        ),
        (
            json!({ "groups": "leads", "email": "lead@acme.example", "email_verified": true }),
            "agent://lead: lead",
        ),
        (json!({ "groups": "leads", "email": "lead@acme.example" }), "agent://lead: no roles"),
        (
            json!({ "groups": "finance-eu", "macp_scopes": { "roles": ["own"] } }),
            "agent://lead: own, finance",
        ),
        (
            json!({ "sub": "system:serviceaccount:agents:support" }),
            "system:serviceaccount:agents:support (for desk-owner): no roles",
        ),
        (
            json!({ "hd": "gmail.example" }),
            "the claim `hd` lacks the value that this server requires",
        ),
        (json!({ "hd": null }), "the claim `hd` lacks the value that this server requires"),
        (
            json!({ "groups": { "finance-eu": false, "finance-us": null } }),
            "agent://lead: no roles",
        ),
        (json!({ "oid": 7 }), "the claim `oid` is not a string"),
    ] {
        changes.as_object_mut().unwrap().entry("hd").or_insert("acme.test".into());
        assert_eq!(seen_as(&server, &issuer, changes).await, expected);
    }

    // An upgrade alone gives nobody a role.
    let unmapped = TestServer::start(&usual).await;
    assert_eq!(
        seen_as(&unmapped, &issuer, json!({ "roles": ["finance"] })).await,
        "agent://lead: no roles"
    );
}

#[test]
fn a_slip_in_the_claims_file_stops_the_server() {
    let (data, jwks) = (tempfile::tempdir().unwrap(), Issuer::new("k1").jwks());
    let grant = |rule| json!({ "grants": [rule] });
    for (issuer, mapping, cause) in [
        ("https://issuer.example/", json!({}), "is neither MACP_AUTH_ISSUER nor MACP_OIDC_ISSUER"),
        (ISSUER, json!([]), "is not an object"),
        (ISSUER, json!({ "requires": {} }), "unknown field `requires`"),
        (ISSUER, grant(json!({ "roles": ["a"] })), "missing field `when`"),
        (
            ISSUER,
            grant(json!({ "when": {}, "act_for": "a" })),
            "grant 1: `act_for` is not one of the options",
        ),
        (ISSUER, grant(json!({ "when": {}, "roles": "a" })), "grant 1: roles: invalid type"),
        (ISSUER, grant(json!({ "when": { "realm": { "roles": "a" } } })), "named as /outer/inner"),
        (ISSUER, json!({ "require": { "hd": [] } }), "`hd` needs a value"),
    ] {
        let file = claims_file(issuer, &mapping);
        let mut command = serve(data.path());
        command.envs([("MACP_AUTH_ISSUER", ISSUER), ("MACP_AUTH_JWKS_JSON", &jwks)]);
        let error =
            ServerProcess::start(command.env("MACP_AUTH_CLAIMS_FILE", file.path())).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_token_ends_at_its_expiry_with_its_streams_and_sign_ins() {
    let folder = tempfile::tempdir().unwrap();
    let shell = Shell { folder: folder.path(), url: String::new() };
    let add = |when| format!("token add lead --file tokens.json --expires {when}");
    shell.says("", &add("2020-01-01"), 2, "that time has passed");
    shell.says("", &add("soon"), 2, "or a span such as 90d");
    let token = shell.run("", &add("2200-01-01"), 0).stdout.trim().to_owned();
    shell.says("", "token list --file tokens.json", 0, "2200-01-01T00:00:00Z");

    let file = folder.path().join("tokens.json");
    let server =
        ServerProcess::start(serve(folder.path()).env("MACP_AUTH_TOKENS_FILE", &file)).unwrap();
    let remote = Remote::connect(&server.grpc_url()).await.unwrap();
    let mut watch = remote.0.with_token(&token).watch(WatchSessionsRequest {}).await.unwrap();
    let mut browser = Browser::signed_in(&server.http_url(), &token).await;
    // The file changes once, before the time comes.
    let soon = jsonwebtoken::get_current_timestamp() + 3;
    shell.write(
        "tokens.json",
        &shell.read("tokens.json").replace("\"2200-01-01T00:00:00Z\"", &soon.to_string()),
    );
    let ended = eventually(futures_util::StreamExt::next(&mut watch)).await.unwrap();
    assert!(refusal(ended).message.starts_with("the token expired at 20"));
    until(async || !browser.is_signed_in().await).await;

    let entries = tokens(&json!({ "lead": { "expires": "2020-01-01" } }));
    let error = ServerProcess::start(serve(folder.path()).env("MACP_AUTH_TOKENS_JSON", entries));
    assert!(error.err().unwrap().to_string().contains("did you mean `expires_at`"));
    for never in [json!("next year"), json!(1_900_000_000_000_i64)] {
        let entries = tokens(&json!({ "lead": { "expires_at": never } }));
        let error =
            ServerProcess::start(serve(folder.path()).env("MACP_AUTH_TOKENS_JSON", entries));
        assert!(error.err().unwrap().to_string().contains("`expires_at` is not a date"));
    }
}

#[tokio::test]
async fn the_scheme_ignores_case_and_the_token_does_not() {
    let server = TestServer::with_tokens(&json!({ "lead": {} }), &[]).await;
    for (header, status) in
        [("bearer lead", 200), ("BEARER lead", 200), ("Bearer LEAD", 401), ("Basic lead", 401)]
    {
        for request in [
            web().get(server.url("/gate/v1/decisions")),
            web().post(server.url("/macp/v1/ListPolicies")).body("{}"),
        ] {
            let request =
                request.header("authorization", header).header("content-type", "application/json");
            assert_eq!(request.send().await.unwrap().status(), status, "{header}");
        }
    }
}
