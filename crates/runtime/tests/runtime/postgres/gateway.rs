//! The MCP gateway on two nodes.

use std::time::Duration;

use futures_util::future::join_all;
use macp_conformance::{refunds, sample::LEAD};
use macp_policy::gate::Format;
use serde_json::json;

use super::Cluster;
use crate::gateway::{Agent, NEW, ToolServer, decision_of, policy, servers_file};

#[tokio::test]
async fn a_call_and_its_further_round_are_found_on_any_node_and_run_once() {
    let (cluster, tool) = (Cluster::new(), ToolServer::start(NEW).await);
    let file =
        servers_file(cluster.folder.path(), &json!({ "t": { "url": tool.url, "holdSeconds": 0 } }));
    let nodes = cluster.gated(&[("MACP_MCP_FILE", &file)]).await;
    nodes[0].gate.with_token("admin").publish(&policy(1), Format::Yaml).await.unwrap();
    let greet = |node: &super::Node| {
        Agent::new(&format!("{}/mcp/t", node.process.http_url()), LEAD, NEW)
            .greet(json!({ "elicitation": {} }))
    };
    let agents = join_all(nodes.iter().map(greet)).await;
    let race = async |params: serde_json::Value| {
        join_all(
            agents.iter().cycle().take(20).map(|agent| agent.request("tools/call", params.clone())),
        )
        .await
    };

    let pending = race(json!({ "name": "ask" })).await;
    let (id, _) = decision_of(&pending[0]);
    assert!(pending.iter().all(|answer| decision_of(answer) == (id.clone(), "pending")));
    let lead = nodes[1].gate.with_token("lead");
    lead.act(&id, &refunds::approve(&lead.decision(&id, Duration::ZERO).await.unwrap()))
        .await
        .unwrap();

    let answers = race(json!({ "name": "ask" })).await;
    let [state] = answers
        .iter()
        .filter_map(|answer| answer["result"]["requestState"].as_str())
        .collect::<Vec<_>>()[..]
    else {
        panic!("not once: {answers:?}")
    };
    let rounds = race(json!({ "name": "ask", "requestState": state })).await;
    assert!(
        rounds.iter().all(|answer| answer["error"].is_null()),
        "a node did not take the other's state"
    );
    assert_eq!(
        (
            rounds.iter().filter(|answer| answer["result"]["isError"] == false).count(),
            tool.calls().len()
        ),
        (1, 2)
    );
}
