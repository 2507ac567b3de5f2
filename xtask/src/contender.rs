//! Starting the servers that are measured or compared, all in the same way.

use std::{
    env,
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use macp_conformance::{
    Remote, ServerProcess, Target, peak_kib, refunds,
    sample::{DecisionSession, LEAD},
};
use tempfile::TempDir;

const TOKENS: &str = "MACP_AUTH_TOKENS_JSON";

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) binary: PathBuf,
    args: &'static [&'static str],
    /// The reference is built without HTTP by default.
    serves_http: bool,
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

pub(crate) fn millis(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}

impl Contender {
    pub(crate) fn macp(binary: PathBuf) -> Self {
        Self { name: "macp", binary, args: &["serve"], serves_http: true }
    }

    pub(crate) fn reference(binary: PathBuf) -> Self {
        Self { name: "reference", binary, args: &[], serves_http: false }
    }

    pub(crate) fn floor() -> anyhow::Result<Self> {
        Ok(Self {
            name: "floor",
            binary: env::current_exe()?,
            args: &["floor"],
            serves_http: false,
        })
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
        let [grpc, http] =
            sockets.map(|socket| socket.local_addr().map(|address| address.to_string()));
        let (grpc, http) = (grpc?, http?);
        let mut command = Command::new(&self.binary);
        command
            .args(self.args)
            .env_clear()
            .env("MACP_DATA_DIR", data.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.envs(ServerProcess::UNRESTRICTED).env("MACP_BIND_ADDR", &grpc);
        // The gate's benchmark leaves all its decisions pending.
        command.env("MACP_MAX_PENDING_DECISIONS", "1000000000");
        command.env(TOKENS, refunds::token_file(&refunds::cast()));
        command.envs(self.serves_http.then_some(("MACP_HTTP_BIND_ADDR", &http)));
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
        running.ready_ms = millis(started);
        Ok(running)
    }
}

impl Running {
    pub(crate) fn peak_mib(&self) -> anyhow::Result<f64> {
        Ok(f64::from(peak_kib(&self.child)?) / 1024.0)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
