//! Judging what arrives for a session that exists. The order of the checks is the protocol's.

use macp_modes::{TimerChange, Turn};
use macp_types::{
    AgentId, PROTOCOL_VERSION, Refusal, Timestamp, ensure, refuse,
    wire::{Envelope, SessionState, message_type},
};

use super::Session;
use crate::{
    kernel::{
        Accepted, Acked, Control, MAX_RESUMES, Plan, SessionEvent, TimerEvent, TimerSet, World,
        check_ambient, commitment, lifecycle::Due,
    },
    log::{Actor, Record},
};

impl Session {
    /// What the passing of time alone has caused: an expiry, or the envelope of the mode's timer.
    ///
    /// It must be recorded before anything else is decided, and stays whatever follows.
    pub fn due(&self, now: Timestamp) -> Option<Record<SessionEvent>> {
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
    pub fn decide(&self, world: World<'_>, actor: &Actor, envelope: &Envelope) -> Plan<Acked> {
        if let Some(duplicate) = self.duplicate(envelope, world.now) {
            return Plan::answer(Ok(duplicate));
        }
        Plan::or_refusal(self.admit(world, &actor.sender, envelope).map(|timer| {
            let event = self.accepted(envelope.clone(), timer.map(|it| self.timer_event(it)));
            let acked = Acked { at: world.now, state: event.state(), duplicate: false };
            Plan::record(Record { at: world.now, actor: Some(actor.clone()), event }, Ok(acked))
        }))
    }

    /// Checks that `agent` may cancel, suspend and resume the session.
    pub fn check_owner(&self, agent: &AgentId) -> Result<(), Refusal> {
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
    pub fn control(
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
                _ => Err(self.not_open()),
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

    fn admit(
        &self,
        world: World<'_>,
        sender: &AgentId,
        envelope: &Envelope,
    ) -> Result<Option<TimerChange>, Refusal> {
        let (mode, name) = (self.mode.name(), envelope.message_type.as_str());
        ensure!(
            envelope.mode == mode,
            InvalidEnvelope,
            "the session's mode is {}, not {}",
            mode,
            envelope.mode
        );
        if self.state() != SessionState::Open {
            return Err(self.not_open());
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
        world.mode(mode)?;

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

        let turn = Turn { sender, at: world.now, parties: &self.parties, rules: &() };
        match name {
            message_type::COMMITMENT => self.check_commitment(turn, envelope).map(|()| None),
            message_type::PROGRESS => check_ambient(envelope).map(|()| None),
            _ => self.mode_state.decide(turn, envelope),
        }
    }

    fn check_commitment(&self, turn: Turn<'_>, envelope: &Envelope) -> Result<(), Refusal> {
        let outcome = commitment::check(&envelope.payload, &self.versions)?.outcome();
        let facts = self.mode_state.ready(turn, outcome)?;
        let denials = self.governance.evaluate(&self.parties, facts, outcome);
        if denials.is_empty() { Ok(()) } else { Err(Refusal::denied(&denials)) }
    }

    fn not_open(&self) -> Refusal {
        let state = self.state().word();
        refuse!(SessionNotOpen, "session {} is {state}", self.id)
    }

    fn accepted(&self, envelope: Envelope, timer: Option<TimerEvent>) -> SessionEvent {
        SessionEvent::Accepted(Box::new(Accepted { envelope, ordinal: self.ordinal + 1, timer }))
    }

    fn timer_event(&self, change: TimerChange) -> TimerEvent {
        let TimerChange::Set(timer) = change else { return TimerEvent::Cleared(()) };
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
