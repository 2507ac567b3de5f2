//! Which records are news, and their standard form.

use macp_policy::gate::{PolicySet, open_review};
use macp_types::{
    Refusal, Timestamp,
    gate::{DecisionEvent, Halt, Status, Utc, Verdict, View},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    engine::Engine,
    kernel::{Registry, gate::GateEvent},
    log::{Event, Head, Record, Sealed, StreamId},
    transaction::{Error, unless_damaged},
    wording,
};

/// Larger parameters are left out, so that no request can make a receiver refuse its notice.
const MAX_PARAMETER_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    #[serde(rename = "approval.needed")]
    ApprovalNeeded,
    /// One that needed approval was approved, rejected, cancelled or superseded, or has expired.
    #[serde(rename = "decision.closed")]
    DecisionClosed,
    #[serde(rename = "review.opened")]
    ReviewOpened,
    #[serde(rename = "review.overdue")]
    ReviewOverdue,
    #[serde(rename = "approval.reminder")]
    ApprovalReminder,
    #[serde(rename = "decision.redeemed")]
    DecisionRedeemed,
    #[serde(rename = "halt.changed")]
    HaltChanged,
}

impl Kind {
    /// What a webhook gets if it names no kinds. Its receiver may know no others.
    pub(super) const DEFAULT: [Self; 4] =
        [Self::ApprovalNeeded, Self::DecisionClosed, Self::ReviewOpened, Self::ReviewOverdue];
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
    pub(super) at: Timestamp,
    pub(super) about: About,
}

pub(super) enum About {
    /// As it stood then, with no redacted value, and the roles that the notice concerns.
    Decision(Box<View>, Vec<String>),
    Halt(Box<Halt>),
}

impl Notice {
    /// The notice of a record, if it is of a kind that is `wanted`.
    ///
    /// Damage is logged and passed over, since waiting would not mend it. A record of a newer release
    /// is an error, so that a node which can read it delivers its notice.
    pub(super) async fn of(
        engine: &Engine,
        stream: &StreamId,
        sealed: &Sealed,
        wanted: &[Kind],
    ) -> Result<Option<Self>, Refusal> {
        let notice = |kind, at, about| Self {
            id: format!("msg_{:.32}", hex::encode(sealed.hash)),
            kind,
            at,
            about,
        };
        if stream.as_str() == PolicySet::STREAM && wanted.contains(&Kind::HaltChanged) {
            let record = open::<GateEvent>(stream, sealed)?;
            let halt = record.and_then(|record| Some((record.at, record.event.halt()?)));
            return Ok(
                halt.map(|(at, halt)| notice(Kind::HaltChanged, at, About::Halt(Box::new(halt))))
            );
        }
        let Some(decision_id) = stream.decision_id() else { return Ok(None) };
        let Some(record) = open::<DecisionEvent>(stream, sealed)? else { return Ok(None) };
        let Some(kind) = kind_of(&record.event).filter(|kind| wanted.contains(kind)) else {
            return Ok(None);
        };
        let found = unless_damaged(engine.decisions.view_at(decision_id, sealed.position).await)?;
        let Some((view, reviewers)) = found.filter(|(view, _)| is_news(kind, &record.event, view))
        else {
            return Ok(None);
        };
        let mut roles = match kind {
            Kind::ReviewOpened | Kind::ReviewOverdue => reviewers,
            _ => view.record.required_approvals.iter().map(|seats| seats.role.clone()).collect(),
        };
        roles.extend(
            roles.clone().iter().filter_map(|role| view.deputies.get(role)).flatten().cloned(),
        );
        Ok(Some(notice(kind, record.at, About::Decision(Box::new(view), roles))))
    }

    pub(super) fn link(&self, console: &str) -> String {
        match &self.about {
            About::Decision(view, _) => format!("{console}/decisions/{}", view.record.decision_id),
            About::Halt(_) => format!("{console}/halts"),
        }
    }

    pub(super) fn body(&self, link: &str) -> Value {
        let mut data = match &self.about {
            About::Decision(view, _) => decision_data(view),
            About::Halt(halt) => json!(halt),
        };
        data.as_object_mut().map(|data| data.insert("url".to_owned(), link.into()));
        json!({ "type": self.kind, "timestamp": Utc(self.at), "data": data })
    }
}

fn open<E: Event>(stream: &StreamId, sealed: &Sealed) -> Result<Option<Record<E>>, Error> {
    unless_damaged(Head::open_alone(stream, sealed).map(Some).map_err(Error::from))
}

fn kind_of(event: &DecisionEvent) -> Option<Kind> {
    Some(match event {
        DecisionEvent::Decided(terms) if terms.record.decision == Verdict::ApprovalRequired => {
            Kind::ApprovalNeeded
        }
        DecisionEvent::Approved { complete: true, .. }
        | DecisionEvent::Rejected { .. }
        | DecisionEvent::Cancelled { .. }
        | DecisionEvent::Superseded
        | DecisionEvent::Expired => Kind::DecisionClosed,
        DecisionEvent::ReviewOpened { .. } => Kind::ReviewOpened,
        DecisionEvent::ReviewOverdue => Kind::ReviewOverdue,
        DecisionEvent::Reminded => Kind::ApprovalReminder,
        DecisionEvent::Redeemed { .. } => Kind::DecisionRedeemed,
        _ => return None,
    })
}

/// `view` is the decision just after `event`.
fn is_news(kind: Kind, event: &DecisionEvent, view: &View) -> bool {
    match kind {
        Kind::DecisionClosed if *event == DecisionEvent::Superseded => {
            view.status == Status::Pending
        }
        // What becomes of a superseded one is of no interest.
        Kind::DecisionClosed => {
            view.record.decision == Verdict::ApprovalRequired && !view.superseded
        }
        Kind::DecisionRedeemed => view.would_be.is_none(),
        _ => true,
    }
}

fn decision_data(view: &View) -> Value {
    let View { record, action, .. } = view;
    let fits = json!(action.parameters).to_string().len() <= MAX_PARAMETER_BYTES;
    let review = open_review(&view.reviews);
    json!({
        "decisionId": record.decision_id,
        "status": wording::status(view),
        "superseded": view.superseded,
        "policyId": record.policy_id,
        "policyVersion": record.policy_version,
        "reasonCodes": record.reason_codes,
        "requester": view.requester,
        "requesterPerson": view.requester_person,
        "action": {
            "taskType": action.task_type,
            "tenantRef": action.tenant_ref,
            "toolRef": action.tool_ref,
            "resource": action.resource,
            "parameters": fits.then_some(&action.parameters),
        },
        "requiredApprovals": record.required_approvals,
        "tallies": view.tallies,
        "expiresUtc": record.expires_utc,
        "sessionId": view.session.as_ref().map(|binding| &binding.session_id),
        "sessionEndsUtc": view.session_ends_utc,
        "review": review.map(|review| json!({ "destination": review.destination, "dueUtc": review.due_utc })),
    })
}
