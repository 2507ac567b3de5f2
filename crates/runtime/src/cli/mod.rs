//! The `macp` command. Results go to stdout; progress and complaints go to stderr.

mod check;
mod checkpoint;
mod decision;
mod demo;
mod doctor;
mod exit;
mod halt;
mod keys;
mod mcp;
mod output;
mod policy;
mod remote;
mod serve;
mod session;
mod simulate;
mod store;
mod token;
mod verify;

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use exit::Exit;
use macp_modes::Modes;

use crate::config::{self, Config};

/// A policy and approval gate for AI agents, and a durable server for the Multi-Agent Coordination Protocol
#[derive(Parser)]
#[command(name = "macp", version, after_help = exit::HELP)]
#[doc(hidden)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See agents negotiate a refund that waits for your approval, or with `mcp` write a file. It needs no set-up
    Demo(demo::Args),
    /// Run the server
    Serve(Box<Config>),
    /// Check the server's settings and what they name, without serving or changing any data
    Doctor(Box<doctor::Args>),
    /// Put the gate between a desktop host and an MCP tool server, over stdio
    Mcp(mcp::Args),
    /// Find, read, follow and cancel a server's sessions
    Session(session::Args),
    /// Ask the gate, and approve, reject, override and review its decisions
    Decision(decision::Args),
    /// Draft, check, try out, publish and read the gate's policies
    Policy(policy::Args),
    /// Stop actions at once, whatever their policy says; list and lift such halts
    Halt(halt::Args),
    /// Edit a server's token file
    Token(token::Args),
    /// Make a server's keys before its first start, such as for a cluster's Secret
    #[command(subcommand)]
    Keys(keys::Command),
    /// Work with decision records
    #[command(subcommand)]
    Contract(check::ContractCommand),
    /// Keep a server's checkpoint, after proving that its history has only grown
    Checkpoint(checkpoint::Args),
    /// Check a receipt, evidence or a whole store, with no server
    Verify(verify::Args),
    /// Copy a SQLite store, also while its server runs
    Backup(store::Backup),
    /// Move a store to PostgreSQL, rebuild its indexes, or record its restore
    #[command(subcommand)]
    Store(store::Command),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// The whole program, serving these modes.
pub fn main(modes: Modes) -> ExitCode {
    let cli: Cli = config::parse_with_environment();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| runtime.block_on(cli.command.run(modes)));
    ExitCode::from(outcome.unwrap_or_else(|error| exit::report(&error)) as u8)
}

impl Command {
    async fn run(self, modes: Modes) -> anyhow::Result<Exit> {
        match self {
            Self::Demo(args) => Box::pin(demo::run(args, modes)).await,
            Self::Serve(config) => serve::run(&config, modes).await,
            Self::Doctor(args) => Box::pin(doctor::run(&args, &modes)).await,
            Self::Keys(command) => keys::run(command),
            Self::Mcp(args) => mcp::run(args).await,
            Self::Session(args) => session::run(args, modes).await,
            Self::Decision(args) => decision::run(args).await,
            Self::Policy(args) => policy::run(args, &modes).await,
            Self::Halt(args) => halt::run(args).await,
            Self::Token(args) => token::run(args),
            Self::Contract(command) => command.run(),
            Self::Checkpoint(args) => checkpoint::run(args).await,
            Self::Verify(args) => verify::run(args, &modes).await,
            Self::Backup(args) => store::back_up(&args),
            Self::Store(command) => store::run(command, &modes).await,
            Self::Completions { shell } => {
                // The generator panics on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "macp", &mut script);
                Ok(io::stdout().write_all(&script).map(|()| Exit::Done)?)
            }
        }
    }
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

/// The same, for a wait.
fn spinner(what: String) -> indicatif::ProgressBar {
    let spinner = progress("", "{spinner} {msg}").with_message(what);
    spinner.enable_steady_tick(std::time::Duration::from_millis(120));
    spinner
}

fn progress(what: &'static str, template: &str) -> indicatif::ProgressBar {
    let style = indicatif::ProgressStyle::with_template(template);
    let bar = indicatif::ProgressBar::new(0)
        .with_message(what)
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_bar()))
}
