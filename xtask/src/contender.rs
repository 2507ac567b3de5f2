//! Starting the servers that are measured or compared, all in the same way.

use std::{
    env, fs,
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use macp_conformance::{
    Remote, Target, refunds,
    sample::{DecisionSession, LEAD},
};
use tempfile::TempDir;

const TOKENS: &str = "MACP_AUTH_TOKENS_JSON";

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    binary: PathBuf,
    args: &'static [&'static str],
}

pub(crate) struct Running {
    pub(crate) url: String,
    pub(crate) http_url: String,
    /// From its start until it has accepted a message.
    pub(crate) ready_ms: f64,
    child: Child,
    _data: Arc<TempDir>,
}

/// Beside the build, since the temporary folder may be in memory, where a sync costs nothing.
pub(crate) fn scratch() -> anyhow::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(""))
}

pub(crate) fn folder() -> anyhow::Result<Arc<TempDir>> {
    Ok(Arc::new(tempfile::tempdir_in(scratch()?)?))
}

impl Contender {
    pub(crate) fn macp(binary: PathBuf) -> Self {
        Self { name: "macp", binary, args: &["serve"] }
    }

    pub(crate) fn reference(binary: PathBuf) -> Self {
        Self { name: "reference", binary, args: &[] }
    }

    pub(crate) fn floor() -> anyhow::Result<Self> {
        Ok(Self { name: "floor", binary: env::current_exe()?, args: &["floor"] })
    }

    /// On an empty store.
    pub(crate) async fn start(&self) -> anyhow::Result<Running> {
        self.start_on(folder()?, &[]).await
    }

    /// On an empty store that keeps all history, where a token is its sender's name.
    pub(crate) async fn start_trusting(&self) -> anyhow::Result<Running> {
        self.start_on(folder()?, &[(TOKENS, ""), ("MACP_COMPACT_TERMINAL_LOGS", "0")]).await
    }

    /// With tokens to check, and with its rate limits lifted. An empty variable is unset.
    pub(crate) async fn start_on(
        &self,
        data: Arc<TempDir>,
        variables: &[(&str, &str)],
    ) -> anyhow::Result<Running> {
        let sockets = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let [grpc, http] = sockets.map(|it| it.local_addr().map(|it| it.to_string()));
        let (grpc, http) = (grpc?, http?);
        let mut command = Command::new(&self.binary);
        command
            .args(self.args)
            .env_clear()
            .env("MACP_DATA_DIR", data.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.envs([
            ("MACP_BIND_ADDR", grpc.as_str()),
            ("MACP_ALLOW_INSECURE", "1"),
            (TOKENS, &refunds::token_file(&refunds::cast())),
            ("MACP_SESSION_START_LIMIT_PER_MINUTE", "1000000000"),
            ("MACP_MESSAGE_LIMIT_PER_MINUTE", "1000000000"),
        ]);
        // The reference is built without HTTP by default.
        command.envs((self.name == "macp").then_some(("MACP_HTTP_BIND_ADDR", &http)));
        for (name, value) in variables {
            if value.is_empty() {
                command.env_remove(name)
            } else {
                command.env(name, value)
            };
        }
        let started = Instant::now();
        let child =
            command.spawn().with_context(|| format!("cannot run {}", self.binary.display()))?;
        let mut running = Running {
            url: format!("http://{grpc}"),
            http_url: format!("http://{http}"),
            ready_ms: 0.0,
            child,
            _data: data,
        };
        let remote = loop {
            match Remote::connect(&running.url).await {
                Ok(remote) => break remote,
                Err(_) => ensure!(
                    running.child.try_wait()?.is_none() && started.elapsed().as_secs() < 60,
                    "{} did not start listening",
                    self.name
                ),
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        };
        ensure!(
            remote.send(LEAD, DecisionSession::random().start()).await?.ok,
            "{} refuses a session",
            self.name
        );
        running.ready_ms = started.elapsed().as_secs_f64() * 1000.0;
        Ok(running)
    }
}

impl Running {
    /// The most that has been resident, as Linux tells it.
    pub(crate) fn peak_mib(&self) -> anyhow::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib =
            status.lines().find_map(|it| it.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        Ok(kib.context("no VmHWM")?.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
