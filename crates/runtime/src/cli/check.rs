//! Checking files that people write, with no server.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Subcommand;
use macp_policy::gate::{Format, Publication, line_of};
use macp_types::{
    Problem,
    gate::{CONTRACT_VERSION, Contract, DecisionRecord},
};

use super::{exit_code, read_input};
use crate::text::Visible;

#[derive(Subcommand)]
pub(super) enum ContractCommand {
    /// Check that a decision record, from any issuer, keeps to the contract
    Validate {
        /// The record, as JSON. `-` is stdin
        file: PathBuf,
    },
}

impl ContractCommand {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Validate { file } = self;
        let (text, out) = (read_input(&file)?, &mut io::stdout());
        let outcome = DecisionRecord::parse(&text);
        match &outcome {
            Ok(_) => writeln!(out, "{}: a valid {CONTRACT_VERSION} record", file.display())?,
            Err(problems) => point_at(out, &file, &text, "error", problems)?,
        }
        Ok(exit_code(outcome.is_ok()))
    }
}

pub(super) fn policies(files: &[PathBuf]) -> anyhow::Result<ExitCode> {
    let (out, mut all_pass) = (&mut io::stdout(), true);
    for file in files {
        match policy(out, file) {
            Ok(Some(publication)) => {
                let document = publication.policy.document();
                let (id, version, tests) = (
                    Visible(&document.policy_id),
                    Visible(&document.policy_version),
                    document.tests.len(),
                );
                writeln!(
                    out,
                    "{}: {id} {version} is valid; tests passed: {tests}",
                    file.display()
                )?;
            }
            Ok(None) => all_pass = false,
            Err(error) => {
                eprintln!("error: {error:#}");
                all_pass = false;
            }
        }
    }
    Ok(exit_code(all_pass))
}

/// Checks a policy's file, and writes its problems and warnings to `out`.
pub(super) fn policy(out: &mut impl Write, file: &Path) -> anyhow::Result<Option<Publication>> {
    let text = read_input(file)?;
    let outcome = Publication::check(&text, format_of(file));
    match &outcome {
        Ok(publication) => point_at(out, file, &text, "warning", &publication.warnings)?,
        Err(problems) => point_at(out, file, &text, "error", problems)?,
    }
    Ok(outcome.ok())
}

pub(super) fn format_of(file: &Path) -> Format {
    if file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
        Format::Json
    } else {
        Format::Yaml
    }
}

/// In the form that editors jump to, and in order of line.
pub(super) fn point_at(
    out: &mut impl Write,
    file: &Path,
    text: &str,
    severity: &str,
    problems: &[Problem],
) -> io::Result<()> {
    let mut located: Vec<_> =
        problems.iter().map(|it| (line_of(text, &it.path), it.to_string())).collect();
    located.sort_by_key(|(line, _)| *line);
    located.iter().try_for_each(|(line, problem)| {
        writeln!(out, "{}:{line}: {severity}: {}", file.display(), Visible(problem))
    })
}
