//! `macp decision`.

mod export;
mod list;
mod print;

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use clap::Subcommand;
use macp_policy::gate::Command as Act;
use macp_policy::gate::{Standing, open_review};
use macp_types::{
    gate::{
        Action, Ask, Ballot, ClaimRequest, Contract, DecisionRequest, Finding, OverrideRequest,
        Remark, Utc, View,
    },
    json,
};
pub(super) use print::show;

use super::{Exit, check::point_at, output, read_input, remote::Remote};
use crate::{
    client::{ClientError, Gate},
    engine::{Clock, DecisionQuery, SystemClock},
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Ask whether an action may run. It exits with 0 only if it may
    Request {
        /// An action or a whole request, as JSON (`-` is stdin)
        file: PathBuf,
        /// Asking again with the same key gives the same decision [default: the file's, or a new one]
        #[arg(long)]
        key: Option<String>,
        /// Why you want it, for the approvers to read [default: the file's]
        #[arg(long, value_name = "TEXT")]
        justification: Option<String>,
        /// Wait up to this long while it is pending
        #[arg(long, value_name = "SECS", default_value = "0")]
        wait: u32,
    },
    /// List the decisions that you may read, the newest first
    List(Box<list::Args>),
    /// Print a decision: the exact action, its seats and its history
    Show { id: String },
    /// Fill a seat, after showing you the action
    Approve {
        #[command(flatten)]
        consent: Consent,
        /// It is kept in the evidence
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Reject it, which is final
    Reject {
        #[command(flatten)]
        consent: Consent,
        /// It is kept in the evidence
        #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        reason: String,
    },
    /// Permit what was refused, in your name. It opens a review
    Override {
        #[command(flatten)]
        consent: Consent,
        /// It is kept in the evidence
        #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        reason: String,
        /// A ticket or link that backs it. Repeat it for more
        #[arg(long, value_name = "REF", required = true)]
        evidence: Vec<String>,
        /// How long it holds, within the policy's window
        #[arg(long, value_name = "SECS", default_value = "300")]
        expires_in: u32,
    },
    /// Withdraw one that has not been redeemed
    Cancel {
        id: String,
        /// It is kept in the evidence
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Become the one executor of an accepted Commitment. Act only if it exits with 0
    Claim {
        id: String,
        /// Only a retry of this attempt repeats it [default: a new one]
        #[arg(long)]
        key: Option<String>,
    },
    /// Erase a decision's temporary values, and cancel it if it is open
    Forget {
        id: String,
        /// It is kept in the evidence
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// List the open reviews, or open or close one
    Review {
        #[arg(requires = "change")]
        id: Option<String>,
        /// Open a review, for this reason
        #[arg(long, value_name = "REASON", group = "change", requires = "id")]
        open: Option<String>,
        /// Close its review, with this finding
        #[arg(long, value_name = "FINDING", group = "change", requires = "id")]
        close: Option<String>,
    },
    /// Get the signed evidence of a decision or of a period, for `macp verify`
    Export(export::Args),
}

#[derive(clap::Args)]
struct Consent {
    id: String,
    /// The digest that you were shown. It stands in for the question
    #[arg(long)]
    digest: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn run(Args { command, remote }: Args) -> anyhow::Result<Exit> {
    let gate = &remote.gate()?;
    let mut exit = Exit::Done;
    let view = match command {
        Command::Request { file, key, justification, wait } => {
            let Some(mut ask) = read_request(&file, key)? else { return Ok(Exit::Failed) };
            ask.justification = justification.or(ask.justification);
            let view =
                settled(gate, gate.ask(&ask).await?, Duration::from_secs(wait.into())).await?;
            exit = Exit::of_decision(&view);
            view
        }
        Command::List(args) => return list::run(gate, *args, remote.json).await.map(|()| exit),
        Command::Review { id: None, .. } => {
            let mut views = list::newest(
                gate,
                DecisionQuery { in_review: true, ..DecisionQuery::default() },
                usize::MAX,
            )
            .await?;
            views.sort_by_key(|view| open_review(&view.reviews).map(|review| review.due_utc));
            if remote.json {
                output::json(&views)?
            } else {
                print::reviews(&views)?
            }
            return Ok(exit);
        }
        Command::Export(args) => return export::run(gate, args).await.map(|()| exit),
        Command::Forget { id, reason } => {
            let forgotten =
                gate.forget(&id, &Remark { reason: reason.unwrap_or_default() }).await?;
            if remote.json {
                output::json(&forgotten)?
            } else {
                output::line(format!("The temporary values of {id} are erased"))?
            }
            return Ok(exit);
        }
        Command::Claim { id, key } => {
            let key = key.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
            gate.act(&id, &Act::Claim(ClaimRequest::new(key))).await?
        }
        Command::Show { id } => gate.decision(&id, Duration::ZERO).await?,
        Command::Approve { consent, reason } => {
            let action_digest = consent.given(gate, "Approve this exact action?").await?;
            gate.act(
                &consent.id,
                &Act::Approve(Ballot { action_digest, reason: reason.unwrap_or_default() }),
            )
            .await?
        }
        Command::Reject { consent, reason } => {
            let action_digest = consent.given(gate, "Reject this, for good?").await?;
            gate.act(&consent.id, &Act::Reject(Ballot { action_digest, reason })).await?
        }
        Command::Override { consent, reason, evidence, expires_in } => {
            overrule(gate, &consent, reason, evidence, expires_in).await?
        }
        Command::Cancel { id, reason } => {
            gate.act(&id, &Act::Cancel(Remark { reason: reason.unwrap_or_default() })).await?
        }
        Command::Review { id: Some(id), close: Some(finding), .. } => {
            gate.act(&id, &Act::CloseReview(Finding { finding })).await?
        }
        Command::Review { id: Some(id), open, .. } => {
            gate.act(&id, &Act::OpenReview(Remark { reason: open.unwrap_or_default() })).await?
        }
    };
    if remote.json {
        output::json(&view)?
    } else {
        show(&mut io::stdout(), gate, &view).await?
    }
    Ok(exit)
}

async fn overrule(
    gate: &Gate,
    consent: &Consent,
    reason: String,
    evidence: Vec<String>,
    expires_in: u32,
) -> anyhow::Result<View> {
    // An override quotes no digest, so the server cannot compare it.
    let (quoted, actual) = (
        consent.given(gate, "Permit this exact action, in your name?").await?,
        gate.decision(&consent.id, Duration::ZERO).await?.action_digest,
    );
    ensure!(quoted == actual, "--digest is not this decision's");
    let expires_utc = Utc(SystemClock.now().plus(i64::from(expires_in) * 1000));
    Ok(gate
        .act(
            &consent.id,
            &Act::Override(OverrideRequest { reason, expires_utc, evidence_refs: evidence }),
        )
        .await?)
}

impl Consent {
    /// The digest of the action that the user agrees about.
    async fn given(&self, gate: &Gate, question: &str) -> anyhow::Result<String> {
        if let Some(digest) = &self.digest {
            return Ok(digest.clone());
        }
        let view = gate.decision(&self.id, Duration::ZERO).await?;
        if !self.yes {
            show(&mut io::stderr(), gate, &view).await?;
            eprintln!();
            output::confirm(
                question,
                "there is no terminal to ask at; pass --digest with the digest above, or --yes",
            )?;
        }
        Ok(view.action_digest)
    }
}

/// It is `None` once the file's problems have been printed.
fn read_request(file: &Path, key: Option<String>) -> anyhow::Result<Option<Ask>> {
    let text = read_input(file)?;
    let request = json::parse_exact(&text, json::EXACT_DEPTH).map_err(Into::into).and_then(
        |value| match value.get("action") {
            Some(_) => Ask::from_json(&value),
            None => Action::from_json(&value)
                .map(|action| DecisionRequest::new(uuid::Uuid::new_v4(), action).into()),
        },
    );
    match request {
        Ok(mut ask) => {
            ask.request.idempotency_key = key.unwrap_or(ask.request.idempotency_key);
            Ok(Some(ask))
        }
        Err(problems) => {
            Ok(point_at(&mut io::stderr(), file, &text, "error", &problems).map(|()| None)?)
        }
    }
}

/// Waits while a decision is pending.
pub(super) async fn settled(
    gate: &Gate,
    mut view: View,
    patience: Duration,
) -> anyhow::Result<View> {
    let began = std::time::Instant::now();
    let spinner = super::spinner(format!(
        "Waiting for approval of {}",
        crate::text::Visible(&view.record.decision_id)
    ));
    while Standing::of(&view) == Standing::AwaitsApproval && began.elapsed() < patience {
        // Shorter than the minute after which proxies tend to give up.
        let wait = patience
            .saturating_sub(began.elapsed())
            .clamp(Duration::from_secs(1), Duration::from_secs(30));
        match gate.decision(&view.record.decision_id, wait).await {
            Ok(now) => view = now,
            Err(ClientError::Refused(error)) if !error.code.is_retryable() => {
                return Err(ClientError::Refused(error).into());
            }
            // The decision is stored, so it outlives whatever is wrong with the server.
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
    drop(spinner);
    Ok(view)
}
