//! Measures servers in turn, in one run, so that their figures can be compared as ratios.

mod contender;
mod workload;

use std::{env, path::PathBuf, time::Duration};

use contender::Contender;

use crate::cargo;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The reference server's binary, to measure beside ours
    #[arg(long, value_name = "BINARY")]
    peer: Option<PathBuf>,

    /// How many times each figure is measured. The median is shown
    #[arg(long, default_value = "3")]
    rounds: std::num::NonZeroUsize,

    /// How long each measurement of throughput lasts
    #[arg(long, default_value = "5")]
    seconds: u64,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    if cfg!(debug_assertions) {
        // The clients share the machine with the server, so they must be fast too.
        let mut again = cargo::cargo();
        again.current_dir(env::current_dir()?).args([
            "run",
            "--release",
            "--package",
            "xtask",
            "--",
        ]);
        return cargo::run(again.args(env::args_os().skip(1)));
    }
    let mut contenders = vec![Contender::macp(cargo::build_macp()?)];
    contenders.extend(args.peer.map(Contender::reference));

    let mut rounds = vec![Vec::new(); contenders.len()];
    for _ in 0..args.rounds.get() {
        for (contender, rounds) in contenders.iter().zip(&mut rounds) {
            let load = workload::sessions(
                &contender.start().await?,
                64,
                Duration::from_secs(args.seconds),
            )
            .await?;
            let growth = workload::long_session(&contender.start().await?, 2000).await?;
            rounds.push([load.per_second, load.p99_ms, growth]);
        }
    }
    println!(
        "{:<12}{:>24}{:>10}{:>30}",
        "", "64 clients, messages/s", "p99, ms", "2,000th message / first"
    );
    let mut rates = Vec::new();
    for (contender, rounds) in contenders.iter().zip(&rounds) {
        let [rate, p99, growth] = [0, 1, 2]
            .map(|figure| median(rounds.iter().filter_map(|it| it.get(figure).copied()).collect()));
        println!("{:<12}{rate:>24.0}{p99:>10.1}{growth:>30.2}", contender.name);
        rates.push(rate);
    }
    if let [ours, theirs] = rates[..] {
        println!("macp / reference: {:.1}", ours / theirs);
    }
    Ok(())
}

fn median(values: Vec<f64>) -> f64 {
    percentile(values, 50)
}

fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied().unwrap_or(f64::NAN)
}
