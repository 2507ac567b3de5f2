//! What the gate says of a call, and which decision a call finds.

use futures_util::{StreamExt, future::join_all};
use macp_conformance::refunds::{self, SECRET};
use macp_policy::gate::{Command, Format};
use macp_types::gate::{Ballot, HaltRequest, OverrideRequest, PublishOptions, Status, View};
use serde_json::{Value, json};

use super::{Agent, Gateway, NEW, OLD, ToolServer, decision_of, policy, text};
use crate::support::{eventually, mock};

async fn start(settings: Value) -> (ToolServer, Gateway, Agent) {
    let tool = ToolServer::start(OLD).await;
    let gateway = Gateway::before(&tool, settings).await;
    let agent = gateway.agent(NEW).await;
    (tool, gateway, agent)
}

fn reject(view: &View) -> Command {
    Command::Reject(Ballot {
        action_digest: view.action_digest.clone(),
        reason: "not today".into(),
    })
}

#[tokio::test]
async fn an_allowed_call_runs_as_it_came_and_its_outcome_is_recorded() {
    let (tool, gateway, _) = start(json!({})).await;
    let agent = gateway.agent(OLD).await;
    let arguments = "{\"text\": \"\\u00e9\",\n \"data\": [1.50, 1e3]}";
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{{"name":"read","x":1,"arguments":{arguments},"_meta":{{"macp/decisionId":"forged","macp/justification":"because","own":2}}}}}}"#
    );
    let response = agent.http(http::Method::POST).body(body).send().await.unwrap();
    let response: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
    let (id, status) = decision_of(&response);
    assert_eq!(
        (text(&response), status, &response["id"], &response["result"]["x-unknown"]),
        ("é", "redeemed", &json!("a"), &json!(1))
    );
    assert_eq!(
        response["result"]["_meta"]["macp/decision"]["url"],
        format!("{}/console/decisions/{id}", gateway.process.http_url())
    );

    let [(headers, sent, raw)] = &tool.seen("tools/call")[..] else { panic!("not once") };
    assert!(
        raw.contains(&arguments.replace('\n', " ")) && !headers.contains_key("authorization"),
        "{raw}"
    );
    assert_eq!(
        (&sent["params"]["x"], &sent["params"]["_meta"]),
        (&json!(1), &json!({ "own": 2, "macp/decisionId": id }))
    );
    assert_eq!(gateway.outcome(&id).await, "succeeded");
    let View { action, justification, .. } = gateway.view(&id).await;
    assert_eq!(
        [action.task_type, action.tool_ref, action.resource, justification.unwrap()],
        ["tool-call", "t.read", "t", "because"]
    );

    let [first, second] = [
        agent.call("read", json!({ "text": "fail" })).await,
        agent.call("read", json!({ "text": "fail" })).await,
    ];
    assert_ne!(decision_of(&first), decision_of(&second));
    assert_eq!(gateway.outcome(&decision_of(&second).0).await, "failed");
    gateway.counted("failed", 2).await;
}

#[tokio::test]
async fn a_call_that_does_not_run_says_why() {
    let (tool, gateway, agent) = start(json!({})).await;
    let refused = async |name, arguments, cause: &str| {
        let response = agent.call(name, arguments).await;
        assert!(
            response["result"]["isError"] == true && text(&response).contains(cause),
            "{response}"
        );
        assert!(!response.to_string().contains(SECRET));
    };
    refused("wipe", json!({}), "the policy denies it (never)").await;
    refused(
        "read",
        json!({ "iban": [SECRET], "txet": 1 }),
        "`iban` must be a string; `txet` is not declared by the policy; did you mean `text`?",
    )
    .await;
    refused("read", json!({ "data": u64::MAX }), "`data` is a number that cannot be held exactly")
        .await;
    refused("missing", json!({}), "there is no tool `missing`").await;
    refused("resume_t_call", json!({}), "`decisionId` must be").await;
    gateway.gate.with_token("admin").halt(&HaltRequest::new("an incident")).await.unwrap();
    refused("read", json!({}), "halted").await;
    assert_eq!(tool.calls(), [Value::Null; 0]);
}

#[tokio::test]
async fn the_same_call_finds_the_same_decision_also_after_a_restart() {
    let (tool, gateway, agent) = start(json!({})).await;
    let pending = agent.call("write", json!({ "text": "a", "amount": 250 })).await;
    let (id, status) = decision_of(&pending);
    assert!(status == "pending" && pending["result"]["isError"] == true);
    assert!(
        text(&pending).contains(&format!("/console/decisions/{id}"))
            && text(&pending).contains("resume_t_call")
    );
    assert_ne!(
        decision_of(&agent.call("write", json!({ "text": "b", "amount": 250 })).await).0,
        id
    );
    let other = Agent::connect(&agent.url, "bystander", NEW).await;
    assert_ne!(
        decision_of(&other.call("write", json!({ "text": "a", "amount": 250 })).await).0,
        id
    );

    let Gateway { process, folder, .. } = gateway;
    drop(process);
    let gateway =
        Gateway::start(folder, &json!({ "t": { "url": tool.url, "holdSeconds": 0 } }), &[]).await;
    let (agent, respelled) = (gateway.agent(OLD).await, json!({ "amount": "250.00", "text": "a" }));
    assert_eq!(decision_of(&agent.call("write", respelled.clone()).await), (id.clone(), "pending"));
    gateway.approve(&id).await;
    assert_eq!(
        decision_of(&agent.call("write", respelled.clone()).await),
        (id.clone(), "redeemed")
    );

    let again = agent.call("write", respelled.clone()).await;
    let (next, status) = decision_of(&again);
    assert!(next != id && status == "pending");
    gateway.act("lead", &next, reject).await;
    gateway.gate.with_token("admin").publish(&policy(2), Format::Yaml).await.unwrap();
    let rejected = agent.call("write", respelled).await;
    assert!(
        decision_of(&rejected) == (next, "rejected") && text(&rejected).contains("\"not today\"")
    );
    assert_eq!(tool.calls().len(), 1);
    let checked = crate::support::macp(gateway.folder.path(), "verify data", &[]);
    assert_eq!(checked.code, 0, "{}", checked.said());
}

#[tokio::test]
async fn a_held_call_runs_once_it_is_approved_and_its_progress_keeps_rising() {
    let (tool, gateway, agent) = start(json!({ "holdSeconds": 50 })).await;
    let held = agent.hold("write", json!({})).await;
    let id = gateway.first_decision().await;
    gateway.approve(&id).await;
    let mut messages: Vec<_> = eventually(held.collect()).await;
    assert_eq!(decision_of(&messages.pop().unwrap()), (id, "redeemed"));
    let steps: Vec<_> =
        messages.iter().map(|notice| notice["params"]["progress"].as_f64().unwrap()).collect();
    assert!(steps.len() >= 3 && steps.is_sorted_by(|one, next| one < next), "{steps:?}");
    assert_eq!(tool.calls().len(), 1);
}

#[tokio::test]
async fn a_held_call_hears_of_a_rejection_or_a_new_policy_and_asks_nothing_anew() {
    let (tool, gateway, agent) = start(json!({ "holdSeconds": 50 })).await;
    let held = agent.hold("write", json!({})).await;
    gateway.act("lead", &gateway.first_decision().await, reject).await;
    assert_eq!(
        decision_of(eventually(held.collect::<Vec<_>>()).await.last().unwrap()).1,
        "rejected"
    );
    let held = agent.hold("write", json!({ "text": "other" })).await;
    gateway.gate.with_token("admin").publish(&policy(2), Format::Yaml).await.unwrap();
    assert_eq!(
        decision_of(eventually(held.collect::<Vec<_>>()).await.last().unwrap()).1,
        "superseded"
    );
    assert_eq!((gateway.decisions().await.len(), tool.calls().len()), (2, 0));
}

#[tokio::test]
async fn only_its_requester_resumes_a_call_and_only_if_its_arguments_were_kept() {
    let (tool, gateway, agent) = start(json!({})).await;
    assert_eq!(agent.tools().await.last().unwrap(), "resume_t_call");
    let arguments = json!({ "body": SECRET, "amount": 1.5 });
    let (id, _) = decision_of(&agent.call("write", arguments.clone()).await);
    let resume = async |agent: &Agent, id: &str| {
        agent.call("resume_t_call", json!({ "decisionId": id })).await
    };
    assert_eq!(decision_of(&resume(&agent, &id).await), (id.clone(), "pending"));
    gateway.approve(&id).await;
    for sender in ["lead", "executor", "owner"] {
        assert!(
            text(&resume(&Agent::connect(&agent.url, sender, NEW).await, &id).await)
                .contains("no decision")
        );
    }
    assert_eq!(decision_of(&resume(&agent, &id).await), (id.clone(), "redeemed"));
    assert_eq!(
        (&tool.calls()[0]["name"], &tool.calls()[0]["arguments"]),
        (&json!("write"), &arguments)
    );
    assert_eq!(gateway.outcome(&id).await, "succeeded");

    for lost in [json!({ "iban": SECRET }), json!({ "amount": u64::MAX })] {
        let pending = agent.call("write", lost.clone()).await;
        let (id, _) = decision_of(&pending);
        assert!(!text(&pending).contains("resume_t_call"), "{pending}");
        gateway.approve(&id).await;
        assert!(text(&resume(&agent, &id).await).contains("Repeat the original call"));
        assert_eq!(decision_of(&agent.call("write", lost.clone()).await), (id, "redeemed"));
        assert_eq!(tool.calls().last().unwrap()["arguments"], lost);
    }
    assert!(!gateway.process.log().contains(SECRET));
}

#[tokio::test]
async fn a_repeated_refusal_is_one_decision_and_its_override_is_found_once() {
    let (tool, gateway, agent) = start(json!({})).await;
    let (id, _) = decision_of(&agent.call("wipe", json!({})).await);
    assert_eq!(decision_of(&agent.call("wipe", json!({})).await), (id.clone(), "denied"));
    let overrule = |view: &View| {
        Command::Override(OverrideRequest {
            reason: "agreed".into(),
            expires_utc: view.record.expires_utc.unwrap(),
            evidence_refs: vec!["ticket".into()],
        })
    };
    let allowed = gateway.act("controller", &id, overrule).await.record.decision_id;
    assert_eq!(decision_of(&agent.call("wipe", json!({})).await), (allowed.clone(), "redeemed"));
    assert_eq!(gateway.outcome(&allowed).await, "succeeded");
    assert_eq!(
        (decision_of(&agent.call("wipe", json!({})).await).1, tool.calls().len()),
        ("denied", 1)
    );
}

#[tokio::test]
async fn racing_calls_never_overspend_a_budget() {
    let (tool, gateway, agent) = start(json!({})).await;
    let answers = join_all((0..30).map(|_| agent.call("pay", json!({ "amount": 10 })))).await;
    let (paid, denied): (Vec<_>, Vec<_>) =
        answers.iter().map(decision_of).partition(|(_, status)| *status == "redeemed");
    assert_eq!((paid.len(), tool.calls().len()), (10, 10));
    assert!(denied.iter().all(|(_, status)| *status == "denied"));
    assert_eq!(gateway.outcome(&paid[0].0).await, "succeeded");
}

#[tokio::test]
async fn an_approval_outlives_a_new_version_only_if_that_does_not_pin_another_tool() {
    let (tool, gateway, agent) = start(json!({})).await;
    let publish = async |text: String| {
        gateway
            .gate
            .with_token("admin")
            .publish_with(&text, Format::Yaml, PublishOptions::KEEP_OPEN)
            .await
            .unwrap()
    };
    let (id, _) = decision_of(&agent.call("write", json!({})).await);
    gateway.act("lead", &id, refunds::approve).await;
    publish(policy(2)).await;
    assert!(!gateway.view(&id).await.superseded);
    publish(policy(3).replace("tools: { t.read:", "tools: { t.write:")).await;
    let view = gateway.view(&id).await;
    assert!(view.superseded && view.status == Status::Approved);
    assert!(
        text(&agent.call("write", json!({})).await).contains("tool-changed")
            && tool.calls().is_empty()
    );
}

#[tokio::test]
async fn a_call_is_a_span_with_its_server_and_result_and_without_its_arguments() {
    let (exports, mut exported) = tokio::sync::mpsc::unbounded_channel();
    let collector =
        mock(move |_, body| (exports.send(body).map_or(500, |()| 200), String::new())).await;
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ];
    let tool = ToolServer::start(OLD).await;
    let gateway = Gateway::start(
        tempfile::tempdir().unwrap(),
        &json!({ "t": { "url": tool.url } }),
        &variables,
    )
    .await;
    gateway.agent(NEW).await.call("wipe", json!({ "text": SECRET })).await;
    let mut spans = String::new();
    while !spans.contains("tools/call") {
        spans += &String::from_utf8_lossy(&eventually(exported.recv()).await.unwrap());
    }
    assert!(
        ["macp.mcp.server", "macp.mcp.result", "refused"].iter().all(|part| spans.contains(part))
            && !spans.contains(SECRET)
    );
}
