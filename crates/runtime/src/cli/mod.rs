//! The `macp` command. Results go to stdout; progress and complaints go to stderr.

mod backup;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use macp_modes::Modes;

use crate::config::{self, Config};

/// A durable server for the Multi-Agent Coordination Protocol
#[derive(Parser)]
#[command(name = "macp", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<Config>),
    /// Copy a SQLite store, also while its server runs
    Backup(backup::Args),
}

/// The whole program, serving these modes.
pub fn main(modes: Modes) -> ExitCode {
    let cli: Cli = config::parse_with_environment();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| runtime.block_on(cli.command.run(modes)));
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

impl Command {
    async fn run(self, modes: Modes) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(config) => return serve::run(&config, modes).await,
            Self::Backup(args) => backup::run(&args)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A bar on stderr, which shows only on a terminal.
fn progress_bar(what: &'static str) -> indicatif::ProgressBar {
    let style = indicatif::ProgressStyle::with_template("{msg} {wide_bar} {percent}%");
    let bar = indicatif::ProgressBar::new(0)
        .with_message(what)
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_bar()))
}
