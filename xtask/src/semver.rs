//! `cargo xtask semver`: whether a program written against the last release still compiles.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;

use crate::cargo;

/// The commit of the last release.
const RELEASE: &str = "149e046";

const LIBRARIES: [&str; 5] =
    ["macp-types", "macp-modes", "macp-policy", "macp-runtime", "macp-conformance"];

/// Rustdoc's JSON is unstable. Were `RUSTC_BOOTSTRAP` set for cargo as a whole, build scripts would
/// see it and every dependency would be checked again.
const RUSTDOC: &str = r#"#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc "$@" -Zunstable-options --output-format=json \
    --document-private-items --document-hidden-items --cap-lints=allow
"#;

pub(crate) fn run() -> anyhow::Result<()> {
    cargo::output(cargo::cargo().args(["semver-checks", "--version"]))
        .context("install it with: cargo install cargo-semver-checks --locked")?;
    let scratch = tempfile::tempdir()?;
    let (archive, checkout) = (scratch.path().join("release.tar"), scratch.path().join("release"));
    let mut git = Command::new("git");
    cargo::run(git.current_dir(cargo::root()).args(["archive", RELEASE, "-o"]).arg(&archive))?;
    fs::create_dir(&checkout)?;
    cargo::run(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&checkout))?;
    // Cargo tells packages apart by version, and would otherwise take one's build for the other's.
    let manifest = checkout.join("Cargo.toml");
    let version = format!("version = \"{}\"", env!("CARGO_PKG_VERSION"));
    let older = fs::read_to_string(&manifest)?.replace(&version, r#"version = "0.0.0""#);
    fs::write(&manifest, older)?;

    let released = describe(&checkout, &scratch.path().join("released"))?;
    let current = describe(cargo::root(), &scratch.path().join("current"))?;
    for (released, current) in released.iter().zip(&current) {
        let mut check = cargo::cargo();
        check.args(["semver-checks", "--release-type=minor"]);
        check.arg("--baseline-rustdoc").arg(released).arg("--current-rustdoc").arg(current);
        cargo::run(&mut check)?;
    }
    Ok(())
}

/// Writes the API of each library into `folder`. It shares this workspace's target folder, where
/// `cargo-semver-checks` by itself would check all dependencies ten times.
fn describe(workspace: &Path, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (target, rustdoc) = (cargo::target_folder()?, folder.join("rustdoc"));
    fs::create_dir(folder)?;
    fs::write(&rustdoc, RUSTDOC)?;
    fs::set_permissions(&rustdoc, fs::Permissions::from_mode(0o755))?;
    // While the pages of an earlier `cargo doc` are there, cargo sees no need to run rustdoc.
    let pages = target.join("doc");
    if pages.exists() {
        fs::remove_dir_all(&pages)?;
    }
    let mut doc = cargo::cargo();
    doc.current_dir(workspace).env("RUSTDOC", &rustdoc).env("CARGO_TARGET_DIR", &target);
    cargo::run(doc.args(["doc", "--workspace", "--lib", "--no-deps", "--all-features"]))?;
    let take = |library: &&str| {
        let name = format!("{}.json", library.replace('-', "_"));
        let (made, kept) = (pages.join(&name), folder.join(&name));
        fs::copy(&made, &kept).with_context(|| format!("rustdoc did not write {name}"))?;
        fs::remove_file(made)?;
        Ok(kept)
    };
    LIBRARIES.iter().map(take).collect()
}
