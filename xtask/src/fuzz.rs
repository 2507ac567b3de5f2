//! `cargo xtask fuzz`. It needs no nightly compiler: there is no `unsafe` for a sanitizer to check.

use std::{fs, process::Command};

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use macp_conformance::{
    InProcess, SCENARIOS,
    corpus::json_files,
    refunds::{self, identity},
    sample::{self, DecisionSession, LEAD},
};
use macp_modes::Modes;
use macp_policy::gate::Format;
use macp_runtime::engine::DecisionQuery;
use macp_types::{
    canonical::Codec,
    json,
    signing::Signer,
    tlog::VerifierKey,
    wire::{CommitmentPayload, PROTOS},
};
use prost::Message;
use serde_json::Value;

use crate::cargo;

/// What libFuzzer needs to see which way an input went.
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which targets to run
    #[arg(default_values = macp_fuzz::TARGETS, value_parser = PossibleValuesParser::new(macp_fuzz::TARGETS))]
    targets: Vec<String>,
    /// For each target
    #[arg(long, default_value = "60")]
    seconds: u32,
}

pub(crate) async fn run(args: &Args) -> anyhow::Result<()> {
    let folder = cargo::target_folder()?.join("fuzzing");
    // With a target named, the flags do not reach build scripts, which have no libFuzzer to link.
    let host = cargo::host()?;
    let mut build = cargo::cargo();
    build.args([
        "build",
        "--profile=fuzz",
        "--package=macp-fuzz",
        "--features=libfuzzer",
        "--target",
        &host,
    ]);
    cargo::run(build.arg("--target-dir").arg(&folder).env("RUSTFLAGS", COVERAGE))?;

    let seeds = seeds().await?;
    for target in &args.targets {
        let corpus = folder.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        for (number, (_, seed)) in seeds.iter().filter(|(name, _)| name == target).enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed)?;
        }
        let mut fuzzer = Command::new(folder.join(&host).join("fuzz/macp-fuzz"));
        fuzzer.arg(&corpus).args(["-timeout=10", "-max_len=16384", "-print_final_stats=1"]).args([
            format!("-max_total_time={}", args.seconds),
            format!("-artifact_prefix={}/{target}-", folder.display()),
        ]);
        cargo::run(fuzzer.env("FUZZ_TARGET", target))
            .with_context(|| format!("{target} has a finding"))?;
    }
    Ok(())
}

/// Inputs to start from, each with its target.
async fn seeds() -> anyhow::Result<Vec<(&'static str, Vec<u8>)>> {
    let without_rules = "macp.v1.PolicyDescriptor\n{}".to_owned();
    let mut seeds = vec![("receipt", macp_fuzz::RECEIPT.clone()), ("canonical", without_rules)];
    let key = VerifierKey::new("log", Signer::from_seed("", &[1; 32]).public_key());
    seeds.extend([("note", macp_fuzz::NOTE.to_string()), ("note", key.to_string())]);
    for path in json_files(SCENARIOS.as_ref())? {
        let scenario: Value = json::parse_file(&fs::read_to_string(path)?)?;
        if let (Some(Value::String(mode)), Some(rules)) =
            (scenario.pointer("/policy/mode"), scenario.pointer("/policy/rules"))
        {
            seeds.push(("governance", format!("{mode}\n{rules}")));
        }
    }
    for entry in fs::read_dir(cargo::root().join("examples/policies"))? {
        seeds.push(("policy", fs::read_to_string(entry?.path())?));
    }
    let (modes, envelopes) = (Modes::built_in(), DecisionSession::random().whole());
    let codec = Codec::new(&modes);
    for message in PROTOS.all_messages().filter(|descriptor| !descriptor.is_map_entry()) {
        seeds.extend(
            codec
                .to_json(&message, &[])
                .map(|json| ("canonical", format!("{}\n{json}", message.full_name()))),
        );
    }
    seeds.extend(
        envelopes
            .iter()
            .map(|envelope| ("canonical", format!("macp.v1.Envelope\n{}", codec.render(envelope)))),
    );
    seeds.extend(gate_seeds().await?);
    let texts = seeds.into_iter().map(|(target, text)| (target, text.into_bytes()));
    Ok(texts
        .chain(envelopes.iter().map(|envelope| ("protobuf", envelope.encode_to_vec())))
        .collect())
}

/// Requests, records and bundles of an approval, an override and a gated Commitment.
async fn gate_seeds() -> anyhow::Result<Vec<(&'static str, String)>> {
    let engine = InProcess::new(Modes::built_in()).await?.engine;
    let (lead, observer) = (identity(LEAD)?, identity("observer")?);
    let (policy, _) = engine
        .publish_gate_policy(&*identity("admin")?, refunds::POLICY.into(), Format::Yaml)
        .await?;

    let (pending, _) = engine.decide(&lead, refunds::request(100)).await?;
    engine.act(&identity("lead")?, &pending.record.decision_id, refunds::approve(&pending)).await?;
    engine
        .act(&lead, &pending.record.decision_id, refunds::redeem(refunds::refund(100), "k"))
        .await?;
    let (denied, _) = engine.decide(&lead, refunds::request(30_000)).await?;
    engine
        .act(
            &identity("controller")?,
            &denied.record.decision_id,
            refunds::overrule(engine.now().plus(1000)),
        )
        .await?;

    let session = DecisionSession::random();
    let commitment =
        CommitmentPayload { authority_scope: "refunds".into(), ..sample::commitment() };
    let proposal = session.proposal_with(0, serde_json::to_vec(&refunds::refund(5))?);
    for envelope in
        [session.start(), proposal, session.envelope(LEAD, "Commitment", "c", &commitment)]
    {
        engine.send(Ok(lead.clone()), envelope).await;
    }

    let mut seeds = vec![
        ("policy", serde_json::to_string(&policy.document)?),
        ("contract", serde_json::to_string(&refunds::request(100))?),
        ("bundle", serde_json::to_string(&engine.session_evidence(&lead, &session.id).await?)?),
    ];
    for view in engine.decisions(&observer, &DecisionQuery::default()).await?.decisions {
        seeds.push(("contract", serde_json::to_string(&view.record)?));
        seeds.push((
            "bundle",
            serde_json::to_string(&engine.evidence(&observer, &view.record.decision_id).await?)?,
        ));
    }
    Ok(seeds)
}

#[cfg(test)]
mod tests {
    /// A target that refused its seeds would never get past the first check of its decoder.
    #[tokio::test]
    async fn each_target_accepts_its_seeds() {
        let seeds = super::seeds().await.unwrap();
        for target in macp_fuzz::TARGETS {
            assert!(seeds.iter().any(|(name, _)| *name == target), "{target} has no seed");
        }
        for (target, seed) in seeds {
            assert!(
                macp_fuzz::run(target, &seed).unwrap(),
                "{target}: {}",
                String::from_utf8_lossy(&seed)
            );
        }
    }
}
