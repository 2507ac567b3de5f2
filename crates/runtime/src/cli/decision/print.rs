//! Decisions as people read them in a terminal.

use std::io::{self, Write};

use macp_policy::gate::open_review;
use macp_types::gate::{Contract, PolicyDocument, View};

use crate::{
    cli::output,
    client::Gate,
    engine::{Clock, SystemClock},
    text::Visible,
    wording::{self, Fact},
};

pub(in crate::cli) async fn show(out: &mut impl Write, gate: &Gate, view: &View) -> io::Result<()> {
    let View { record, action, .. } = view;
    // The policy only adds remarks on what it withholds.
    let policy = gate.policy(&record.policy_id, Some(&record.policy_version)).await.ok();
    let policy = policy.and_then(|view| PolicyDocument::from_checked(&view.document?).ok());
    let now = SystemClock.now();
    let seats = view.seats.iter().map(|seat| match &seat.filled_by {
        Some(person) => format!("{} filled by {person}", seat.role),
        None => format!(
            "{}{} {}",
            seat.role,
            wording::deputies(view, &seat.role),
            wording::empty_seat(view)
        ),
    });
    let summary = [
        ("Decision", Some(record.decision_id.clone())),
        ("Status", Some(format!("{}. {}", wording::headline(view), wording::meaning(view)))),
        ("Action", Some(format!("{} on {}", action.tool_ref, action.resource))),
        ("Task", Some(format!("{} in {}", action.task_type, action.tenant_ref))),
        ("Asked by", Some(wording::requester(view))),
        ("Why", Some(wording::reasons(view).join("; "))),
        (
            "Policy",
            policy.as_ref().map(|summary| {
                format!("{}, version {}", summary.policy_id, summary.policy_version)
            }),
        ),
        ("Kept under", view.kept_under.as_ref().map(|version| format!("version {version}"))),
        ("Seats", Some(seats.collect::<Vec<_>>().join(", ")).filter(|seats| !seats.is_empty())),
        ("Time left", wording::time_left(view, now)),
        ("Review", wording::review_due(view, now)),
        ("Session", view.session.as_ref().map(|binding| binding.session_id.clone())),
        ("Overrides", view.overrides.as_ref().map(|made| made.decision_id.clone())),
        ("Overridden by", view.overridden_by.clone()),
        ("Digest", Some(view.action_digest.clone())),
    ];
    let summary: Vec<_> = summary
        .into_iter()
        .filter_map(|(name, value)| Some(Fact::plain(name, Visible(&value?).to_string())))
        .collect();
    output::facts(out, 0, &summary)?;
    for (title, facts) in [
        ("Parameters", wording::parameters(view, policy.as_ref())),
        ("Tallies", wording::tallies(view)),
        (
            "The requester's own claim, which nothing has checked",
            Vec::from_iter(
                view.justification.as_ref().map(|text| Fact::plain("justification", text)),
            ),
        ),
        ("The Commitment that it lets through, as an agent wrote it", wording::commitment(view)),
    ] {
        if !facts.is_empty() {
            writeln!(out, "\n{title}")?;
            output::facts(out, 2, &facts)?;
        }
    }
    writeln!(out, "\nHistory")?;
    wording::history(view).iter().try_for_each(|step| {
        let colon = if step.words.is_empty() { "" } else { ": " };
        let lead = format!("  {}  {}{colon}", wording::moment(step.at), Visible(&step.what));
        output::prose(out, &lead, &step.words)
    })
}

pub(super) fn list(views: &[View], awaiting_me: bool) -> io::Result<()> {
    let row = |view: &View| {
        let left = wording::time_left(view, SystemClock.now()).unwrap_or_default();
        [
            view.record.decision_id.clone(),
            match &view.would_be {
                Some(would_be) => {
                    format!("{}; would be {}", wording::headline(view), would_be.decision)
                }
                None => wording::headline(view).to_owned(),
            },
            action(view),
            wording::requester(view),
            left,
        ]
    };
    let if_empty =
        if awaiting_me { "Nothing awaits you." } else { "No decision that you may read matches." };
    output::table(
        ["DECISION", "STATUS", "ACTION", "ASKED BY", "TIME LEFT"],
        views.iter().map(row),
        if_empty,
    )
}

pub(super) fn reviews(views: &[View]) -> io::Result<()> {
    let row = |view: &View| {
        let why = open_review(&view.reviews)
            .map(|review| review.opened.reason.clone())
            .unwrap_or_default();
        [
            view.record.decision_id.clone(),
            wording::review_due(view, SystemClock.now()).unwrap_or_default(),
            action(view),
            why,
        ]
    };
    output::table(
        ["DECISION", "REVIEW", "ACTION", "OPENED BECAUSE"],
        views.iter().map(row),
        "No review is open.",
    )
}

fn action(view: &View) -> String {
    format!("{} on {}", view.action.tool_ref, view.action.resource)
}
