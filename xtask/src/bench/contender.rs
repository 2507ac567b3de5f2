//! The servers that are measured.

use std::{
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use macp_conformance::Remote;
use tempfile::TempDir;

pub(super) struct Contender {
    pub(super) name: &'static str,
    binary: PathBuf,
    args: &'static [&'static str],
}

pub(super) struct Running {
    pub(super) url: String,
    child: Child,
    _data: TempDir,
}

impl Contender {
    pub(super) fn macp(binary: PathBuf) -> Self {
        Self { name: "macp", binary, args: &["serve"] }
    }

    pub(super) fn reference(binary: PathBuf) -> Self {
        Self { name: "reference", binary, args: &[] }
    }

    /// Starts the server on an empty store, with its defaults but for rate limits.
    pub(super) async fn start(&self) -> anyhow::Result<Running> {
        // Beside the build, because the system's temporary folder may be in memory.
        let data = tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let child = Command::new(&self.binary)
            .args(self.args)
            .env_clear()
            .env("MACP_DATA_DIR", data.path())
            .envs([
                ("MACP_BIND_ADDR", address.as_str()),
                ("MACP_ALLOW_INSECURE", "1"),
                ("MACP_SESSION_START_LIMIT_PER_MINUTE", "1000000000"),
                ("MACP_MESSAGE_LIMIT_PER_MINUTE", "1000000000"),
            ])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run {}", self.binary.display()))?;
        let running = Running { url: format!("http://{address}"), child, _data: data };
        let started = Instant::now();
        while Remote::connect(&running.url).await.is_err() {
            ensure!(started.elapsed().as_secs() < 30, "{} did not start listening", self.name);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
