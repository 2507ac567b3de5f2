//! Running cargo and other programs.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};

/// The workspace's folder.
pub(crate) fn root() -> &'static Path {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    here.parent().unwrap_or(here)
}

pub(crate) fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // `cargo run` sets these for xtask. Build scripts that watch them would rebuild their crates.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn run(command: &mut Command) -> anyhow::Result<()> {
    output(command.stdin(Stdio::inherit()).stdout(Stdio::inherit())).map(drop)
}

/// Builds `macp` in the profile that this program was built in, and returns its path.
pub(crate) fn build_macp() -> anyhow::Result<PathBuf> {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    // The whole workspace picks the features, so that nothing is built twice.
    run(cargo().args(["build", "--workspace", "--bin", "macp", "--profile", profile]))?;
    Ok(env::current_exe()?.with_file_name(format!("macp{}", env::consts::EXE_SUFFIX)))
}

/// Runs this same task again, from a release build.
pub(crate) fn again_in_release() -> anyhow::Result<()> {
    run(cargo().args(["build", "--release", "--workspace", "--bin=macp", "--bin=xtask"]))?;
    let program =
        target_folder()?.join("release").join(env::current_exe()?.file_name().unwrap_or_default());
    run(Command::new(program).args(env::args_os().skip(1)))
}

/// What a program writes to stdout, if it succeeds.
pub(crate) fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) fn target_folder() -> anyhow::Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("no target folder")?.to_owned())
}

/// This machine's target triple.
pub(crate) fn host() -> anyhow::Result<String> {
    Ok(output(Command::new("rustc").arg("--print=host-tuple"))?.trim().to_owned())
}
