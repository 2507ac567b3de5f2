//! `cargo xtask dist`.

use std::{collections::BTreeSet, env, fs, process::Command};

use crate::cargo;

/// What goes into the archive as it stands in the checkout.
const FILES: [&str; 7] = [
    "LICENSE",
    "README.md",
    "docs",
    "examples/policies",
    "examples/python",
    "examples/systemd",
    "schemas",
];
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
    files.extend(tracked.lines().map(|it| (it.to_owned(), cargo::root().join(it))));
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
    fs::write(folder.join("DEPENDENCIES"), dependencies()?)?;

    let archive = target.join(format!("{name}.tar.gz"));
    cargo::run(
        Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(draft.path()).arg(name),
    )?;
    println!("{}", archive.display());
    Ok(())
}

/// Each crate in the binary, with its licence.
fn dependencies() -> anyhow::Result<String> {
    let flags = [
        "tree",
        "--locked",
        "--package=macp-runtime",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--format={p}\t{l}",
    ];
    let tree = cargo::output(cargo::cargo().args(flags))?;
    // Ours have a path after their version.
    let others =
        tree.lines().map(|it| it.trim_end_matches(" (*)")).filter(|it| !it.starts_with("macp-"));
    Ok(others.collect::<BTreeSet<_>>().into_iter().flat_map(|it| [it, "\n"]).collect())
}
