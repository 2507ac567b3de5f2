//! A real `macp serve`, for tests and tasks.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use anyhow::{Context, bail};

/// A running server. Dropping it kills it, as `kill -9` would.
pub struct ServerProcess {
    child: Child,
    log: Arc<Mutex<String>>,
}

impl ServerProcess {
    /// No TLS, and no rate limits. The reference server reads these too.
    #[doc(hidden)]
    pub const UNRESTRICTED: [(&str, &str); 3] = [
        ("MACP_ALLOW_INSECURE", "1"),
        ("MACP_SESSION_START_LIMIT_PER_MINUTE", "1000000000"),
        ("MACP_MESSAGE_LIMIT_PER_MINUTE", "1000000000"),
    ];

    /// `macp serve` in dev mode on free ports, with no rate limits and no inherited settings.
    pub fn command(binary: impl AsRef<OsStr>, data_dir: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(binary);
        command.arg("serve").env_clear().env("MACP_DATA_DIR", data_dir).envs(Self::UNRESTRICTED);
        command.envs(["MACP_BIND_ADDR", "MACP_HTTP_BIND_ADDR"].map(|name| (name, "127.0.0.1:0")));
        command
    }

    /// Waits until the server listens. If it stops instead, the error holds what it said.
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stderr.take().context("no stderr")?).lines();
        let mut log = String::new();
        // It is the last listener to start.
        while !log.contains("gRPC is listening on") {
            let Some(line) = lines.next().transpose()? else {
                bail!("the server stopped ({}): {log}", child.wait()?);
            };
            log.extend([&line, "\n"]);
        }
        let log = Arc::new(Mutex::new(log));
        let kept = log.clone();
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                kept.lock().unwrap_or_else(PoisonError::into_inner).extend([&line, "\n"]);
            }
        });
        Ok(Self { child, log })
    }

    pub fn grpc_url(&self) -> String {
        format!("http://{}", self.address("gRPC is"))
    }

    pub fn http_url(&self) -> String {
        format!("http://{}", self.address("HTTP is"))
    }

    /// The address in the log's line "`subject` listening on".
    pub fn address(&self, subject: &str) -> String {
        let log = self.log();
        let (_, rest) = log.split_once(&format!("{subject} listening on ")).unwrap_or_default();
        rest.split(['\n', '"']).next().unwrap_or_default().to_owned()
    }

    /// What the server has written to stderr so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }
}

/// The most that a process has had resident, as Linux tells it.
pub fn peak_kib(process: &Child) -> anyhow::Result<u32> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    Ok(kib.context("no VmHWM")?.parse()?)
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // It may have stopped already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
