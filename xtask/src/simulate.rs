//! `cargo xtask simulate`.

use std::{
    num::NonZeroUsize,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::anyhow;
use macp_conformance::simulation::{Simulation, total};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The first seed
    #[arg(long, default_value = "0")]
    from: u64,
    /// How many seeds to run
    #[arg(long, default_value = "200")]
    seeds: u64,
    /// The length of each run
    #[arg(long, default_value = "2000")]
    steps: u32,
}

pub(crate) fn run(&Args { from, seeds, steps }: &Args) -> anyhow::Result<()> {
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    // A failure is reported at once, and not when the other threads have run out of seeds.
    let failed = AtomicBool::new(false);
    let share = |thread| {
        let seeds = (from..from.saturating_add(seeds)).skip(thread).step_by(threads);
        seeds
            .take_while(|_| !failed.load(Ordering::Relaxed))
            .map(|seed| Simulation { seed, steps, planted: None }.run())
            .collect::<anyhow::Result<Vec<_>>>()
            .inspect_err(|_| failed.store(true, Ordering::Relaxed))
    };
    let shares = thread::scope(|scope| {
        let running: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        let ended = running
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a run panicked"))?);
        ended.collect::<anyhow::Result<Vec<_>>>()
    })?;
    println!("The model held in {seeds} runs of {steps} steps.");
    for (what, count) in total(shares.concat()) {
        println!("{count:>10}  {what}");
    }
    Ok(())
}
