//! The HTTP binding, byte by byte.

use macp_conformance::{
    Target,
    sample::{DecisionSession, LEAD},
};
use macp_modes::Modes;
use macp_runtime::kernel::Control;
use macp_types::{canonical::Codec, schema, wire::PROTOS};
use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::support::{TestServer, accept, eventually, unanimous, web};

const JSON: (&str, &str) = ("content-type", "application/json");
const AUTH: (&str, &str) = ("authorization", "Bearer agent://lead");

async fn request(
    server: &TestServer,
    method: Method,
    path: &str,
    headers: &[(&str, &str)],
    body: impl Into<reqwest::Body>,
) -> Response {
    let request = web().request(method, server.url(path)).body(body);
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .send()
        .await
        .unwrap()
}

async fn post(
    server: &TestServer,
    rpc: &str,
    headers: &[(&str, &str)],
    body: impl Into<reqwest::Body>,
) -> Response {
    request(server, Method::POST, &format!("/macp/v1/{rpc}"), headers, body).await
}

async fn json(response: Response) -> Value {
    response.text().await.unwrap().parse().unwrap()
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |header| header.to_str().unwrap())
}

#[tokio::test]
async fn requests_are_checked_in_order() {
    let server = TestServer::start(&[]).await;
    let (large, deep) =
        (" ".repeat(1_463_639), format!(r#"{{"x":{}{}}}"#, "[".repeat(128), "]".repeat(128)));
    let get = request(&server, Method::GET, "/macp/v1/Send", &[], "").await;
    assert_eq!((get.status().as_u16(), header(&get, "allow")), (405, "POST"));
    for (rpc, headers, body, status, code) in [
        ("send", &[][..], "{}".as_bytes(), 404, ""),
        ("Send", &[], b"{}", 415, ""),
        ("Send", &[JSON, JSON], b"{}", 415, ""),
        ("Send", &[("content-type", "application/json; charset=latin1")], b"{}", 415, ""),
        ("WatchSignals", &[JSON, ("accept", "application/json")], b"{}", 406, ""),
        ("WatchSignals", &[JSON, ("accept", "*/*, text/event-stream ; q=0")], b"{}", 406, ""),
        ("WatchSignals", &[JSON, ("accept", "*/*;q=0, Text/*")], b"{}", 401, "UNAUTHENTICATED"),
        ("Send", &[JSON, ("x-macp-token", "a")], large.as_bytes(), 401, "UNAUTHENTICATED"),
        ("Send", &[JSON, AUTH], large.as_bytes(), 413, "PAYLOAD_TOO_LARGE"),
        ("Send", &[JSON, AUTH], b"{\"envelope\": null}", 400, "INVALID_REQUEST"),
        (
            "Send",
            &[JSON, AUTH],
            b"{\"envelope\": {\"mode\": \"a\", \"mode\": \"b\"}}",
            400,
            "INVALID_REQUEST",
        ),
        ("ListModes", &[JSON], b"[]", 400, "INVALID_REQUEST"),
        ("ListModes", &[JSON], b"", 400, "INVALID_REQUEST"),
        ("ListModes", &[JSON], b"{\"x\": \"\xff\"}", 400, "INVALID_REQUEST"),
        ("ListModes", &[JSON], deep.as_bytes(), 400, "INVALID_REQUEST"),
        (
            "ListModes",
            &[("content-type", "Application/JSON; charset=\"UTF-8\"")],
            b"{\"new\": 1}",
            200,
            "",
        ),
        ("GetSession", &[JSON, AUTH], b"{\"session_id\": 1}", 400, "INVALID_REQUEST"),
        ("GetManifest", &[JSON], b"{\"agent_id\": \"other\"}", 404, "AGENT_NOT_FOUND"),
    ] {
        let response = post(&server, rpc, headers, body.to_vec()).await;
        assert_eq!(
            (response.status().as_u16(), header(&response, "macp-error-code")),
            (status, code),
            "{rpc} {headers:?}"
        );
        assert_eq!(header(&response, "www-authenticate") == "Bearer", status == 401);
        assert_eq!(response.text().await.unwrap().is_empty(), code.is_empty() && status != 200);
    }

    let error =
        json(post(&server, "GetSession", &[JSON, AUTH], r#"{"session_id": "s"}"#).await).await;
    let expected = json!({"code": "SESSION_NOT_FOUND", "message": "no session `s`", "session_id": "s", "message_id": "", "details": ""});
    assert_eq!(error, json!({"error": expected}));

    let bad_time = json!({"envelope": {"session_id": "s", "message_id": 7, "timestamp": "noon", "payload_b64": ""}});
    let ack =
        json(post(&server, "Send", &[JSON, AUTH], bad_time.to_string()).await).await["ack"].take();
    assert_eq!(
        [&ack["error"]["code"], &ack["session_id"], &ack["message_id"]],
        ["INVALID_ENVELOPE", "s", ""]
    );
}

#[tokio::test]
async fn a_stream_resumes_and_ends_with_its_session() {
    let (server, modes) = (TestServer::start(&[]).await, Modes::built_in());
    let (resolved, cancelled) = (DecisionSession::random(), DecisionSession::random());
    accept(&server.grpc, [resolved.start(), cancelled.start()]).await;
    let subscribe = async |id: &str, after: u64, last_seen: &[&str]| {
        let headers: Vec<_> =
            last_seen.iter().map(|id| ("last-event-id", *id)).chain([JSON, AUTH]).collect();
        post(
            &server,
            "StreamSession",
            &headers,
            json!({"subscribe_session_id": id, "after_sequence": after}).to_string(),
        )
        .await
    };
    for (after, last_seen) in [
        (0, &["1", "1"][..]),
        (0, &["+1"]),
        (0, &[""]),
        (0, &["18446744073709551616"]),
        (1, &["2"]),
    ] {
        assert_eq!(subscribe(&resolved.id, after, last_seen).await.status(), 400, "{last_seen:?}");
    }
    assert_eq!(subscribe("unknown", 0, &[]).await.status(), 404);

    let (live, doomed) =
        (subscribe(&resolved.id, 0, &["5"]).await, subscribe(&cancelled.id, 1, &[]).await);
    assert_eq!(
        (header(&live, "content-type"), header(&live, "cache-control")),
        ("text/event-stream", "no-store")
    );
    accept(&server.grpc, resolved.whole().into_iter().skip(1)).await;
    server.grpc.control(LEAD, &cancelled.id, Control::Cancel).await.unwrap();

    let data = json!({"envelope": Codec::new(&modes).render(&resolved.commitment())});
    assert_eq!(eventually(live.text()).await.unwrap(), format!("id: 6\ndata: {data}\n\n"));
    assert_eq!(eventually(subscribe(&resolved.id, 99, &[]).await.text()).await.unwrap(), "");
    let ending = eventually(doomed.text()).await.unwrap();
    let error: Value = ending.strip_prefix("event: error\ndata: ").unwrap().parse().unwrap();
    assert_eq!(error["error"]["code"], "SESSION_NOT_OPEN");
}

#[tokio::test]
async fn what_the_server_emits_fits_the_generated_schemas() {
    let (server, session) = (TestServer::start(&[]).await, DecisionSession::random());
    accept(&server.grpc, session.whole()).await;
    let schemas = schema::all();
    let check = |name: &str, instance: &Value| {
        let (_, schema) = schemas.iter().find(|(stem, _)| stem.ends_with(name)).unwrap();
        jsonschema::validate(schema.as_value(), instance).unwrap();
    };
    let stream = post(
        &server,
        "StreamSession",
        &[JSON, AUTH],
        json!({"subscribe_session_id": session.id}).to_string(),
    )
    .await;
    let stream = stream.text().await.unwrap();
    let events: Vec<Value> =
        stream.lines().filter_map(|line| line.strip_prefix("data: ")?.parse().ok()).collect();
    assert_eq!(events.len(), 6);
    for envelope in events.iter().map(|event| &event["envelope"]) {
        check("envelope", envelope);
        check(
            &format!(".{}Payload", envelope["message_type"].as_str().unwrap()),
            &envelope["payload"],
        );
    }

    let body = json!({"session_id": session.id, "policy_id": "policy.std.majority", "supported_protocol_versions": ["1.0"],
                      "candidate": Codec::new(&()).render(&unanimous("")), "envelope": events[0]["envelope"]});
    for method in
        PROTOS.services().next().unwrap().methods().filter(|method| !method.is_server_streaming())
    {
        let response = post(&server, method.name(), &[JSON, AUTH], body.to_string()).await;
        let (ok, mut reply) = (response.status() == 200, json(response).await);
        let (message, reply) = if ok {
            (method.output(), reply)
        } else {
            (PROTOS.get_message_by_name("macp.v1.MACPError").unwrap(), reply["error"].take())
        };
        jsonschema::validate(schema::for_message(&message).as_value(), &reply).unwrap();
        if method.name() == "GetPolicy" {
            check("policy-descriptor", &reply["policy_descriptor"]);
            check("rules/macp.mode.decision.v1", &reply["policy_descriptor"]["rules"]);
        }
    }
}

#[tokio::test]
async fn discovery_and_a_prefix() {
    let server = TestServer::start(&["--http-public-url=https://example.com/macp"]).await;
    let response = request(&server, Method::GET, "/.well-known/macp.json", &[], "").await;
    assert_eq!(header(&response, "content-type"), "application/macp-manifest+json");
    assert_eq!(json(response).await["transport_endpoints"][0]["uri"], "https://example.com/macp");
    let response = request(&server, Method::POST, "/.well-known/macp.json", &[], "").await;
    assert_eq!((response.status().as_u16(), header(&response, "allow")), (405, "GET, HEAD"));
    for (path, status) in [
        ("/macp/macp/v1/ListRoots", 200),
        ("/macp/v1/ListRoots", 200),
        ("/macpx/macp/v1/ListRoots", 404),
    ] {
        assert_eq!(
            request(&server, Method::POST, path, &[JSON], "{}").await.status(),
            status,
            "{path}"
        );
    }
}

#[tokio::test]
async fn only_listed_origins_are_let_in() {
    let server =
        TestServer::start(&["--http-cors-origins=https://App.example:443, http://localhost:3000"])
            .await;
    let cors = async |method, origin| {
        let response =
            request(&server, method, "/macp/v1/Send", &[("origin", origin), JSON], "{}").await;
        let names = response
            .headers()
            .keys()
            .filter_map(|name| name.as_str().strip_prefix("access-control-"));
        let mut names: Vec<_> = names.collect();
        names.sort_unstable();
        assert_eq!(header(&response, "vary"), "Origin");
        format!(
            "{} {} {}",
            response.status().as_u16(),
            header(&response, "access-control-allow-origin"),
            names.join(" ")
        )
    };
    assert_eq!(
        cors(Method::OPTIONS, "https://app.example").await,
        "204 https://app.example allow-headers allow-methods allow-origin max-age"
    );
    assert_eq!(
        cors(Method::POST, "http://localhost:3000").await,
        "401 http://localhost:3000 allow-origin expose-headers"
    );
    for other in [
        "null",
        "http://app.example",
        "https://app.example.evil.example",
        "https://app.example:8443",
    ] {
        assert_eq!(
            [cors(Method::OPTIONS, other).await, cors(Method::POST, other).await],
            ["204  ", "401  "]
        );
    }
}
