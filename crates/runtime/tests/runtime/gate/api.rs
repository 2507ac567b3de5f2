use std::time::Duration;

use futures_util::future::join_all;
use macp_conformance::{refunds::*, sample::LEAD};
use macp_policy::gate::{Command, Format};
use macp_runtime::client::ClientError;
use macp_types::gate::{Contract, ErrorBody, GateCode, Remark, Status};
use serde_json::{Value, json};

use super::gated_server;
use crate::support::{TestServer, web};

#[tokio::test]
async fn every_answer_has_its_status_and_every_error_its_shape() {
    let server = TestServer::with_tokens(&cast(), &["--max-payload-bytes=9000"]).await;
    let api = macp_runtime::openapi();
    let call = async |token: &str, route: &str, content_type: &str, body: &str| {
        let (method, path) = route.split_once(' ').unwrap();
        let request =
            web().request(method.parse().unwrap(), server.url(&format!("/gate/v1{path}")));
        let response = request
            .bearer_auth(token)
            .header("content-type", content_type)
            .body(body.to_owned())
            .send()
            .await
            .unwrap();
        (
            response.status().as_u16(),
            serde_json::from_str::<Value>(&response.text().await.unwrap()).unwrap(),
        )
    };
    let fits = |name: &str, body: &Value| {
        let schema = json!({ "$ref": format!("#/components/schemas/{name}"), "components": api["components"] });
        jsonschema::validate(&schema, body).unwrap();
    };
    let (valid, json) = (json!(request(180)).to_string(), "application/json");
    for status in [201, 200] {
        let (published, decided) = (
            call("admin", "POST /policies", "application/yaml", POLICY).await,
            call(LEAD, "POST /decisions", json, &valid).await,
        );
        assert_eq!((published.0, decided.0), (status, status));
        fits("PolicyView", &published.1);
        fits("View", &decided.1);
    }
    fits(
        "DecisionPage",
        &call("lead", "GET /decisions?status=&session=&awaiting=me", "", "").await.1,
    );
    assert_eq!(call("", "GET /openapi.json", "", "").await.1, api);

    let with = |old, new| valid.replace(old, new);
    for (token, route, content_type, body, status, path) in [
        ("nobody", "POST /decisions", json, valid.clone(), 401, ""),
        ("foreigner", "POST /decisions", json, valid.clone(), 403, "/action/tenantRef"),
        (LEAD, "POST /decisions", "text/plain", valid.clone(), 400, ""),
        (LEAD, "POST /decisions", json, with(".v1", ".v2"), 400, "/contractVersion"),
        (LEAD, "POST /decisions", json, with("180", "{oops"), 400, "/action/parameters/amount"),
        (
            LEAD,
            "POST /decisions",
            json,
            with("180", "\"MARKER7Q\""),
            400,
            "/action/parameters/amount",
        ),
        (
            LEAD,
            "POST /decisions",
            json,
            with("180", &"[".repeat(100)),
            400,
            &format!("/action/parameters/amount{}", "/0".repeat(61)),
        ),
        (
            LEAD,
            "POST /decisions",
            json,
            with("\"action\"", "\"roles\":[],\"action\""),
            400,
            "/roles",
        ),
        (LEAD, "POST /decisions", json, with("180", "181"), 409, "/idempotencyKey"),
        (LEAD, "POST /decisions", json, " ".repeat(9001), 413, ""),
        ("admin", "POST /policies", json, POLICY.into(), 400, ""),
        (LEAD, "GET /decisions?state=pending", "", String::new(), 400, ""),
        (LEAD, "GET /decisions/x?wait=3601", "", String::new(), 400, ""),
        (LEAD, "GET /decisions/x", "", String::new(), 404, ""),
        (LEAD, "DELETE /decisions", "", String::new(), 405, ""),
        (LEAD, "GET /nothing", "", String::new(), 404, ""),
    ] {
        let (answered, error) = call(token, route, content_type, &body).await;
        assert_eq!((answered, &error["error"]["path"]), (status, &json!(path)), "{route} {error}");
        assert!(ErrorBody::from_json(&error).is_ok() && !error.to_string().contains(SECRET));
    }
    assert_eq!(
        call("observer", "GET /decisions", "", "").await.1["decisions"].as_array().unwrap().len(),
        1
    );
}

#[tokio::test]
async fn head_states_the_length_that_get_does_and_none_for_a_download() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[]).await;
    let id = gate.with_token(LEAD).decide(&request(50)).await.unwrap().record.decision_id;
    for (tail, has_length) in [("", true), ("/evidence", false)] {
        let url = format!("{}/gate/v1/decisions/{id}{tail}", server.http_url());
        let length = async |request: reqwest::RequestBuilder| {
            let response = request.bearer_auth(LEAD).send().await.unwrap();
            response.error_for_status().unwrap().headers().get("content-length").cloned()
        };
        let (of_head, of_get) = (length(web().head(&url)).await, length(web().get(&url)).await);
        assert_eq!((of_head.is_some(), of_head), (has_length, of_get), "{tail}");
    }
}

#[tokio::test]
async fn of_racing_changes_one_wins() {
    let data = tempfile::tempdir().unwrap();
    let (_server, gate) = gated_server(data.path(), &[]).await;
    let agent = gate.with_token(LEAD);
    let id = agent.decide(&request(50)).await.unwrap().record.decision_id;
    let answers = join_all(
        (0..50)
            .map(async |worker| agent.act(&id, &redeem(refund(50), &format!("w{worker}"))).await),
    )
    .await;
    let lost = answers.iter().filter(|answer| matches!(answer, Err(ClientError::Refused(error)) if error.code == GateCode::AlreadyRedeemed));
    assert_eq!((answers.iter().flatten().count(), lost.count()), (1, 49));

    let (lead, peer) = (gate.with_token("lead"), gate.with_token("peer"));
    for _ in 0..10 {
        let view = agent.decide(&request(180)).await.unwrap();
        let (id, yes, no) = (&view.record.decision_id, approve(&view), reject(&view));
        let (approved, rejected) = tokio::join!(lead.act(id, &yes), peer.act(id, &no));
        assert_ne!(approved.is_ok(), rejected.is_ok());
    }
}

#[tokio::test]
async fn every_status_survives_kill_9_and_no_file_holds_a_secret() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[]).await;
    let (agent, lead) = (gate.with_token(LEAD), gate.with_token("lead"));
    let mut views = vec![gate.with_token("bystander").decide(&request(1)).await.unwrap()];
    for (amount, act) in [(1, 0), (20_001, 0), (180, 0), (180, 1), (180, 2), (180, 3), (1, 4)] {
        let view = agent.decide(&request(amount)).await.unwrap();
        let id = &view.record.decision_id;
        views.push(match act {
            0 => view.clone(),
            1 => lead.act(id, &approve(&view)).await.unwrap(),
            2 => lead.act(id, &reject(&view)).await.unwrap(),
            3 => lead.act(id, &Command::Cancel(Remark::default())).await.unwrap(),
            _ => agent.act(id, &redeem(refund(1), "k")).await.unwrap(),
        });
    }
    gate.with_token("admin")
        .publish(&policy_version(2).replace("1800", "1"), Format::Yaml)
        .await
        .unwrap();
    let brief = agent.decide(&request(180)).await.unwrap();
    let log = server.log();
    drop(server);

    let (_server, gate) = gated_server(data.path(), &[]).await;
    let (observer, mut statuses) = (gate.with_token("observer"), Vec::new());
    for before in &views {
        let after = observer.decision(&before.record.decision_id, Duration::ZERO).await.unwrap();
        assert_eq!(
            (&after.record, after.status, &after.approvals),
            (&before.record, before.status, &before.approvals)
        );
        assert!(
            !json!(observer.evidence(&after.record.decision_id).await.unwrap())
                .to_string()
                .contains(SECRET)
        );
        statuses.push(after.status);
    }
    statuses.push(
        observer.decision(&brief.record.decision_id, Duration::from_mins(1)).await.unwrap().status,
    );
    statuses.sort();
    assert_eq!(statuses, Status::ALL);

    let files = ["macp.db", "macp.db-wal"].map(|name| {
        String::from_utf8_lossy(&std::fs::read(data.path().join(name)).unwrap()).into_owned()
    });
    assert!(
        files.concat().contains("payments.refund")
            && !files.concat().contains(SECRET)
            && !log.contains(SECRET)
    );
}
