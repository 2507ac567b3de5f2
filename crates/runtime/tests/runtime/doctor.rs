//! `macp doctor`, `macp keys make`, and what else tells an operator what is wrong.

use std::{collections::BTreeMap, fs, path::Path};

use macp_conformance::{ServerProcess, refunds, sample::LEAD};
use macp_policy::gate::Format;
use serde_json::{Value, json};

use crate::{
    console::oidc::provider,
    gate::gated_server,
    support::{Shell, TestServer, macp, mock, serve, web},
};

const TOKENS: (&str, &str) = ("MACP_AUTH_TOKENS_JSON", r#"[{"token": "s3cret", "sender": "a"}]"#);

/// Each check's verdict and detail. The exit code must follow from them, and a fault have its remedy.
pub(crate) async fn doctor(folder: &Path, variables: &[(&str, &str)]) -> BTreeMap<String, String> {
    let usual = [("MACP_BIND_ADDR", "127.0.0.1:0"), ("MACP_DATA_DIR", "data"), TOKENS];
    let owned: Vec<_> = usual
        .iter()
        .chain(variables)
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect();
    let folder = folder.to_owned();
    // The mocks answer on this thread.
    let run = tokio::task::spawn_blocking(move || {
        macp(
            &folder,
            "doctor --json",
            &owned.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>(),
        )
    });
    let run = run.await.unwrap();
    assert!(!run.said().contains("s3cret"), "{}", run.said());
    let findings: Vec<BTreeMap<String, String>> = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(run.code, i32::from(findings.iter().any(|it| it["verdict"] == "failed")));
    assert!(
        findings
            .iter()
            .all(|it| it.contains_key("remedy") == matches!(&*it["verdict"], "failed" | "warning"))
    );
    findings
        .iter()
        .map(|it| (it["check"].clone(), format!("{}: {}", it["verdict"], it["detail"])))
        .collect()
}

#[track_caller]
pub(crate) fn expect(found: &BTreeMap<String, String>, expected: &[(&str, &str, &str)]) {
    for (check, verdict, words) in expected {
        assert!(
            found[*check].starts_with(verdict) && found[*check].contains(words),
            "{check}: {found:#?}"
        );
    }
}

fn certify(folder: &Path, change: impl FnOnce(&mut rcgen::CertificateParams)) {
    let mut params = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    change(&mut params);
    let key = rcgen::KeyPair::generate().unwrap();
    fs::write(folder.join("cert.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(folder.join("key.pem"), key.serialize_pem()).unwrap();
}

#[tokio::test]
async fn it_calls_on_each_outside_system_and_changes_nothing() {
    let (folder, (_provider, issuer)) = (tempfile::tempdir().unwrap(), provider().await);
    let running = TestServer::start(&[]).await;
    let receiver = mock(|head, _| {
        assert!(head.method == "HEAD" || head.uri.path() == "/mcp");
        (if head.uri.path() == "/gone" { 410 } else { 405 }, String::new())
    })
    .await;
    let hook =
        |name| json!({ "name": name, "url": format!("{receiver}/{name}"), "format": "slack" });
    let shell = Shell { folder: folder.path(), url: String::new() };
    shell.write(
        "hooks.json",
        &json!({ "webhooks": [hook("s3cret"), hook("gone")] })
            .to_string()
            .replacen("s3cret", "chat", 1),
    );
    let servers = json!({
        "notes": { "command": env!("CARGO_BIN_EXE_macp"), "args": ["demo", "notes", "."] },
        "absent": { "command": "no-such-program" },
        "wrong": { "url": format!("{receiver}/mcp") },
    });
    shell.write("mcp.json", &json!({ "tenant": "acme", "mcpServers": servers }).to_string());

    let found = doctor(
        folder.path(),
        &[
            ("MACP_ALLOW_INSECURE", "1"),
            ("MACP_COLOUR", "blue"),
            ("MACP_HTTP_BIND_ADDR", &running.server.http_addr().unwrap().to_string()),
            ("MACP_HTTP_PUBLIC_URL", &running.url("")),
            ("MACP_OIDC_ISSUER", &issuer),
            ("MACP_OIDC_CLIENT_ID", "console"),
            ("MACP_AUTH_ISSUER", &issuer),
            ("MACP_AUTH_JWKS_URL", &format!("{issuer}/keys")),
            ("MACP_WEBHOOKS_FILE", "hooks.json"),
            ("MACP_MCP_FILE", "mcp.json"),
        ],
    )
    .await;
    expect(
        &found,
        &[
            ("settings", "warning", "MACP_COLOUR"),
            ("certificate", "warning", "TLS is off"),
            ("listeners", "warning", "MACP_HTTP_BIND_ADDR"),
            ("store", "ok", "the first start makes the store"),
            ("keys", "ok", ""),
            ("credentials", "ok", "can be used: 1"),
            ("issuer", "ok", "JWTs with: 1"),
            ("provider", "ok", "/console/oidc/callback"),
            ("public URL", "ok", ""),
            ("webhook chat", "ok", ""),
            ("webhook gone", "failed", "410"),
            ("tool server notes", "ok", "lists: "),
            ("tool server absent", "failed", ""),
            ("tool server wrong", "failed", "405"),
        ],
    );
    assert!(!folder.path().join("data").exists());

    let found = doctor(
        folder.path(),
        &[
            ("MACP_BEHIND_TLS_PROXY", "1"),
            ("MACP_OIDC_ISSUER", &format!("{issuer}/")),
            ("MACP_OIDC_CLIENT_ID", "console"),
            ("MACP_HTTP_PUBLIC_URL", &receiver.replace("http", "https")),
            ("MACP_AUTH_ISSUER", &issuer),
            ("MACP_AUTH_JWKS_URL", &issuer),
        ],
    )
    .await;
    expect(
        &found,
        &[
            ("provider", "failed", "MACP_OIDC_ISSUER must be exactly"),
            ("issuer", "failed", "no array `keys`"),
            ("public URL", "warning", "no server answers"),
        ],
    );
    let found = doctor(
        folder.path(),
        &[
            ("MACP_AUTH_TOKENS_JSON", "[]"),
            ("MACP_AUTH_ISSUER", &issuer),
            ("MACP_AUTH_JWKS_URL", &format!("{issuer}/keys")),
            ("MACP_AUTH_JWT_ALGS", "RS256"),
            ("MACP_DATABASE_URL", "postgres://a:b@s3cret@127.0.0.1/d"),
        ],
    )
    .await;
    expect(
        &found,
        &[
            ("credentials", "warning", "no token"),
            ("issuer", "failed", "MACP_AUTH_JWT_ALGS"),
            ("database", "failed", "as %40"),
            ("keys", "skipped", ""),
        ],
    );
}

#[tokio::test]
async fn it_refuses_what_start_up_refuses_in_the_same_words() {
    let folder = tempfile::tempdir().unwrap();
    drop(ServerProcess::start(&mut serve(&folder.path().join("data"))).unwrap());
    let shell = Shell { folder: folder.path(), url: String::new() };
    shell.run("", "keys make others", 0);
    shell.write(
        "hooks.json",
        r#"{"webhooks": [{"name": "a", "url": "https://chat.example", "format": "slack"}]}"#,
    );
    let proxied = ("MACP_BEHIND_TLS_PROXY", "1");
    expect(
        &doctor(folder.path(), &[proxied]).await,
        &[("keys", "ok", "that the store was used with")],
    );
    for (check, variable) in [
        ("certificate", ("MACP_BEHIND_TLS_PROXY", "0")),
        ("credentials", ("MACP_AUTH_TOKENS_JSON", "")),
        ("settings", ("MACP_POLICIES_DIR", "missing")),
        ("keys", ("MACP_KEYS_DIR", "others")),
        ("keys", ("MACP_KEYS_DIR", "missing")),
        ("webhooks", ("MACP_WEBHOOKS_FILE", "hooks.json")),
        ("tool servers", ("MACP_MCP_FILE", "mcp.json")),
    ] {
        let found = doctor(folder.path(), &[proxied, variable]).await;
        let mut command = serve(Path::new("data"));
        command
            .current_dir(folder.path())
            .env_remove("MACP_ALLOW_INSECURE")
            .env_remove("MACP_HTTP_BIND_ADDR");
        let refusal = ServerProcess::start(command.envs([TOKENS, proxied, variable]))
            .err()
            .unwrap()
            .to_string();
        assert!(
            refusal.contains(found[check].strip_prefix("failed: ").unwrap()),
            "{refusal}\n{found:#?}"
        );
    }
}

#[tokio::test]
async fn it_knows_a_certificate_that_clients_will_refuse() {
    let folder = tempfile::tempdir().unwrap();
    let tls = [("MACP_TLS_CERT_PATH", "cert.pem"), ("MACP_TLS_KEY_PATH", "key.pem")];
    certify(folder.path(), |_| ());
    expect(&doctor(folder.path(), &tls).await, &[("certificate", "ok", "valid until")]);
    let public = mock(|_, _| (404, String::new())).await.replace("http", "https");
    let found = doctor(folder.path(), &[tls[0], tls[1], ("MACP_HTTP_PUBLIC_URL", &public)]).await;
    expect(&found, &[("certificate", "warning", "is not for 127.0.0.1")]);
    certify(folder.path(), |it| it.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained));
    expect(&doctor(folder.path(), &tls).await, &[("certificate", "failed", "an authority's")]);
    certify(folder.path(), |it| it.not_after = rcgen::date_time_ymd(2020, 1, 1));
    expect(
        &doctor(folder.path(), &tls).await,
        &[("certificate", "failed", "expired at 2020-01-01")],
    );
    let server =
        ServerProcess::start(serve(folder.path()).current_dir(folder.path()).envs(tls)).unwrap();
    assert!(server.log().contains("it expired at 2020-01-01"));

    let shell = Shell { folder: folder.path(), url: server.http_url().replace("http", "https") };
    shell.says("a", "decision list", 2, "invalid peer certificate");
}

#[tokio::test]
async fn a_wrong_url_is_wrong_usage_and_a_server_that_is_away_is_not() {
    let (folder, server) = (tempfile::tempdir().unwrap(), TestServer::start(&[]).await);
    for (url, code) in [
        (server.url("/prefix"), 2),
        (server.url("").replace("http", "https"), 2),
        (format!("http://{}", server.server.grpc_addr()), 2),
        (mock(|_, _| (200, "<html>".into())).await, 2),
        (mock(|_, _| (302, "/login".into())).await, 2),
        (mock(|_, _| (502, "<html>".into())).await, 4),
    ] {
        let folder = folder.path().to_owned();
        let run = move || {
            let shell = Shell { folder: &folder, url };
            for command in ["decision list", "session show 1", "session watch 1"] {
                if code != 4 || !command.contains("watch") {
                    shell.run("a", command, code);
                }
            }
        };
        tokio::task::spawn_blocking(run).await.unwrap();
    }
}

#[tokio::test]
async fn made_keys_are_served_and_never_replaced_and_verify_takes_them_in_each_form() {
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Shell { folder: folder.path(), url: String::new() };
    let made: Value = shell.run("", "keys make keys", 0).stdout.parse().unwrap();
    shell.says("", "keys make keys", 1, "has a signing.jwk already");
    let (server, gate) = gated_server(folder.path(), &[]).await;
    let request = web().post(server.http_url() + "/macp/v1/GetReceiptKeys").bearer_auth(LEAD);
    let answer = request.header("content-type", "application/json").body("{}").send().await;
    let answer = answer.unwrap().text().await.unwrap();
    assert_eq!(
        answer.parse::<Value>().unwrap()["jwks_json"].as_str().unwrap().parse::<Value>().unwrap(),
        made
    );

    shell.url = server.http_url();
    let id = gate.with_token(LEAD).decide(&refunds::request(5)).await.unwrap().record.decision_id;
    shell.run(LEAD, &format!("decision export {id} -o bundle.json"), 0);
    for keys in [made.to_string(), answer.replace("jwks_json", "jwksJson"), answer] {
        shell.write("keys.json", &keys);
        shell.run("", "verify bundle.json --keys keys.json", 0);
    }
}

#[tokio::test]
async fn a_list_can_be_of_the_superseded() {
    let folder = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(folder.path(), &[]).await;
    let ask = async |amount| {
        gate.with_token(LEAD).decide(&refunds::request(amount)).await.unwrap().record.decision_id
    };
    let (superseded, _denied) = (ask(180).await, ask(99_999).await);
    gate.with_token("admin")
        .publish(&refunds::policy_version(2).replace("support-lead", "other-lead"), Format::Yaml)
        .await
        .unwrap();
    let _pending = ask(180).await;
    let shell = Shell { folder: folder.path(), url: server.http_url() };
    let found = shell.json("observer", "decision list --status superseded", 0);
    assert_eq!(
        (found.as_array().unwrap().len(), &found[0]["record"]["decisionId"]),
        (1, &json!(superseded))
    );
    shell.says("observer", "decision list --status late", 2, "redeemed, superseded");
}
