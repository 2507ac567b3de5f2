//! `cargo xtask bench`. The contenders take turns within each round, and only ratios from one run
//! mean anything.

mod archive;
mod audit;
mod company;
pub(crate) mod floor;
mod gate;
pub(crate) mod gateway;
mod table;
mod tallies;
mod workload;

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use table::{Table, Target::*};

use crate::{
    cargo,
    contender::{self, Contender},
};

const CLIENTS: usize = 64;
const RATE: &str = "64 clients, messages/s";
const LATENCY: &str = "1 client, median in ms";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The reference server's binary
    #[arg(long, value_name = "BINARY")]
    peer: Option<PathBuf>,
    /// The program `mcpgateway` of the Python package mcp-contextforge-gateway
    #[arg(long, value_name = "PROGRAM")]
    mcp_peer: Option<PathBuf>,
    /// Which parts to run
    #[arg(long, value_delimiter = ',', default_value = "messages,gate,tallies,gateway,tree")]
    parts: Vec<Part>,
    /// Each figure is the median of this many
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// How long each load lasts
    #[arg(long, default_value = "5")]
    seconds: u64,
    /// How many sessions the archive holds. A million take minutes to make, and 4 GB
    #[arg(long, default_value = "1000000")]
    sessions: u32,
    /// How many decisions the audit holds. With a million it takes about ten minutes, and several GB
    #[arg(long, default_value = "1000000")]
    decisions: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Messages,
    Gate,
    Tallies,
    Gateway,
    Tree,
    Archive,
    Audit,
    #[cfg(unix)]
    Postgres,
}

struct Bench {
    macp: Contender,
    peer: Option<Contender>,
    rounds: usize,
    duration: Duration,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    if cfg!(debug_assertions) {
        return cargo::again_in_release();
    }
    let bench = Bench {
        macp: Contender::macp(cargo::build_macp()?),
        peer: args.peer.map(Contender::reference),
        rounds: args.rounds.get(),
        duration: Duration::from_secs(args.seconds),
    };
    for part in args.parts {
        match part {
            Part::Messages => messages(&bench).await?,
            Part::Gate => gate::run(&bench).await?,
            Part::Tallies => tallies::run(&bench).await?,
            Part::Gateway => gateway::run(&bench, args.mcp_peer.as_deref()).await?,
            Part::Tree => audit::tree(&bench).await?,
            Part::Audit => audit::run(&bench, args.decisions).await?,
            Part::Archive => archive::run(&bench, args.sessions).await?,
            #[cfg(unix)]
            Part::Postgres => postgres(&bench).await?,
        }
    }
    Ok(())
}

async fn messages(bench: &Bench) -> anyhow::Result<()> {
    let (floor, mut table) = (Contender::floor()?, Table::default());
    table.aim(RATE, floor.name, AtLeast(0.8));
    table.aim(RATE, "reference", AtLeast(10.0));
    table.aim(LATENCY, floor.name, AtMost(1.2));
    for _ in 0..bench.rounds {
        for contender in [&bench.macp, &floor].into_iter().chain(&bench.peer) {
            let mut note = |figure, value| table.note(figure, contender.name, value);
            let load =
                workload::sessions(&contender.start().await?, CLIENTS, bench.duration).await?;
            note(RATE, load.per_second);
            note("64 clients, p99 in ms", load.p99_ms);
            note(
                LATENCY,
                workload::sessions(&contender.start().await?, 1, bench.duration / 2)
                    .await?
                    .median_ms,
            );
            if contender.name != floor.name {
                note(
                    "1,000 subscribers, ms until all have it",
                    workload::fan_out(&contender.start().await?, 1000).await?,
                );
            }
        }
    }
    // Each is a median already. The longer one would take the reference many minutes.
    for contender in [&bench.macp].into_iter().chain(&bench.peer) {
        table.note(
            "2,000th message / first",
            contender.name,
            workload::long_session(&contender.start().await?, 2000).await?,
        );
    }
    table.note(
        "10,000th message / first",
        bench.macp.name,
        workload::long_session(&bench.macp.start().await?, 10_000).await?,
    );
    println!("{table}");
    Ok(())
}

#[cfg(unix)]
async fn postgres(bench: &Bench) -> anyhow::Result<()> {
    let mut table = Table::default();
    table.aim(RATE, "1 node", AtLeast(0.9));
    let mut note = |name, load: workload::Load| {
        table.note(RATE, name, load.per_second);
        table.note("64 clients, p99 in ms", name, load.p99_ms);
    };
    for _ in 0..bench.rounds {
        for (name, count, routing) in [
            ("2 nodes, each session on one", 2, workload::Routing::BySession),
            ("1 node", 1, workload::Routing::BySession),
            ("2 nodes, alternating", 2, workload::Routing::ByMessage),
        ] {
            let (database, keys) = (
                macp_conformance::Postgres::start_in(&contender::scratch()?)?,
                contender::folder()?,
            );
            let mut nodes = Vec::new();
            for _ in 0..count {
                nodes.push(
                    bench
                        .macp
                        .start_on(keys.clone(), &[("MACP_DATABASE_URL", &database.url())])
                        .await?,
                );
            }
            note(name, workload::spread(&nodes, routing, CLIENTS, bench.duration).await?);
        }
        if let Some(peer) = &bench.peer {
            note(
                peer.name,
                workload::sessions(&peer.start().await?, CLIENTS, bench.duration).await?,
            );
        }
    }
    println!("{table}");
    Ok(())
}
