//! The `macp` command.

use std::{io, process::ExitCode};

use clap::{Parser, Subcommand};
use macp_modes::Modes;
use macp_runtime::{
    config::{self, Config},
    server::Server,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable server for the Multi-Agent Coordination Protocol
#[derive(Parser)]
#[command(name = "macp", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Config),
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|mut error| {
        if let Some(variable) = config::variable_of(&error) {
            let tip = vec![format!("this is the setting {variable}").into()];
            error.insert(
                clap::error::ContextKind::Suggested,
                clap::error::ContextValue::StyledStrs(tip),
            );
        }
        error.exit()
    });
    let outcome = match cli.command {
        Command::Serve(config) => serve(&config),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

#[tokio::main]
async fn serve(config: &Config) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    for warning in config::check_environment(std::env::vars_os())? {
        tracing::warn!("{warning}");
    }
    let stop = stop_signal()?;
    let server = Server::start(config, Modes::built_in()).await?;
    stop.await;
    tracing::info!("stopping");
    server.shutdown().await;
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
