//! `macp policy`.

use std::{path::PathBuf, process::ExitCode};

use clap::Subcommand;

use super::check;

#[derive(Subcommand)]
pub(super) enum PolicyCommand {
    /// Check gate policies and run their tests, with no server
    Check {
        /// YAML, or JSON if its name ends in .json
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

impl PolicyCommand {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check { files } => check::policies(&files),
        }
    }
}
