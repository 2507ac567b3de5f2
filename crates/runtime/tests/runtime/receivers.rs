//! What a webhook does with each answer of its receiver.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use macp_conformance::{ServerProcess, refunds, sample::LEAD};
use macp_runtime::client::Gate;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    gate::gated_server,
    support::{mock, until, web},
};

struct Site {
    folder: TempDir,
    /// When each notice came, and its body.
    posts: Arc<Mutex<Vec<(Instant, String)>>>,
}

impl Site {
    /// Its receiver gives these answers in turn, and then 200. Each name is a webhook to it.
    async fn new(names: &[&str], answers: &'static [(u16, &str)]) -> Self {
        let site = Self { folder: tempfile::tempdir().unwrap(), posts: Arc::default() };
        let posts = site.posts.clone();
        let url = mock(move |_, body| {
            let mut posts = posts.lock().unwrap();
            let (status, text) = answers.get(posts.len()).unwrap_or(&(200, ""));
            posts.push((Instant::now(), String::from_utf8(body).unwrap()));
            (*status, (*text).to_owned())
        })
        .await;
        let entry = |name| json!({ "name": name, "url": url, "format": "slack" });
        let file = json!({ "webhooks": names.iter().map(entry).collect::<Vec<_>>() });
        fs::write(site.folder.path().join("hooks.json"), file.to_string()).unwrap();
        site
    }

    async fn serve(&self) -> (ServerProcess, Gate) {
        let file = self.folder.path().join("hooks.json");
        let variables =
            [("MACP_WEBHOOKS_FILE", file.to_str().unwrap()), ("MACP_METRICS_ADDR", "127.0.0.1:0")];
        gated_server(self.folder.path(), &variables).await
    }

    async fn posts(&self, count: usize) -> Vec<(Instant, String)> {
        until(async || self.posts.lock().unwrap().len() >= count).await;
        self.posts.lock().unwrap().clone()
    }
}

async fn ask(gate: &Gate) -> String {
    gate.with_token(LEAD).decide(&refunds::request(180)).await.unwrap().record.decision_id
}

async fn shows(server: &ServerProcess, series: &str) -> bool {
    let response =
        web().get(format!("http://{}/metrics", server.address("Metrics are"))).send().await;
    response.unwrap().text().await.unwrap().lines().any(|line| line == series)
}

#[tokio::test]
async fn a_refused_notice_is_logged_and_counted_and_holds_up_no_other() {
    let site = Site::new(&["chat"], &[(400, "invalid_payload"), (500, "")]).await;
    let (server, gate) = site.serve().await;
    for known in [
        r#"macp_webhook_attempts_total{outcome="failed"} 0"#,
        r#"macp_webhook_attempts_total{outcome="refused"} 0"#,
        r#"macp_webhook_stopped{webhook="chat"} 0"#,
        r#"macp_decisions_total{decision="deny"} 0"#,
        r#"macp_messages_total{outcome="INTERNAL_ERROR"} 0"#,
    ] {
        assert!(shows(&server, known).await, "{known}");
    }
    let (refused, next) = (ask(&gate).await, ask(&gate).await);
    let posts = site.posts(3).await;
    assert!(posts.iter().zip([&refused, &next, &next]).all(|((_, body), id)| body.contains(id)));
    assert!(shows(&server, r#"macp_webhook_attempts_total{outcome="refused"} 1"#).await);
    assert!(
        server
            .log()
            .lines()
            .any(|line| line.contains("ERROR") && line.contains("400") && line.contains(&refused))
    );
}

#[tokio::test]
async fn a_receiver_is_left_alone_as_it_asks_and_paced_across_its_webhooks() {
    let site = Site::new(&["one", "other"], &[(429, "3")]).await;
    let (_server, gate) = site.serve().await;
    ask(&gate).await;
    let times: Vec<_> = site.posts(3).await.into_iter().map(|(time, _)| time).collect();
    assert!(times[1] - times[0] >= Duration::from_secs(3));
    assert!(times[2] - times[1] >= Duration::from_secs(1));
}

#[tokio::test]
async fn gone_stops_a_webhook_visibly_and_loses_nothing() {
    let site = Site::new(&["chat"], &[(410, "")]).await;
    let (server, gate) = site.serve().await;
    let (first, second) = (ask(&gate).await, ask(&gate).await);
    until(async || shows(&server, r#"macp_webhook_stopped{webhook="chat"} 1"#).await).await;
    until(async || server.log().contains("webhook chat answered 410 Gone, and is stopped")).await;
    // Longer than a retry would take.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(site.posts(1).await.len(), 1);

    drop(server);
    let _restarted = site.serve().await;
    let posts = site.posts(3).await;
    assert!(posts[1].1.contains(&first) && posts[2].1.contains(&second));
}
