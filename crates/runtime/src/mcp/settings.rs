//! The tool servers, and the file that lists them in the form that MCP hosts use.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use macp_types::{Quoted, gate::PolicyScope, json};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::{files, outbound};

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
const MAX_HOLD_SECONDS: u32 = 3600;
const MAX_NAME_BYTES: usize = 48;
/// All that a hosted child gets of the server's environment.
const INHERITED: [&str; 2] = ["PATH", "HOME"];

/// Each of these is a way around the policy, so it is withheld unless it is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Passed {
    Resources,
    Prompts,
    Roots,
}

/// How calls to one tool server are treated.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) name: String,
    pub(crate) tenant: String,
    pub(crate) hold_seconds: Option<u32>,
    pub(crate) timeout_seconds: u32,
    pub(crate) passed: Vec<Passed>,
}

/// How it is reached. Either may hold secrets.
pub(crate) enum Address {
    Child(Launch),
    Url(Url, HeaderMap),
    Simulated(std::sync::Arc<dyn outbound::StandIn>),
}

pub(crate) struct Launch {
    pub(crate) program: OsString,
    pub(crate) arguments: Vec<OsString>,
    /// The child's whole environment.
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(crate) folder: Option<PathBuf>,
    /// Its stderr is ours. Otherwise only what it says while it starts is logged, since later lines
    /// may repeat a call's arguments.
    pub(crate) shares_stderr: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object with `mcpServers`")]
struct File {
    tenant: Option<String>,
    mcp_servers: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "an object with `command` or `url`"
)]
struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    tenant: Option<String>,
    hold_seconds: Option<u32>,
    timeout_seconds: Option<NonZeroU32>,
    #[serde(default)]
    pass_through: Vec<Passed>,
}

impl Rules {
    pub(crate) fn new(
        name: String,
        tenant: String,
        hold_seconds: Option<u32>,
        timeout_seconds: Option<NonZeroU32>,
        passed: Vec<Passed>,
    ) -> anyhow::Result<Self> {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(
            is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
            "a tool server's name must be 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`"
        );
        ensure!(
            (1..=256).contains(&tenant.len())
                && tenant.trim() == tenant
                && tenant != PolicyScope::ANY,
            "the tenant must be the name of one tenant, with no space around it"
        );
        ensure!(
            hold_seconds.is_none_or(|seconds| seconds <= MAX_HOLD_SECONDS),
            "a call can be held for at most {MAX_HOLD_SECONDS} seconds"
        );
        let timeout_seconds = timeout_seconds.map_or(DEFAULT_TIMEOUT_SECONDS, NonZeroU32::get);
        Ok(Self { name, tenant, hold_seconds, timeout_seconds, passed })
    }

    pub(crate) fn passes(&self, what: Passed) -> bool {
        self.passed.contains(&what)
    }

    pub(crate) fn tool_ref(&self, tool: &str) -> String {
        format!("{}.{tool}", self.name)
    }
}

impl Address {
    /// A child of a command. A host passes a tool's own secrets as variables, so it gets all but ours.
    pub(crate) fn of_command(mut words: Vec<OsString>) -> anyhow::Result<Self> {
        ensure!(!words.is_empty(), "no command is given");
        let is_ours = |name: &OsString| name.to_string_lossy().to_uppercase().starts_with("MACP_");
        let variables = std::env::vars_os().filter(|(name, _)| !is_ours(name)).collect();
        Ok(Self::Child(Launch {
            program: words.remove(0),
            arguments: words,
            variables,
            folder: None,
            shares_stderr: true,
        }))
    }

    /// No error repeats the URL or a header's value.
    pub(crate) fn of_url(
        url: &str,
        headers: impl IntoIterator<Item = (String, String)>,
        insecure: bool,
    ) -> anyhow::Result<Self> {
        let url = Url::parse(url).context("the URL is not valid")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the URL must begin with https:// or http://"
        );
        let header = |(name, value): (String, String)| {
            let fault =
                || format!("the header {} has a name or a value that HTTP forbids", Quoted(&name));
            let mut value = HeaderValue::try_from(value.trim()).with_context(fault)?;
            value.set_sensitive(true);
            Ok((HeaderName::try_from(&name).with_context(fault)?, value))
        };
        let headers = headers.into_iter().map(header).collect::<anyhow::Result<HeaderMap>>()?;
        if !headers.is_empty() {
            outbound::check_url(&url, insecure)
                .context("the URL would get its headers unencrypted")?;
        }
        Ok(Self::Url(url, headers))
    }
}

pub(crate) fn read(path: &Path, insecure: bool) -> anyhow::Result<Vec<(Rules, Address)>> {
    let variable = |name: &str| std::env::var(name).ok();
    files::read_text(path)
        .and_then(|text| parse(&text, &variable, insecure))
        .context("MACP_MCP_FILE")
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

fn parse(
    text: &str,
    variable: Variables<'_>,
    insecure: bool,
) -> anyhow::Result<Vec<(Rules, Address)>> {
    let file: File = serde_path_to_error::deserialize(
        json::parse_file::<Value>(text).context("it is not JSON")?,
    )?;
    let read = |(name, entry): (String, Entry)| {
        let context = format!("the tool server {}", Quoted(&name));
        let rules = || {
            let tenant = entry.tenant.as_ref().or(file.tenant.as_ref());
            let tenant =
                tenant.context("it needs a `tenant`, of its own or at the top of the file")?;
            Rules::new(
                name,
                expand(tenant, variable)?,
                entry.hold_seconds,
                entry.timeout_seconds,
                entry.pass_through.clone(),
            )
        };
        rules().and_then(|rules| Ok((rules, entry.address(variable, insecure)?))).context(context)
    };
    file.mcp_servers.into_iter().map(read).collect()
}

impl Entry {
    fn address(&self, variable: Variables<'_>, insecure: bool) -> anyhow::Result<Address> {
        let text = |text: &String| expand(text, variable);
        let pairs = |pairs: &BTreeMap<String, String>| {
            pairs
                .iter()
                .map(|(name, value)| Ok((name.clone(), text(value)?)))
                .collect::<anyhow::Result<Vec<_>>>()
        };
        match (&self.command, &self.url, self.kind.as_deref()) {
            (Some(command), None, None | Some("stdio")) => {
                ensure!(self.headers.is_empty(), "`headers` is only for a `url`");
                let inherited = INHERITED
                    .into_iter()
                    .filter_map(|name| Some((name.to_owned(), variable(name)?)));
                Ok(Address::Child(Launch {
                    program: text(command)?.into(),
                    arguments: self
                        .args
                        .iter()
                        .map(|word| text(word).map(OsString::from))
                        .collect::<Result<_, _>>()?,
                    variables: inherited
                        .chain(pairs(&self.env)?)
                        .map(|(name, value)| (name.into(), value.into()))
                        .collect(),
                    folder: self.cwd.as_ref().map(text).transpose()?.map(PathBuf::from),
                    shares_stderr: false,
                }))
            }
            (None, Some(url), None | Some("http" | "streamable-http" | "streamableHttp")) => {
                ensure!(
                    self.args.is_empty() && self.env.is_empty() && self.cwd.is_none(),
                    "`args`, `env` and `cwd` are only for a `command`"
                );
                Address::of_url(&text(url)?, pairs(&self.headers)?, insecure)
            }
            (Some(_), Some(_), _) | (None, None, _) => {
                bail!("it needs exactly one of `command` and `url`")
            }
            (_, _, Some("sse")) => bail!(
                "`type: sse` is the transport of 2024, which is not spoken; use the server's Streamable HTTP endpoint"
            ),
            _ => bail!("`type` must be `stdio` beside a `command`, or `http` beside a `url`"),
        }
    }
}

/// Puts each `${NAME}`'s value in its place.
pub(crate) fn expand(mut text: &str, variable: Variables<'_>) -> anyhow::Result<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let (name, rest) = after
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .context("`${` must be followed by a variable's name and `}`")?;
        let value = variable(name).filter(|value| !value.is_empty());
        expanded
            .extend([before, &value.with_context(|| format!("the variable {name} is not set"))?]);
        text = rest;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(entry: &str) -> anyhow::Result<(Rules, Address)> {
        let variable = |name: &str| {
            ["PATH", "SECRET", "MACP_TOKEN"].contains(&name).then(|| format!("${{{name}}}-value"))
        };
        let text =
            format!("\u{feff}{{\"tenant\": \"acme\",\r\n\"mcpServers\": {{\"crm\": {entry}}}}}");
        Ok(parse(&text, &variable, false)?.remove(0))
    }

    #[test]
    fn a_child_gets_only_what_its_entry_names() {
        let (rules, address) =
            parsed(r#"{"command": "x", "env": {"KEY": "a${SECRET}b"}, "tenant": "own"}"#).unwrap();
        let Address::Child(launch) = address else { panic!("not a child") };
        let expected = [("PATH", "${PATH}-value"), ("KEY", "a${SECRET}-valueb")];
        assert_eq!(launch.variables, expected.map(|(name, value)| (name.into(), value.into())));
        assert_eq!(rules.tenant, "own");
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is() {
        for (entry, cause) in [
            (r#"{"command": "${MISSING}"}"#, "the variable MISSING is not set"),
            (r#"{"command": "${A:-b}"}"#, "must be followed by a variable's name"),
            (r#"{"command": "x", "url": "https://a.example"}"#, "exactly one of"),
            (r#"{"url": "https://a.example", "type": "sse"}"#, "Streamable HTTP"),
            (r#"{"url": "http://a.example", "headers": {"a": "${SECRET}"}}"#, "unencrypted"),
            (r#"{"url": "https://a.example", "headers": {"a": "${SECRET}\nb"}}"#, "HTTP forbids"),
            (r#"{"url": "${SECRET}"}"#, "the URL is not valid"),
            (r#"{"command": "x", "holdSecs": 1}"#, "unknown field `holdSecs`"),
            (r#"{"command": "x", "passThrough": ["tasks"]}"#, "expected one of `resources`"),
            (r#"{"command": "x", "tenant": "*"}"#, "the name of one tenant"),
        ] {
            let said = format!("{:#}", parsed(entry).err().unwrap());
            assert!(
                said.contains(cause) && said.contains("crm") && !said.contains("-value"),
                "{said}"
            );
        }
    }
}
