//! Running the tests that are written in Python.

use std::{path::Path, process::Command};

use anyhow::ensure;

use crate::cargo;

/// Fails, saying what to install, unless pytest and this module can be imported.
pub(crate) fn require(module: &str) -> anyhow::Result<()> {
    let found = Command::new("python3").args(["-c", &format!("import {module}, pytest")]).output();
    ensure!(
        found.is_ok_and(|output| output.status.success()),
        "python3 lacks {module} or pytest. In a virtual environment, run: pip install -r interop/requirements.txt"
    );
    Ok(())
}

pub(crate) fn command(binary: &Path) -> Command {
    let mut command = Command::new("python3");
    command.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).current_dir(cargo::root());
    command.env("MACP_BINARY", binary).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}
