//! `mcp-contextforge-gateway`, a Python package, started as its README says, in front of the same tool.

use std::{
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde_json::json;
use tempfile::TempDir;

use super::client::{Agent, web};
use crate::contender;

pub(super) struct Peer {
    pub(super) agent: Agent,
    _process: Process,
    _folder: Arc<TempDir>,
}

struct Process(Child);

impl Peer {
    /// `program` is the `mcpgateway` of a virtual environment.
    pub(super) async fn start(program: &Path, tool_url: &str) -> anyhow::Result<Self> {
        let (folder, program) = (contender::folder()?, std::path::absolute(program)?);
        let [jwt_secret, encryption_secret] = [(); 2]
            .map(|()| std::iter::repeat_with(fastrand::alphanumeric).take(64).collect::<String>());
        let command = |program: &Path| {
            let mut command = Command::new(program);
            command.current_dir(folder.path()).env_clear().env("HOME", folder.path());
            command.envs([
                ("JWT_SECRET_KEY", &jwt_secret),
                ("AUTH_ENCRYPTION_SECRET", &encryption_secret),
            ]);
            // By default it calls no tool on loopback.
            command.env("SSRF_ALLOW_LOCALHOST", "true");
            command
        };
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
        let child = command(&program)
            .args(["--host", "127.0.0.1", "--port", &port])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let process = Process(child.with_context(|| format!("cannot run {}", program.display()))?);
        let mut mint = command(&program.with_file_name("python"));
        mint.args([
            "-m",
            "mcpgateway.utils.create_jwt_token",
            "--username",
            "admin@example.com",
            "--exp",
            "60",
            "--secret",
            &jwt_secret,
        ]);
        let token = String::from_utf8(mint.output()?.stdout)?;
        let (url, token, web, began) =
            (format!("http://127.0.0.1:{port}"), token.trim(), web()?, Instant::now());
        while web.get(format!("{url}/health")).send().await.is_err() {
            ensure!(
                began.elapsed().as_secs() < 120,
                "{} did not start listening",
                program.display()
            );
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let entry = json!({ "name": "bench", "url": tool_url, "transport": "STREAMABLEHTTP" });
        let registration = web
            .post(format!("{url}/gateways"))
            .bearer_auth(token)
            .header("content-type", "application/json");
        registration.body(entry.to_string()).send().await?.error_for_status()?;
        let agent = Agent::connect(&format!("{url}/mcp/"), token, "bench-echo").await?;
        Ok(Self { agent, _process: process, _folder: folder })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
