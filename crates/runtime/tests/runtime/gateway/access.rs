//! Who may reach an endpoint, and whose a session is.

use futures_util::StreamExt;
use macp_conformance::{refunds, sample::LEAD};
use serde_json::{Value, json};

use super::{Agent, Gateway, NEW, OLD, ToolServer, agent::next_relayed, decision_of, text};
use crate::{
    jwt::Issuer,
    support::{eventually, tokens, web},
};

async fn status(agent: &Agent, headers: &[(&str, &str)]) -> u16 {
    let request = agent.post(&agent.message("tools/list", json!({})));
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

#[tokio::test]
async fn a_jwt_for_an_endpoint_works_only_there_and_clients_can_find_its_issuer() {
    const BASE: &str = "https://gate.example/macp";
    const ISSUER: &str = "https://issuer.example";
    let (tool, issuer) = (ToolServer::start(OLD).await, Issuer::new("k1"));
    let servers = json!({ "t": { "url": tool.url, "headers": { "Authorization": "Bearer ${TOOL_TOKEN}" } }, "u": { "url": tool.url } });
    let variables = [
        ("MACP_HTTP_PUBLIC_URL", BASE),
        ("MACP_AUTH_ISSUER", ISSUER),
        ("MACP_AUTH_JWKS_JSON", &issuer.jwks()),
        ("TOOL_TOKEN", "its-own"),
    ];
    let gateway = Gateway::start(tempfile::tempdir().unwrap(), &servers, &variables).await;

    let refused = web().post(gateway.url("t")).send().await.unwrap();
    let path = "/.well-known/oauth-protected-resource/mcp/t";
    assert_eq!(refused.status(), 401);
    assert_eq!(
        refused.headers()["www-authenticate"],
        format!("Bearer resource_metadata=\"{BASE}{path}\"")
    );
    let metadata =
        web().get(format!("{}/macp{path}", gateway.process.http_url())).send().await.unwrap();
    let metadata: Value = serde_json::from_slice(&metadata.bytes().await.unwrap()).unwrap();
    assert_eq!(
        (&metadata["resource"], &metadata["authorization_servers"]),
        (&json!(format!("{BASE}/mcp/t")), &json!([ISSUER]))
    );

    let expiry = jsonwebtoken::get_current_timestamp() + 600;
    let token = issuer.sign(&json!({ "iss": ISSUER, "aud": metadata["resource"], "sub": "agent", "exp": expiry, "macp_scopes": { "tenants": ["acme"] } }));
    assert_eq!(
        text(&Agent::connect(&gateway.url("t"), &token, NEW).await.call("read", json!({})).await),
        "done"
    );
    assert_eq!(tool.seen("tools/call")[0].0["authorization"], "Bearer its-own");
    assert_eq!(status(&Agent::new(&gateway.url("u"), &token, NEW), &[]).await, 401);
    assert!(
        gateway.gate.with_token(&token).policies().await.unwrap_err().to_string().contains("`aud`")
    );
}

#[tokio::test]
async fn a_foreign_origin_tenant_or_session_is_refused() {
    let tool = ToolServer::start(OLD).await;
    let servers = json!({ "t": { "url": tool.url }, "u": { "url": tool.url } });
    let gateway = Gateway::start(
        tempfile::tempdir().unwrap(),
        &servers,
        &[("MACP_HTTP_CORS_ORIGINS", "https://app.example")],
    )
    .await;
    let agent = gateway.agent(OLD).await;
    let own = gateway.process.http_url();
    for (origin, expected) in [
        (&*own, 200),
        ("https://app.example", 200),
        (&own.replace("127.0.0.1", "evil.example"), 403),
        ("http://127.0.0.1:1", 403),
        ("null", 403),
    ] {
        assert_eq!(status(&agent, &[("origin", origin)]).await, expected, "{origin}");
    }
    let preflight = agent
        .http(http::Method::OPTIONS)
        .header("origin", "https://app.example")
        .header("access-control-request-headers", "mcp-name");
    assert_eq!(
        preflight.send().await.unwrap().headers()["access-control-allow-headers"],
        "mcp-name"
    );

    for (changed, expected) in [
        (Agent { token: "unknown".into(), ..agent.clone() }, 401),
        (Agent { token: "foreigner".into(), ..agent.clone() }, 403),
        (Agent { token: "owner".into(), ..agent.clone() }, 404),
        (Agent { url: gateway.url("u"), ..agent.clone() }, 404),
        (Agent { url: gateway.url("none"), ..agent.clone() }, 404),
        (Agent { session: None, ..agent.clone() }, 400),
        (Agent { revision: "2099-01-01", ..agent.clone() }, 400),
    ] {
        assert_eq!(status(&changed, &[]).await, expected);
    }
    let mut stream = agent.listen(Value::Null).await;
    assert_eq!(agent.http(http::Method::DELETE).send().await.unwrap().status(), 200);
    assert_eq!((next_relayed(&mut stream).await, status(&agent, &[]).await), (None, 404));
    assert_eq!(
        gateway.agent(NEW).await.http(http::Method::GET).send().await.unwrap().status(),
        405
    );
}

#[tokio::test]
async fn a_held_call_ends_with_its_credential_and_held_calls_are_bounded() {
    let (tool, folder) = (ToolServer::start(OLD).await, tempfile::tempdir().unwrap());
    let (file, mut cast) = (folder.path().join("tokens.json"), refunds::cast());
    std::fs::write(&file, tokens(&cast)).unwrap();
    let variables = [
        ("MACP_AUTH_TOKENS_JSON", ""),
        ("MACP_AUTH_TOKENS_FILE", file.to_str().unwrap()),
        ("MACP_MAX_STREAMS_PER_SENDER", "1"),
    ];
    let gateway = Gateway::start(folder, &json!({ "t": { "url": tool.url } }), &variables).await;
    let agent = Agent::new(&gateway.url("t"), LEAD, NEW);
    let held = agent.hold("write", json!({})).await;
    assert_eq!(status(&agent, &[]).await, 429);

    cast.as_object_mut().unwrap().remove(LEAD);
    std::fs::write(&file, tokens(&cast)).unwrap();
    assert_eq!(
        eventually(held.collect::<Vec<_>>()).await.last().unwrap()["error"]["message"],
        "the token is not known"
    );
    gateway.counted("cancelled", 1).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_server_that_stops_lets_running_calls_finish_and_answers_held_ones() {
    let tool = ToolServer::start(OLD).await;
    let mut gateway = Gateway::before(&tool, json!({ "holdSeconds": 50 })).await;
    let agent = gateway.agent(OLD).await;
    let (held, running) =
        (agent.hold("write", json!({})).await, agent.hold("stall", json!({})).await);
    std::process::Command::new("kill")
        .arg(gateway.process.child().id().to_string())
        .status()
        .unwrap();
    assert_eq!(
        decision_of(eventually(held.collect::<Vec<_>>()).await.last().unwrap()).1,
        "pending"
    );
    tool.release.send_replace(true);
    let (id, _) = decision_of(eventually(running.collect::<Vec<_>>()).await.last().unwrap());
    crate::support::until(async || gateway.process.child().try_wait().unwrap().is_some()).await;
    let restarted = Gateway::start(gateway.folder, &json!({}), &[]).await;
    assert_eq!(restarted.outcome(&id).await, "succeeded");
}

#[tokio::test]
async fn a_sender_that_never_ends_its_sessions_loses_the_longest_unused() {
    let tool = ToolServer::start(OLD).await;
    let gateway = Gateway::before(&tool, json!({})).await;
    let (first, second, another_senders) = (
        gateway.agent(OLD).await,
        gateway.agent(OLD).await,
        Agent::connect(&gateway.url("t"), "lead", OLD).await,
    );
    assert_eq!(status(&first, &[]).await, 200);
    for _ in 2..=2048 {
        first.clone().greet(json!({})).await;
    }
    assert_eq!(
        [
            status(&second, &[]).await,
            status(&first, &[]).await,
            status(&another_senders, &[]).await
        ],
        [404, 200, 200]
    );
}
