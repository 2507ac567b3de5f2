//! `macp demo`: a refund, from the agents' first offer to the verified evidence.

mod agents;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use agents::Negotiation;
use anyhow::{Context, ensure};
use macp_modes::Modes;
use macp_policy::gate::{Command, Format};
use macp_types::{
    gate::{Ballot, Status},
    json,
};
use serde_json::json;

use super::{Exit, decision, output::line, serve::stop_signal, verify};
use crate::{
    client::{Client, Gate},
    config::Config,
    console, keys,
    server::Server,
};

const POLICY: &str = include_str!("../../../../../examples/policies/refund.yaml");
/// With nobody at a terminal, the console stays up this long, for the page that an approval leads to.
const LINGER: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Approve from the terminal, and end at once
    #[arg(long, short)]
    yes: bool,

    /// The console's port on loopback [default: any free one]
    #[arg(long)]
    port: Option<u16>,
}

struct Tokens {
    operator: String,
    approver: String,
    support: String,
    customer: String,
}

pub(super) async fn run(args: Args, modes: Modes) -> anyhow::Result<Exit> {
    let (stop, folder) =
        (stop_signal(true)?, tempfile::Builder::new().prefix("macp-demo-").tempdir()?);
    let token = keys::random_token;
    let tokens =
        Tokens { operator: token()?, approver: token()?, support: token()?, customer: token()? };
    let cast = json!([
        { "token": tokens.operator, "sender": "operator", "can_manage_policies": true },
        { "token": tokens.approver, "sender": "you", "roles": ["support-lead"], "tenants": ["acme"], "is_observer": true },
        { "token": tokens.support, "sender": agents::SUPPORT, "roles": ["support"], "tenants": ["acme"], "acts_for": "support-desk" },
        { "token": tokens.customer, "sender": agents::CUSTOMER },
    ]);
    let mut config = Config::from_flags([
        "--allow-insecure",
        "--bind-addr=127.0.0.1:0",
        "--auth-tokens-json",
        &cast.to_string(),
    ])?;
    config.http.http_bind_addr = Some(([127, 0, 0, 1], args.port.unwrap_or(0)).into());
    config.storage.data_dir = folder.path().to_owned();
    let server = Server::start(&config, modes)
        .await
        .context("the demo's server cannot start; try another --port, or none")?;
    let mut exit = Exit::Pending;
    let outcome = tokio::select! {
        outcome = Box::pin(play(&server, &tokens, args.yes, &mut exit)) => outcome,
        () = stop => Ok(()),
    };
    server.shutdown().await;
    outcome.map(|()| exit)
}

async fn play(
    server: &Server,
    tokens: &Tokens,
    approves: bool,
    exit: &mut Exit,
) -> anyhow::Result<()> {
    let url = format!("http://{}", server.http_addr().context("the server has no HTTP listener")?);
    let (grpc, gate) = (
        Client::grpc(&format!("http://{}", server.grpc_addr()), None).await?,
        Gate::new(&url, None)?,
    );
    gate.with_token(&tokens.operator).publish(POLICY, Format::Yaml).await?;
    heading("1. A throwaway server starts")?;
    line(
        "   Its policy: support refunds up to 50 EUR alone, and above that a support lead approves.",
    )?;

    heading(&format!("2. Two scripted agents negotiate, over gRPC on {}", server.grpc_addr()))?;
    let negotiation =
        Negotiation::new(grpc.with_token(&tokens.support), grpc.with_token(&tokens.customer));
    negotiation.agree().await?;
    let decision_id =
        negotiation.commit().await?.context("the gate let the refund pass without approval")?;

    heading("3. The gate holds their Commitment until a support lead approves. That is you")?;
    let gate = gate.with_token(&tokens.approver);
    let mut view = gate.decision(&decision_id, Duration::ZERO).await?;
    let link = |page: &str| format!("   {url}{}{page}#token={}", console::PATH, tokens.approver);
    if approves {
        line("")?;
        decision::show(&mut io::stdout(), &gate, &view).await?;
        let ballot =
            Ballot { action_digest: view.action_digest, reason: "approved with --yes".into() };
        view = gate.act(&decision_id, &Command::Approve(ballot)).await?;
    } else {
        line("   Open this page, press Sign in, and approve or reject. Ctrl-C ends the demo.")?;
        line("")?;
        line(link(&format!("/decisions/{decision_id}")))?;
        view = decision::settled(&gate, view, Duration::MAX).await?;
    }

    heading(&format!("4. The decision is {}", view.status))?;
    if view.status == Status::Approved {
        ensure!(negotiation.commit().await?.is_none(), "the gate held an approved Commitment");
    } else {
        line("   So the Commitment never lands, and no refund is made.")?;
    }

    heading("5. The signed evidence is checked, as `macp verify` would with no server")?;
    let evidence = json::of(&gate.session_evidence(&negotiation.id).await?).to_string();
    let (bundle, decisions) = verify::open(&evidence, &gate.keys().await?)?;
    verify::describe(&mut io::stdout(), &bundle, &decisions)?;
    *exit = if view.status == Status::Approved { Exit::Done } else { Exit::NotPermitted };
    if !approves {
        linger(&link(&format!("/sessions/{}", negotiation.id))).await?;
    }
    Ok(())
}

fn heading(text: &str) -> io::Result<()> {
    line("").and_then(|()| line(text))
}

async fn linger(session_link: &str) -> io::Result<()> {
    if !io::stdin().is_terminal() {
        tokio::time::sleep(LINGER).await;
        return Ok(());
    }
    heading("Look around, if you like. Enter ends the demo, and removes its store.")?;
    line("")?;
    line(session_link)?;
    // A thread of its own, since the runtime would wait for the read when Ctrl-C ends it.
    let (pressed, was_pressed) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || pressed.send(io::stdin().lines().next()))?;
    let _ = was_pressed.await;
    Ok(())
}
