use macp_types::{
    AgentId, Parties, Refusal, Timestamp,
    facts::{Facts, Outcome, Subject},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::Spec;

/// The rules of one kind of session. The implementing type is a session's state.
///
/// The kernel handles what all modes share: the start, duplicates, deadlines, who may send what,
/// and the Commitment. A method's cost must not grow with the length of the history.
pub trait Mode: Default + Serialize + Send + Sync + 'static {
    /// The part of a policy's `rules` that the mode reads, or [`NoRules`].
    type Rules: DeserializeOwned + Default + Send + Sync;

    /// The mode's own messages, decoded.
    type Message;

    /// The mode's name, and its messages.
    fn spec() -> Spec<Self::Message>;

    /// Refuses to start a session that these parties could not carry out.
    fn check_parties(_parties: &Parties) -> Result<(), Refusal> {
        Ok(())
    }

    /// Judges a message whose sender holds the [`Role`](crate::Role) that its type needs.
    fn decide(&self, turn: &Turn<'_, Self::Rules>, message: &Self::Message) -> Result<(), Refusal>;

    /// Folds in an accepted message.
    ///
    /// This also replays stored history, so it never judges: what one release accepted, every
    /// later one must load.
    fn apply(&mut self, turn: &Turn<'_, Self::Rules>, message: Self::Message);

    /// Says whether the session may be resolved with `outcome`, and on what facts.
    fn ready(&self, turn: &Turn<'_, Self::Rules>, outcome: Outcome) -> Result<Facts<'_>, Refusal>;

    /// What the session has agreed on, which the gate reads as a JSON action; or why there is no one
    /// such thing. It is asked only when a positive Commitment is [ready](Self::ready).
    fn subject(&self, _turn: &Turn<'_, Self::Rules>) -> Subject<'_> {
        Err("the session's mode has no subject")
    }

    /// Everything in the session that could have become its [subject](Self::subject), such as each
    /// proposal. If any is an action that a policy governs, the session is gated. Without this, a
    /// second proposal that leaves no single subject would get a Commitment past the gate.
    fn candidate_subjects(&self) -> Vec<&[u8]> {
        Vec::new()
    }

    /// What accepting `message` does to the session's one timer.
    fn timer(_turn: &Turn<'_, Self::Rules>, _message: &Self::Message) -> Option<TimerChange> {
        None
    }

    /// Members of the state's JSON that are worked out on demand instead of kept. A `phase` among
    /// them reads `Committed` once the session is resolved.
    fn derived(&self, _parties: &Parties, _rules: &Self::Rules) -> Map<String, Value> {
        Map::new()
    }

    /// How each option stands, for people to read. No rule depends on it.
    fn scores(&self, _parties: &Parties, _rules: &Self::Rules) -> Vec<Score> {
        Vec::new()
    }
}

/// How many participants are for and against one option.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Score {
    pub option: String,
    pub approvals: usize,
    pub rejections: usize,
    pub abstentions: usize,
    /// The approvals that it takes, where the mode knows.
    pub needed: Option<u64>,
}

/// The circumstances of one message.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Turn<'a, Rules = ()> {
    pub sender: &'a AgentId,
    /// The server's time of acceptance. It runs on during a suspension, which a [`Timer`] does not.
    pub at: Timestamp,
    pub parties: &'a Parties,
    pub rules: &'a Rules,
}

impl<'a, Rules> Turn<'a, Rules> {
    pub fn new(sender: &'a AgentId, at: Timestamp, parties: &'a Parties, rules: &'a Rules) -> Self {
        Self { sender, at, parties, rules }
    }
}

/// The rules of a mode that reads none.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct NoRules {}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimerChange {
    /// Replaces any running timer.
    Set(Timer),
    Clear,
}

/// A message that the server appends, unjudged, once the session has been open for long enough.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timer {
    /// Suspended time does not count.
    pub after_ms: i64,
    pub sender: AgentId,
    pub message_type: &'static str,
    /// Should start with the prefix given to [`Spec::reserve_message_ids`].
    pub message_id: String,
    pub payload: Vec<u8>,
}

/// An object's members, for [`Mode::derived`].
pub(crate) fn members<const N: usize>(members: [(&str, Value); N]) -> Map<String, Value> {
    members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Checks a payload field in which senders may name themselves, and nobody else.
pub(crate) fn own_name(field: &str, named: &str, sender: &AgentId) -> Result<(), Refusal> {
    macp_types::ensure!(
        named.is_empty() || named == sender.as_str(),
        InvalidEnvelope,
        "`{field}` names {}, but the sender is {}",
        named,
        sender
    );
    Ok(())
}
