//! `cargo xtask browser`.

use std::path::{self, PathBuf};

use crate::{cargo, pytest};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep a picture of each page here, at desktop and phone width
    #[arg(long, value_name = "DIR")]
    screenshots: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    pytest::require("playwright")?;
    let folder = args.screenshots.as_ref().map(path::absolute).transpose()?;
    let mut pytest = pytest::command(&cargo::build_macp()?);
    cargo::run(pytest.arg("interop/browser").envs(folder.map(|path| ("MACP_SCREENSHOTS", path))))
}
