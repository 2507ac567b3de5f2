//! Checking files that people write, with no server.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use clap::Subcommand;
use macp_policy::gate::{Format, Publication, line_of};
use macp_types::{
    Problem,
    gate::{CONTRACT_VERSION, Contract, DecisionRecord},
};
use serde_json::{Value, json};

use super::{Exit, read_input};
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
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        let Self::Validate { file } = self;
        let (text, out) = (read_input(&file)?, &mut io::stdout());
        let outcome = DecisionRecord::parse(&text);
        match &outcome {
            Ok(_) => writeln!(out, "{}: a valid {CONTRACT_VERSION} record", file.display())?,
            Err(problems) => point_at(out, &file, &text, "error", problems)?,
        }
        Ok(Exit::of(outcome.is_ok()))
    }
}

pub(super) fn policies(files: &[PathBuf], as_json: bool) -> anyhow::Result<Exit> {
    if as_json {
        return policies_as_json(files);
    }
    let (out, mut all_pass) = (&mut io::stdout(), true);
    for file in files {
        match read_input(file).and_then(|text| policy(out, file, &text)) {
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
    Ok(Exit::of(all_pass))
}

/// Checks a policy's file, and writes its problems and warnings to `out`.
pub(super) fn policy(
    out: &mut impl Write,
    file: &Path,
    text: &str,
) -> anyhow::Result<Option<Publication>> {
    let outcome = Publication::check(text, format_of(file));
    match &outcome {
        Ok(publication) => point_at(out, file, text, "warning", &publication.warnings)?,
        Err(problems) => point_at(out, file, text, "error", problems)?,
    }
    Ok(outcome.ok())
}

fn policies_as_json(files: &[PathBuf]) -> anyhow::Result<Exit> {
    let (mut reports, mut all_pass) = (Vec::new(), true);
    for file in files {
        let text = read_input(file)?;
        let outcome = Publication::check(&text, format_of(file));
        let located = |problems: &[Problem]| -> Value {
            problems
                .iter()
                .map(
                    |problem| json!({ "line": line(&text, problem), "path": problem.path, "message": problem.message }),
                )
                .collect()
        };
        all_pass &= outcome.is_ok();
        reports.push(json!({
            "file": file.display().to_string(),
            "valid": outcome.is_ok(),
            "errors": located(outcome.as_ref().err().map_or(&[], |problems| problems)),
            "warnings": located(outcome.as_ref().map_or(&[], |publication| &publication.warnings)),
        }));
    }
    super::output::json(&reports)?;
    Ok(Exit::of(all_pass))
}

pub(super) fn format_of(file: &Path) -> Format {
    if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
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
        problems.iter().map(|problem| (line(text, problem), problem.to_string())).collect();
    located.sort_by_key(|(line, _)| *line);
    located.iter().try_for_each(|(line, problem)| {
        writeln!(out, "{}:{line}: {severity}: {}", file.display(), Visible(problem))
    })
}

/// A file that cannot be parsed has no paths, but its parser names a line.
fn line(text: &str, problem: &Problem) -> usize {
    let named = problem
        .message
        .rsplit_once("at line ")
        .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    named
        .filter(|_| problem.path.as_str().is_empty())
        .unwrap_or_else(|| line_of(text, &problem.path))
}
