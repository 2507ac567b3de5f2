//! `macp demo`: a throwaway server, scripted agents, and an approval that is yours to give.

mod agents;
mod notes;
mod refund;
mod tool_call;

use std::{
    collections::HashMap,
    convert::Infallible,
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use macp_modes::Modes;
use macp_policy::gate::Command;
use macp_types::{
    gate::{Ballot, Status, evidence::Bundle},
    json,
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};

use super::{
    Exit, decision,
    output::{self, line},
    serve::stop_signal,
    verify,
};
use crate::{client::Gate, config::Config, console, keys, server::Server};

const OPERATOR: &str = "operator";
const YOU: &str = "you";
/// With nobody at a terminal, the console stays up this long, for the page that an approval leads to.
const LINGER: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    scene: Option<Scene>,

    /// Approve from the terminal, and end at once
    #[arg(long, short, global = true)]
    yes: bool,

    /// The console's port on loopback [default: any free one]
    #[arg(long, global = true)]
    port: Option<u16>,
}

#[derive(clap::Subcommand)]
enum Scene {
    /// See an agent read freely through its MCP tools, and be held on a write until you approve
    Mcp,
    /// The tool server that the demo starts for itself
    #[command(hide = true)]
    Notes { folder: PathBuf },
}

/// What a scene is played on.
struct Stage<'a> {
    server: &'a Server,
    url: String,
    gate: Gate,
    /// By sender.
    tokens: HashMap<String, String>,
    approves: bool,
    /// Nothing if nobody is at a terminal.
    presses: Option<Mutex<mpsc::Receiver<()>>>,
}

pub(super) async fn run(args: Args, modes: Modes) -> anyhow::Result<Exit> {
    if let Some(Scene::Notes { folder }) = &args.scene {
        return Ok(notes::serve(folder).map(|()| Exit::Done)?);
    }
    let (stop, folder) =
        (stop_signal(true)?, tempfile::Builder::new().prefix("macp-demo-").tempdir()?);
    let is_mcp = args.scene.is_some();
    let (role, mut cast) = if is_mcp { tool_call::cast() } else { refund::cast() };
    cast.push(json!({ "sender": OPERATOR, "can_manage_policies": true }));
    cast.push(json!({ "sender": YOU, "roles": [role], "tenants": ["acme"], "is_observer": true }));
    let mut tokens = HashMap::new();
    for entry in cast.iter_mut().filter_map(Value::as_object_mut) {
        let (sender, token) = (
            entry.get("sender").and_then(Value::as_str).unwrap_or_default(),
            keys::random_token()?,
        );
        tokens.insert(sender.to_owned(), token.clone());
        entry.insert("token".to_owned(), token.into());
    }
    let mut config = Config::from_flags([
        "--allow-insecure",
        "--bind-addr=127.0.0.1:0",
        "--auth-tokens-json",
        &json!(cast).to_string(),
    ])?;
    config.http.http_bind_addr = Some(([127, 0, 0, 1], args.port.unwrap_or(0)).into());
    // Browsers share cookies between ports, so it would sign people out of a real console on this machine.
    config.console.cookie_suffix = format!("_demo_{:.8}", keys::random_token()?);
    config.storage.data_dir = folder.path().join("data");
    config.mcp.mcp_file = is_mcp.then(|| tool_call::set_up(folder.path())).transpose()?;
    let server = Server::start(&config, modes)
        .await
        .context("the demo's server cannot start; try another --port, or none")?;

    let mut exit = Exit::Pending;
    let play = async {
        let url =
            format!("http://{}", server.http_addr().context("the server has no HTTP listener")?);
        let stage = Stage {
            server: &server,
            gate: Gate::new(&url, None)?,
            url,
            tokens,
            approves: args.yes,
            presses: (io::stdin().is_terminal() && !args.yes).then(presses).transpose()?,
        };
        if is_mcp {
            tool_call::play(&stage, folder.path(), &mut exit).await
        } else {
            refund::play(&stage, &mut exit).await
        }
    };
    let outcome = tokio::select! {
        outcome = Box::pin(play) => outcome,
        () = stop => Ok(()),
    };
    server.shutdown().await;
    outcome.map(|()| exit)
}

impl Stage<'_> {
    fn token(&self, sender: &str) -> &str {
        self.tokens.get(sender).map_or("", String::as_str)
    }

    fn gate(&self, sender: &str) -> Gate {
        self.gate.with_token(self.token(sender))
    }

    fn link(&self, page: &str) -> String {
        format!("   {}{}{page}#token={}", self.url, console::PATH, self.token(YOU))
    }

    /// Has a pending decision approved or rejected, and gives its status then.
    async fn have_decided(&self, id: &str) -> anyhow::Result<Status> {
        let gate = self.gate(YOU);
        let view = gate.decision(id, Duration::ZERO).await?;
        if self.approves {
            line("")?;
            decision::show(&mut io::stdout(), &gate, &view).await?;
            let ballot =
                Ballot { action_digest: view.action_digest, reason: "approved with --yes".into() };
            return Ok(gate.act(id, &Command::Approve(ballot)).await?.status);
        }
        line("   Open this page, press Sign in, and approve or reject. Ctrl-C ends the demo.")?;
        line("")?;
        line(self.link(&format!("/decisions/{id}")))?;
        let settled = tokio::select! {
            settled = decision::settled(&gate, view, Duration::MAX) => settled?,
            never = self.ignore_enter() => match never {},
        };
        for deed in settled.rejection.iter().chain(&settled.cancellation) {
            line("")?;
            output::prose(&mut io::stdout(), "   The reason: ", &deed.reason)?;
        }
        Ok(settled.status)
    }

    /// Otherwise an Enter that was pressed during the wait would end the demo as soon as it is over.
    async fn ignore_enter(&self) -> Infallible {
        if let Some(presses) = &self.presses {
            while presses.lock().await.recv().await.is_some() {
                eprintln!("   Still waiting for your decision on that page.");
            }
        }
        std::future::pending().await
    }

    async fn verify(&self, evidence: &Bundle) -> anyhow::Result<()> {
        heading("5. The signed evidence is checked, as `macp verify` would with no server")?;
        let verified =
            verify::bundle::open(&json::of(evidence).to_string(), &self.gate.keys().await?)?;
        Ok(verified.describe(&mut io::stdout())?)
    }

    async fn linger(&self, page: &str) -> io::Result<()> {
        if self.approves {
            return Ok(());
        }
        let Some(presses) = &self.presses else {
            tokio::time::sleep(LINGER).await;
            return Ok(());
        };
        heading("Look around, if you like. Enter ends the demo, and removes its store.")?;
        line("")?;
        line(self.link(page))?;
        presses.lock().await.recv().await;
        Ok(())
    }
}

/// Each press of Enter. It has a thread of its own, since the runtime would wait for the read when Ctrl-C ends the demo.
fn presses() -> io::Result<Mutex<mpsc::Receiver<()>>> {
    let (sender, presses) = mpsc::channel(1);
    let listen = move || {
        io::stdin().lines().try_for_each(|line| line.ok().and(sender.blocking_send(()).ok()))
    };
    std::thread::Builder::new().spawn(listen)?;
    Ok(Mutex::new(presses))
}

fn heading(text: &str) -> io::Result<()> {
    line("").and_then(|()| line(text))
}
