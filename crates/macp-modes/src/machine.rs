//! One session's mode state, with its Rust types erased.

use std::sync::Arc;

use macp_types::{
    Denial, DenialCode, Parties, Refusal,
    facts::{Facts, Outcome, Subject},
    refuse, rules,
    wire::Envelope,
};
use serde_json::Value;

use crate::{Mode, Score, TimerChange, Turn, spec::Decoder};

/// A session's state in its mode. The methods are those of [`Mode`], over envelopes.
pub struct ModeState(Box<dyn Machine>);

impl ModeState {
    pub(crate) fn new<M: Mode>(decoders: Arc<[Decoder<M::Message>]>, rules: &str) -> Self {
        let rules = rules::read(rules);
        Self(Box::new(Typed {
            state: M::default(),
            rules_readable: rules.is_ok(),
            rules: rules.unwrap_or_default(),
            decoders,
        }))
    }

    pub(crate) fn passthrough(listed: Arc<[String]>) -> Self {
        Self(Box::new(Passthrough { listed }))
    }

    /// Judges a message, and says what accepting it does to the timer.
    pub fn decide(
        &self,
        turn: Turn<'_>,
        envelope: &Envelope,
    ) -> Result<Option<TimerChange>, Refusal> {
        self.0.decide(turn, envelope)
    }

    /// Folds in an accepted message. Fails, changing nothing, only if it does not decode.
    pub fn apply(&mut self, turn: Turn<'_>, envelope: &Envelope) -> Result<(), Refusal> {
        self.0.apply(turn, envelope)
    }

    pub fn ready(&self, turn: Turn<'_>, outcome: Outcome) -> Result<Facts<'_>, Refusal> {
        self.0.ready(turn, outcome)
    }

    pub fn subject(&self, turn: Turn<'_>) -> Subject<'_> {
        self.0.subject(turn)
    }

    pub fn candidate_subjects(&self) -> Vec<&[u8]> {
        self.0.candidate_subjects()
    }

    /// See [`Mode::scores`].
    pub fn scores(&self, parties: &Parties) -> Vec<Score> {
        self.0.scores(parties)
    }

    /// The state as JSON, for tests and people. Its cost grows with the state.
    pub fn view(&self, parties: &Parties, resolved: bool) -> Value {
        let mut view = self.0.view(parties);
        if let Some(phase) = view.get_mut("phase").filter(|_| resolved) {
            *phase = "Committed".into();
        }
        view
    }
}

trait Machine: Send + Sync {
    fn decide(&self, turn: Turn<'_>, envelope: &Envelope) -> Result<Option<TimerChange>, Refusal>;
    fn apply(&mut self, turn: Turn<'_>, envelope: &Envelope) -> Result<(), Refusal>;
    fn ready(&self, turn: Turn<'_>, outcome: Outcome) -> Result<Facts<'_>, Refusal>;
    fn subject(&self, turn: Turn<'_>) -> Subject<'_>;
    fn candidate_subjects(&self) -> Vec<&[u8]>;
    fn view(&self, parties: &Parties) -> Value;
    fn scores(&self, parties: &Parties) -> Vec<Score>;
}

struct Typed<M: Mode> {
    state: M,
    rules: M::Rules,
    /// False only for rules that another release stored. Such a session loads, but never resolves.
    rules_readable: bool,
    decoders: Arc<[Decoder<M::Message>]>,
}

impl<M: Mode> Typed<M> {
    fn decode(&self, envelope: &Envelope) -> Result<M::Message, Refusal> {
        let decoder =
            self.decoders.iter().find(|decoder| decoder.message_type == envelope.message_type);
        (decoder.ok_or_else(|| unknown_type(envelope))?.decode)(&envelope.payload)
    }
}

fn under<'a, R>(turn: Turn<'a>, rules: &'a R) -> Turn<'a, R> {
    Turn { sender: turn.sender, at: turn.at, parties: turn.parties, rules }
}

impl<M: Mode> Machine for Typed<M> {
    fn decide(&self, turn: Turn<'_>, envelope: &Envelope) -> Result<Option<TimerChange>, Refusal> {
        let (turn, message) = (under(turn, &self.rules), self.decode(envelope)?);
        self.state.decide(&turn, &message)?;
        Ok(M::timer(&turn, &message))
    }

    fn apply(&mut self, turn: Turn<'_>, envelope: &Envelope) -> Result<(), Refusal> {
        let message = self.decode(envelope)?;
        self.state.apply(&under(turn, &self.rules), message);
        Ok(())
    }

    fn ready(&self, turn: Turn<'_>, outcome: Outcome) -> Result<Facts<'_>, Refusal> {
        if !self.rules_readable {
            let unreadable = "the mode cannot read the rules of the session's policy";
            return Err(Refusal::denied(&[Denial::new(DenialCode::InvalidRules, unreadable)]));
        }
        self.state.ready(&under(turn, &self.rules), outcome)
    }

    fn subject(&self, turn: Turn<'_>) -> Subject<'_> {
        self.state.subject(&under(turn, &self.rules))
    }

    fn candidate_subjects(&self) -> Vec<&[u8]> {
        self.state.candidate_subjects()
    }

    fn scores(&self, parties: &Parties) -> Vec<Score> {
        self.state.scores(parties, &self.rules)
    }

    fn view(&self, parties: &Parties) -> Value {
        let mut view = serde_json::to_value(&self.state).unwrap_or_default();
        if let Some(members) = view.as_object_mut() {
            members.extend(self.state.derived(parties, &self.rules));
        }
        view
    }
}

struct Passthrough {
    listed: Arc<[String]>,
}

impl Machine for Passthrough {
    fn decide(&self, _: Turn<'_>, envelope: &Envelope) -> Result<Option<TimerChange>, Refusal> {
        if self.listed.contains(&envelope.message_type) {
            Ok(None)
        } else {
            Err(unknown_type(envelope))
        }
    }

    fn apply(&mut self, _: Turn<'_>, _: &Envelope) -> Result<(), Refusal> {
        Ok(())
    }

    fn ready(&self, _: Turn<'_>, _: Outcome) -> Result<Facts<'_>, Refusal> {
        Ok(Facts::None)
    }

    fn subject(&self, _: Turn<'_>) -> Subject<'_> {
        Err("the server does not read the messages of the session's mode")
    }

    fn candidate_subjects(&self) -> Vec<&[u8]> {
        Vec::new()
    }

    fn scores(&self, _: &Parties) -> Vec<Score> {
        Vec::new()
    }

    fn view(&self, _: &Parties) -> Value {
        Value::Null
    }
}

fn unknown_type(Envelope { mode, message_type, .. }: &Envelope) -> Refusal {
    refuse!(InvalidEnvelope, "{} has no message type {}", mode, message_type)
}
