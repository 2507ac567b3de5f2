//! Writing a specimen: sessions in every mode and state, and decisions in every status.

use std::{collections::BTreeSet, fs, path::Path, sync::Arc};

use anyhow::ensure;
use macp_modes::ModeDef;
use macp_policy::gate::{Command, Format};
use macp_runtime::{auth::Identity, engine::Options, kernel::Control, store::SqliteStore};
use macp_types::{
    gate::{ActionOutcome, OutcomeReport, Remark, Status},
    mode_id,
    wire::{ModeDescriptor, PolicyDescriptor, SessionState, message_type},
};

use super::{AMOUNT, CONTENTS, NOW, agreement, commitment, contents, decisions, resolve, send};
use crate::{
    InProcess, Target,
    refunds::{self, WINDOW_MS, identity},
    sample::{DecisionSession, LEAD},
};

/// It sets a timer in a Handoff session.
pub(super) const POLICY: &str = "policy.patient";
pub(super) const EXTENSION: &str = "ext.specimen.v1";

/// Writes a SQLite store and the list of its contents into `folder`.
pub async fn make(folder: &Path) -> anyhow::Result<()> {
    let options = Options { retention_ms: Some(WINDOW_MS / 2), ..Options::default() };
    let server = InProcess::on(Arc::new(SqliteStore::open(folder)?), options).await?;
    register(&server).await?;
    let built_in = server.engine.modes().iter().map(ModeDef::name);
    let modes: Vec<_> = built_in.chain([EXTENSION]).collect();

    // Time ends these, and retention takes the history of the resolved one.
    server.engine.decide(&identity(LEAD)?, refunds::request(AMOUNT)).await?;
    session(&server, mode_id::DECISION, SessionState::Resolved).await?;
    for mode in &modes {
        session(&server, mode, SessionState::Expired).await?;
    }
    server.clock.set(NOW);
    server.engine.handle_deadlines().await?;
    server.engine.apply_retention().await?;

    server
        .engine
        .publish_gate_policy(&*identity("admin")?, refunds::policy_version(2), Format::Yaml)
        .await?;
    for mode in &modes {
        for state in SessionState::ALL.into_iter().filter(|state| *state != SessionState::Expired) {
            session(&server, mode, state).await?;
        }
    }
    let held = session(&server, mode_id::DECISION, SessionState::Open).await?;
    for envelope in agreement(&held, mode_id::DECISION)?
        .into_iter()
        .chain([commitment(&held, mode_id::DECISION)])
    {
        send(&server, envelope).await?;
    }
    decide(&server).await?;
    super::assistant::make(&server).await?;
    // With all its leaves, the store also pins the form of the audit tree.
    server.engine.checkpoint(&*identity(LEAD)?).await?;

    let statuses: BTreeSet<_> = decisions(&server).await?.iter().map(|view| view.status).collect();
    ensure!(statuses.len() == Status::ALL.len(), "only {statuses:?} were made");
    let lines: Vec<_> = contents(&server).await?.iter().map(ToString::to_string).collect();
    Ok(fs::write(folder.join(CONTENTS), lines.join("\n") + "\n")?)
}

async fn register(server: &InProcess) -> anyhow::Result<()> {
    let policy = PolicyDescriptor {
        policy_id: POLICY.into(),
        mode: mode_id::ANY.into(),
        schema_version: 3,
        rules: r#"{"acceptance": {"implicit_accept_timeout_ms": 60000}}"#.into(),
        ..Default::default()
    };
    let mode = ModeDescriptor {
        mode: EXTENSION.into(),
        mode_version: "1.0.0".into(),
        message_types: vec![message_type::SESSION_START.into(), message_type::COMMITMENT.into()],
        terminal_message_types: vec![message_type::COMMITMENT.into()],
        ..Default::default()
    };
    server.register_policy(LEAD, policy).await?;
    server.engine.register_mode(&Identity::dev(LEAD), mode).await?;
    server
        .engine
        .publish_gate_policy(&*identity("admin")?, refunds::POLICY.into(), Format::Yaml)
        .await?;
    Ok(())
}

/// One that is not resolved stops halfway. One that is to expire has not yet.
async fn session(
    server: &InProcess,
    mode: &str,
    state: SessionState,
) -> anyhow::Result<DecisionSession> {
    let session = DecisionSession {
        policy: if mode == mode_id::HANDOFF { POLICY.into() } else { String::new() },
        ttl_ms: if state == SessionState::Expired { 1000 } else { WINDOW_MS },
        ..DecisionSession::random()
    };
    let mut envelopes = agreement(&session, mode)?;
    if state != SessionState::Resolved {
        envelopes.truncate(envelopes.len().div_ceil(2));
    }
    for envelope in envelopes {
        let ack = send(server, envelope).await?;
        ensure!(ack.ok, "{ack:?}");
    }
    let controls: &[_] = match state {
        SessionState::Suspended => &[Control::Suspend, Control::Resume, Control::Suspend],
        SessionState::Cancelled => &[Control::Cancel],
        _ => &[],
    };
    for control in controls {
        server.control(LEAD, &session.id, *control).await?;
    }
    if state == SessionState::Resolved {
        resolve(server, &session, mode).await?;
        server.engine.receipt(&identity(LEAD)?, &session.id).await?;
    }
    Ok(session)
}

async fn decide(server: &InProcess) -> anyhow::Result<()> {
    let ask = async |who, amount: u32| {
        anyhow::Ok(server.engine.decide(&identity(who)?, refunds::request(amount)).await?.0)
    };
    let act = async |who, id: &str, command| {
        anyhow::Ok(server.engine.act(&identity(who)?, id, command).await?)
    };

    for (who, amount) in [(LEAD, 5), (LEAD, AMOUNT), ("bystander", 5)] {
        ask(who, amount).await?;
    }
    let denied = ask(LEAD, 30_000).await?;
    act("controller", &denied.record.decision_id, refunds::overrule(NOW.plus(60_000))).await?;
    for command in [refunds::approve, refunds::reject, |_: &_| Command::Cancel(Remark::default())] {
        let pending = ask(LEAD, AMOUNT).await?;
        act("lead", &pending.record.decision_id, command(&pending)).await?;
    }
    let allowed = ask(LEAD, 5).await?.record.decision_id;
    let report = OutcomeReport { outcome: ActionOutcome::Succeeded, detail: "payment:1".into() };
    for command in [refunds::redeem(refunds::refund(5), "first"), Command::Report(report)] {
        act(LEAD, &allowed, command).await?;
    }
    Ok(())
}
