//! `cargo xtask dist`.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail};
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

    let mut files = vec![(format!("bin/{program}"), target.join("release").join(&program))];
    files.extend(shipped()?.into_iter().map(|path| (path.clone(), cargo::root().join(path))));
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

/// Only what git knows of, so that nothing that lies around is shipped.
fn shipped() -> anyhow::Result<Vec<String>> {
    let tracked =
        cargo::output(Command::new("git").arg("ls-files").args(FILES).current_dir(cargo::root()))?;
    Ok(tracked.lines().map(str::to_owned).collect())
}

/// The licence texts of each crate that the server is built from, and of what it bundles. A crate that
/// was published without one gets the standard text, and its manifest, which names its authors.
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

    let packages =
        metadata.get("packages").and_then(Value::as_array).context("cargo lists no packages")?;
    let packages = packages.iter().map(|package| {
        ["name", "version", "license", "manifest_path"]
            .map(|key| package.get(key).and_then(Value::as_str).unwrap_or_default())
    });
    // Its copies of both texts name no owner.
    let [.., plain] =
        packages.clone().find(|[name, ..]| *name == "anyhow").context("anyhow is gone")?;

    let mut files = Vec::new();
    // Our own crates have a path after their version, and so do not match.
    for [name, version, licence, manifest] in
        packages.filter(|[name, version, ..]| used.contains(format!("{name} v{version}").as_str()))
    {
        let folder = Path::new(manifest).with_file_name("");
        let mut found: Vec<_> = licence_files(&folder, Path::new(""))?
            .into_iter()
            .map(|file| (file.clone(), folder.join(file)))
            .collect();
        if found.iter().all(|(file, _)| file.components().count() > 1) {
            let text = match licence {
                "MIT" => "LICENSE-MIT",
                "Apache-2.0" | "MIT OR Apache-2.0" => "LICENSE-APACHE",
                other => bail!("{name} has no licence file, and we have no text of {other}"),
            };
            found.extend([
                (text.into(), Path::new(plain).with_file_name(text)),
                ("Cargo.toml".into(), manifest.into()),
            ]);
        }
        files.extend(found.into_iter().map(|(file, source)| {
            (format!("licenses/{name}-{version}/{}", file.display()), source)
        }));
    }
    Ok(files)
}

/// Those in `root` at `below` or deeper, as paths from `root`.
fn licence_files(root: &Path, below: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root.join(below))? {
        let name = entry?.file_name().display().to_string();
        let path = below.join(&name);
        if root.join(&path).is_dir() {
            found.extend(licence_files(root, &path)?);
        } else if ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"]
            .iter()
            .any(|start| name.to_uppercase().starts_with(start))
        {
            found.push(path);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_link_in_the_archive_leads_to_a_file_and_heading_in_it() {
        let root = cargo::root().canonicalize().unwrap();
        let anchor = |heading: &str| {
            let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
            kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
        };
        let mut links = 0;
        for page in fs::read_dir(root.join("docs"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .chain([root.join("README.md")])
        {
            let text = fs::read_to_string(&page).unwrap_or_default();
            let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
            for link in targets.filter(|link| !link.contains("://")) {
                let (path, heading) = link.split_once('#').unwrap_or((link, ""));
                let file = if path.is_empty() {
                    Ok(page.clone())
                } else {
                    page.with_file_name(path).canonicalize()
                };
                let file = file
                    .ok()
                    .filter(|file| FILES.iter().any(|top| file.starts_with(root.join(top))));
                let text = fs::read_to_string(
                    file.unwrap_or_else(|| panic!("{}: {link}", page.display())),
                )
                .unwrap_or_default();
                let has_heading =
                    text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
                assert!(heading.is_empty() || has_heading, "{}: {link}", page.display());
                links += 1;
            }
        }
        assert!(links > 100);
    }

    #[test]
    fn every_dependency_has_a_licence_text() {
        let files = licences().unwrap();
        assert!(files.iter().all(|(_, source)| source.is_file()));
        // The first two were published without one, and the last is of code that a crate bundles.
        for (name, words) in [
            ("cedar-policy-core", "Apache License"),
            ("tonic-prost", "Permission is hereby granted"),
            ("libmimalloc-sys", "Microsoft"),
        ] {
            let mut own =
                files.iter().filter(|(path, _)| path.starts_with(&format!("licenses/{name}-")));
            assert!(
                own.any(|(_, source)| fs::read_to_string(source).unwrap().contains(words)),
                "{name}"
            );
        }
    }
}
