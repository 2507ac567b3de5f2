//! `macp token`: edits the file of static tokens, which a running server picks up by itself.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use clap::Subcommand;
use macp_types::{Quoted, Timestamp, gate::Utc, json};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Exit, exit::Usage, output};
use crate::{
    auth::{
        Grants,
        tokens::{self, Tokens},
    },
    clock::{Clock, SystemClock},
    files, keys, wording,
};

const ID_DIGITS: usize = 12;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,

    /// The server's token file
    #[arg(long, global = true, env = "MACP_AUTH_TOKENS_FILE")]
    file: Option<PathBuf>,

    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Make a token and print it, once. The file gets only its hash, and is made if need be
    Add(New),
    /// List the file's tokens, without their secrets
    List,
    /// Remove a token, which also ends its console sign-ins
    Revoke {
        /// A token's id, or a sender
        name: String,
        /// Remove all of that sender's tokens
        #[arg(long)]
        all: bool,
    },
}

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
struct New {
    /// The agent or person that it names
    sender: String,
    /// A role at the gate. Repeat it for more
    #[arg(long, value_name = "ROLE", value_delimiter = ',')]
    role: Vec<String>,
    /// A tenant at the gate, or `*`. Repeat it for more
    #[arg(long, value_name = "TENANT", value_delimiter = ',')]
    tenant: Vec<String>,
    /// The person behind this agent, who then cannot approve its requests
    #[arg(long, value_name = "PERSON")]
    acts_for: Option<String>,
    /// When it stops working: a date, a time, or a span from now such as 90d, 12h or 30m
    #[arg(long, value_name = "WHEN", value_parser = expiry)]
    expires: Option<Timestamp>,
    /// Allow only this mode. Repeat it for more
    #[arg(long, value_name = "MODE", value_delimiter = ',', value_parser = wording::full_mode)]
    mode: Vec<String>,
    /// At most this many open sessions
    #[arg(long, value_name = "N")]
    max_open_sessions: Option<u32>,
    /// It may not start sessions
    #[arg(long)]
    no_start_sessions: bool,
    /// It reads every session, and every decision of its tenants
    #[arg(long)]
    observer: bool,
    /// As an observer, it reads only the sessions begun by credentials of its tenants
    #[arg(long, requires_all = ["observer", "tenant"])]
    confine_to_tenants: bool,
    /// It redeems the decisions of others
    #[arg(long)]
    redeem: bool,
    /// Let it halt actions in its tenants
    #[arg(long)]
    halt: bool,
    /// It publishes and retires policies
    #[arg(long)]
    manage_policies: bool,
    /// It registers modes
    #[arg(long)]
    manage_modes: bool,
}

/// An entry without its secret.
#[derive(Serialize)]
struct Listed {
    id: String,
    sender: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Utc>,
    #[serde(flatten)]
    grants: Grants,
}

pub(super) fn run(Args { command, file, json }: Args) -> anyhow::Result<Exit> {
    let file = &file.context(Usage("name the token file with --file or MACP_AUTH_TOKENS_FILE"))?;
    match command {
        Command::Add(new) => {
            let token = format!("macp_{}", keys::random_token()?);
            let entry = new.entry(&token);
            let added = listed(&entry)?;
            match files::create_private(file, "") {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    bail!("cannot write {}: {error}", file.display())
                }
                _ => edit(file, |entries| {
                    entries.push(entry);
                    Ok(())
                })?,
            }
            if json {
                output::json(&json!({ "id": added.id, "sender": added.sender, "token": token }))?
            } else {
                output::line(token)?
            }
            eprintln!(
                "Added token {} for {}. It is not shown again.",
                added.id,
                Quoted(&added.sender)
            );
            if !added.grants.roles.is_empty() && added.grants.tenants.is_empty() {
                eprintln!("It has no --tenant, so its roles count for nothing.");
            }
        }
        Command::List => {
            let all = entries(&mut read(file)?)?
                .iter()
                .map(listed)
                .collect::<anyhow::Result<Vec<_>>>()?;
            let heading = ["ID", "SENDER", "ACTS FOR", "ROLES", "TENANTS", "MAY ALSO", "EXPIRES"];
            if json {
                output::json(&all)?
            } else {
                output::table(heading, all.into_iter().map(Listed::row), "The file has no tokens.")?
            }
        }
        Command::Revoke { name, all } => {
            let gone = edit(file, |entries| {
                let is_named = |entry: &mut Value| {
                    listed(entry).is_ok_and(|known| known.id == name || known.sender == name)
                };
                let gone = entries
                    .extract_if(.., is_named)
                    .map(|entry| listed(&entry))
                    .collect::<anyhow::Result<Vec<_>>>()?;
                ensure!(
                    !gone.is_empty(),
                    "no token has the id or sender {}; see `macp token list`",
                    Quoted(&name)
                );
                ensure!(
                    all || gone.len() == 1,
                    "{} has {} tokens; name one by its id, or pass --all",
                    Quoted(&name),
                    gone.len()
                );
                Ok(gone)
            })?;
            if json {
                output::json(&gone)?
            } else {
                gone.iter().try_for_each(|token| {
                    output::line(format!("Revoked token {} of {}", token.id, token.sender))
                })?
            }
        }
    }
    Ok(Exit::Done)
}

impl New {
    fn entry(self, token: &str) -> Value {
        let some = |list: Vec<String>| (!list.is_empty()).then_some(list);
        let mut entry = json!({
            "sender": self.sender,
            "token_sha256": hex::encode(tokens::hash(token)),
            "expires_at": self.expires.map(Utc),
            "acts_for": self.acts_for,
            "roles": some(self.role),
            "tenants": some(self.tenant),
            "allowed_modes": some(self.mode),
            "max_open_sessions": self.max_open_sessions,
            "can_start_sessions": self.no_start_sessions.then_some(false),
            "is_observer": self.observer.then_some(true),
            "confine_to_tenants": self.confine_to_tenants.then_some(true),
            "can_redeem": self.redeem.then_some(true),
            "can_halt": self.halt.then_some(true),
            // Left out, it would follow from the next.
            "can_manage_policies": (self.manage_policies || self.manage_modes).then_some(self.manage_policies),
            "can_manage_mode_registry": self.manage_modes.then_some(true),
        });
        entry
            .as_object_mut()
            .into_iter()
            .for_each(|members| members.retain(|_, value| !value.is_null()));
        entry
    }
}

impl Listed {
    fn row(self) -> [String; 7] {
        let grants = self.grants;
        let powers = [
            (
                grants.is_observer,
                if grants.confine_to_tenants { "observe its tenants" } else { "observe" },
            ),
            (grants.can_redeem, "redeem"),
            (grants.can_halt, "halt"),
            (grants.can_manage_policies == Some(true), "manage policies"),
            (grants.can_manage_mode_registry, "manage modes"),
        ];
        let powers: Vec<_> =
            powers.into_iter().filter_map(|(held, name)| held.then_some(name)).collect();
        [
            self.id,
            self.sender,
            grants.acts_for.unwrap_or_default(),
            grants.roles.join(", "),
            grants.tenants.join(", "),
            powers.join(", "),
            self.expires_at.map(|Utc(time)| time.to_string()).unwrap_or_default(),
        ]
    }
}

fn expiry(text: &str) -> Result<Timestamp, &'static str> {
    const UNITS: [(char, i64); 4] = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    let now = SystemClock.now();
    let span = UNITS.iter().find_map(|(unit, seconds)| {
        Some(i64::from(text.strip_suffix(*unit)?.parse::<u32>().ok()?) * seconds * 1000)
    });
    let time = span.map(|millis| now.plus(millis)).or_else(|| text.parse().ok());
    let time =
        time.ok_or("give a date such as 2027-06-30, an RFC 3339 time, or a span such as 90d")?;
    if time > now { Ok(time) } else { Err("that time has passed") }
}

fn listed(entry: &Value) -> anyhow::Result<Listed> {
    let (hash, tokens::Entry { identity, expires_at }) =
        tokens::read_entry(entry.as_object().context("an entry is not an object")?)?;
    Ok(Listed {
        id: format!("{:.ID_DIGITS$}", hex::encode(hash)),
        sender: identity.sender().to_string(),
        expires_at: expires_at.map(Utc),
        grants: identity.grants.clone(),
    })
}

/// The whole document, so that what we do not know of is kept. The server must be able to load it.
fn read(file: &Path) -> anyhow::Result<Value> {
    let text = files::read_text(file)?;
    if text.trim().is_empty() {
        return Ok(json!({ "tokens": [] }));
    }
    Tokens::parse(&text).with_context(|| file.display().to_string())?;
    Ok(json::parse_file(&text)?)
}

fn entries(document: &mut Value) -> anyhow::Result<&mut Vec<Value>> {
    let list = if document.is_object() { document.get_mut("tokens") } else { Some(document) };
    list.and_then(Value::as_array_mut).context("the file has no list of tokens")
}

fn edit<T>(
    file: &Path,
    change: impl FnOnce(&mut Vec<Value>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let _lock = lock(file).with_context(|| format!("cannot open {}", file.display()))?;
    let mut document = read(file)?;
    let outcome = change(entries(&mut document)?)?;
    files::replace(file, &format!("{document:#}\n"))
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(outcome)
}

/// Without it, an `add` beside a `revoke` could bring the revoked token back. The file itself cannot
/// be the lock, since each edit replaces it.
fn lock(file: &Path) -> io::Result<File> {
    let lock = File::create(file.canonicalize()?.with_added_extension("lock"))?;
    lock.lock().map(|()| lock)
}
