//! What commands print. All of it may hold an agent's text, so none of it can steer a terminal.

use std::{
    fmt::Write as _,
    io::{self, BufRead, IsTerminal, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use comfy_table::{Table, presets};
use macp_types::json;
use serde::Serialize;

use crate::{
    text::{Prose, Visible, is_hidden},
    wording::Fact,
};

/// A longer cell of a table is cut.
const MAX_CELL_CHARS: usize = 60;

pub(super) fn line(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", Visible(text.as_ref()))
}

/// A table, or else `if_empty` on stderr. The first column, which names the row, is never cut.
pub(super) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    if_empty: &str,
) -> io::Result<()> {
    let cell = |(column, mut text): (usize, String)| {
        if let Some((end, _)) = text.char_indices().nth(MAX_CELL_CHARS).filter(|_| column > 0) {
            text.replace_range(end.., "…");
        }
        Visible(&text).to_string()
    };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(heading);
    table.add_rows(
        rows.into_iter().map(|row| row.into_iter().enumerate().map(cell).collect::<Vec<_>>()),
    );
    if table.is_empty() {
        eprintln!("{if_empty}");
        return Ok(());
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

/// Names and values, lined up and whole.
pub(super) fn facts(out: &mut impl Write, indent: usize, facts: &[Fact]) -> io::Result<()> {
    let width =
        facts.iter().map(|fact| fact.name.chars().count()).max().unwrap_or(0).min(MAX_CELL_CHARS);
    facts.iter().try_for_each(|Fact { name, value, remark }| {
        let remark = if remark.is_empty() { String::new() } else { format!("({remark})") };
        let lead = format!("{:indent$}{:width$}  ", "", Visible(name).to_string());
        let parts: Vec<_> = [value, &remark]
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(String::as_str)
            .collect();
        prose(out, &lead, &parts.join(" "))
    })
}

/// Someone's text after `lead`. Each of several lines is marked, so that none can pass for one of ours.
pub(super) fn prose(out: &mut impl Write, lead: &str, text: &str) -> io::Result<()> {
    let text = Prose(text).to_string();
    if !text.contains('\n') {
        return writeln!(out, "{}", format!("{lead}{text}").trim_end_matches(' '));
    }
    let margin = " ".repeat(lead.chars().count().min(MAX_CELL_CHARS));
    let mut leads = [lead].into_iter().chain(std::iter::repeat(margin.as_str()));
    text.lines().try_for_each(|line| writeln!(out, "{}│ {line}", leads.next().unwrap_or_default()))
}

pub(super) fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", harmless(&format!("{:#}", json::of(value))))
}

pub(super) fn json_line(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", harmless(&json::of(value).to_string()))
}

/// The same JSON, with hidden characters as escapes. They can only stand inside its strings.
pub(super) fn harmless(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_hidden(character) {
            character
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|unit| _ = write!(text, "\\u{unit:04x}"));
        } else {
            text.push(character);
        }
    }
    text
}

pub(super) fn evidence(bundle: &impl Serialize, file: Option<&Path>) -> anyhow::Result<()> {
    let Some(file) = file else { return Ok(json(bundle)?) };
    let text = harmless(&format!("{:#}\n", json::of(bundle)));
    std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?;
    wrote_evidence(file);
    Ok(())
}

pub(super) fn wrote_evidence(file: &Path) {
    eprintln!("Wrote {0}. Check it with: macp verify {0} --keys JWKS", file.display());
}

/// Asks at the terminal. Without one, it fails with `otherwise`.
pub(super) fn confirm(question: &str, otherwise: &'static str) -> anyhow::Result<()> {
    ensure!(io::stdin().is_terminal(), super::exit::Usage(otherwise));
    eprint!("{question} [y/N] ");
    let answer = io::stdin().lock().lines().next().transpose()?.unwrap_or_default();
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
