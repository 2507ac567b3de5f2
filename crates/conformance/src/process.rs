//! A real `macp serve`, for tests and tasks.

use std::{
    ffi::OsStr,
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
    grpc_addr: String,
}

impl ServerProcess {
    /// `macp serve` in dev mode on a free port, with no rate limits and no inherited settings.
    pub fn command(binary: impl AsRef<OsStr>, data_dir: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(binary);
        command.arg("serve").env_clear().env("MACP_DATA_DIR", data_dir).envs([
            ("MACP_ALLOW_INSECURE", "1"),
            ("MACP_BIND_ADDR", "127.0.0.1:0"),
            ("MACP_SESSION_START_LIMIT_PER_MINUTE", "1000000000"),
            ("MACP_MESSAGE_LIMIT_PER_MINUTE", "1000000000"),
        ]);
        command
    }

    /// Waits until the server listens. If it stops instead, the error holds what it said.
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stderr.take().context("no stderr")?).lines();
        let mut log = String::new();
        let grpc_addr = loop {
            let Some(line) = lines.next().transpose()? else {
                bail!("the server stopped ({}): {log}", child.wait()?);
            };
            log.extend([&line, "\n"]);
            if let Some((_, address)) = line.split_once("gRPC is listening on ") {
                break address.to_owned();
            }
        };
        let log = Arc::new(Mutex::new(log));
        let kept = log.clone();
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                kept.lock().unwrap_or_else(PoisonError::into_inner).extend([&line, "\n"]);
            }
        });
        Ok(Self { child, log, grpc_addr })
    }

    pub fn grpc_url(&self) -> String {
        format!("http://{}", self.grpc_addr)
    }

    /// What the server has written to stderr so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // It may have stopped already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
