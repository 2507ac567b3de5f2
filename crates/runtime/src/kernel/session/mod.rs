//! A session: what its records add up to.

mod decide;
mod evidence;
pub(crate) mod index;
mod receipt;
mod retention;
mod what_if;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use macp_modes::{ModeDef, ModeState, Modes, Score, Turn};
use macp_policy::Governance;
use macp_types::{
    AgentId, Parties, Refusal, Timestamp,
    facts::Subject,
    wire::{
        Envelope, ParticipantActivity, SessionMetadata, SessionStartPayload, SessionState,
        decode_payload, message_type,
    },
};
use prost::Message;
use serde_json::Value;

pub(crate) use decide::not_open;
pub(crate) use evidence::{evidence_of, is_final_evidence};
pub(crate) use what_if::WhatIf;

use super::{
    Accepted, Aggregate, Effects, Lifecycle, SessionEvent, Started, TimerEvent,
    commitment::Versions,
};
use crate::log::{Fault, Record};

/// What an envelope counts for in a history, beyond its own size.
const ENVELOPE_OVERHEAD: usize = 256;

/// A history of up to this size is replayed from one read of the store.
const SHORT_HISTORY_BYTES: usize = 64 * 1024;

/// Of a session's intent, lists show no more than this.
const INTENT_BYTES: usize = 200;
/// A sender who tries again and again must not fill the history with the gate's refusals.
const MAX_GATE_REFUSALS: usize = 32;
const GATE_REFUSAL_BYTES: usize = 1024;

pub struct Session {
    id: String,
    started_at: Timestamp,
    intent: String,
    context_id: String,
    extension_keys: Vec<String>,
    parties: Parties,
    /// Those of the credential that started it.
    tenants: Vec<String>,
    versions: Versions,
    governance: Governance,
    mode: ModeDef,
    /// The mode was registered by its descriptor, and not built in.
    passthrough: bool,
    mode_state: ModeState,
    lifecycle: Lifecycle,
    /// What the mode's timer appends when it fires.
    timer_envelope: Option<Box<Envelope>>,
    /// The ids of accepted envelopes.
    seen: HashSet<Box<str>>,
    ordinal: u64,
    activity: BTreeMap<AgentId, Activity>,
    /// The people behind accepted envelopes, where they are not the senders.
    persons: BTreeSet<AgentId>,
    /// The decisions that were made about Commitments which the gate refused.
    asked: Vec<String>,
    /// Why the gate refused Commitments about which it made no decision.
    gate_refusals: Vec<String>,
    redeemed: Option<String>,
    history_bytes: usize,
    resolution: Option<Vec<u8>>,
    receipt: Option<String>,
    /// Retention has deleted the history.
    discarded: bool,
}

#[derive(Default)]
struct Activity {
    messages: u32,
    last_at: Timestamp,
}

impl Aggregate for Session {
    type Event = SessionEvent;
    const IS_CACHED: bool = true;

    /// This runs only once the append has succeeded. Any sooner, the retry of a failed write would
    /// look like a duplicate, and be acknowledged though nothing was kept.
    fn apply(
        session: &mut Option<Self>,
        _: u64,
        record: &Record<SessionEvent>,
        modes: &Modes,
    ) -> Result<(), Fault> {
        let session = match (session, &record.event) {
            (any, SessionEvent::Discarded(summary)) => any.insert(Self::from_summary(summary)?),
            (unborn @ None, SessionEvent::Started(started)) => {
                unborn.insert(Self::new(started, record.at, modes)?)
            }
            (None, _) | (Some(_), SessionEvent::Started(_)) => return Err(Fault::OutOfPlace),
            (Some(session), _) => session,
        };
        session.lifecycle.apply(record);
        match &record.event {
            SessionEvent::Accepted(accepted) => session.accept(accepted, record)?,
            SessionEvent::ReceiptIssued(receipt) => session.receipt = Some(receipt.clone()),
            SessionEvent::GateAsked(id) => session.asked.push(id.clone()),
            SessionEvent::GateRefused(reason) => {
                session.history_bytes += reason.len();
                session.gate_refusals.push(reason.clone());
            }
            // The lifecycle has taken in all that these say.
            SessionEvent::Started(_)
            | SessionEvent::Suspended(_)
            | SessionEvent::Resumed(_)
            | SessionEvent::Cancelled(_)
            | SessionEvent::Expired(_)
            | SessionEvent::Discarded(_) => {}
        }
        if let Some((ordinal, envelope)) = record.event.envelope() {
            session.ordinal = ordinal;
            session.history_bytes += envelope.encoded_len() + ENVELOPE_OVERHEAD;
            session.seen.insert(envelope.message_id.as_str().into());
            if let Some(actor) = &record.actor {
                session
                    .persons
                    .extend((actor.person != actor.sender).then(|| actor.person.clone()));
                let activity = session.activity.entry(actor.sender.clone()).or_default();
                *activity =
                    Activity { messages: activity.messages.saturating_add(1), last_at: record.at };
            }
        }
        Ok(())
    }

    fn effects(session: Option<&Self>, records: &[Record<SessionEvent>]) -> Result<Effects, Fault> {
        Ok(index::effects(session, records))
    }

    fn is_spent(&self) -> bool {
        self.state().is_final() && self.history_bytes <= SHORT_HISTORY_BYTES
    }

    /// A mode keeps no more than its payloads.
    fn weight(&self) -> usize {
        1024 + self.history_bytes
            + 128 * (self.parties.roster().len() + self.extension_keys.len() + self.persons.len())
    }

    fn for_subscribers(event: SessionEvent) -> Option<SessionEvent> {
        Some(event)
    }
}

impl Session {
    fn new(started: &Started, at: Timestamp, modes: &Modes) -> Result<Self, Fault> {
        let Started { envelope, policy, mode: descriptor, .. } = started;
        let start: SessionStartPayload =
            decode_payload(&envelope.payload).map_err(|_| Fault::Undecodable)?;
        // A session outlives its mode: without the mode's code, its history can still be read.
        let mode = (modes.get(&descriptor.mode).filter(|_| !started.passthrough).cloned())
            .unwrap_or_else(|| ModeDef::passthrough(descriptor.clone()));
        Ok(Self {
            id: envelope.session_id.clone(),
            started_at: at,
            intent: shortened(&start.intent, INTENT_BYTES),
            context_id: start.context_id,
            extension_keys: start.extensions.into_keys().collect(),
            parties: Parties::new(AgentId::new(&envelope.sender), start.participants),
            tenants: started.tenants.clone(),
            versions: Versions {
                mode: descriptor.mode_version.clone(),
                configuration: start.configuration_version,
                policy: policy.policy_id.clone(),
            },
            governance: Governance::bind(policy, mode.name()),
            mode_state: mode.open(&policy.rules),
            mode,
            passthrough: started.passthrough,
            lifecycle: Lifecycle::default(),
            timer_envelope: None,
            seen: HashSet::new(),
            ordinal: 0,
            activity: BTreeMap::new(),
            persons: BTreeSet::new(),
            asked: Vec::new(),
            gate_refusals: Vec::new(),
            redeemed: None,
            history_bytes: 0,
            resolution: None,
            receipt: None,
            discarded: false,
        })
    }

    fn accept(&mut self, accepted: &Accepted, record: &Record<SessionEvent>) -> Result<(), Fault> {
        let envelope = &accepted.envelope;
        match &accepted.timer {
            Some(TimerEvent::Set(timer)) => {
                self.timer_envelope = Some(timer.envelope.clone().into());
            }
            Some(TimerEvent::Cleared(())) => self.timer_envelope = None,
            None => {}
        }
        match envelope.message_type.as_str() {
            message_type::COMMITMENT => {
                self.resolution = Some(envelope.payload.clone());
                self.redeemed.clone_from(&accepted.decision_id);
            }
            message_type::PROGRESS => {}
            _ => {
                let actor = record.actor.as_ref();
                let sender = actor
                    .map_or_else(|| AgentId::new(&envelope.sender), |actor| actor.sender.clone());
                let turn = Turn::new(&sender, record.at, &self.parties, &());
                self.mode_state.apply(turn, envelope).map_err(|_| Fault::Undecodable)?;
            }
        }
        Ok(())
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn state(&self) -> SessionState {
        self.lifecycle.state()
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.lifecycle
    }

    /// How many envelopes have been accepted.
    pub fn ordinal(&self) -> u64 {
        self.ordinal
    }

    pub fn mode(&self) -> &str {
        self.mode.name()
    }

    pub fn parties(&self) -> &Parties {
        &self.parties
    }

    pub(crate) fn tenants(&self) -> &[String] {
        &self.tenants
    }

    /// The roster, and the sender and the person behind every accepted envelope.
    pub(crate) fn everyone_involved(&self) -> BTreeSet<AgentId> {
        self.parties
            .roster()
            .iter()
            .chain(self.activity.keys())
            .chain(&self.persons)
            .cloned()
            .collect()
    }

    /// The decisions that were made about Commitments which the gate refused, oldest first.
    pub(crate) fn asked(&self) -> &[String] {
        &self.asked
    }

    /// What to record of a refusal that left no decision. Nothing if it only repeats the last.
    pub(crate) fn trace_of(&self, refusal: &Refusal) -> Option<SessionEvent> {
        let reason = shortened(&refusal.message, GATE_REFUSAL_BYTES);
        let is_news = self.gate_refusals.last() != Some(&reason);
        (is_news && self.gate_refusals.len() < MAX_GATE_REFUSALS)
            .then_some(SessionEvent::GateRefused(reason))
    }

    /// The start of what it was begun for.
    pub(crate) fn intent(&self) -> &str {
        &self.intent
    }

    /// What the session has agreed on, for a Commitment that `sender` sends now.
    pub(crate) fn subject(&self, sender: &AgentId, now: Timestamp) -> Subject<'_> {
        self.mode_state.subject(Turn::new(sender, now, &self.parties, &()))
    }

    pub(crate) fn candidate_subjects(&self) -> Vec<&[u8]> {
        self.mode_state.candidate_subjects()
    }

    /// The decision that the Commitment redeemed.
    pub(crate) fn redeemed(&self) -> Option<&str> {
        self.redeemed.as_deref()
    }

    /// The payload of the Commitment that resolved the session, byte for byte.
    pub fn resolution(&self) -> Option<&[u8]> {
        self.resolution.as_deref()
    }

    pub fn scores(&self) -> Vec<Score> {
        self.mode_state.scores(&self.parties)
    }

    /// The mode's state as JSON.
    pub fn mode_view(&self) -> Value {
        self.mode_state.view(&self.parties, self.resolution.is_some())
    }

    pub fn seen_message_ids(&self) -> BTreeSet<&str> {
        self.seen.iter().map(AsRef::as_ref).collect()
    }

    pub fn metadata(&self) -> SessionMetadata {
        let activity = self.activity.iter().map(|(agent, activity)| ParticipantActivity {
            participant_id: agent.to_string(),
            last_message_at_unix_ms: activity.last_at.0,
            message_count: activity.messages,
        });
        SessionMetadata {
            session_id: self.id.clone(),
            mode: self.mode.name().to_owned(),
            state: self.state().into(),
            started_at_unix_ms: self.started_at.0,
            expires_at_unix_ms: self.lifecycle.deadline().0,
            mode_version: self.versions.mode.clone(),
            configuration_version: self.versions.configuration.clone(),
            policy_version: self.versions.policy.clone(),
            participants: self.parties.roster().iter().map(AgentId::to_string).collect(),
            participant_activity: activity.collect(),
            initiator: self.parties.initiator().to_string(),
            context_id: self.context_id.clone(),
            extension_keys: self.extension_keys.clone(),
        }
    }
}

fn shortened(text: &str, bytes: usize) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(bytes));
    [kept, if rest.is_empty() { "" } else { "…" }].concat()
}
