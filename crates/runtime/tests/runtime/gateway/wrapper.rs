//! `macp mcp`, as a desktop host runs it.

use std::{fs, process::Stdio};

use macp_conformance::sample::LEAD;
use macp_types::gate::Status;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{Agent, Gateway, NEW, children, decision_of, text};
use crate::support::eventually;

struct Wrapper(Child, Lines<BufReader<ChildStdout>>);

impl Wrapper {
    fn start(gateway: &Gateway) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_macp"));
        command
            .args(["mcp", "t", "--tenant", "acme", "--", "sh", "-c", children::SCRIPT])
            .current_dir(gateway.folder.path());
        command.env_clear().envs([
            ("MACP_URL", &*gateway.process.http_url()),
            ("MACP_TOKEN", LEAD),
            ("PATH", "/usr/bin:/bin"),
            ("OWN", "1"),
        ]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    async fn next(&mut self) -> Value {
        serde_json::from_str(&eventually(self.1.next_line()).await.unwrap().unwrap()).unwrap()
    }

    async fn send(&mut self, line: String) -> Value {
        self.0.stdin.as_mut().unwrap().write_all((line + "\r\n").as_bytes()).await.unwrap();
        self.next().await
    }

    async fn call(&mut self, params: Value) -> Value {
        self.send(Agent::new("", "", NEW).message("tools/call", params).to_string()).await
    }
}

#[tokio::test]
async fn it_keeps_the_token_from_its_child_and_runs_nothing_once_the_host_has_gone() {
    let gateway = Gateway::start(tempfile::tempdir().unwrap(), &json!({}), &[]).await;
    let (mut wrapper, folder) = (Wrapper::start(&gateway), gateway.folder.path());
    assert_eq!(wrapper.send("[]".into()).await["error"]["code"], -32600);
    assert_eq!(wrapper.send("x".repeat(33 << 20)).await["error"]["code"], -32700);
    let called = wrapper.call(json!({ "name": "odd" })).await;
    let variables = fs::read_to_string(folder.join(format!("{}.env", text(&called)))).unwrap();
    assert!(variables.contains("OWN=1") && !variables.contains("MACP_"), "{variables}");
    assert_eq!(gateway.outcome(&decision_of(&called).0).await, "succeeded");

    let held = json!({ "name": "write", "_meta": { "progressToken": 1 } });
    let pending_id = async || {
        gateway
            .decisions()
            .await
            .into_iter()
            .find(|view| view.status == Status::Pending)
            .unwrap()
            .record
            .decision_id
    };
    assert_eq!(wrapper.call(held.clone()).await["method"], "notifications/progress");
    gateway.approve(&pending_id().await).await;
    while wrapper.next().await["id"].is_null() {}

    wrapper.call(held).await;
    assert!(eventually(wrapper.0.wait()).await.unwrap().success());
    gateway.approve(&pending_id().await).await;
    children::until_gone(folder, text(&called)).await;
    assert_eq!(fs::read_to_string(folder.join("calls")).unwrap().lines().count(), 2);
}

#[tokio::test]
async fn with_the_gate_away_no_call_runs() {
    let gateway = Gateway::start(tempfile::tempdir().unwrap(), &json!({}), &[]).await;
    let mut wrapper = Wrapper::start(&gateway);
    drop(gateway.process);
    let response = wrapper.call(json!({ "name": "odd" })).await;
    assert!(
        text(&response).starts_with("This call did not run: the gate")
            && text(&response).ends_with("may be tried again."),
        "{response}"
    );
    assert!(!gateway.folder.path().join("calls").exists());
}

#[tokio::test]
async fn it_records_the_last_outcome_before_a_signal_ends_it() {
    let gateway = Gateway::start(tempfile::tempdir().unwrap(), &json!({}), &[]).await;
    let mut wrapper = Wrapper::start(&gateway);
    let (called, _stdin) = (wrapper.call(json!({ "name": "odd" })).await, wrapper.0.stdin.take());
    Command::new("kill").arg(wrapper.0.id().unwrap().to_string()).status().await.unwrap();
    assert!(eventually(wrapper.0.wait()).await.unwrap().success());
    assert!(gateway.view(&decision_of(&called).0).await.outcome.is_some());
}
