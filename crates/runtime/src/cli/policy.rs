//! `macp policy`.

use std::{io, path::PathBuf};

use clap::Subcommand;
use macp_modes::Modes;
use macp_types::gate::{PolicyList, PolicyView, PublishOptions};

use super::{Exit, check, mcp, output, read_input, remote::Remote, simulate};
use crate::wording::{self, Fact};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Check policies, alone and against each other, and run their tests, with no server
    Check {
        /// YAML, or JSON if its name ends in .json
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Print a first policy for an MCP tool server, with every tool pinned
    Draft(mcp::Draft),
    /// Find the past decisions that a policy would have answered differently
    Simulate {
        /// YAML, or JSON if its name ends in .json
        file: PathBuf,
        /// Exit with 1 if any differs or cannot be judged, or if there are none
        #[arg(long)]
        strict: bool,
    },
    /// Make a version the active one. Open decisions of the last can then no longer run
    Publish {
        /// YAML, or JSON if its name ends in .json
        file: PathBuf,
        /// Keep those open decisions usable that this version answers alike
        #[arg(long)]
        keep_open: bool,
        /// Publish nothing, and count the open decisions that would be kept and superseded
        #[arg(long)]
        dry_run: bool,
    },
    /// List the last version of each policy, or all versions of one
    List { id: Option<String> },
    /// Print a policy
    Show {
        id: String,
        /// [default: the last]
        version: Option<String>,
    },
    /// Leave a policy with no active version, so that the gate permits nothing in its scope
    Retire { id: String },
    /// Stop gating the Commitments of an authority scope that has lost its policy
    Release { scope: String },
}

pub(super) async fn run(Args { command, remote }: Args, modes: &Modes) -> anyhow::Result<Exit> {
    let one = |policy: &PolicyView, news: &str| {
        if remote.json {
            output::json(policy)
        } else {
            output::line(format!(
                "{} {} {news}{}",
                policy.policy_id,
                policy.policy_version,
                check::enforcement(policy.enforcement)
            ))
        }
    };
    let many = |all: &PolicyList| if remote.json { output::json(all) } else { list(all) };
    match command {
        Command::Check { files } => return check::policies(&files, modes, remote.json),
        Command::Draft(args) => return mcp::draft(args, remote.allow_insecure).await,
        Command::Simulate { file, strict } => {
            let Some(candidate) = check::policy(&mut io::stderr(), &file, &read_input(&file)?)?
            else {
                return Ok(Exit::Failed);
            };
            let report = simulate::run(&remote.gate()?, &candidate.policy).await?;
            if remote.json {
                output::json(&report)?
            } else {
                report.print()?
            }
            return Ok(Exit::of(!strict || report.is_all_the_same()));
        }
        Command::Publish { file, keep_open, dry_run } => {
            // Checking it here first gives each problem its line.
            let text = read_input(&file)?;
            let Some(checked) = check::policy(&mut io::stderr(), &file, &text)? else {
                return Ok(Exit::Failed);
            };
            let mut options = PublishOptions::default();
            (options.keep_open, options.dry_run) = (keep_open, dry_run);
            let mut policy =
                remote.gate()?.publish_with(&text, check::format_of(&file), options).await?;
            let news = match policy.active {
                _ if dry_run => "is not published, since this is a dry run",
                true => "is active",
                false => "is an old version, and stays inactive; give it a new `policyVersion`",
            };
            one(&policy, news)?;
            // Only the server knows the version before.
            policy.warnings.retain(|warning| !checked.warnings.contains(warning));
            check::point_at(&mut io::stderr(), &file, &text, "warning", &policy.warnings)?;
            if let Some(open) = policy.open_decisions.filter(|_| !remote.json) {
                let would = if dry_run { " that would be" } else { "" };
                output::line(format!(
                    "Open decisions{would} kept: {}. Superseded: {}.",
                    open.kept, open.superseded
                ))?;
            }
            return Ok(if policy.active || dry_run { Exit::Done } else { Exit::Refused });
        }
        Command::List { id: None } => many(&remote.gate()?.policies().await?)?,
        Command::List { id: Some(id) } => many(&remote.gate()?.policy_versions(&id).await?)?,
        Command::Show { id, version } => {
            let policy = remote.gate()?.policy(&id, version.as_deref()).await?;
            if remote.json { output::json(&policy)? } else { show(&policy)? }
        }
        Command::Retire { id } => one(&remote.gate()?.retire(&id).await?, "is retired")?,
        Command::Release { scope } => many(&remote.gate()?.release(&scope).await?)?,
    }
    Ok(Exit::Done)
}

fn state(policy: &PolicyView) -> String {
    format!(
        "{}{}",
        if policy.active { "active" } else { "inactive" },
        check::enforcement(policy.enforcement)
    )
}

fn list(all: &PolicyList) -> io::Result<()> {
    let row = |policy: &PolicyView| {
        let (tools, tenants) =
            (policy.scope.tool_refs.join(", "), policy.scope.tenant_refs.join(", "));
        [
            policy.policy_id.clone(),
            policy.policy_version.clone(),
            state(policy),
            tools,
            tenants,
            wording::moment(policy.published.utc.0),
            wording::doer(&policy.published),
        ]
    };
    let heading = ["POLICY", "VERSION", "STATE", "TOOLS", "TENANTS", "PUBLISHED", "BY"];
    output::table(
        heading,
        all.policies.iter().map(row),
        "No policy covers your tenants. Publish one with `macp policy publish FILE`.",
    )?;
    for scope in &all.orphaned_authority_scopes {
        eprintln!(
            "The authority scope {} has lost its policy, and lets nothing pass until `macp policy release`.",
            macp_types::Quoted(scope)
        );
    }
    Ok(())
}

fn show(policy: &PolicyView) -> io::Result<()> {
    let summary = [
        Fact::plain(
            "Policy",
            format!("{} {}, {}", policy.policy_id, policy.policy_version, state(policy)),
        ),
        Fact::plain(
            "Published",
            format!(
                "{} by {}",
                wording::moment(policy.published.utc.0),
                wording::doer(&policy.published)
            ),
        ),
        Fact::plain("Digest", &policy.digest),
    ];
    output::facts(&mut io::stdout(), 0, &summary)?;
    output::line("")?;
    wording::outline(policy.document.as_ref()).lines().try_for_each(output::line)
}
