//! A decision as a stream.

use macp_policy::gate::{Decision, Entry};
use macp_types::{Timestamp, gate::DecisionEvent};
use sha2::{Digest, Sha256};

use super::labels;
use crate::{
    log::{Actor, Damage, Event, Head, Record, StreamId},
    store::Write,
};

const ID_PREFIX: &str = "decision:";
const ID_DIGITS: usize = 32;

/// The id of the one decision that `parts` can lead to, so that a retry meets it in the store.
pub(crate) fn decision_id(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new_with_prefix("macp-decision-id/1"), |hash, part| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    });
    format!("{ID_PREFIX}{:.ID_DIGITS$}", hex::encode(hash.finalize()))
}

pub(crate) fn is_decision_id(text: &str) -> bool {
    text.strip_prefix(ID_PREFIX)
        .is_some_and(|it| it.len() == ID_DIGITS && it.bytes().all(|it| it.is_ascii_hexdigit()))
}

/// As JSON, which is also their form in evidence.
impl Event for DecisionEvent {
    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}

impl From<Record<DecisionEvent>> for Entry {
    fn from(Record { at, actor, event }: Record<DecisionEvent>) -> Self {
        Self { at, by: actor, event }
    }
}

/// A decision, folded up to `head`.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub head: Head,
    pub decision: Decision,
}

impl Stored {
    /// A new decision, and the write that makes it so. `actor` caused all but the review among `events`.
    pub(crate) fn create(
        id: &str,
        now: Timestamp,
        actor: &Actor,
        events: Vec<DecisionEvent>,
    ) -> Result<(Self, Write), Damage> {
        let records = events.into_iter().map(|event| {
            let actor =
                (!matches!(event, DecisionEvent::ReviewOpened { .. })).then(|| actor.clone());
            Record { at: now, actor, event }
        });
        Self::advance(Head::start(StreamId::decision(id)), None, records.collect())
    }

    /// The decision after one more event, and the write that makes it so.
    pub(crate) fn record(
        &self,
        now: Timestamp,
        actor: Option<&Actor>,
        event: DecisionEvent,
    ) -> Result<(Self, Write), Damage> {
        let record = Record { at: self.head.now(now), actor: actor.cloned(), event };
        Self::advance(self.head.clone(), Some(&self.decision), vec![record])
    }

    fn advance(
        mut head: Head,
        before: Option<&Decision>,
        records: Vec<Record<DecisionEvent>>,
    ) -> Result<(Self, Write), Damage> {
        let write = Write::records(&mut head, &records);
        let announced = !records.iter().all(|it| matches!(it.event, DecisionEvent::Refused { .. }));
        let permits = records.iter().any(|it| {
            matches!(
                it.event,
                DecisionEvent::Approved { .. }
                    | DecisionEvent::Redeemed { .. }
                    | DecisionEvent::Overridden { .. }
            )
        });
        let mut after = before.cloned();
        for record in records {
            Decision::apply(&mut after, record.into()).map_err(|fault| head.damage_here(fault))?;
        }
        let decision = after.ok_or_else(|| head.damage_ahead("is missing"))?;
        let index = announced.then(|| labels::index(before, &decision));
        // This node's clock may be behind, or it may have stalled since it judged.
        let valid_until = permits.then(|| decision.terms().expires());
        Ok((Self { head, decision }, Write { index, announced, valid_until, ..write }))
    }
}
