//! `macp halt`.

use std::io;

use clap::{Subcommand, builder::NonEmptyStringValueParser};
use macp_types::gate::{Halt, HaltList, HaltRequest, Remark};

use super::{Exit, output, remote::Remote};
use crate::wording;

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Whoever is stopped reads it
    #[arg(long, value_name = "TEXT", required = true, value_parser = NonEmptyStringValueParser::new())]
    reason: Option<String>,
    /// Stop only the actions of this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Stop only whoever acts for this person
    #[arg(long)]
    person: Option<String>,
    /// Stop only this agent
    #[arg(long)]
    sender: Option<String>,
    /// Stop only this tool
    #[arg(long)]
    tool: Option<String>,
    /// Also cancel the open decisions that it stops
    #[arg(long)]
    cancel_open: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// List the halts that hold
    List,
    /// Let the actions of a halt run again
    Lift {
        id: String,
        /// It is kept in the log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

pub(super) async fn run(args: Args) -> anyhow::Result<Exit> {
    let (gate, as_json) = (args.remote.gate()?, args.remote.json);
    let halt = match args.command {
        Some(Command::List) => {
            let all = gate.halts().await?;
            if as_json {
                output::json(&all)?
            } else {
                list(&all)?
            }
            return Ok(Exit::Done);
        }
        Some(Command::Lift { id, reason }) => {
            gate.lift_halt(&id, &Remark { reason: reason.unwrap_or_default() }).await?
        }
        None => {
            let mut request = HaltRequest::new(args.reason.unwrap_or_default());
            let target = &mut request.target;
            (target.tenant_ref, target.tool_ref) = (args.tenant, args.tool);
            (target.person, target.sender) = (args.person, args.sender);
            request.cancel_open = args.cancel_open;
            gate.halt(&request).await?
        }
    };
    let (id, stopped) = (&halt.halt_id, wording::halted(&halt));
    match halt.lifted {
        _ if as_json => output::json(&halt)?,
        Some(_) => output::line(format!("{id} is lifted, and no longer stops {stopped}"))?,
        None => output::line(format!("{id} stops {stopped}, until `macp halt lift {id}`"))?,
    }
    Ok(Exit::Done)
}

fn list(all: &HaltList) -> io::Result<()> {
    let row = |halt: &Halt| {
        [
            halt.halt_id.clone(),
            wording::halted(halt),
            halt.reason.clone(),
            wording::moment(halt.placed.utc.0),
            wording::doer(&halt.placed),
        ]
    };
    let heading = ["HALT", "STOPS", "BECAUSE", "SINCE", "BY"];
    output::table(heading, all.halts.iter().map(row), "No halt holds for your tenants.")
}
