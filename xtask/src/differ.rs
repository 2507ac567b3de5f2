//! `cargo xtask differ`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::ensure;
use macp_conformance::{
    Remote,
    properties::{Difference, Suite},
};

use crate::{bench::contender::Contender, cargo};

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

    let mut unexplained = 0;
    for suite in Suite::built_in()? {
        let comparison = suite.compare([&one, &other], args.sessions).await?;
        println!(
            "{}: {} answers compared, {} differ",
            suite.mode(),
            comparison.answers,
            comparison.differences.len()
        );
        let mut kinds = BTreeMap::<_, Vec<&Difference>>::new();
        for difference in &comparison.differences {
            kinds.entry((&difference.about, &difference.answers)).or_default().push(difference);
        }
        for ((about, [ours, theirs]), cases) in kinds {
            unexplained += cases.len();
            println!("  {} times, {about} gets {ours} here, and {theirs} there:", cases.len());
            for line in cases
                .iter()
                .map(|it| &it.transcript)
                .min_by_key(|it| it.len())
                .into_iter()
                .flatten()
            {
                println!("    {line}");
            }
        }
    }
    ensure!(unexplained == 0, "{unexplained} differences are not in docs/migrating.md");
    Ok(())
}
