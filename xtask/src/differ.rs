//! `cargo xtask differ`.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::ensure;
use macp_conformance::{
    Remote,
    properties::{Comparison, Difference, Exchange, Suite},
};
use macp_types::mode_id::{DECISION, HANDOFF, PROPOSAL, QUORUM, TASK};

use crate::{cargo, contender::Contender};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The reference server's binary
    #[arg(long, value_name = "BINARY")]
    peer: PathBuf,
    /// For each mode
    #[arg(long, default_value = "200")]
    sessions: usize,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let ours = Contender::macp(cargo::build_macp()?).start_trusting().await?;
    let theirs = Contender::reference(args.peer).start_trusting().await?;
    let (one, other) = (Remote::connect(&ours.url).await?, Remote::connect(&theirs.url).await?);

    let (mut explained, mut unexplained) = (BTreeMap::<_, u32>::new(), 0);
    for suite in Suite::built_in()? {
        let Comparison { answers, resolved, differences } =
            suite.compare([&one, &other], args.sessions).await?;
        println!(
            "{}: {answers} answers compared, {} differ; {resolved} sessions resolved on both",
            suite.mode(),
            differences.len()
        );
        ensure!(resolved > 0, "that proves too little; ask for more sessions");
        for difference in &differences {
            if let Some(row) = meant(suite.mode(), difference) {
                *explained.entry(row).or_default() += 1;
            } else {
                unexplained += 1;
                for exchange in difference.agreed.iter().chain([&difference.last]) {
                    println!("  {exchange}");
                }
                println!();
            }
        }
    }
    let page = fs::read_to_string(cargo::root().join("docs/migrating.md"))?;
    for (row, count) in explained {
        println!("{count:>6}  {row}");
        ensure!(page.contains(&format!("| {row} |")), "docs/migrating.md lacks that row");
    }
    ensure!(unexplained == 0, "{unexplained} differences are not in docs/migrating.md");
    Ok(())
}

/// The row of the docs that gives the reason for a difference, if it is one that we mean.
fn meant(mode: &str, Difference { agreed, last }: &Difference) -> Option<&'static str> {
    const RESOLVED: &str = Exchange::RESOLVED;
    const INVALID: &str = "INVALID_ENVELOPE";
    let Exchange { about, details, answers, words: [ours, theirs] } = last;
    let accepted = || agreed.iter().chain([last]).filter(|exchange| exchange.was_accepted());
    let has = |name| accepted().any(|exchange| exchange.about == name);
    let contradicts_handoff = match ours.as_str() {
        "no offer has been accepted" => has("HandoffDecline") && !has("HandoffAccept"),
        _ if ours.ends_with("is pending") => has("HandoffDecline"),
        _ => ours.ends_with("was accepted") && details.contains(r#""outcome_positive":false"#),
    };
    Some(match (mode, about.as_str(), answers.each_ref().map(String::as_str)) {
        (DECISION, "Evaluation", [INVALID, "accepted, open"]) if ours.contains("NaN") => {
            "A `confidence` of NaN"
        }
        (PROPOSAL, "Commitment", [INVALID, RESOLVED])
            if ours.starts_with("no proposal is") && has("Reject") =>
        {
            "A positive Commitment after a terminal rejection, with nothing agreed"
        }
        (TASK, _, [_, INVALID])
            if theirs == "InvalidModeState"
                && accepted().any(|exchange| exchange.details.contains("Infinity")) =>
        {
            "A TaskUpdate whose `progress` is not finite"
        }
        (TASK, _, [INVALID, "FORBIDDEN"]) if ours.ends_with("already has its final report") => {
            "An update or a report after the final report"
        }
        (TASK, "TaskReject", [INVALID, "POLICY_DENIED"]) => "Handing back a task without leave",
        (HANDOFF, "Commitment", [INVALID, RESOLVED]) if contradicts_handoff => {
            "A Commitment that contradicts how a handoff ended, or leaves an offer pending"
        }
        (HANDOFF, "Commitment", [RESOLVED, INVALID]) if !has("HandoffOffer") => {
            "A negative Commitment before any handoff is offered"
        }
        (QUORUM, "Commitment", [INVALID, RESOLVED]) if ours.starts_with("the request failed") => {
            "A positive Commitment after a quorum has failed"
        }
        _ => return None,
    })
}
