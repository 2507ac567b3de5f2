//! Which records are news, and how they are told.

use macp_policy::gate::open_review;
use macp_types::{
    Refusal, Timestamp,
    gate::{DecisionEvent, Status, Utc, Verdict, View},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    engine::Engine,
    log::{Head, Sealed, StreamId},
    text::Visible,
    transaction::{Error, unless_damaged},
    wording,
};

/// Larger parameters are left out, so that no request can make a receiver refuse its notice, and
/// hold up those behind it.
const MAX_PARAMETER_BYTES: usize = 4096;
const MAX_CHAT_CHARS: usize = 120;
const MAX_CHAT_PARAMETERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    #[serde(rename = "approval.needed")]
    ApprovalNeeded,
    /// One that needed approval was approved, rejected, cancelled or expired.
    #[serde(rename = "decision.closed")]
    DecisionClosed,
    #[serde(rename = "review.opened")]
    ReviewOpened,
    #[serde(rename = "review.overdue")]
    ReviewOverdue,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    #[default]
    Standard,
    Slack,
}

pub(super) struct Notice {
    /// The same for every attempt, on every node.
    pub(super) id: String,
    pub(super) kind: Kind,
    at: Timestamp,
    /// The decision as it stood then. It holds no redacted value.
    pub(super) view: View,
}

impl Notice {
    /// Damage is logged and passed over, since waiting would not mend it. A record of a newer release
    /// is an error, so that a node which can read it delivers its notice.
    pub(super) async fn of(
        engine: &Engine,
        stream: &StreamId,
        sealed: &Sealed,
    ) -> Result<Option<Self>, Refusal> {
        let Some(decision_id) = stream.decision_id() else { return Ok(None) };
        let opened = Head::open_alone(stream, sealed).map(Some).map_err(Error::from);
        let Some(record) = unless_damaged(opened)? else { return Ok(None) };
        let kind = match record.event {
            DecisionEvent::Decided(terms) if terms.record.decision == Verdict::ApprovalRequired => {
                Kind::ApprovalNeeded
            }
            DecisionEvent::Approved { complete: true, .. }
            | DecisionEvent::Rejected { .. }
            | DecisionEvent::Cancelled { .. }
            | DecisionEvent::Expired => Kind::DecisionClosed,
            DecisionEvent::ReviewOpened { .. } => Kind::ReviewOpened,
            DecisionEvent::ReviewOverdue => Kind::ReviewOverdue,
            _ => return Ok(None),
        };
        let view = unless_damaged(engine.decisions.view_at(decision_id, sealed.position).await)?;
        let view = view.filter(|view| {
            kind != Kind::DecisionClosed || view.record.decision == Verdict::ApprovalRequired
        });
        Ok(view.map(|view| Self {
            id: format!("msg_{:.32}", hex::encode(sealed.hash)),
            kind,
            at: record.at,
            view,
        }))
    }

    pub(super) fn body(&self, format: Format, console: &str) -> String {
        let link = format!("{console}/decisions/{}", self.view.record.decision_id);
        match format {
            Format::Standard => self.standard(&link),
            Format::Slack => {
                json!({ "text": self.chat(&link), "unfurl_links": false, "unfurl_media": false })
                    .to_string()
            }
        }
    }

    fn standard(&self, link: &str) -> String {
        let View { record, action, status, .. } = &self.view;
        let fits = json!(action.parameters).to_string().len() <= MAX_PARAMETER_BYTES;
        let review = open_review(&self.view.reviews);
        let data = json!({
            "decisionId": record.decision_id,
            "url": link,
            "status": status,
            "policyId": record.policy_id,
            "policyVersion": record.policy_version,
            "reasonCodes": record.reason_codes,
            "requester": self.view.requester,
            "requesterPerson": self.view.requester_person,
            "action": {
                "taskType": action.task_type,
                "tenantRef": action.tenant_ref,
                "toolRef": action.tool_ref,
                "resource": action.resource,
                "parameters": fits.then_some(&action.parameters),
            },
            "requiredApprovals": record.required_approvals,
            "expiresUtc": record.expires_utc,
            "sessionId": self.view.session.as_ref().map(|binding| &binding.session_id),
            "review": review.map(|review| json!({ "destination": review.destination, "dueUtc": review.due_utc })),
        });
        json!({ "type": self.kind, "timestamp": Utc(self.at), "data": data }).to_string()
    }

    fn chat(&self, link: &str) -> String {
        let View { record, action, status, .. } = &self.view;
        let title = match (self.kind, status) {
            (Kind::ApprovalNeeded, _) => "Approval needed",
            (Kind::ReviewOpened, _) => "Review needed",
            (Kind::ReviewOverdue, _) => "Review overdue",
            (_, Status::Approved) => "Approved",
            (_, Status::Rejected) => "Rejected",
            (_, Status::Expired) => "Expired",
            _ => "Cancelled",
        };
        let mut lines = vec![
            format!(
                "*{title}*: {} on {} in {}",
                code(&action.tool_ref),
                code(&action.resource),
                code(&action.tenant_ref)
            ),
            format!("Asked for by {}", code(&wording::requester(&self.view))),
        ];
        if self.kind == Kind::ApprovalNeeded {
            let parameters = wording::facts(&action.parameters);
            lines.extend(
                parameters
                    .iter()
                    .take(MAX_CHAT_PARAMETERS)
                    .map(|fact| code(&format!("{}: {}", fact.name, fact.value))),
            );
            lines.extend((parameters.len() > MAX_CHAT_PARAMETERS).then(|| "and more".to_owned()));
            let roles: Vec<_> =
                record.required_approvals.iter().map(|approval| approval.role.as_str()).collect();
            let left = wording::time_left(&self.view, self.at).unwrap_or_default();
            lines.push(format!("Needs {} within {left}", code(&roles.join(", "))));
        }
        lines.push(format!("<{}|Open in the console>", escaped(link)));
        lines.join("\n")
    }
}

/// Someone's text as a code span, where it can neither format, link nor mention.
fn code(text: &str) -> String {
    let mut shown: String = text.chars().take(MAX_CHAT_CHARS).collect();
    shown.extend((shown.len() < text.len()).then_some('…'));
    format!("`{}`", escaped(&Visible(&shown).to_string().replace('`', "<U+0060>")))
}

/// The three characters that Slack reads as markup everywhere.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
