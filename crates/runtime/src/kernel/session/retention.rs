//! What is kept of a session once retention has deleted its history.

use macp_modes::Modes;
use macp_types::{
    AgentId, ErrorCode, Refusal, Timestamp,
    wire::{Envelope, ModeDescriptor, PolicyDescriptor, SessionStartPayload},
};
use prost::Message;
use serde_json::json;

use super::{Activity, Session};
use crate::{
    kernel::{SessionEvent, Started, Summary},
    log::{Fault, Record},
};

impl Session {
    /// The record that replaces the history of a session that has ended.
    pub(crate) fn discard(&self, now: Timestamp) -> Option<Record<SessionEvent>> {
        let summary = Summary {
            metadata: self.metadata(),
            envelopes: self.ordinal,
            resolution: self.resolution.clone(),
            receipt: self.receipt.clone(),
            decision_id: self.redeemed.clone(),
            tenants: self.tenants.clone(),
            persons: self.persons.iter().map(AgentId::to_string).collect(),
        };
        let event = SessionEvent::Discarded(Box::new(summary));
        (self.state().is_final() && !self.discarded).then_some(Record {
            at: now,
            actor: None,
            event,
        })
    }

    /// Checks that the envelopes after ordinal `after` can still be read.
    pub(crate) fn check_history(&self, after: u64) -> Result<(), Refusal> {
        if self.discarded && after < self.ordinal {
            Err(Summary::unavailable(self.ordinal))
        } else {
            Ok(())
        }
    }

    pub(super) fn from_summary(summary: &Summary) -> Result<Self, Fault> {
        let metadata = summary.metadata.clone();
        let start = SessionStartPayload {
            participants: metadata.participants,
            configuration_version: metadata.configuration_version,
            ..Default::default()
        };
        let started = Started {
            envelope: Envelope {
                session_id: metadata.session_id,
                sender: metadata.initiator,
                payload: start.encode_to_vec(),
                ..Default::default()
            },
            policy: PolicyDescriptor { policy_id: metadata.policy_version, ..Default::default() },
            mode: ModeDescriptor {
                mode: metadata.mode,
                mode_version: metadata.mode_version,
                ..Default::default()
            },
            ..Default::default()
        };
        let activity = metadata.participant_activity.into_iter().map(|activity| {
            let last_at = Timestamp(activity.last_message_at_unix_ms);
            (
                AgentId::new(activity.participant_id),
                Activity { messages: activity.message_count, last_at },
            )
        });
        Ok(Self {
            context_id: metadata.context_id,
            extension_keys: metadata.extension_keys,
            ordinal: summary.envelopes,
            activity: activity.collect(),
            resolution: summary.resolution.clone(),
            receipt: summary.receipt.clone(),
            redeemed: summary.decision_id.clone(),
            tenants: summary.tenants.clone(),
            persons: summary.persons.iter().map(AgentId::new).collect(),
            discarded: true,
            ..Self::new(&started, Timestamp(metadata.started_at_unix_ms), &Modes::empty())?
        })
    }
}

impl Summary {
    /// The refusal for a history whose first `discarded` envelopes are gone. Clients resume from the
    /// number in its details, and some match its wording.
    pub(crate) fn unavailable(discarded: u64) -> Refusal {
        let message = format!("session history before ordinal {discarded} was compacted");
        Refusal::new(ErrorCode::HistoryUnavailable, message)
            .with_details(&json!({ "lowest_available_sequence": discarded }))
    }
}
