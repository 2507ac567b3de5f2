//! Reading the environment, and `MACP_*` variables that are not settings of ours.

use std::{env, ffi::OsString};

use anyhow::bail;
use clap::{
    Arg, Command, CommandFactory, Parser,
    error::{ContextKind, ContextValue},
};
use macp_types::Quoted;

use super::Config;

/// The reference server's variables that ask for something this server always does, or never needs.
const NEEDLESS: [(&str, &str); 4] = [
    ("MACP_STRICT_RECOVERY", "damage is always reported"),
    ("MACP_CHECKPOINT_INTERVAL", "a message costs the same without checkpoints"),
    ("MACP_CLEANUP_INTERVAL_SECS", "deadlines are handled within a second"),
    (
        "MACP_COMPACT_TERMINAL_LOGS",
        "history is kept until MACP_SESSION_DISK_RETENTION_SECS has passed",
    ),
];

/// The command line's own, which may well be set where a server starts.
const OF_CLIENTS: [&str; 4] = ["MACP_URL", "MACP_TOKEN", "MACP_TOKEN_FILE", "MACP_CA_CERT_PATH"];

/// Stops at a variable that cannot be honoured, and returns a warning for each that is ignored.
pub(crate) fn check_environment(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> anyhow::Result<Vec<String>> {
    let settings = Config::command();
    let mut warnings = Vec::new();
    for (name, value) in variables {
        let is_setting = settings.get_arguments().any(|arg| arg.get_env() == Some(&name));
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if is_setting
            || OF_CLIENTS.contains(&&*name)
            || !name.starts_with("MACP_")
            || value.is_empty()
        {
            continue;
        }
        if name == "MACP_STORAGE_BACKEND" {
            if !matches!(&*value, "file" | "sqlite") {
                bail!(
                    "{name} is {}, but macp keeps its store in SQLite, or at MACP_DATABASE_URL; unset it",
                    Quoted(&value)
                );
            }
        } else if let Some((_, reason)) = NEEDLESS.iter().find(|(needless, _)| *needless == name) {
            warnings.push(format!("{name} has no effect: {reason}"));
        } else {
            warnings.push(format!("{} is not a setting of macp, and is ignored", Quoted(&name)));
        }
    }
    Ok(warnings)
}

/// Parses the process's arguments and environment, or exits with a message that names the variable.
pub(crate) fn parse_with_environment<P: Parser>() -> P {
    let mut command = tidy(P::command());
    let matches = command.try_get_matches_from_mut(env::args_os());
    matches.and_then(|matches| P::from_arg_matches(&matches)).unwrap_or_else(|mut error| {
        if let Some(variable) = variable_of(&error) {
            let tip = format!("this is the setting {variable}");
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
        error.exit()
    })
}

/// An empty variable counts as unset, and `--help` shows no variable's value, which may be secret.
fn tidy(command: Command) -> Command {
    let is_empty =
        |arg: &Arg| arg.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty());
    command
        .mut_args(|arg| if is_empty(&arg) { arg.env(None) } else { arg.hide_env_values(true) })
        .mut_subcommands(tidy)
}

/// The variable behind the flag that a parse error is about.
fn variable_of(error: &clap::Error) -> Option<String> {
    let shown = error.get(ContextKind::InvalidArg)?.to_string();
    let flag = shown.strip_prefix("--")?.split([' ', '[', '=']).next();
    let settings = Config::command();
    let setting = settings.get_arguments().find(|arg| arg.get_long() == flag)?;
    Some(setting.get_env()?.to_string_lossy().into_owned())
}
