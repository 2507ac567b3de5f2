//! Clients and servers of all four revisions, in every pairing, and further rounds of a call.

use futures_util::StreamExt;
use macp_conformance::sample::LEAD;
use macp_types::gate::HaltRequest;
use serde_json::{Value, json};

use super::{
    Agent, Gateway, NEW, OLD, REVISIONS, ToolServer, agent::next_relayed, decision_of, text,
};
use crate::support::until;

async fn askable(gateway: &Gateway, revision: &'static str) -> Agent {
    Agent::new(&gateway.url("t"), LEAD, revision)
        .greet(json!({ "elicitation": {}, "roots": {}, "tasks": {} }))
        .await
}

#[tokio::test]
async fn every_client_works_with_every_server() {
    for server_revision in REVISIONS {
        let tool = ToolServer::start(server_revision).await;
        let gateway = Gateway::before(&tool, json!({})).await;
        for revision in REVISIONS {
            let (agent, is_new) = (askable(&gateway, revision).await, revision == NEW);
            let pairing = format!("a client of {revision}, and a server of {server_revision}");
            let said = &agent.introduction;
            assert_eq!(
                said["capabilities"],
                json!({ "tools": { "listChanged": true }, "logging": {} }),
                "{pairing}"
            );
            let info = if is_new {
                &said["_meta"]["io.modelcontextprotocol/serverInfo"]
            } else {
                &said["serverInfo"]
            };
            assert!(
                info["name"] == "mock" && (is_new || said["protocolVersion"] == revision),
                "{pairing}: {said}"
            );

            let listed = &agent.request("tools/list", json!({})).await["result"];
            assert_eq!(
                (listed["tools"].as_array().unwrap().len(), &listed["tools"][0]["x-unknown"]),
                (8, &json!(1)),
                "{pairing}"
            );
            let caching = json!([listed["resultType"], listed["ttlMs"], listed["cacheScope"]]);
            assert_eq!(
                caching,
                if is_new { json!(["complete", 0, "private"]) } else { json!([null, null, null]) },
                "{pairing}"
            );

            let linked = &agent.call("read", json!({ "text": "link" })).await["result"];
            assert_eq!(
                linked["content"][0]["type"],
                if revision == REVISIONS[0] { "text" } else { "resource_link" },
                "{pairing}"
            );
            assert_eq!(
                linked["structuredContent"].is_null(),
                !is_new && server_revision == NEW,
                "{pairing}"
            );

            let (id, _) = decision_of(&agent.call("ask", json!({})).await);
            gateway.approve(&id).await;
            let answered = agent.call_and_answer("ask", "Tester").await;
            assert_eq!(
                (text(&answered), decision_of(&answered)),
                ("Tester", (id.clone(), "redeemed")),
                "{pairing}"
            );
            assert_eq!(gateway.outcome(&id).await, "succeeded");
        }
        let greetings = tool.seen(if server_revision == NEW { "tools/call" } else { "initialize" });
        assert!(greetings.iter().all(|(.., raw)| raw.contains("elicitation")
            && !raw.contains("roots")
            && !raw.contains("tasks")));
    }
}

#[tokio::test]
async fn a_further_round_cannot_change_the_call_or_be_replayed() {
    for server_revision in [OLD, NEW] {
        let tool = ToolServer::start(server_revision).await;
        let gateway = Gateway::before(&tool, json!({})).await;
        let agent = askable(&gateway, NEW).await;
        gateway.approve(&decision_of(&agent.call("ask", json!({ "amount": 1 })).await).0).await;
        let asking = agent.call("ask", json!({ "amount": 1 })).await["result"].clone();
        let (key, state) = (
            asking["inputRequests"].as_object().unwrap().keys().next().unwrap(),
            asking["requestState"].as_str().unwrap(),
        );
        let responses = json!({ key: { "action": "accept", "content": { "name": "Tester" } }, "unasked": { "roots": [] } });
        let round = |name: &str, amount: Value, state: &str| json!({ "name": name, "arguments": { "amount": amount }, "requestState": state, "inputResponses": responses });

        let other = Agent { token: "lead".into(), ..agent.clone() };
        for (agent, params) in [
            (&agent, round("ask", json!(2), state)),
            (&agent, round("ask", json!("1"), state)),
            (&agent, round("write", json!(1), state)),
            (&agent, round("ask", json!(1), &state.replacen('e', "f", 1))),
            (&agent, round("ask", json!(1), "the tool's own state")),
            (&other, round("ask", json!(1), state)),
        ] {
            assert_eq!(agent.request("tools/call", params).await["error"]["code"], -32602);
        }
        let stateless = agent
            .request(
                "tools/call",
                json!({ "name": "ask", "arguments": { "amount": 1 }, "inputResponses": responses }),
            )
            .await;
        assert_eq!((decision_of(&stateless).1, tool.calls().len()), ("pending", 1));

        let send = || agent.request("tools/call", round("ask", json!(1), state));
        let answers = futures_util::future::join_all([send(), send(), send()]).await;
        assert_eq!(
            answers.iter().filter(|answer| answer["result"]["isError"] == false).count(),
            1,
            "{answers:?}"
        );
        assert_eq!(tool.calls().len(), if server_revision == NEW { 2 } else { 1 });
        assert!(!json!(tool.calls()).to_string().contains("unasked"));
    }
}

#[tokio::test]
async fn a_halt_stops_a_further_round() {
    let tool = ToolServer::start(NEW).await;
    let gateway = Gateway::before(&tool, json!({})).await;
    let agent = askable(&gateway, NEW).await;
    gateway.approve(&decision_of(&agent.call("ask", json!({})).await).0).await;
    let state = agent.call("ask", json!({})).await["result"]["requestState"].clone();
    gateway.gate.with_token("admin").halt(&HaltRequest::new("an incident")).await.unwrap();
    assert!(
        text(&agent.request("tools/call", json!({ "name": "ask", "requestState": state })).await)
            .contains("halted")
    );
    assert_eq!(tool.calls().len(), 1);
}

#[tokio::test]
async fn a_client_is_never_asked_for_what_it_cannot_answer() {
    for (server_revision, revision) in [(OLD, OLD), (OLD, NEW), (NEW, OLD), (NEW, NEW)] {
        let tool = ToolServer::start(server_revision).await;
        let gateway = Gateway::before(&tool, json!({})).await;
        let agent = gateway.agent(revision).await;
        gateway.approve(&decision_of(&agent.call("ask", json!({})).await).0).await;
        let [response] =
            &agent.open("tools/call", json!({ "name": "ask" })).await.collect::<Vec<_>>().await[..]
        else {
            panic!("it was asked")
        };
        if server_revision == NEW {
            assert_eq!(
                response["error"]["data"],
                json!({ "requiredCapabilities": { "elicitation": {} } })
            );
        } else {
            assert_eq!(text(response), "nobody");
        }
    }
}

#[tokio::test]
async fn resources_and_prompts_are_served_only_if_they_are_passed_through() {
    for (server_revision, revision) in [(OLD, OLD), (OLD, NEW), (NEW, OLD), (NEW, NEW)] {
        let tool = ToolServer::start(server_revision).await;
        let gateway = Gateway::before(&tool, json!({ "passThrough": ["resources"] })).await;
        let agent = gateway.agent(revision).await;
        let offered: Vec<_> =
            agent.introduction["capabilities"].as_object().unwrap().keys().cloned().collect();
        assert_eq!(offered, ["tools", "resources", "completions", "logging"]);
        let code =
            async |method, params| agent.request(method, params).await["error"]["code"].as_i64();
        assert_eq!(code("prompts/get", json!({ "name": "p" })).await, Some(-32601));
        assert_eq!(
            code("completion/complete", json!({ "ref": { "type": "ref/prompt" } })).await,
            Some(-32601)
        );
        assert_eq!(
            code(
                "completion/complete",
                json!({ "ref": { "type": "ref/resource", "Type": "ref/prompt" } })
            )
            .await,
            Some(-32600)
        );
        assert_eq!(
            code("completion/complete", json!({ "ref": { "type": "ref/resource" } })).await,
            None
        );
        assert_eq!(
            code("resources/read", json!({ "uri": "file:///none" })).await,
            Some(if revision == NEW { -32602 } else { -32002 })
        );

        if revision == OLD {
            assert_eq!(code("resources/subscribe", json!({ "uri": "file:///a" })).await, None);
        }
        let mut changes = agent.listen(json!({ "resourceSubscriptions": ["file:///a"] })).await;
        let wish =
            if server_revision == NEW { "subscriptions/listen" } else { "resources/subscribe" };
        assert!(tool.seen(wish).last().unwrap().2.contains("file:///a"));
        tool.announce("prompts/list_changed", json!({})).await;
        for uri in ["file:///b", "file:///a"] {
            tool.announce("resources/updated", json!({ "uri": uri })).await;
        }
        let change = next_relayed(&mut changes).await.unwrap();
        assert_eq!(change["params"]["uri"], "file:///a");
        assert_eq!(
            change["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"].as_i64(),
            (revision == NEW).then_some(1)
        );
        if server_revision == OLD {
            drop(changes);
            agent.http(http::Method::DELETE).send().await.unwrap();
            until(async || tool.seen("resources/unsubscribe").len() == 1).await;
        }
    }
}

#[tokio::test]
async fn a_subscription_outlives_the_servers_session() {
    let tool = ToolServer::start(OLD).await;
    let gateway = Gateway::before(&tool, json!({ "passThrough": ["resources"] })).await;
    let agent = gateway.agent(OLD).await;
    agent.request("resources/subscribe", json!({ "uri": "file:///a" })).await;
    agent.call("odd", json!({ "text": "forget" })).await;
    until(async || tool.seen("resources/subscribe").len() == 2).await;
}
