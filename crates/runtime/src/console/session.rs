//! One session as a picture: a lane for each participant, and time running down.

use askama::Template;
use macp_modes::{Modes, Score};
use macp_types::{
    Refusal, Timestamp,
    gate::Verdict,
    wire::{SessionMetadata, SessionState},
};

use super::{
    page::{self, Frame},
    rows::{self, Row},
    visit::{Answer, Visitor},
};
use crate::{
    kernel::{Session, SessionEvent},
    log::Record,
    query::DecisionQuery,
    wording::{self, Fact},
};

const RECORDS_PER_PAGE: u64 = 100;
/// Further participants share the last lane.
const MAX_LANES: usize = 12;
/// With more, messages do not fit in their lanes, and stand beside them.
const ROOMY_LANES: usize = 4;
const MAX_SCORES: usize = 20;

#[derive(Template)]
#[template(path = "session.html")]
struct Page {
    frame: Frame,
    session: SessionMetadata,
    intent: String,
    scores: Vec<Score>,
    unshown_scores: usize,
    obstacle: Option<Refusal>,
    decisions: Vec<Row>,
    lanes: Vec<String>,
    turns: Vec<Turn>,
    /// The position that the page of earlier records ends before.
    earlier: Option<u64>,
    is_latest: bool,
    now: Timestamp,
}

/// One record.
struct Turn {
    position: u64,
    at: Timestamp,
    /// Without one, it spans all lanes.
    sender: Option<String>,
    title: String,
    /// How it is coloured.
    tone: &'static str,
    facts: Vec<Fact>,
    decision_id: Option<String>,
}

pub(super) async fn page(visitor: Visitor) -> Answer {
    let (engine, identity, id) = (visitor.engine(), &visitor.identity, &visitor.id);
    let (now, before) = (engine.now(), visitor.parsed("before")?);
    let look = move |session: &Session| {
        (
            session.metadata(),
            session.intent().to_owned(),
            session.scores(),
            session.obstacle(now).filter(|_| session.state() == SessionState::Open),
        )
    };
    let (session, intent, mut scores, obstacle) =
        page::unless_forbidden(id, engine.sessions.read(identity, id, look).await)?;
    let unshown_scores = scores.len().saturating_sub(MAX_SCORES);
    scores.sort_by_key(|score| std::cmp::Reverse(score.approvals + score.rejections));
    scores.truncate(MAX_SCORES);

    let linked = engine.decision_listing.list(identity, &DecisionQuery::of_session(id)).await?;
    let (decisions, mut turns) =
        (rows::rows(&visitor, linked.decisions, rows::of_decision).await?, Vec::new());
    let keep =
        |position, record| turns.push(Turn::new(engine.modes(), &decisions, position, record));
    engine.history.records(identity, id, before, RECORDS_PER_PAGE, keep).await?;
    page::show(&Page {
        frame: Frame::of(&visitor, "Sessions"),
        decisions,
        intent,
        lanes: lanes(&session, &turns),
        earlier: turns
            .first()
            .map(|turn| turn.position)
            .filter(|position| *position > 1 && turns.len() as u64 == RECORDS_PER_PAGE),
        is_latest: before.is_none(),
        session,
        scores,
        unshown_scores,
        obstacle,
        turns,
        now,
    })
}

pub(super) async fn evidence(visitor: Visitor) -> Answer {
    let evidence = visitor.engine().evidence.of_session(
        &visitor.identity,
        &visitor.id,
        page::proven(&visitor),
    );
    page::download(&visitor, page::unless_forbidden(&visitor.id, evidence.await)?)
}

/// The initiator first. Where not all fit, those who speak on this page come before the silent.
fn lanes(session: &SessionMetadata, turns: &[Turn]) -> Vec<String> {
    let speakers = turns.iter().filter_map(|turn| turn.sender.as_ref());
    let roster = session.participants.iter();
    let (first, then): (Vec<_>, Vec<_>) = if roster.len() < MAX_LANES {
        (roster.collect(), speakers.collect())
    } else {
        (speakers.collect(), roster.collect())
    };
    let mut lanes = vec![session.initiator.clone()];
    for agent in first.into_iter().chain(then) {
        if !lanes.contains(agent) {
            if lanes.len() == MAX_LANES {
                lanes.push("Others".to_owned());
                break;
            }
            lanes.push(agent.clone());
        }
    }
    lanes
}

impl Page {
    fn is_crowded(&self) -> bool {
        self.lanes.len() > ROOMY_LANES
    }

    fn lane_of(&self, sender: &str) -> usize {
        self.lanes.iter().position(|lane| lane == sender).unwrap_or(MAX_LANES)
    }

    fn decision(&self, id: &str) -> Option<&Row> {
        self.decisions.iter().find(|row| row.view.record.decision_id == id)
    }
}

impl Turn {
    fn new(
        modes: &Modes,
        decisions: &[Row],
        position: u64,
        Record { at, actor, event }: Record<SessionEvent>,
    ) -> Self {
        let sender = actor.map(|actor| actor.sender.to_string());
        let plain = Self {
            position,
            at,
            sender: None,
            title: String::new(),
            tone: "note",
            facts: Vec::new(),
            decision_id: None,
        };
        if let Some((_, envelope)) = event.envelope() {
            let on_behalf = if sender.is_none() { ", sent by the server" } else { "" };
            let tone = wording::is_positive(envelope)
                .map_or("plain", |positive| if positive { "good" } else { "bad" });
            return Self {
                sender: Some(envelope.sender.clone()),
                title: format!("{}{on_behalf}", wording::title(envelope)),
                facts: wording::payload(modes, envelope),
                decision_id: if let SessionEvent::Accepted(accepted) = &event {
                    accepted.decision_id.clone()
                } else {
                    None
                },
                tone,
                ..plain
            };
        }
        let (what, reason) = match event {
            SessionEvent::GateAsked(id) => {
                let decision = decisions.iter().find(|row| row.view.record.decision_id == id);
                let (title, tone) = match decision.map(|row| row.view.record.decision) {
                    Some(Verdict::ApprovalRequired) => ("Commitment held for approval", "held"),
                    Some(Verdict::Deny) => ("Commitment denied at the gate", "bad"),
                    Some(Verdict::Abstain) => ("Commitment not permitted at the gate", "bad"),
                    Some(Verdict::Allow) | None => ("Commitment put to the gate", "held"),
                };
                return Self { sender, title: title.into(), tone, decision_id: Some(id), ..plain };
            }
            SessionEvent::GateRefused(reason) => {
                let facts = vec![Fact::plain("reason", wording::message(&reason))];
                return Self {
                    sender,
                    title: "Commitment refused at the gate".into(),
                    tone: "bad",
                    facts,
                    ..plain
                };
            }
            SessionEvent::Suspended(suspended) => ("Suspended", suspended.reason),
            SessionEvent::Resumed(resumed) => ("Resumed", resumed.reason),
            SessionEvent::Cancelled(cancelled) => ("Cancelled", cancelled.reason),
            SessionEvent::Expired(expired) => ("Expired", expired.reason),
            SessionEvent::Discarded(_) => {
                ("The messages were discarded, as the retention setting asks", String::new())
            }
            SessionEvent::ReceiptIssued(_)
            | SessionEvent::Started(_)
            | SessionEvent::Accepted(_) => ("A receipt was issued", String::new()),
        };
        Self {
            title: sender.map_or_else(|| what.to_owned(), |name| format!("{what} by {name}")),
            facts: (!reason.is_empty())
                .then(|| Fact::new("reason", &reason.into()))
                .into_iter()
                .collect(),
            ..plain
        }
    }
}
