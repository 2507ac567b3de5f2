use std::collections::HashSet;

use crate::AgentId;

/// The most participants a session may list.
pub const MAX_PARTICIPANTS: usize = 1000;

/// Who takes part in a session. Fixed at its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parties {
    initiator: AgentId,
    roster: Vec<AgentId>,
    members: HashSet<AgentId>,
}

impl Parties {
    pub fn new(initiator: AgentId, roster: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let roster: Vec<_> = roster.into_iter().map(AgentId::new).collect();
        Self { initiator, members: roster.iter().cloned().collect(), roster }
    }

    /// The sender of the SessionStart, who is a member only if listed.
    pub fn initiator(&self) -> &AgentId {
        &self.initiator
    }

    /// The members, in the order the SessionStart listed them.
    pub fn roster(&self) -> &[AgentId] {
        &self.roster
    }

    pub fn is_member(&self, agent: &str) -> bool {
        self.members.contains(agent)
    }

    /// Whether `agent` is the initiator or a member.
    pub fn includes(&self, agent: &str) -> bool {
        self.initiator.as_str() == agent || self.is_member(agent)
    }
}
