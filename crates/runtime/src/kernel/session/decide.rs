//! Judging what arrives for a session that exists. The order of the checks is the protocol's.

use macp_modes::{TimerChange, Turn};
use macp_types::{
    AgentId, PROTOCOL_VERSION, Refusal, Timestamp, ensure,
    facts::Outcome,
    refuse,
    wire::{Envelope, SessionState, message_type},
};

use prost::Message;

use super::Session;
use crate::{
    kernel::{
        Accepted, Acked, Context, Control, MAX_RESUMES, Plan, SessionEvent, TimerEvent, TimerSet,
        check_ambient, commitment, lifecycle::Due,
    },
    log::{Actor, Record},
};

impl Session {
    /// What the passing of time alone has caused: an expiry, or the envelope of the mode's timer.
    ///
    /// It must be recorded before anything else is decided, and stays whatever follows.
    pub(crate) fn due(&self, now: Timestamp) -> Option<Record<SessionEvent>> {
        match self.lifecycle.due(now)? {
            Due::Expiry(event) => Some(Record { at: now, actor: None, event }),
            Due::Timer(at) => {
                let envelope =
                    Envelope { timestamp_unix_ms: at.0, ..*self.timer_envelope.clone()? };
                let event = self.accepted(envelope, Some(TimerEvent::Cleared(())));
                Some(Record { at, actor: None, event })
            }
        }
    }

    /// Judges an envelope other than a SessionStart, once nothing is [due](Self::due).
    pub(crate) fn decide(
        &self,
        context: Context<'_>,
        actor: &Actor,
        envelope: &Envelope,
    ) -> Plan<Acked> {
        if let Some(duplicate) = self.duplicate(envelope, context.now) {
            return Plan::answer(Ok(duplicate));
        }
        let admitted = self
            .check_open(envelope)
            .and_then(|()| self.check_served(context))
            .and_then(|()| self.judge(context.now, &actor.sender, envelope))
            .and_then(|timer| self.check_room(context, envelope).map(|()| timer));
        Plan::or_refusal(admitted.map(|timer| {
            let event =
                self.accepted(envelope.clone(), timer.map(|change| self.timer_event(change)));
            let acked = Acked { at: context.now, state: event.state(), duplicate: false };
            let record = Record { at: context.now, actor: Some(actor.clone()), event };
            Plan::record(record, Ok(acked))
        }))
    }

    /// Checks that `agent` may cancel, suspend and resume the session.
    pub(crate) fn check_owner(&self, agent: &AgentId) -> Result<(), Refusal> {
        ensure!(
            agent == self.parties.initiator()
                || self.governance.authorize(&self.parties, agent).is_ok(),
            Forbidden,
            "{} neither started session {} nor may commit in it",
            agent,
            self.id
        );
        Ok(())
    }

    /// Judges an [owner's](Self::check_owner) request, once nothing is [due](Self::due).
    pub(crate) fn control(
        &self,
        now: Timestamp,
        actor: &Actor,
        control: Control,
        reason: &str,
    ) -> Plan<Acked> {
        let acked = |state| Ok(Acked { at: now, state, duplicate: false });
        let Some(event) = self.lifecycle.control(control, reason) else {
            let state = self.state();
            return Plan::answer(match (control, state) {
                (Control::Cancel, _) => acked(state),
                (_, SessionState::Open) => {
                    Err(refuse!(SessionNotOpen, "session {} is not suspended", self.id))
                }
                _ => Err(not_open(&self.id, self.state())),
            });
        };
        let reply = match event.state() {
            SessionState::Expired => Err(refuse!(
                SessionNotOpen,
                "session {} has expired: it was already resumed {MAX_RESUMES} times",
                self.id
            )),
            state => acked(state),
        };
        Plan::record(Record { at: now, actor: Some(actor.clone()), event }, reply)
    }

    pub(in crate::kernel) fn duplicate(
        &self,
        envelope: &Envelope,
        now: Timestamp,
    ) -> Option<Acked> {
        let seen = self.seen.contains(envelope.message_id.as_str());
        seen.then(|| Acked { at: now, state: self.state(), duplicate: true })
    }

    fn check_open(&self, envelope: &Envelope) -> Result<(), Refusal> {
        let (mode, name) = (self.mode.name(), envelope.message_type.as_str());
        ensure!(
            envelope.mode == mode,
            InvalidEnvelope,
            "the session's mode is {}, not {}",
            mode,
            envelope.mode
        );
        if self.state() != SessionState::Open {
            return Err(not_open(&self.id, self.state()));
        }
        ensure!(
            !matches!(
                name,
                message_type::SESSION_CANCEL
                    | message_type::SESSION_SUSPEND
                    | message_type::SESSION_RESUME
            ),
            Forbidden,
            "only the server records {}; call the RPC instead",
            name
        );
        Ok(())
    }

    /// Checks that the session's mode is still what it was bound to.
    fn check_served(&self, context: Context<'_>) -> Result<(), Refusal> {
        let name = self.mode.name();
        let served = if self.passthrough {
            context.registries.extensions()?.serves(name)
        } else {
            !self.mode.is_passthrough()
        };
        ensure!(
            served,
            ModeNotSupported,
            "mode {} is no longer registered, or this server lacks its code",
            name
        );
        Ok(())
    }

    /// A Commitment is let past the limit, so that a full session can still be resolved.
    fn check_room(&self, context: Context<'_>, envelope: &Envelope) -> Result<(), Refusal> {
        let limit = context.limits.history_bytes;
        ensure!(
            self.history_bytes + envelope.encoded_len() <= limit
                || envelope.message_type == message_type::COMMITMENT,
            PayloadTooLarge,
            "the session's history would pass its limit of {limit} bytes; commit, or start another session"
        );
        Ok(())
    }

    /// The checks that depend on the session alone: the sender's role, the mode and the policy.
    pub(super) fn judge(
        &self,
        now: Timestamp,
        sender: &AgentId,
        envelope: &Envelope,
    ) -> Result<Option<TimerChange>, Refusal> {
        let name = envelope.message_type.as_str();
        match name {
            message_type::COMMITMENT => self.governance.authorize(&self.parties, sender)?,
            message_type::PROGRESS => {
                ensure!(
                    self.parties.includes(sender),
                    Forbidden,
                    "{} is not a participant",
                    sender
                );
            }
            _ => self.mode.authorize(&self.parties, sender, name)?,
        }
        self.mode.check_message_id(&envelope.message_id)?;

        let turn = Turn::new(sender, now, &self.parties, &());
        match name {
            message_type::COMMITMENT => self.check_commitment(turn, envelope).map(|()| None),
            message_type::PROGRESS => check_ambient(envelope).map(|()| None),
            _ => self.mode_state.decide(turn, envelope),
        }
    }

    /// Why the mode or the governance policy would refuse a positive Commitment now.
    pub(crate) fn obstacle(&self, now: Timestamp) -> Option<Refusal> {
        let turn = Turn::new(self.parties.initiator(), now, &self.parties, &());
        self.check_outcome(turn, Outcome::Positive).err()
    }

    fn check_commitment(&self, turn: Turn<'_>, envelope: &Envelope) -> Result<(), Refusal> {
        self.check_outcome(turn, commitment::check(&envelope.payload, &self.versions)?.outcome())
    }

    fn check_outcome(&self, turn: Turn<'_>, outcome: Outcome) -> Result<(), Refusal> {
        let facts = self.mode_state.ready(turn, outcome)?;
        let denials = self.governance.evaluate(&self.parties, facts, outcome);
        if denials.is_empty() { Ok(()) } else { Err(Refusal::denied(&denials)) }
    }

    fn accepted(&self, envelope: Envelope, timer: Option<TimerEvent>) -> SessionEvent {
        SessionEvent::Accepted(Box::new(Accepted {
            envelope,
            ordinal: self.ordinal + 1,
            timer,
            decision_id: None,
        }))
    }

    fn timer_event(&self, change: TimerChange) -> TimerEvent {
        let timer = match change {
            // A timer's envelope is not judged, so it must not be a Commitment.
            TimerChange::Set(timer) if !message_type::CORE.contains(&timer.message_type) => timer,
            _ => return TimerEvent::Cleared(()),
        };
        let envelope = Envelope {
            macp_version: PROTOCOL_VERSION.to_owned(),
            mode: self.mode.name().to_owned(),
            message_type: timer.message_type.to_owned(),
            message_id: timer.message_id,
            session_id: self.id.clone(),
            sender: timer.sender.to_string(),
            timestamp_unix_ms: 0,
            payload: timer.payload,
        };
        // A timer due at once, or earlier, would let the stream's time stand still or run backwards.
        TimerEvent::Set(Box::new(TimerSet { after_ms: timer.after_ms.max(1), envelope }))
    }
}

/// The refusal of a session that is suspended or has ended.
pub(crate) fn not_open(session_id: &str, state: SessionState) -> Refusal {
    let state = state.word();
    refuse!(SessionNotOpen, "session {} is {state}", session_id)
}
