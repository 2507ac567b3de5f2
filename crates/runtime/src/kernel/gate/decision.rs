//! A decision as a stream.

use macp_modes::Modes;
use macp_policy::gate::{Decision, Entry, grants};
use macp_types::{gate::DecisionEvent, json};

use super::index;
use crate::{
    kernel::{Aggregate, Effects},
    log::{Event, Fault},
};

/// As JSON, which is also their form in evidence.
impl Event for DecisionEvent {
    fn to_bytes(&self) -> Vec<u8> {
        json::to_bytes(self)
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, Fault> {
        // Sound JSON in a shape that this release does not know is a later release's.
        serde_json::from_slice(bytes)
            .map_err(|error| if error.is_data() { Fault::NewerRelease } else { Fault::Undecodable })
    }
}

impl Aggregate for Decision {
    type Event = DecisionEvent;

    fn apply(state: &mut Option<Self>, _: u64, entry: &Entry, _: &Modes) -> Result<(), Fault> {
        Ok(Self::apply(state, entry)?)
    }

    fn effects(before: Option<&Self>, entries: &[Entry]) -> Result<Effects, Fault> {
        let mut after = before.cloned();
        for entry in entries {
            Self::apply(&mut after, entry)?;
        }
        Self::effects_given(before, entries, &after.ok_or(Fault::Missing)?)
    }

    fn effects_given(
        before: Option<&Self>,
        entries: &[Entry],
        after: &Self,
    ) -> Result<Effects, Fault> {
        let is_indexed = !entries.iter().all(|entry| {
            use DecisionEvent::*;
            matches!(entry.event, Refused { .. } | Outcome { .. } | Continued { .. })
        });
        Ok(Effects {
            index: is_indexed.then(|| index::update(before, after)),
            announced: true,
            replaces_history: false,
            erases_attachment: entries
                .iter()
                .any(|entry| matches!(entry.event, DecisionEvent::Forgotten { .. })),
            // This node's clock may be behind, or it may have stalled since it judged.
            valid_until: entries.iter().any(grants).then(|| after.terms().expires()),
        })
    }
}
