//! Decisions as rows for a spreadsheet. Parameters are left out, since some must be forgotten later.

use macp_types::gate::{Deed, View};

use crate::text::Visible;

type Column = (&'static str, fn(&View) -> String);

const COLUMNS: [Column; 23] = [
    ("decisionId", |view| view.record.decision_id.clone()),
    ("issuedUtc", |view| view.record.issued_utc.to_string()),
    ("status", |view| super::status(view).to_owned()),
    ("decision", |view| view.record.decision.to_string()),
    ("reasonCodes", |view| view.record.reason_codes.join(" ")),
    ("wouldBe", |view| view.would_be.iter().map(|answer| answer.decision.as_str()).collect()),
    ("tenant", |view| view.action.tenant_ref.clone()),
    ("taskType", |view| view.action.task_type.clone()),
    ("tool", |view| view.action.tool_ref.clone()),
    ("resource", |view| view.action.resource.clone()),
    ("requester", |view| view.requester.to_string()),
    ("person", |view| view.requester_person.to_string()),
    ("policyId", |view| view.record.policy_id.clone()),
    ("policyVersion", |view| view.record.policy_version.clone()),
    ("approvedBy", |view| persons(&view.approvals)),
    ("rejectedBy", |view| persons(view.rejection.as_slice())),
    ("overriddenBy", |view| view.overrides.iter().map(|made| &*made.by.person).collect()),
    ("overrideOf", |view| view.overrides.iter().map(|made| &*made.decision_id).collect()),
    ("overriddenIn", |view| view.overridden_by.clone().unwrap_or_default()),
    ("redeemedUtc", |view| view.redemption.iter().map(|deed| deed.utc.to_string()).collect()),
    ("outcome", |view| view.outcome.iter().map(|reported| reported.outcome.as_str()).collect()),
    ("sessionId", |view| view.session.iter().map(|binding| &*binding.session_id).collect()),
    ("actionDigest", |view| view.action_digest.clone()),
];

pub(crate) fn heading() -> String {
    lines([COLUMNS.map(|(name, _)| name.to_owned())])
}

pub(crate) fn rows(views: &[View]) -> String {
    lines(views.iter().map(|view| COLUMNS.map(|(_, value)| as_text(&value(view)))))
}

fn lines(rows: impl IntoIterator<Item = [String; COLUMNS.len()]>) -> String {
    let mut writer =
        csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    for row in rows {
        // Writing to memory cannot fail.
        let _ = writer.write_record(row);
    }
    String::from_utf8(writer.into_inner().unwrap_or_default()).unwrap_or_default()
}

fn persons(deeds: &[Deed]) -> String {
    let persons = deeds.iter().filter_map(|deed| Some(&*deed.by.as_ref()?.person));
    persons.collect::<Vec<_>>().join(", ")
}

/// Puts an apostrophe before whatever a spreadsheet would take for a formula. In many countries one
/// starts a new cell at each semicolon, so a cell can also begin there.
fn as_text(value: &str) -> String {
    const FORMULA_STARTS: [char; 8] =
        ['=', '+', '-', '@', '\u{ff1d}', '\u{ff0b}', '\u{ff0d}', '\u{ff20}'];
    let visible = Visible(value).to_string();
    let guarded = visible.split(';').map(|cell| {
        let is_formula = cell.trim_start_matches([' ', '"']).starts_with(FORMULA_STARTS);
        if is_formula { format!("'{cell}") } else { cell.to_owned() }
    });
    guarded.collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_cell_can_become_a_formula() {
        for (value, cell) in [
            ("order:7-a", "order:7-a"),
            ("=1+1", "'=1+1"),
            ("  @SUM(A1)", "'  @SUM(A1)"),
            ("\t-2\r\n+3", "<U+0009>-2<U+000D><U+000A>+3"),
            ("a;=1;\"+2", "a;'=1;'\"+2"),
            ("\u{ff1d}1", "'\u{ff1d}1"),
        ] {
            assert_eq!(super::as_text(value), cell);
        }
    }
}
