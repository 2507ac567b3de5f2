//! What the audit tree costs, and an auditor's work with a great many decisions against few.

use std::{
    fs,
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use macp_conformance::{InProcess, peak_kib, refunds, sample::LEAD};
use macp_policy::gate::Format;
use macp_runtime::{
    client::Gate,
    engine::{Clock, DecisionQuery, Options, SystemClock},
    log::{Leaf, StreamId},
    store::{SqliteStore, Tree},
};
use macp_types::{Timestamp, gate::Facet, tlog::SignedCheckpoint};
use tempfile::TempDir;

use super::{
    Bench, CLIENTS,
    archive::{NEW_KEYS, paged},
    gate::decisions_on,
    table::{Table, Target::*},
    workload,
};
use crate::contender::{self, Running};

const FEW: u32 = 1000;
const PAGE: u32 = 100;
const MOST_MIB: f64 = 100.0;
/// The time between two decisions.
const STEP_MS: i64 = 10;

pub(super) async fn tree(bench: &Bench) -> anyhow::Result<()> {
    let mut table = Table::default();
    let figures @ [of_messages, of_decisions] =
        ["64 clients, messages/s", "64 clients, decisions/s"];
    for figure in figures {
        table.aim(figure, "without", AtLeast(0.95));
    }
    let mut contenders = [("with the tree", true), ("without", false)];
    for _ in 0..bench.rounds {
        for (name, has_tree) in contenders {
            let server = started(bench, has_tree).await?;
            let messages = workload::sessions(&server, CLIENTS, bench.duration).await?;
            table.note(of_messages, name, messages.per_second);
            drop(server);
            let decisions = decisions_on(&started(bench, has_tree).await?, bench, CLIENTS).await?;
            table.note(of_decisions, name, decisions.per_second);
        }
        contenders.reverse();
    }
    println!("{table}");
    Ok(())
}

/// No setting turns the tree off. But a server cannot add to one that lacks its first leaves, and serves on.
async fn started(bench: &Bench, has_tree: bool) -> anyhow::Result<Running> {
    let data = contender::folder()?;
    if !has_tree {
        let (stream, subtrees) = (StreamId::new("none"), Vec::new());
        let stray =
            Leaf { index: 2, sequence: 0, stream, position: 1, record_hash: [0; 32], subtrees };
        SqliteStore::open(data.path())?.add_leaves(vec![stray]).await?;
    }
    let server = bench.macp.start_on(data, &[]).await?;
    let checkpoint = Gate::new(&server.http_url, None)?.with_token(LEAD).checkpoint().await;
    ensure!(checkpoint.is_ok() == has_tree, "the tree is not as it should be: {checkpoint:?}");
    Ok(server)
}

pub(super) async fn run(bench: &Bench, decisions: u32) -> anyhow::Result<()> {
    let (mut table, first) =
        (Table::default(), SystemClock.now().plus(-i64::from(decisions) * STEP_MS - 3_600_000));
    let mut stores = Vec::new();
    for (name, count) in [("many", decisions), ("1,000", FEW)] {
        let data = filled(count, first).await?;
        drop(bench.macp.start_on(data.clone(), &NEW_KEYS).await?);
        stores.push((name, count, data));
    }
    for _ in 0..bench.rounds {
        for (name, count, data) in &stores {
            let server = bench.macp.start_on(data.clone(), &[]).await?;
            let gate = Gate::new(&server.http_url, None)?.with_token("observer");
            let mut note = |figure, ms| {
                table.note(figure, name, ms);
                table.aim(figure, "1,000", AtMost(2.0));
            };
            proofs(&gate, &mut note).await?;
            for (figure, expected, query) in searches(first.plus(i64::from(count / 2) * STEP_MS)) {
                let page = async || Ok(gate.decisions(&query).await?.decisions.len());
                note(figure, paged(expected, page).await?);
            }
        }
    }
    for (name, _, data) in &stores {
        let server = bench.macp.start_on(data.clone(), &[]).await?;
        let gate = Gate::new(&server.http_url, None)?;
        let keys: Vec<_> = gate.keys().await?.0.iter().map(|(id, key)| key.jwk(id)).collect();
        fs::write(data.path().join("keys.json"), serde_json::json!({ "keys": keys }).to_string())?;
        let mut measure = |arguments: &str, seconds, mib| {
            let mut command = Command::new(&bench.macp.binary);
            command.args(arguments.split(' ')).current_dir(data.path()).env_clear();
            let [took, peak] =
                watched(command.env("MACP_URL", &server.http_url).env("MACP_TOKEN", "observer"))?;
            table.note(seconds, name, took);
            table.note(mib, name, peak);
            table.limit(mib, name, MOST_MIB);
            anyhow::Ok(())
        };
        measure(
            "decision export --from 2020-01-01 --to 2200-01-01 -o all.jsonl",
            "Export, seconds",
            "Export, MiB of the command",
        )?;
        measure("verify all.jsonl --keys keys.json", "Verifying it, seconds", "Verifying it, MiB")?;
        measure("verify .", "Verifying the store, seconds", "Verifying the store, MiB")?;
        table.note("Export, MiB of the server", name, server.peak_mib()?);
        table.limit("Export, MiB of the server", name, MOST_MIB);
    }
    println!("The many are {decisions} decisions.\n\n{table}");
    Ok(())
}

/// Of each five decisions, one is approved and redeemed, two are allowed and redeemed, and two are denied.
async fn filled(count: u32, first: Timestamp) -> anyhow::Result<Arc<TempDir>> {
    let data = contender::folder()?;
    let server = InProcess::on(
        Arc::new(SqliteStore::open(data.path())?),
        Options { messages_per_minute: u32::MAX, ..Options::default() },
    )
    .await?;
    let (engine, requester, approver) =
        (&server.engine, refunds::identity(LEAD)?, refunds::identity("lead")?);
    engine
        .publish_gate_policy(&*refunds::identity("admin")?, refunds::POLICY.into(), Format::Yaml)
        .await?;
    let one = async |number: u32| {
        if number.is_multiple_of(100_000) {
            eprintln!("{number} of {count} decisions are made");
        }
        server.clock.set(first.plus(i64::from(number) * STEP_MS));
        let mut request = refunds::request(match number % 5 {
            0 => 180,
            1 | 2 => 5,
            _ => 30_000,
        });
        request.action.resource = format!("order:{number}");
        let (view, _) = engine.decide(&requester, request.clone()).await?;
        if number.is_multiple_of(5) {
            engine.act(&approver, &view.record.decision_id, refunds::approve(&view)).await?;
        }
        if view.status.is_open() {
            engine
                .act(&requester, &view.record.decision_id, refunds::redeem(request.action, "k"))
                .await?;
        }
        anyhow::Ok(())
    };
    stream::iter(0..count).map(one).buffer_unordered(256).try_collect::<()>().await?;
    engine.checkpoint(&requester).await?;
    Ok(data)
}

async fn proofs(gate: &Gate, note: &mut impl FnMut(&'static str, f64)) -> anyhow::Result<()> {
    let size = gate.checkpoint().await?.parse::<SignedCheckpoint>()?.unverified().tree.size;
    let extension =
        async || Ok(usize::from(!gate.consistency_proof(size / 3, size).await?.hashes.is_empty()));
    note("Consistency proof, ms", paged(1, extension).await?);
    for view in gate
        .decisions(&DecisionQuery::default().with(Facet::Resource, "order:500"))
        .await?
        .decisions
    {
        let bundle = async || {
            Ok(gate
                .proven_evidence(&view.record.decision_id)
                .await?
                .proofs
                .map_or(0, |proofs| proofs.records.len()))
        };
        note("Bundle with four proofs, ms", paged(4, bundle).await?);
    }
    Ok(())
}

/// Each with the size of its first page.
fn searches(half_way: Timestamp) -> [(&'static str, u32, DecisionQuery); 11] {
    let by = |facet, value: &str| DecisionQuery::default().with(facet, value);
    let mut earlier = DecisionQuery::default();
    earlier.to = Some(half_way);
    [
        ("Search by time, ms", PAGE, earlier),
        ("Search by requester, ms", PAGE, by(Facet::Requester, LEAD)),
        ("Search by person, ms", PAGE, by(Facet::Person, "owner")),
        ("Search by approver, ms", PAGE, by(Facet::Approver, "lead")),
        ("Search by tool, ms", PAGE, by(Facet::Tool, "payments.refund")),
        ("Search by resource, ms", 1, by(Facet::Resource, "order:7")),
        ("Search by policy, ms", PAGE, by(Facet::Policy, "refunds")),
        ("Search by reason, ms", PAGE, by(Facet::Reason, "excessive-amount")),
        (
            "Search by tool, person and approver, ms",
            PAGE,
            by(Facet::Tool, "payments.refund")
                .with(Facet::Person, "owner")
                .with(Facet::Approver, "lead"),
        ),
        (
            "Search by a common and an unknown value, ms",
            0,
            by(Facet::Policy, "refunds").with(Facet::Approver, "nobody"),
        ),
        (
            "Search by two common values that never meet, ms",
            0,
            by(Facet::Reason, "petty-amount").with(Facet::Approver, "lead"),
        ),
    ]
}

/// Runs a command that must succeed, and gives its seconds and the most MiB that it had resident.
fn watched(command: &mut Command) -> anyhow::Result<[f64; 2]> {
    let (began, mut kib) = (Instant::now(), 0);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    loop {
        // A process that has just ended has no figure.
        kib = peak_kib(&child).unwrap_or(kib);
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{command:?} failed");
            return Ok([began.elapsed().as_secs_f64(), f64::from(kib) / 1024.0]);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
