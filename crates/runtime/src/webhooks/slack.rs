//! A notice as a Slack message.
//!
//! Slack makes links of bare URLs everywhere but in `plain_text`, also inside code spans. So only our
//! own words stand in `text`, and everyone else's in the fields.

use macp_types::gate::{Halt, Status, View};
use serde_json::{Value, json};

use super::notice::{About, Kind, Notice};
use crate::{text::Visible, wording};

/// Escaping can make a text five times as long, and a field has room for 2,000 characters.
const MAX_CHARS: usize = 160;
/// A section has room for ten fields.
const MAX_PARAMETERS: usize = 8;

pub(super) fn message(notice: &Notice, link: &str) -> Value {
    let (title, sections) = match &notice.about {
        About::Decision(view, _) => (title(notice.kind, view.status), about_decision(notice, view)),
        About::Halt(halt) => about_halt(halt),
    };
    let text = format!("*{title}*: <{}|open in the console>", escaped(link));
    let heading =
        json!({ "type": "section", "text": { "type": "mrkdwn", "text": text, "verbatim": true } });
    let sections = sections.iter().filter(|lines| !lines.is_empty()).map(|lines| {
        json!({ "type": "section", "fields": lines.iter().map(|line| field(line)).collect::<Value>() })
    });
    let blocks: Value = [heading].into_iter().chain(sections).collect();
    json!({ "text": text, "blocks": blocks, "unfurl_links": false, "unfurl_media": false })
}

fn title(kind: Kind, status: Status) -> &'static str {
    match (kind, status) {
        (Kind::ApprovalNeeded, _) => "Approval needed",
        (Kind::ApprovalReminder, _) => "Approval still needed",
        (Kind::ReviewOpened, _) => "Review needed",
        (Kind::ReviewOverdue, _) => "Review overdue",
        (_, Status::Pending) => "Superseded",
        (_, Status::Approved) => "Approved",
        (_, Status::Rejected) => "Rejected",
        (_, Status::Expired) => "Expired",
        (_, Status::Redeemed) => "Redeemed",
        _ => "Cancelled",
    }
}

fn about_decision(notice: &Notice, view: &View) -> Vec<Vec<String>> {
    let View { record, action, .. } = view;
    let mut facts = vec![
        format!("Tool: {}", action.tool_ref),
        format!("Resource: {}", action.resource),
        format!("Tenant: {}", action.tenant_ref),
        format!("Asked for by {}", wording::requester(view)),
    ];
    if !matches!(notice.kind, Kind::ApprovalNeeded | Kind::ApprovalReminder) {
        return vec![facts];
    }
    let roles: Vec<_> = record.required_approvals.iter().map(|seats| seats.role.as_str()).collect();
    let left = wording::time_left(view, notice.at).unwrap_or_default();
    facts.push(format!("Needs {} within {}", roles.join(", "), left.trim_start_matches("under ")));

    let all = wording::facts(&action.parameters);
    // The mark keeps a parameter that is named `Tool` from passing for a line of ours.
    let shown =
        all.iter().take(MAX_PARAMETERS).map(|fact| format!("• {}: {}", fact.name, fact.value));
    let parameters = shown.chain((all.len() > MAX_PARAMETERS).then(|| "and more".to_owned()));
    vec![facts, parameters.collect()]
}

fn about_halt(halt: &Halt) -> (&'static str, Vec<Vec<String>>) {
    let (title, deed, reason) = match &halt.lifted {
        Some(deed) => ("Halt lifted", deed, &deed.reason),
        None => ("Halted", &halt.placed, &halt.reason),
    };
    let mut facts =
        vec![format!("Covers {}", wording::halted(halt)), format!("By {}", wording::doer(deed))];
    facts.extend((!reason.is_empty()).then(|| format!("Reason: {reason}")));
    (title, vec![facts])
}

fn field(line: &str) -> Value {
    let mut shown = Visible(line).to_string();
    if let Some((end, _)) = shown.char_indices().nth(MAX_CHARS) {
        shown.replace_range(end.., "…");
    }
    json!({ "type": "plain_text", "text": escaped(&shown), "emoji": false })
}

/// The three characters that Slack reads as markup everywhere.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
