//! A stream's records as a chain of evidence. Writing a bundle and checking its proofs both run this.

use macp_policy::gate::{self, Decision};
use macp_types::gate::{DecisionEvent, evidence::Chain};
use serde_json::{Map, Value};

use super::session;
use crate::log::{Head, Sealed, StreamId, Unreadable};

pub(crate) struct ChainWriter {
    head: Head,
    decision: Option<Decision>,
    /// That of the last event.
    hash: Option<String>,
}

impl ChainWriter {
    pub(crate) fn new(stream: StreamId) -> Self {
        Self { head: Head::start(stream), decision: None, hash: None }
    }

    pub(crate) fn hash(&self) -> &str {
        self.hash.as_deref().unwrap_or_default()
    }

    /// The event of the next record.
    pub(crate) fn push(&mut self, sealed: &Sealed) -> Result<Map<String, Value>, Unreadable> {
        let head = &mut self.head;
        let mut event = if head.stream().decision_id().is_some() {
            let mut entry = head.open::<DecisionEvent>(sealed)?;
            // No later event repeats the parameters, so they need not stay in memory.
            let parameters = swap_parameters(&mut entry.event, Map::new());
            Decision::apply(&mut self.decision, &entry)
                .map_err(|error| head.fault_here(error.into()))?;
            swap_parameters(&mut entry.event, parameters);
            let event = |decision| gate::evidence_of(decision, sealed.position, &entry);
            self.decision.as_ref().map(event).unwrap_or_default()
        } else {
            // Retention leaves only a session's last record.
            if self.hash.is_none() {
                *head = Head::after(head.stream().clone(), sealed.position.saturating_sub(1));
            }
            let record = head.open(sealed)?;
            session::evidence_of(head, &record)
        };
        self.hash = Some(Chain::link(&mut event, self.hash.as_deref()));
        Ok(event)
    }
}

fn swap_parameters(event: &mut DecisionEvent, new: Map<String, Value>) -> Map<String, Value> {
    match event {
        DecisionEvent::Decided(terms) => std::mem::replace(&mut terms.action.parameters, new),
        _ => new,
    }
}
