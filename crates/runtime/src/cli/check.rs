//! Checking files that people write, with no server.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use clap::Subcommand;
use macp_modes::Modes;
use macp_policy::gate::{Format, PolicySet, Publication, Published, line_of};
use macp_types::{
    Problem, Problems, Timestamp,
    gate::{CONTRACT_VERSION, Contract, DecisionRecord, Enforcement},
    json,
};
use serde_json::{Value, json};

use super::{Exit, read_input};
use crate::{policy_files, text::Visible, wording};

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

/// What `policy check` found in one file.
struct Report {
    /// What the file holds, or else its problems.
    outcome: Result<String, Problems>,
    warnings: Problems,
}

pub(super) fn policies(files: &[PathBuf], modes: &Modes, as_json: bool) -> anyhow::Result<Exit> {
    let (out, mut all_pass) = (&mut io::stdout(), true);
    let (mut earlier, mut reports) = (PolicySet::default(), Vec::new());
    for file in files {
        let text = match read_input(file) {
            Err(error) if !as_json => {
                eprintln!("error: {error:#}");
                all_pass = false;
                continue;
            }
            text => text?,
        };
        let Report { outcome, warnings } = match json::parse_file(&text) {
            Ok(document) if Publication::is_governance(&document) => governance(&text, modes),
            _ => gate_policy(&text, format_of(file), &mut earlier),
        };
        all_pass &= outcome.is_ok();
        let errors = outcome.as_ref().err().cloned().unwrap_or_default();
        if as_json {
            let located = |problems: &[Problem]| -> Value {
                let each = |problem| json!({ "line": line(&text, problem), "path": problem.path, "message": problem.message });
                problems.iter().map(each).collect()
            };
            let (file, errors, warnings) =
                (file.display().to_string(), located(&errors), located(&warnings));
            reports.push(json!({ "file": file, "valid": outcome.is_ok(), "errors": errors, "warnings": warnings }));
            continue;
        }
        point_at(out, file, &text, "warning", &warnings)?;
        point_at(out, file, &text, "error", &errors)?;
        outcome
            .map_or(Ok(()), |summary| writeln!(out, "{}: {}", file.display(), Visible(&summary)))?;
    }
    if as_json {
        super::output::json(&reports)?;
    }
    Ok(Exit::of(all_pass))
}

/// Checks it as if the `earlier` ones had been published, and adds it to them.
fn gate_policy(text: &str, format: Format, earlier: &mut PolicySet) -> Report {
    let publication = match Publication::check(text, format) {
        Ok(publication) => publication,
        Err(problems) => return Report { outcome: Err(problems), warnings: Problems::default() },
    };
    let (published, document) = (Published::from(&publication), publication.policy.document());
    let outcome = earlier.check_publication(&published).map_err(|refusal| {
        let fault =
            format!("could not be published after the files before it: {}", refusal.message);
        Problem::new(refusal.path(), fault).into()
    });
    let outcome = outcome.map(|_| {
        earlier.add(&published, None, Timestamp(0), 0);
        let (id, version, tests) =
            (&document.policy_id, &document.policy_version, document.tests.len());
        format!(
            "{id} {version} is valid; tests passed: {tests}{}",
            enforcement(document.enforcement)
        )
    });
    Report { outcome, warnings: publication.warnings }
}

fn governance(text: &str, modes: &Modes) -> Report {
    let outcome = match policy_files::parse(text, modes) {
        Ok(policy) => Ok(format!(
            "{} is a valid governance policy, for sessions, and not one of the gate's",
            policy.policy_id
        )),
        Err(error) => {
            Err(Problem::new("", format!("is a governance policy that is not valid: {error:#}"))
                .into())
        }
    };
    Report { outcome, warnings: Problems::default() }
}

/// What follows any mention of a policy.
pub(super) fn enforcement(enforcement: Enforcement) -> String {
    if enforcement.enforces() { String::new() } else { format!("; it {}", wording::OBSERVES) }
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
