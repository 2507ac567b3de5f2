//! Checking a period's evidence, one line at a time.

use std::{
    io::{self, BufRead, Read, Write},
    path::Path,
};

use macp_policy::gate::Verifier;
use macp_types::{
    Problem, Problems, Quoted,
    gate::{
        PolicyScope,
        evidence::Chain,
        period::{self, Contents, FORMAT, Item, Period, REMEMBERED_POLICY_BYTES, Statement},
    },
    json,
    signing::TrustedKeys,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{cli::progress_counter, kernel::proofs, text::Visible};

/// A line holds one decision, which is far smaller than this unless payloads of many megabytes are allowed.
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;

const ANY_FORMAT: &str = "macp-period/";

/// Whether a file with this first line is a period's evidence. It need not be whole.
pub(super) fn begins_with(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    match json::parse_file::<Value>(&line) {
        Ok(first) => match first.get("format").and_then(Value::as_str) {
            Some(format) => format.starts_with(ANY_FORMAT),
            // The file has lost its first line.
            None => first.get("about").or(first.get("period")).is_some(),
        },
        Err(_) => line.contains(ANY_FORMAT),
    }
}

pub(super) fn verify(
    out: &mut impl Write,
    file: &Path,
    input: impl BufRead,
    keys: &TrustedKeys,
) -> io::Result<bool> {
    let mut lines = Lines { input, number: 0 };
    let (Statement { period, count, .. }, Found { proven, unreadable, first_unreadable }) =
        match read(&mut lines, keys) {
            Ok(found) => found,
            Err(Stop::Io(error)) => return Err(error),
            Err(Stop::Fault(fault)) => {
                writeln!(
                    out,
                    "{}:{}: not verified: {}",
                    file.display(),
                    lines.number,
                    Visible(&fault)
                )?;
                return Ok(false);
            }
        };
    if let Some(id) = first_unreadable {
        let fault = format!(
            "the server could not read {unreadable} of the {count} decisions, among them {}",
            Quoted(&id)
        );
        writeln!(out, "Not verified: {}. The others are sound", Visible(&fault))?;
        return Ok(false);
    }
    let Period { issuer, issued_utc, from, to, tenants, reader, reads_all, .. } = period;
    let tenants = match &*tenants {
        [] => "no tenant".to_owned(),
        all if PolicyScope::matches(all, PolicyScope::ANY) => "every tenant".to_owned(),
        some => some.join(", "),
    };
    let part = if reads_all { String::new() } else { format!(" that {reader} has a part in") };
    let decisions = if count == 1 { "decision" } else { "decisions" };
    let lines = [
        Some(format!(
            "Verified: the {count} {decisions} from {from} to {to}, as {issuer} signed them at {issued_utc}"
        )),
        Some(format!("  it says that they are all the decisions of {tenants}{part}")),
        (issued_utc < to).then(|| "  the period had not ended by then".to_owned()),
        (proven > 0).then(|| format!("  {proven} of them are proven to be in the audit tree")),
    ];
    lines.iter().flatten().try_for_each(|line| writeln!(out, "{}", Visible(line))).map(|()| true)
}

enum Stop {
    Io(io::Error),
    Fault(String),
}

impl From<Problems> for Stop {
    fn from(problems: Problems) -> Self {
        Self::Fault(format!("the export is {}: {problems}", super::flaw(&problems)))
    }
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Problems::from(problem).into()
    }
}

#[derive(Default)]
struct Found {
    proven: u64,
    unreadable: u64,
    first_unreadable: Option<String>,
}

fn read(lines: &mut Lines<impl BufRead>, keys: &TrustedKeys) -> Result<(Statement, Found), Stop> {
    let cut =
        || Stop::Fault("the export is cut short: it does not end in its signed statement".into());
    let first = lines.next()?.ok_or_else(cut)?;
    let period: Period = match first.get("format") {
        Some(format) if format == FORMAT => typed(first)?,
        Some(_) => {
            return Err(Stop::Fault(
                "the export is foreign: this release does not know its format".into(),
            ));
        }
        None => {
            return Err(Stop::Fault(
                "the export is cut short: it does not begin with its period".into(),
            ));
        }
    };
    let (mut contents, mut found) = (Contents::default(), Found::default());
    let (mut verifier, mut policy_bytes) = (Verifier::default(), 0);
    let counter = progress_counter("Decisions read");
    let statement: Statement = loop {
        let line = lines.next()?.ok_or_else(cut)?;
        if line.get("signature").is_some() {
            break typed(line)?;
        }
        let item: Item = typed(line)?;
        contents.check(&item)?;
        if item.forget_policies {
            (verifier, policy_bytes) = (Verifier::default(), 0);
        }
        if policy_bytes > REMEMBERED_POLICY_BYTES {
            return Err(Problem::new(
                "/forgetPolicies",
                "is missing, so a line may have been taken out",
            )
            .into());
        }
        policy_bytes += period::policy_bytes(&item.policies);
        verifier.add_policies(&item.policies)?;
        check_item(&item, &period, &mut verifier, keys, &mut found)?;
        counter.inc(1);
    };
    contents.close(&period, &statement, keys)?;
    match lines.next()? {
        Some(_) => Err(Problem::new("", "goes on after its signed statement").into()),
        None => Ok((statement, found)),
    }
}

fn check_item(
    item: &Item,
    period: &Period,
    verifier: &mut Verifier,
    keys: &TrustedKeys,
    found: &mut Found,
) -> Result<(), Problem> {
    // The line that brought a policy is the first to use it, so this is how its loss shows.
    let mut named = item.decisions.iter().flat_map(Chain::policy_digests);
    if named.any(|digest| !verifier.has_policy(digest)) {
        return Err(Problem::new(
            "/decisions",
            "name a policy that no line has brought: it was changed, or a decision was taken out",
        ));
    }
    let Some(view) = verifier.decisions(&item.decisions)?.pop() else {
        found.unreadable += 1;
        found.first_unreadable.get_or_insert_with(|| item.about.clone());
        return Ok(());
    };
    let belongs = view.record.decision_id == item.about
        && (period.from..period.to).contains(&view.record.issued_utc)
        && PolicyScope::matches(&period.tenants, &view.action.tenant_ref);
    if !belongs {
        return Err(Problem::new(
            "/about",
            "is not a decision of the period and the tenants in the first line",
        ));
    }
    if let Some(proofs) = &item.proofs {
        proofs::check(proofs, None, &item.decisions, keys)?;
        found.proven += 1;
    }
    Ok(())
}

fn typed<T: DeserializeOwned>(line: Value) -> Result<T, Problem> {
    serde_json::from_value(line)
        .map_err(|error| Problem::new("", format!("has a line of the wrong form: {error}")))
}

struct Lines<R> {
    input: R,
    /// That of the line that was read last.
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// The next one that is not blank.
    fn next(&mut self) -> Result<Option<Value>, Stop> {
        loop {
            let mut line = Vec::new();
            let length = (&mut self.input)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .map_err(Stop::Io)?;
            if length == 0 {
                return Ok(None);
            }
            self.number += 1;
            if length as u64 == MAX_LINE_BYTES {
                return Err(Problem::new("", "has a line of 64 MiB or more").into());
            }
            if line.trim_ascii().is_empty() {
                continue;
            }
            let text = str::from_utf8(&line).map_err(|_| Problem::new("", "is not UTF-8"));
            return match text.and_then(|text| json::parse_exact(text, json::MAX_DEPTH)) {
                Err(_) if !line.ends_with(b"\n") => {
                    Err(Stop::Fault("the export is cut short, inside this line".into()))
                }
                parsed => Ok(Some(portable(parsed?)?)),
            };
        }
    }
}

/// Hashes are of numbers as doubles, so a larger whole number could be changed unseen.
fn portable(line: Value) -> Result<Value, Problems> {
    let mut problems = Problems::default();
    json::check_portable(&line, &macp_types::Pointer::default(), &mut problems);
    problems.or(line)
}
