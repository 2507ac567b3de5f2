//! A tool server that runs as a child, with one message on each line of its stdin and stdout.

use std::{io, process::Stdio, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::{sleep, timeout},
};

use super::{Failure, Inbox, Input, Launch, Queue, ToServer, parse};
use crate::text::Visible;

/// A child that takes this long to read one message is taken for dead.
const WRITE_TIMEOUT: Duration = Duration::from_mins(1);
/// For what a child wrote just before it ended, and for it to end once it has closed its output.
const LAST_WORDS: Duration = Duration::from_millis(250);
/// It is longer than the watchdog waits before it kills.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// A few lines that are no messages, such as a banner, are passed over.
const MAX_STRAY_LINES: usize = 1000;
const MAX_LOGGED_BYTES: u64 = 16 * 1024;

pub(super) async fn run(launch: &Launch, queued: Queue, inbox: &Inbox) {
    let (mut child, watchdog) = match spawn(launch) {
        Ok(spawned) => spawned,
        Err(error) => {
            // Callers are not told where things are on this machine.
            tracing::warn!(server = inbox.server_name(), command = ?launch.program, cwd = ?launch.folder, "check that the command and its folder exist");
            return inbox.disconnected(Failure::not_run(format!(
                "the tool server cannot be started: {error}"
            )));
        }
    };
    let (Some(stdin), Some(stdout), stderr) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return;
    };
    let conversation = async {
        let ended = async {
            let _ = child.wait().await;
            sleep(LAST_WORDS).await;
        };
        let cause = tokio::select! {
            cause = read(stdout, inbox) => cause.err(),
            cause = write(stdin, queued) => Some(cause),
            () = ended => None,
            () = log(stderr, inbox) => None,
        };
        let cause = match cause {
            Some(cause) => cause,
            None => match timeout(LAST_WORDS, child.wait()).await {
                Ok(Ok(status)) => format!("the tool server has ended ({status})"),
                _ => "the tool server has closed its output".to_owned(),
            },
        };
        inbox.disconnected(Failure::unknown(cause));
    };
    inbox.closed.run_until_cancelled(conversation).await;
    drop(watchdog);
    // Its room is another's only once it has gone.
    let _ = timeout(EXIT_TIMEOUT, child.wait()).await;
}

/// The second is the [`watchdog`], where there is one.
fn spawn(launch: &Launch) -> io::Result<(Child, Option<Child>)> {
    let mut command = Command::new(&launch.program);
    command.args(&launch.arguments).env_clear().envs(launch.variables.iter().cloned());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    command.stderr(if launch.shares_stderr { Stdio::inherit() } else { Stdio::piped() });
    if let Some(folder) = &launch.folder {
        command.current_dir(folder);
    }
    let watchdog = watchdog(&mut command)?;
    Ok((command.spawn()?, watchdog))
}

/// Starts a shell that leads a new process group, which the child will join, and that ends the whole
/// group when its stdin closes. That happens when it is dropped, and also when this process is killed.
/// `npx` and `uvx` start the real server as a grandchild, so ending the child would not be enough.
#[cfg(unix)]
fn watchdog(child: &mut Command) -> io::Result<Option<Child>> {
    const SCRIPT: &str = "trap '' TERM; read _; kill -TERM 0; sleep 1; kill -KILL 0";
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", SCRIPT])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let watchdog = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let group = watchdog.id().and_then(|id| i32::try_from(id).ok());
    child.process_group(group.ok_or_else(|| io::Error::other("its watchdog has ended"))?);
    Ok(Some(watchdog))
}

#[cfg(not(unix))]
fn watchdog(_: &mut Command) -> io::Result<Option<Child>> {
    Ok(None)
}

/// Until the output ends, or else why it was given up.
async fn read(stdout: ChildStdout, inbox: &Inbox) -> Result<(), String> {
    let (mut reader, mut stray_lines) = (BufReader::with_capacity(64 * 1024, stdout), 0);
    while stray_lines < MAX_STRAY_LINES {
        let mut line = inbox.intake();
        if !line
            .add_line(&mut reader)
            .await
            .map_err(|error| format!("the tool server cannot be read: {error}"))?
        {
            return Ok(());
        }
        match parse(&line.bytes) {
            Some(message) => {
                (line.bytes, stray_lines) = (Vec::new(), 0);
                inbox.feed(Input::FromServer { message, via: None });
            }
            None => stray_lines += 1,
        }
    }
    Err("the tool server writes what is not MCP".to_owned())
}

/// Returns only if the child is stuck. If it has ended, that is for its output to show.
async fn write(mut stdin: ChildStdin, mut queued: Queue) -> String {
    /// What has queued up is written at once, up to this many messages.
    const BATCH: usize = 64;
    let mut batch = Vec::new();
    while queued.recv_many(&mut batch, BATCH).await > 0 {
        let mut text = String::new();
        for (message, _) in &batch {
            if let ToServer::Message { line, .. } = message {
                text.extend([line, "\n"]);
            }
        }
        match timeout(WRITE_TIMEOUT, stdin.write_all(text.as_bytes())).await {
            Ok(Ok(())) => batch.clear(),
            Ok(Err(_)) => break,
            Err(_) => return "the tool server does not read its input".to_owned(),
        }
    }
    sleep(EXIT_TIMEOUT).await;
    "the tool server has closed its input".to_owned()
}

/// Logs what the child says until it has started, and then discards it. It never returns.
async fn log(stderr: Option<ChildStderr>, inbox: &Inbox) {
    if let Some(stderr) = stderr {
        let mut lines = BufReader::new(stderr).take(MAX_LOGGED_BYTES).lines();
        while let Ok(Some(line)) = lines.next_line().await
            && !inbox.started.is_cancelled()
        {
            tracing::info!(
                server = inbox.server_name(),
                "the tool server says: {}",
                Visible(&line)
            );
        }
        let _ =
            tokio::io::copy_buf(&mut lines.into_inner().into_inner(), &mut tokio::io::sink()).await;
    }
    std::future::pending().await
}
