//! The folder of governance policies.

use std::{
    collections::HashSet,
    fmt, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use macp_modes::Modes;
use macp_types::{Quoted, json, rules::PolicyDefinition, wire::PolicyDescriptor};

use crate::{files, kernel::Policies, service::registries::warn_if_lenient};

/// Each `*.json` file in order of name, with its policy or what is wrong with it.
pub(crate) struct PolicyFiles(Vec<(PathBuf, anyhow::Result<PolicyDescriptor>)>);

impl PolicyFiles {
    pub(crate) fn read(folder: &Path, modes: &Modes) -> anyhow::Result<Self> {
        let paths = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> =
            paths.with_context(|| format!("cannot read the folder {}", folder.display()))?;
        paths.retain(|path| {
            !path.is_dir() && path.extension().is_some_and(|extension| extension == "json")
        });
        paths.sort();
        if paths.is_empty() {
            tracing::warn!("{} holds no *.json file, and so no policy", folder.display());
        }

        let mut ids = HashSet::new();
        let mut read = |path: &Path| {
            let policy = parse(&files::read_text(path)?, modes)?;
            let id = Quoted(&policy.policy_id);
            ensure!(ids.insert(id.0.to_owned()), "an earlier file has the id {id}");
            warn_if_lenient(&policy);
            // It is no error, since an extension mode may be registered by that name.
            if policy.mode != "*" && modes.get(&policy.mode).is_none() {
                tracing::warn!(
                    "policy {id} is for {}, which is no built-in mode",
                    Quoted(&policy.mode)
                );
            }
            Ok(policy)
        };
        Ok(Self(paths.into_iter().map(|path| (path.clone(), read(&path))).collect()))
    }

    pub(crate) fn are_valid(&self) -> bool {
        self.0.iter().all(|(_, policy)| policy.is_ok())
    }

    pub(crate) fn into_policies(self) -> anyhow::Result<Vec<PolicyDescriptor>> {
        ensure!(self.are_valid(), "a policy is invalid\n{self}");
        self.0.into_iter().map(|(_, policy)| policy).collect()
    }
}

/// Reads one file's policy, and checks it as registering it would.
pub(crate) fn parse(text: &str, modes: &Modes) -> anyhow::Result<PolicyDescriptor> {
    let policy = PolicyDescriptor::from(json::parse_file::<PolicyDefinition>(text)?);
    Policies::admit(modes, &policy).map_err(|refusal| anyhow!(refusal.message))?;
    let id = Quoted(&policy.policy_id);
    ensure!(macp_policy::built_in(id.0).is_none(), "policy {id} is built in");
    Ok(policy)
}

impl fmt::Display for PolicyFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(path, policy)| match policy {
            Ok(_) => writeln!(f, "OK       {}", path.display()),
            Err(error) => writeln!(f, "REJECTED {}: {error:#}", path.display()),
        })
    }
}
