//! `macp serve`.

use std::io::{self, Write};

use anyhow::Context;
use macp_modes::Modes;

use super::Exit;
use crate::{
    config::{self, Config},
    policy_files::PolicyFiles,
    server::Server,
    telemetry::Telemetry,
};

pub(super) async fn run(config: &Config, modes: Modes) -> anyhow::Result<Exit> {
    let _telemetry = Telemetry::install(config.listen.log_format, config.listen.log_level)?;
    for warning in config::check_environment(std::env::vars_os())? {
        tracing::warn!("{warning}");
    }
    if config.storage.policies_dry_run {
        let folder = config
            .storage
            .policies_dir
            .as_ref()
            .context("MACP_POLICIES_DRY_RUN needs MACP_POLICIES_DIR")?;
        let files = PolicyFiles::read(folder, &modes).context("MACP_POLICIES_DIR")?;
        write!(io::stdout(), "{files}")?;
        return Ok(Exit::of(files.are_valid()));
    }
    let stop = stop_signal(false)?;
    let server = Server::start(config, modes).await?;
    stop.await;
    tracing::info!("stopping");
    server.shutdown().await;
    Ok(Exit::Done)
}

#[cfg(unix)]
pub(super) fn stop_signal(on_hangup: bool) -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Operators send this to make a server reload its files, which ours does unasked.
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv(), if on_hangup => {}
        }
    })
}

#[cfg(not(unix))]
pub(super) fn stop_signal(_on_hangup: bool) -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
