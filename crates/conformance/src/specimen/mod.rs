//! Small stores that releases wrote, which every later release must open, verify and continue.
//!
//! A specimen is a folder: `macp.db`, the same store as a PostgreSQL dump, and a list of its contents.
//! None is ever changed. `cargo xtask specimen` adds one.

mod assistant;
mod make;

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, ensure};
use macp_policy::gate::Format;
use macp_runtime::{
    audit::audit,
    engine::{DecisionQuery, Options, SessionQuery},
    kernel::Control,
    store::Store,
};
use macp_types::{
    Timestamp,
    canonical::Codec,
    gate::{Status, View, evidence::Bundle},
    json,
    receipt::{self, Verdict},
    wire::{Ack, Envelope, SessionMetadata, SessionState},
};
use serde_json::{Value, json};

pub use make::make;

use crate::{
    InProcess, Target, payload,
    refunds::{self, WINDOW_MS, identity},
    sample::{self, DecisionSession, LEAD},
};

/// The folder of the specimens.
pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/specimens");
const CONTENTS: &str = "contents.jsonl";
/// When each specimen was last written to.
const NOW: Timestamp = Timestamp(InProcess::EPOCH.0 + WINDOW_MS);
/// What every session is about. It needs one approval.
const AMOUNT: u32 = 180;

/// Checks a copy of the store in `specimen`, and writes to it.
pub async fn check(specimen: &Path, store: Arc<dyn Store>) -> anyhow::Result<()> {
    let server = InProcess::on(store.clone(), Options::default()).await?;
    server.clock.set(NOW);
    let is_sound = async || {
        let faults = audit(&*store, server.engine.modes(), || ()).await?.faults;
        ensure!(faults.is_empty(), "{faults:?}");
        Ok(())
    };
    is_sound().await?;

    let (listed, found) = (fs::read_to_string(specimen.join(CONTENTS))?, contents(&server).await?);
    ensure!(listed.lines().count() == found.len(), "the store holds {} things", found.len());
    for (line, found) in listed.lines().zip(&found) {
        // A later release may say more.
        payload::check_subset(&json::parse(line)?, found).with_context(|| line.to_owned())?;
    }

    // A deployment publishes its files again and again, and an unchanged one must stay a repeat.
    let admin = identity("admin")?;
    let document = server.engine.gate_policy(&admin, "refunds", None).await?.document;
    let again =
        server.engine.publish_gate_policy(&admin, serde_json::to_string(&document)?, Format::Json);
    ensure!(!again.await?.1, "the stored policy counts as new");

    let (assisted, refunds): (Vec<_>, Vec<_>) = decisions(&server)
        .await?
        .into_iter()
        .partition(|view| view.record.policy_id == assistant::POLICY_ID);
    // Format 1 has none.
    if !assisted.is_empty() {
        assistant::go_on(&server, &assisted).await?;
    }
    for view in refunds.iter().filter(|view| view.session.is_none()) {
        continue_decision(&server, view).await.with_context(|| view.record.decision_id.clone())?;
    }
    for session in sessions(&server).await? {
        continue_session(&server, &session).await.context(session.session_id)?;
    }
    is_sound().await
}

/// All that callers can see of the store. It also verifies each receipt and each bundle of evidence.
async fn contents(server: &InProcess) -> anyhow::Result<Vec<Value>> {
    let (engine, observer, codec) =
        (&server.engine, identity("observer")?, Codec::new(server.engine.modes()));
    let verified = |bundle: Bundle| {
        macp_policy::gate::verify(&Bundle::open(
            &serde_json::to_string(&bundle)?,
            engine.keys().public(),
        )?)?;
        anyhow::Ok(())
    };
    let mut contents = vec![
        json!({ "policy": codec.render(&engine.get_policy(make::POLICY).await?) }),
        json!({ "gate": engine.gate_policy_versions(&observer, "refunds").await? }),
    ];
    for session in sessions(server).await? {
        let id = &session.session_id;
        let history = server.history(LEAD, id).await.ok().map(|envelopes| {
            json::digest(
                "",
                &envelopes
                    .iter()
                    .map(|envelope| hex::encode(prost::Message::encode_to_vec(envelope)))
                    .collect(),
            )
        });
        let receipt = engine.receipt(&observer, id).await.ok();
        if let Some(text) = &receipt {
            ensure!(
                receipt::verify(&json::parse(text)?, engine.keys().public()).verdict
                    == Verdict::Attested
            );
        }
        verified(engine.session_evidence(&observer, id).await?)?;
        let receipt = receipt.map(|text| json::digest("", &text.into()));
        contents.push(
            json!({ "session": codec.render(&session), "history": history, "receipt": receipt }),
        );
    }
    for view in decisions(server).await? {
        verified(engine.evidence(&observer, &view.record.decision_id).await?)?;
        contents.push(json!({ "decision": view }));
    }
    Ok(contents)
}

async fn sessions(server: &InProcess) -> anyhow::Result<Vec<SessionMetadata>> {
    Ok(server.engine.search_sessions(&identity("observer")?, &SessionQuery::default()).await?.0)
}

async fn decisions(server: &InProcess) -> anyhow::Result<Vec<View>> {
    Ok(server.engine.decisions(&*identity("observer")?, &DecisionQuery::default()).await?.decisions)
}

/// What was open can still be redeemed, once. Nothing else can.
async fn continue_decision(server: &InProcess, view: &View) -> anyhow::Result<()> {
    let (engine, id) = (&server.engine, &view.record.decision_id);
    if view.status == Status::Pending {
        engine.act(&identity("lead")?, id, refunds::approve(view)).await?;
    }
    let action =
        refunds::refund(view.action.parameters.get("amount").cloned().context("no amount")?);
    for (attempt, may_run) in [("later", view.status.is_open()), ("again", false)] {
        let answer =
            engine.act(&identity("executor")?, id, refunds::redeem(action.clone(), attempt)).await;
        ensure!(
            answer.is_ok() == may_run,
            "it was {}, and redeeming gives {answer:?}",
            view.status
        );
    }
    Ok(())
}

/// What was live can still resolve, and knows what it has had. What had ended stays so.
async fn continue_session(server: &InProcess, metadata: &SessionMetadata) -> anyhow::Result<()> {
    let session = DecisionSession {
        id: metadata.session_id.clone(),
        policy: metadata.policy_version.clone(),
        ttl_ms: 1,
    };
    if metadata.state().is_final() {
        let late = Envelope { message_id: "late".into(), ..commitment(&session, &metadata.mode) };
        ensure!(!send(server, late).await?.ok, "it has opened again");
        return Ok(());
    }
    if metadata.state() == SessionState::Suspended {
        server.control(LEAD, &session.id, Control::Resume).await?;
    }
    let stored = server.history(LEAD, &session.id).await?.len();
    for (place, envelope) in agreement(&session, &metadata.mode)?.into_iter().enumerate() {
        let ack = send(server, envelope).await?;
        ensure!(ack.ok && ack.duplicate == (place < stored), "{ack:?}");
    }
    resolve(server, &session, &metadata.mode).await
}

fn agreement(session: &DecisionSession, mode: &str) -> anyhow::Result<Vec<Envelope>> {
    sample::agreement(session, mode, &serde_json::to_vec(&refunds::refund(AMOUNT))?)
}

fn commitment(session: &DecisionSession, mode: &str) -> Envelope {
    Envelope { mode: mode.into(), ..session.commitment() }
}

async fn send(server: &InProcess, envelope: Envelope) -> anyhow::Result<Ack> {
    Ok(server.engine.send(Ok(identity(&envelope.sender)?), envelope).await)
}

/// Commits, with an approval if the gate asks for one.
async fn resolve(server: &InProcess, session: &DecisionSession, mode: &str) -> anyhow::Result<()> {
    send(server, commitment(session, mode)).await?;
    let query = DecisionQuery::of_session(&session.id);
    let lead = identity("lead")?;
    let asked = server.engine.decisions(&lead, &query).await?.decisions;
    ensure!(asked.len() == usize::from(mode != make::EXTENSION), "the gate was asked {asked:?}");
    for view in asked {
        server.engine.act(&lead, &view.record.decision_id, refunds::approve(&view)).await?;
    }
    let ack = send(server, commitment(session, mode)).await?;
    ensure!(ack.session_state() == SessionState::Resolved, "{ack:?}");
    Ok(())
}
