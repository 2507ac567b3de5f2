//! `macp session`.

use std::{io, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::Context;
use base64::{Engine as _, engine::general_purpose::STANDARD};
use clap::Subcommand;
use futures_util::TryStreamExt;
use macp_modes::Modes;
use macp_types::{
    ErrorCode, Timestamp,
    canonical::Codec,
    wire::{stream_session_response::Response, *},
};
use serde_json::{Value, json};

use super::{
    Exit, output,
    remote::{Remote, gather},
};
use crate::{
    client::{Client, ClientError},
    query::SessionQuery,
    wording::{self, Fact},
};

/// How often in a row `watch` tries to get its stream back, a second apart.
const RECONNECTS: u32 = 30;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Search all stored sessions that you may read, the newest first
    List {
        /// open, suspended, resolved, expired or cancelled
        #[arg(long)]
        state: Option<SessionState>,
        /// Such as `decision`, or a full name
        #[arg(long, value_parser = wording::full_mode)]
        mode: Option<String>,
        /// The initiator, or one of the roster
        #[arg(long, value_name = "AGENT")]
        participant: Option<String>,
        /// Started at this date or RFC 3339 time, or later
        #[arg(long, value_name = "TIME")]
        from: Option<Timestamp>,
        /// Started before this date or time
        #[arg(long, value_name = "TIME")]
        until: Option<Timestamp>,
        /// At most this many
        #[arg(long, value_name = "N", default_value = "50")]
        limit: NonZeroUsize,
    },
    /// Print a session and its history
    Show { id: String },
    /// Print a session's messages as they come, until it ends. With --json, one on each line
    Watch {
        id: String,
        /// Skip this many
        #[arg(long, value_name = "N", default_value = "0")]
        after: u64,
    },
    /// End a session that you started or may commit in
    Cancel {
        id: String,
        /// It is kept in the history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Get a session's signed evidence, for `macp verify`
    Export {
        id: String,
        /// Write it here, and not to stdout
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Add proofs that the audit tree holds it
        #[arg(long)]
        proofs: bool,
    },
}

pub(super) async fn run(Args { command, remote }: Args, modes: Modes) -> anyhow::Result<Exit> {
    let (gate, client) = (remote.gate()?, remote.client(modes.clone())?);
    match command {
        Command::List { state, mode, participant, from, until, limit } => {
            let query =
                SessionQuery { state, mode, participant, from, until, ..SessionQuery::default() };
            let sessions = gather(limit.get(), async |page_size, page_token| {
                let page =
                    gate.sessions(&SessionQuery { page_size, page_token, ..query.clone() }).await;
                page.map(|page| (page.sessions, page.next_page_token))
            });
            let sessions = sessions.await?;
            if remote.json { output::json(&sessions)? } else { list(&sessions)? }
        }
        Command::Show { id } => {
            let session = metadata(&client, &id).await?;
            let events = gate
                .session_evidence(&id)
                .await?
                .session
                .into_iter()
                .flat_map(|chain| chain.events);
            let events: Vec<_> = events.map(Value::Object).collect();
            if remote.json {
                output::json(
                    &json!({ "session": Codec::new(&()).render(&session), "events": events }),
                )?;
            } else {
                show(&modes, &session, &events)?;
            }
        }
        Command::Watch { id, after } => watch(&client, &modes, &id, after, remote.json).await?,
        Command::Cancel { id, reason } => {
            let request =
                CancelSessionRequest { session_id: id.clone(), reason: reason.unwrap_or_default() };
            let ack = client.call(request).await?.ack.context("the reply has no Ack")?;
            if let Some(error) = ack.error {
                return Err(ClientError::<macp_types::Refusal>::Refused(error.into()).into());
            }
            if remote.json {
                output::json(&Codec::new(&()).render(&ack))?;
            } else {
                output::line(format!("Session {id} is {}", ack.session_state().word()))?;
            }
            // One that had ended otherwise is acknowledged, but was not cancelled.
            return Ok(if ack.session_state() == SessionState::Cancelled {
                Exit::Done
            } else {
                Exit::Refused
            });
        }
        Command::Export { id, output, proofs: true } => {
            output::evidence(&gate.proven_session_evidence(&id).await?, output.as_deref())?
        }
        Command::Export { id, output, proofs: false } => {
            output::evidence(&gate.session_evidence(&id).await?, output.as_deref())?
        }
    }
    Ok(Exit::Done)
}

async fn metadata(client: &Client, id: &str) -> anyhow::Result<SessionMetadata> {
    client
        .call(GetSessionRequest { session_id: id.to_owned() })
        .await?
        .metadata
        .context("the reply has no session")
}

fn list(sessions: &[Value]) -> anyhow::Result<()> {
    let row = |json: &Value| {
        let session: SessionMetadata = Codec::new(&()).parse(&json.to_string())?;
        let (state, started) = (
            session.state().word().to_owned(),
            wording::moment(Timestamp(session.started_at_unix_ms)),
        );
        anyhow::Ok([
            session.session_id,
            state,
            wording::mode(&session.mode).to_owned(),
            started,
            session.initiator,
            session.participants.len().to_string(),
        ])
    };
    let rows = sessions.iter().map(row).collect::<Result<Vec<_>, _>>()?;
    let heading = ["SESSION", "STATE", "MODE", "STARTED", "INITIATOR", "PARTICIPANTS"];
    Ok(output::table(
        heading,
        rows,
        "No session matches. Only observers see the sessions of others.",
    )?)
}

/// The events are those of the session's evidence.
fn show(modes: &Modes, session: &SessionMetadata, events: &[Value]) -> io::Result<()> {
    let summary = [
        Fact::plain("Session", &session.session_id),
        Fact::plain("State", session.state().word()),
        Fact::plain("Mode", &session.mode),
        Fact::plain("Policy", &session.policy_version),
        Fact::plain("Participants", session.participants.join(", ")),
        Fact::plain("Deadline", wording::moment(Timestamp(session.expires_at_unix_ms))),
    ];
    output::facts(&mut io::stdout(), 0, &summary)?;
    for event in events {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let at = wording::moment(Timestamp::parse(text("/utc")).unwrap_or_default());
        output::line("")?;
        match text("/event/type") {
            "started" | "accepted" | "resolved" => {
                let envelope = Envelope {
                    mode: session.mode.clone(),
                    message_type: text("/event/envelope/messageType").to_owned(),
                    sender: text("/event/envelope/sender").to_owned(),
                    payload: STANDARD
                        .decode(text("/event/envelope/payloadBase64"))
                        .unwrap_or_default(),
                    ..Envelope::default()
                };
                message(modes, &at, &envelope)?;
            }
            "gate-asked" => output::line(format!("{at}  Commitment put to the gate"))?,
            "gate-refused" => output::line(format!("{at}  Commitment refused at the gate"))?,
            other => output::line(format!("{at}  {}", other.replace('-', " ")))?,
        }
        let details = [("reason", text("/event/reason")), ("decision", text("/event/decisionId"))];
        let details: Vec<_> = details
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| Fact::plain(name, value))
            .collect();
        output::facts(&mut io::stdout(), 4, &details)?;
    }
    Ok(())
}

fn message(modes: &Modes, label: &str, envelope: &Envelope) -> io::Result<()> {
    output::line(format!("{label}  {} from {}", wording::title(envelope), envelope.sender))?;
    output::facts(&mut io::stdout(), 4, &wording::payload(modes, envelope))
}

/// Goes on where it stopped if the server restarts, or drops it for lagging.
async fn watch(
    client: &Client,
    modes: &Modes,
    id: &str,
    mut seen: u64,
    json: bool,
) -> anyhow::Result<()> {
    metadata(client, id).await?;
    let mut failures = 0;
    loop {
        let request = StreamSessionRequest {
            subscribe_session_id: id.to_owned(),
            after_sequence: seen,
            envelope: None,
        };
        let streamed = async {
            let mut frames = client.watch(request).await?;
            failures = 0;
            while let Some(StreamSessionResponse { response: Some(Response::Envelope(envelope)) }) =
                frames.try_next().await?
            {
                seen += 1;
                if json {
                    output::json_line(&Codec::new(modes).render(&envelope))?
                } else {
                    message(modes, &format!("#{seen}"), &envelope)?
                }
            }
            anyhow::Ok(())
        };
        let ended = match streamed.await {
            Err(error)
                if !matches!(
                    error.downcast_ref(),
                    Some(ClientError::Refused(macp_types::Refusal {
                        code: ErrorCode::SessionNotOpen,
                        ..
                    }))
                ) =>
            {
                Err(error)
            }
            // A server that is stopping also ends its streams, so ask what became of the session.
            _ => metadata(client, id).await,
        };
        match ended {
            Ok(session)
                if session.state().is_final()
                    && session
                        .participant_activity
                        .iter()
                        .map(|activity| u64::from(activity.message_count))
                        .sum::<u64>()
                        <= seen =>
            {
                eprintln!("The session is {}.", session.state().word());
                return Ok(());
            }
            Err(error) if failures == RECONNECTS || !is_passing(&error) => return Err(error),
            _ => failures += 1,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ClientError>().is_some_and(|client_error| match client_error {
        ClientError::Refused(refusal) => {
            matches!(refusal.code, ErrorCode::StreamLagged | ErrorCode::InternalError)
        }
        ClientError::Transport(cause) => super::exit::misdirection(cause).is_none(),
    })
}
