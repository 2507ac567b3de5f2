//! `MACP_*` variables that are not settings of ours.

use std::ffi::OsString;

use anyhow::bail;
use clap::CommandFactory;
use macp_types::Quoted;

use super::Config;

/// The reference server's variables that ask for something this server always does, or never needs.
const NEEDLESS: [(&str, &str); 4] = [
    ("MACP_STRICT_RECOVERY", "damage is always reported"),
    ("MACP_CHECKPOINT_INTERVAL", "a message costs the same without checkpoints"),
    ("MACP_CLEANUP_INTERVAL_SECS", "deadlines are handled within a second"),
    ("MACP_COMPACT_TERMINAL_LOGS", "history is kept"),
];

/// Variables that would leave the server less safe than its operator believes, were they ignored.
const UNSUPPORTED_PREFIXES: [&str; 8] = [
    "MACP_AUTH_",
    "MACP_TLS_",
    "MACP_HTTP_",
    "MACP_RECEIPT_",
    "MACP_POLICIES_",
    "MACP_METRICS_ADDR",
    "MACP_SESSION_DISK_RETENTION_SECS",
    "MACP_DATABASE_URL",
];

/// Stops at a variable that cannot be honoured, and returns a warning for each that is ignored.
pub fn check_environment(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> anyhow::Result<Vec<String>> {
    let settings = Config::command();
    let mut warnings = Vec::new();
    for (name, value) in variables {
        let is_setting = settings.get_arguments().any(|arg| arg.get_env() == Some(&name));
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if is_setting || !name.starts_with("MACP_") || value.is_empty() {
            continue;
        }
        if name == "MACP_STORAGE_BACKEND" {
            if !matches!(&*value, "file" | "sqlite") {
                bail!("{name} is {}, but macp keeps its store in SQLite; unset it", Quoted(&value));
            }
        } else if UNSUPPORTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            bail!("{name} is set, but this release cannot honour it; unset it to run without");
        } else if let Some((_, reason)) = NEEDLESS.iter().find(|(needless, _)| *needless == name) {
            warnings.push(format!("{name} has no effect: {reason}"));
        } else {
            warnings.push(format!("{} is not a setting of macp, and is ignored", Quoted(&name)));
        }
    }
    Ok(warnings)
}

/// The variable behind the flag that a parse error is about.
pub fn variable_of(error: &clap::Error) -> Option<String> {
    let shown = error.get(clap::error::ContextKind::InvalidArg)?.to_string();
    let flag = shown.strip_prefix("--")?.split([' ', '[', '=']).next();
    let settings = Config::command();
    let setting = settings.get_arguments().find(|arg| arg.get_long() == flag)?;
    Some(setting.get_env()?.to_string_lossy().into_owned())
}
