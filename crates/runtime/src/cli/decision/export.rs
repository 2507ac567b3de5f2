//! `macp decision export`.

use std::{
    io::{self, Write},
    ops::Range,
    path::PathBuf,
};

use anyhow::{Context, bail};
use futures_util::TryStreamExt;
use macp_types::Timestamp;

use crate::{
    cli::{exit::Usage, output, progress_counter},
    client::Gate,
    files,
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(required_unless_present_any = ["from", "to"], conflicts_with_all = ["from", "to"])]
    id: Option<String>,
    /// Export every decision that you may read and that was made at this date or RFC 3339 time, or later
    #[arg(long, value_name = "TIME", requires = "to")]
    from: Option<Timestamp>,
    /// The period ends just before this date or time
    #[arg(long, alias = "until", value_name = "TIME", requires = "from")]
    to: Option<Timestamp>,
    /// Add proofs that the audit tree holds it
    #[arg(long)]
    proofs: bool,
    /// Write it here, and not to stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(super) async fn run(
    gate: &Gate,
    Args { id, from, to, proofs, output }: Args,
) -> anyhow::Result<()> {
    let file = output.as_deref();
    let times = match (id, from.zip(to)) {
        (Some(id), _) if proofs => {
            return output::evidence(&gate.proven_evidence(&id).await?, file);
        }
        (Some(id), _) => return output::evidence(&gate.evidence(&id).await?, file),
        (None, Some((from, to))) if from < to => from..to,
        (None, _) => bail!(Usage("--from must be before --to")),
    };
    let Some(file) = file else { return copy_period(gate, times, proofs, &mut io::stdout()).await };
    // The file appears only once it is whole.
    let cannot_write = || format!("cannot write {}", file.display());
    let mut draft =
        tempfile::NamedTempFile::new_in(files::folder_of(file)).with_context(cannot_write)?;
    copy_period(gate, times, proofs, &mut draft).await?;
    draft.persist(file).with_context(cannot_write)?;
    output::wrote_evidence(file);
    Ok(())
}

async fn copy_period(
    gate: &Gate,
    times: Range<Timestamp>,
    proofs: bool,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let mut pieces = gate.period_evidence(times, proofs).await?;
    let (mut unwritten, counter) = (Vec::new(), progress_counter("Decisions"));
    while let Some(piece) = pieces.try_next().await.context("the export was cut short")? {
        // A piece can end inside a character, and a line cannot.
        let whole = piece.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let (lines, rest) = piece.split_at(whole);
        if !lines.is_empty() {
            unwritten.extend_from_slice(lines);
            let lines = String::from_utf8(std::mem::take(&mut unwritten))?;
            out.write_all(output::harmless(&lines).as_bytes())?;
            counter.inc(lines.lines().count() as u64);
        }
        unwritten.extend_from_slice(rest);
    }
    Ok(out.write_all(&unwritten)?)
}
