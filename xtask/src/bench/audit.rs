//! What the audit tree costs, and an auditor's work with a great many decisions against few.

use std::{
    fs,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::ensure;
use macp_conformance::{peak_kib, sample::LEAD};
use macp_runtime::{
    client::Gate,
    engine::{Clock, DecisionQuery, SystemClock},
    log::{Leaf, StreamId},
    store::{SqliteStore, Tree},
};
use macp_types::{gate::Facet, tlog::SignedCheckpoint};

use super::{
    Bench, CLIENTS,
    archive::{NEW_KEYS, paged},
    company::{STEP_MS, Search, filled, searches},
    gate::decisions_on,
    table::{Table, Target::*},
    workload,
};
use crate::contender::{self, Running};

const FEW: u32 = 1000;
const MOST_MIB: f64 = 100.0;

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
            let half_way = first.plus(i64::from(count / 2) * STEP_MS);
            for Search { figure, reader, query, expected } in searches(half_way) {
                let gate = gate.with_token(reader);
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
