//! `cargo xtask dist`.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use serde_json::Value;

use crate::cargo;

/// What goes into the archive as it stands in the checkout.
const FILES: [&str; 5] = ["LICENSE", "README.md", "docs", "examples", "schemas"];
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "macp.bash"), ("fish", "macp.fish"), ("zsh", "_macp")];

pub(crate) fn run() -> anyhow::Result<()> {
    // With the features that the benchmark builds it with.
    cargo::run(cargo::cargo().args([
        "build",
        "--release",
        "--locked",
        "--workspace",
        "--bin=macp",
    ]))?;
    let (target, program) = (cargo::target_folder()?, format!("macp{}", env::consts::EXE_SUFFIX));
    let (name, draft) =
        (format!("macp-{}-{}", env!("CARGO_PKG_VERSION"), cargo::host()?), tempfile::tempdir()?);
    let folder = draft.path().join(&name);

    // Only what git knows of, so that nothing that lies around is shipped.
    let tracked =
        cargo::output(Command::new("git").arg("ls-files").args(FILES).current_dir(cargo::root()))?;
    let mut files = vec![(format!("bin/{program}"), target.join("release").join(&program))];
    files.extend(tracked.lines().map(|path| (path.to_owned(), cargo::root().join(path))));
    files.extend(licences()?);
    for (path, source) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&folder))?;
        fs::copy(source, path)?;
    }

    fs::create_dir(folder.join("completions"))?;
    for (shell, file) in COMPLETIONS {
        let script = cargo::output(
            Command::new(folder.join("bin").join(&program)).args(["completions", shell]),
        )?;
        fs::write(folder.join("completions").join(file), script)?;
    }

    let archive = target.join(format!("{name}.tar.gz"));
    cargo::run(
        Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(draft.path()).arg(name),
    )?;
    println!("{}", archive.display());
    Ok(())
}

/// The licence files of each crate that the server is built from, or else its manifest, which names its licence.
fn licences() -> anyhow::Result<Vec<(String, PathBuf)>> {
    let flags = [
        "tree",
        "--locked",
        "--package=macp-runtime",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
    ];
    let tree = cargo::output(cargo::cargo().args(flags))?;
    let used: BTreeSet<_> = tree.lines().collect();
    let metadata: Value =
        cargo::output(cargo::cargo().args(["metadata", "--locked", "--format-version=1"]))?
            .parse()?;

    let mut files = Vec::new();
    for package in
        metadata.get("packages").and_then(Value::as_array).context("cargo lists no packages")?
    {
        let [name, version, manifest] = ["name", "version", "manifest_path"]
            .map(|key| package.get(key).and_then(Value::as_str).unwrap_or_default());
        // Our own crates have a path after their version, and so do not match.
        if !used.contains(format!("{name} v{version}").as_str()) {
            continue;
        }
        let manifest = Path::new(manifest);
        let all = fs::read_dir(manifest.with_file_name(""))?
            .map(|entry| Ok(entry?.file_name().display().to_string()));
        let mut names = all.collect::<anyhow::Result<Vec<_>>>()?;
        names.retain(|file| {
            ["LICEN", "COPYING", "NOTICE"]
                .iter()
                .any(|start| file.to_uppercase().starts_with(start))
                && manifest.with_file_name(file).is_file()
        });
        names.extend(names.is_empty().then(|| "Cargo.toml".to_owned()));
        files.extend(names.iter().map(|file| {
            (format!("licenses/{name}-{version}/{file}"), manifest.with_file_name(file))
        }));
    }
    Ok(files)
}
