//! Development tasks: `cargo xtask --help`.

mod bench;
mod browser;
mod cargo;
mod conformance;
mod interop;
#[cfg(unix)]
mod postgres;
mod pytest;
mod reference;
mod schemas;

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
    /// Run the protocol's own runner and its Python SDK against the binary
    Interop(interop::Args),
    /// Try the console in Chromium
    Browser(browser::Args),
    /// Run the tests of many nodes, on throwaway PostgreSQL clusters
    #[cfg(unix)]
    Postgres,
    /// Measure the release build
    Bench(bench::Args),
    /// The benchmark starts this itself
    #[command(hide = true)]
    Floor,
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
        Task::Bench(args) => bench::run(args).await,
        Task::Floor => bench::floor::serve().await,
    }
}
