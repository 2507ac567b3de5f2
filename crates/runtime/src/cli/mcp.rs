//! `macp mcp` and `macp policy draft`.

use std::{
    ffi::OsString,
    io::{self, Write},
    num::NonZeroU32,
};

use anyhow::Context;
use macp_policy::gate::{Format, Publication};

use super::{Exit, exit::Usage, remote::Remote, serve::stop_signal};
use crate::{
    config::LogFormat,
    mcp::{
        self,
        settings::{Address, Passed, Rules},
    },
    telemetry::Telemetry,
};

#[derive(clap::Args)]
struct Named {
    /// The tool server's name. Its tools are NAME.TOOL in policies
    name: String,
    /// The tenant whose policies apply
    #[arg(long)]
    tenant: String,
}

#[derive(clap::Args)]
#[command(
    after_help = "An agent that has a shell on this machine can go around this, by running COMMAND itself."
)]
pub(super) struct Args {
    #[command(flatten)]
    named: Named,
    /// How long a call waits for approval [default: 3, or 50 if the host asks for progress]
    #[arg(long, value_name = "SECS")]
    hold_seconds: Option<u32>,
    /// How long the tool may take [default: 300]
    #[arg(long, value_name = "SECS")]
    timeout_seconds: Option<NonZeroU32>,
    /// Also serve these, although no policy judges them
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pass_through: Vec<Passed>,
    /// The tool server. It gets this command's variables, but none that begins with MACP_
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Draft {
    #[command(flatten)]
    named: Named,
    /// Allow the tools that call themselves read-only. All others need the role `approver`
    #[arg(long)]
    allow_read_only: bool,
    /// The tool server's Streamable HTTP endpoint, in place of a command
    #[arg(long, required_unless_present = "command", conflicts_with = "command")]
    url: Option<String>,
    /// A header for that URL. `${NAME}` in it is replaced by that variable
    #[arg(long, value_name = "NAME: VALUE", conflicts_with = "command")]
    header: Vec<String>,
    /// The tool server
    #[arg(last = true)]
    command: Vec<OsString>,
}

const BAD_FLAGS: Usage = Usage("the tool server cannot be set up like this");

pub(super) async fn run(args: Args) -> anyhow::Result<Exit> {
    let Args {
        named: Named { name, tenant },
        hold_seconds,
        timeout_seconds,
        pass_through,
        command,
        remote,
    } = args;
    let rules =
        Rules::new(name, tenant, hold_seconds, timeout_seconds, pass_through).context(BAD_FLAGS)?;
    let gate = remote.gate()?;
    let telemetry = Telemetry::install(LogFormat::Text, tracing::Level::WARN)?;
    mcp::wrapper::run(
        rules,
        Address::of_command(command)?,
        gate,
        remote.decisions_url(),
        stop_signal(true)?,
    )
    .await?;
    drop(telemetry);
    // After a signal a thread is still reading stdin, and the runtime would wait for that.
    std::process::exit(Exit::Done as i32)
}

pub(super) async fn draft(args: Draft, allows_insecure: bool) -> anyhow::Result<Exit> {
    let Draft { named: Named { name, tenant }, allow_read_only, url, header, command } = args;
    let rules = Rules::new(name, tenant, None, None, vec![Passed::Roots]).context(BAD_FLAGS)?;
    let split = |header: &String| {
        let (name, value) = header.split_once(':').context("a header must be NAME: VALUE")?;
        Ok((
            name.trim().to_owned(),
            mcp::settings::expand(value, &|name| std::env::var(name).ok())?,
        ))
    };
    let address = match url {
        Some(url) => header
            .iter()
            .map(split)
            .collect::<anyhow::Result<Vec<_>>>()
            .and_then(|headers| Address::of_url(&url, headers, allows_insecure)),
        None => Address::of_command(command),
    };
    let text = mcp::draft::draft(rules, address.context(BAD_FLAGS)?, allow_read_only).await?;
    io::stdout().write_all(text.as_bytes())?;
    Publication::check(&text, Format::Yaml)
        .context("the draft must be edited before it can be published")?;
    Ok(Exit::Done)
}
