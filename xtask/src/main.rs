//! Development tasks: `cargo xtask --help`.

mod bench;
mod browser;
mod cargo;
mod conformance;
mod contender;
mod differ;
mod dist;
mod fuzz;
mod interop;
#[cfg(unix)]
mod postgres;
mod pytest;
mod reference;
mod schemas;
#[cfg(unix)]
mod semver;
mod simulate;
#[cfg(unix)]
mod specimen;

use clap::Parser;

/// Development tasks
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test that needs nothing outside the checkout
    Test,
    /// Generate schemas/ and the reference pages in docs/
    Schemas {
        /// Change nothing, and fail if a file is stale
        #[arg(long)]
        check: bool,
    },
    /// Run scenarios and test vectors, and report on each group
    Conformance(conformance::Args),
    /// Run MACP's own runner and SDK, and real MCP clients and servers, against the binary
    Interop(interop::Args),
    /// Try the console in Chromium
    Browser(browser::Args),
    /// Run the tests of many nodes, on throwaway PostgreSQL clusters
    #[cfg(unix)]
    Postgres,
    /// Check the Rust API against the last release, with cargo-semver-checks
    #[cfg(unix)]
    Semver,
    /// Run the simulation of faults over many seeds
    Simulate(simulate::Args),
    /// Fuzz the decoders with libFuzzer, which needs a C++ compiler
    Fuzz(fuzz::Args),
    /// Send generated sessions to macp and to the reference server, and compare the answers
    Differ(differ::Args),
    /// Measure the release build
    Bench(bench::Args),
    /// Build the archive that users install from
    Dist,
    /// Add a store that every later release must open
    #[cfg(unix)]
    Specimen(specimen::Args),
    /// The benchmark starts this itself
    #[command(hide = true)]
    Floor,
    /// And this
    #[command(hide = true)]
    Tool {
        #[arg(long)]
        http: bool,
    },
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test => cargo::run(cargo::cargo().args(["test", "--workspace", "--locked"])),
        Task::Schemas { check } => schemas::run(check),
        Task::Conformance(args) => conformance::run(args).await,
        Task::Interop(args) => interop::run(&args),
        Task::Browser(args) => browser::run(&args),
        #[cfg(unix)]
        Task::Postgres => postgres::run(),
        #[cfg(unix)]
        Task::Semver => semver::run(),
        Task::Simulate(args) => simulate::run(&args),
        Task::Fuzz(args) => fuzz::run(&args).await,
        Task::Differ(args) => differ::run(args).await,
        Task::Bench(args) => bench::run(args).await,
        Task::Dist => dist::run(),
        #[cfg(unix)]
        Task::Specimen(args) => specimen::run(&args).await,
        Task::Floor => bench::floor::serve().await,
        Task::Tool { http: true } => bench::gateway::tool::serve_http().await,
        Task::Tool { http: false } => bench::gateway::tool::serve_stdio(),
    }
}
