//! Tool servers that run as children: their environment, their number and their end.

use std::{fs, path::Path};

use macp_conformance::{refunds::SECRET, sample::LEAD};
use serde_json::{Value, json};

use super::{Agent, Gateway, NEW, OLD, text};
use crate::support::until;

/// It notes its environment under its process id, starts a grandchild that ignores `TERM`, and says
/// its own id when `odd` is called. It crashes on `stall`, and on any first request but `initialize`.
pub(super) const SCRIPT: &str = r#"
env > "$$.env"
(trap '' TERM; exec sleep 600) >/dev/null 2>&1 &
echo $! > "$$.grandchild"
echo 'a banner'; echo 'starting' >&2
while read -r line; do
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"odd"},{"name":"stall"},{"name":"write"}]}' ;;
    *'"stall"'* | *server/discover*) exit 3 ;;
    *tools/call*) echo "$line" >&2; echo "$line" >> calls; result="{\"content\":[{\"type\":\"text\",\"text\":\"$$\"}]}" ;;
    *) continue ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done
"#;

async fn start(variables: &[(&str, &str)]) -> Gateway {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("tool.sh"), SCRIPT).unwrap();
    let entry = json!({ "command": "sh", "args": ["tool.sh"], "cwd": folder.path(), "env": { "OWN": "${GIVEN}" } });
    Gateway::start(
        folder,
        &json!({ "t": entry }),
        &[&[("GIVEN", "1"), ("HOME", "/nowhere")], variables].concat(),
    )
    .await
}

async fn child_of(agent: &Agent) -> String {
    text(&agent.call("odd", json!({ "iban": SECRET })).await).to_owned()
}

fn is_alive(process: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", process.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

pub(super) async fn until_gone(folder: &Path, child: &str) {
    let grandchild = fs::read_to_string(folder.join(format!("{child}.grandchild"))).unwrap();
    until(async || !is_alive(child) && !is_alive(&grandchild)).await;
}

#[tokio::test]
async fn a_child_has_a_bare_environment_and_does_not_outlive_a_killed_server() {
    let gateway = start(&[]).await;
    let child = child_of(&gateway.agent(NEW).await).await;
    let variables = fs::read_to_string(gateway.folder.path().join(format!("{child}.env"))).unwrap();
    let mut names: Vec<_> =
        variables.lines().filter_map(|line| Some(line.split_once('=')?.0)).collect();
    names.retain(|name| !["PWD", "SHLVL", "_"].contains(name));
    names.sort_unstable();
    assert_eq!(names, ["HOME", "OWN", "PATH"]);
    let log = gateway.process.log();
    assert!(
        log.contains("could read its keys") && !log.contains(SECRET) && is_alive(&child),
        "{log}"
    );

    drop(gateway.process);
    until_gone(gateway.folder.path(), &child).await;
}

#[tokio::test]
async fn a_crashed_child_is_started_again_for_the_next_call() {
    let gateway = start(&[]).await;
    let agent = gateway.agent(OLD).await;
    let first = child_of(&agent).await;
    let lost = agent.call("stall", json!({})).await;
    assert!(
        text(&lost).contains("may have run") && text(&lost).contains("exit status: 3"),
        "{lost}"
    );
    until_gone(gateway.folder.path(), &first).await;
    assert_ne!(child_of(&agent).await, first);
}

#[tokio::test]
async fn each_credential_has_its_own_child_and_the_longest_idle_gives_way() {
    let gateway = start(&[("MACP_MCP_MAX_CHILDREN", "4")]).await;
    let (mut agents, mut children) = (Vec::new(), Vec::new());
    for sender in [LEAD, "lead", "peer", "owner", "finance"] {
        agents.push(Agent::connect(&gateway.url("t"), sender, OLD).await);
        children.push(child_of(agents.last().unwrap()).await);
    }
    until_gone(gateway.folder.path(), &children[0]).await;
    assert!(children[1..].iter().all(|child| is_alive(child)));
    // A client that begins a session for each call starts no child for each.
    assert_eq!(
        child_of(&Agent::connect(&gateway.url("t"), "finance", OLD).await).await,
        children[4]
    );
    assert!(!children.contains(&child_of(&agents[0]).await));
}

#[tokio::test]
async fn a_session_that_can_be_asked_has_a_child_that_ends_with_it() {
    let gateway = start(&[]).await;
    let greet =
        async || Agent::new(&gateway.url("t"), LEAD, OLD).greet(json!({ "sampling": {} })).await;
    let (one, other) = (greet().await, greet().await);
    let child = child_of(&one).await;
    assert_ne!(child, child_of(&other).await);
    one.http(http::Method::DELETE).send().await.unwrap();
    until_gone(gateway.folder.path(), &child).await;
    assert_eq!(
        other.request("ping", json!({})).await["result"],
        Value::Object(serde_json::Map::new())
    );
}

#[tokio::test]
async fn a_child_that_talks_without_end_is_given_up() {
    let ping = json!({ "jsonrpc": "2.0", "id": "x".repeat(100_000), "method": "ping" }).to_string();
    let greeting = r#"{"jsonrpc":"2.0","id":2,"result":{"protocolVersion":"2025-06-18"}}"#;
    let asks = json!({ "command": "sh", "args": ["-c", r#"read _; echo "$0"; exec yes "$1""#, greeting, ping] });
    let servers = json!({ "asks": asks, "babbles": { "command": "yes" } });
    let gateway = Gateway::start(tempfile::tempdir().unwrap(), &servers, &[]).await;
    Agent::connect(&gateway.url("asks"), LEAD, OLD).await;
    until(async || gateway.process.log().contains("does not take what it is sent")).await;
    let response = Agent::new(&gateway.url("babbles"), LEAD, NEW).call("odd", json!({})).await;
    assert!(text(&response).contains("writes what is not MCP"), "{response}");
}
