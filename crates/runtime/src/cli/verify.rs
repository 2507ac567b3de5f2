//! `macp verify`: a receipt, a bundle of evidence, or a whole store.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Context;
use macp_modes::Modes;
use macp_types::{
    Problems,
    gate::{View, evidence::Bundle},
    json,
    receipt::{self, Verdict},
    signing::{SignatureCheck, TrustedKeys},
};
use serde_json::{Map, Value};

use super::{Exit, check::point_at, exit::Usage, read_input, store::DataDir};
use crate::{
    service::audit::{Audit, audit},
    store::{PostgresStore, SqliteStore, Store},
    text::Visible,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A receipt, a bundle of evidence (`-` is stdin), or a data folder [default: the store]
    path: Option<PathBuf>,
    /// The public keys to trust, as a JWKS. A receipt or a bundle needs them
    #[arg(long, value_name = "JWKS")]
    keys: Option<PathBuf>,
    #[command(flatten)]
    folder: DataDir,

    /// The PostgreSQL store. It wins over --data-dir
    #[arg(long, env = "MACP_DATABASE_URL", value_name = "URL")]
    database_url: Option<String>,
}

pub(super) async fn run(args: Args, modes: &Modes) -> anyhow::Result<Exit> {
    let out = &mut io::stdout();
    let Some(file) = args.path.as_ref().filter(|path| !path.is_dir()) else {
        let opened: Box<dyn Store> = if let (None, Some(url)) = (&args.path, &args.database_url) {
            eprintln!("Reading the database at MACP_DATABASE_URL");
            Box::new(
                PostgresStore::open_existing(url)
                    .await
                    .context("cannot read the database (MACP_DATABASE_URL)")?,
            )
        } else {
            let folder = args.path.as_ref().unwrap_or(&args.folder.data_dir);
            eprintln!("Reading the data folder {}", folder.display());
            Box::new(
                SqliteStore::open_read_only(folder)
                    .with_context(|| format!("cannot read the data folder {}", folder.display()))?,
            )
        };
        let found = store(out, &*opened, modes).await?;
        return Ok(Exit::of(found.faults.is_empty()));
    };
    let text = read_input(file)?;
    let keys = args.keys.context(Usage(
        "pass --keys with the server's public keys, which it serves at /gate/v1/keys",
    ))?;
    let keys =
        TrustedKeys::from_jwks(&read_input(&keys)?).with_context(|| keys.display().to_string())?;
    let verified = match json::parse_file::<Map<String, Value>>(&text) {
        Ok(members) if members.contains_key("receipt_format") => receipt(out, &members, &keys)?,
        // The answer of GetDecisionReceipt, saved as it came.
        Ok(ref members) if let Some(Value::String(text)) = members.get("receipt_json") => {
            receipt(out, &json::parse(text)?, &keys)?
        }
        _ => match open(&text, &keys) {
            Ok((bundle, decisions)) => describe(out, &bundle, &decisions).map(|()| true)?,
            Err(problems) => {
                point_at(out, file, &text, "not verified", &problems).map(|()| false)?
            }
        },
    };
    Ok(Exit::of(verified))
}

/// Checks a bundle's signature and chains, and then that its decisions follow from their policies.
pub(super) fn open(text: &str, keys: &TrustedKeys) -> Result<(Bundle, Vec<View>), Problems> {
    let bundle = Bundle::open(text, keys)?;
    let decisions = macp_policy::gate::verify(&bundle)?;
    Ok((bundle, decisions))
}

pub(super) fn describe(
    out: &mut impl Write,
    bundle: &Bundle,
    decisions: &[View],
) -> io::Result<()> {
    let (about, issuer) = (Visible(&bundle.about), Visible(&bundle.issuer));
    writeln!(
        out,
        "Verified: the evidence about {about}, as {issuer} signed it at {}",
        Visible(&bundle.issued_utc)
    )?;
    if let Some(session) = &bundle.session {
        writeln!(out, "  the session has {} events", session.events.len())?;
    }
    for View { record, status, action, approvals, overrides, .. } in decisions {
        let approvers = approvals
            .iter()
            .filter_map(|approval| approval.by.as_ref())
            .map(|approver| format!(", approved by {}", approver.person));
        let answer = overrides.as_ref().map_or_else(
            || record.decision.to_string(),
            |made| format!("by an override of {}", made.by.person),
        );
        let line = format!(
            "{} is {status}: {} on {}, {answer} under {} {}{}",
            record.decision_id,
            action.tool_ref,
            action.resource,
            record.policy_id,
            record.policy_version,
            approvers.collect::<String>()
        );
        writeln!(out, "  {}", Visible(&line))?;
    }
    Ok(())
}

fn receipt(
    out: &mut impl Write,
    members: &Map<String, Value>,
    keys: &TrustedKeys,
) -> io::Result<bool> {
    let found = receipt::verify(members, keys);
    let text = |name| Visible(members.get(name).and_then(Value::as_str).unwrap_or_default());
    let fault = match found.verdict {
        Verdict::Attested => {
            writeln!(
                out,
                "Verified: the receipt of session {}, as {} signed it at {}",
                text("session_id"),
                text("issuer"),
                text("issued_at")
            )?;
            return Ok(true);
        }
        Verdict::Refused => "`/receipt_format` is not one that this release knows",
        Verdict::Unverified => {
            "`/commitment`, `/commitment_wire_b64` and `/commitment_hash` do not agree"
        }
        Verdict::IntegrityOnly if found.attestations.contains(&SignatureCheck::Invalid) => {
            "`/attestations` has a signature that does not match the receipt"
        }
        Verdict::IntegrityOnly => "`/attestations` has no signature by a trusted key",
    };
    writeln!(out, "Not verified: {fault}").map(|()| false)
}

pub(super) async fn store(
    out: &mut impl Write,
    store: &dyn Store,
    modes: &Modes,
) -> anyhow::Result<Audit> {
    let counter = super::progress_counter("Streams read");
    let found = audit(store, modes, || counter.inc(1)).await?;
    drop(counter);
    for fault in &found.faults {
        writeln!(out, "Not verified: {}", Visible(fault))?;
    }
    if found.faults.is_empty() {
        writeln!(out, "Verified: {} records in {} streams", found.records, found.streams)?;
    }
    Ok(found)
}
