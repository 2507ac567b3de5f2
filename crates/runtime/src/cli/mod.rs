//! The `macp` command. Results go to stdout; progress and complaints go to stderr.

mod backup;
mod check;
mod policy;
mod serve;
mod verify;

use std::{io, path::Path, process::ExitCode};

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
    /// Work with the gate's policies
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Work with decision records
    #[command(subcommand)]
    Contract(check::ContractCommand),
    /// Check a receipt, a bundle of evidence or a whole store, with no server
    Verify(verify::Args),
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
            Self::Serve(config) => serve::run(&config, modes).await,
            Self::Policy(command) => command.run(),
            Self::Contract(command) => command.run(),
            Self::Verify(args) => verify::run(args, &modes).await,
            Self::Backup(args) => backup::run(&args).map(|()| ExitCode::SUCCESS),
        }
    }
}

fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A file's text, or stdin's for `-`.
fn read_input(path: &Path) -> anyhow::Result<String> {
    if path == "-" { Ok(io::read_to_string(io::stdin())?) } else { crate::files::read_text(path) }
}

/// A bar on stderr, which shows only on a terminal.
fn progress_bar(what: &'static str) -> indicatif::ProgressBar {
    progress(what, "{msg} {wide_bar} {percent}%")
}

/// The same, for work whose end is not known.
fn progress_counter(what: &'static str) -> indicatif::ProgressBar {
    progress(what, "{spinner} {msg}: {human_pos}")
}

fn progress(what: &'static str, template: &str) -> indicatif::ProgressBar {
    let style = indicatif::ProgressStyle::with_template(template);
    let bar = indicatif::ProgressBar::new(0)
        .with_message(what)
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_bar()))
}
