//! What can still happen to a session that has ended: its receipt, and the end of its retention.

use macp_modes::Modes;
use macp_types::{
    AgentId, ErrorCode, Refusal, Timestamp,
    receipt::{self, Resolution},
    refuse,
    signing::Signer,
    wire::{Envelope, ModeDescriptor, PolicyDescriptor, SessionStartPayload},
};
use prost::Message;
use serde_json::json;

use super::{Activity, Fault, Session};
use crate::{
    kernel::{Plan, SessionEvent, Started, Summary},
    log::Record,
};

impl Session {
    /// The first request records the receipt, and later ones get the same text.
    pub(crate) fn receipt(
        &self,
        now: Timestamp,
        runtime_id: &str,
        signer: &Signer,
    ) -> Plan<String> {
        if let Some(receipt) = &self.receipt {
            return Plan::answer(Ok(receipt.clone()));
        }
        let Some(payload) = &self.resolution else {
            let state = self.state().word();
            return Plan::answer(Err(refuse!(
                ReceiptUnavailable,
                "session {} is {state}, not resolved",
                self.id
            )));
        };
        let resolution = Resolution { session_id: &self.id, mode: self.mode.name(), payload };
        let Some(text) = receipt::issue(resolution, runtime_id, now, signer) else {
            let cause = refuse!(
                ReceiptUnavailable,
                "the Commitment has a field that its hash does not cover"
            );
            return Plan::answer(Err(cause));
        };
        Plan::record(
            Record { at: now, actor: None, event: SessionEvent::ReceiptIssued(text.clone()) },
            Ok(text),
        )
    }

    /// The record that replaces the history of a session that has ended.
    pub(crate) fn discard(&self, now: Timestamp) -> Option<Record<SessionEvent>> {
        let summary = Summary {
            metadata: self.metadata(),
            envelopes: self.ordinal,
            resolution: self.resolution.clone(),
            receipt: self.receipt.clone(),
            decision_id: self.redeemed.clone(),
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
        let it = summary.metadata.clone();
        let start = SessionStartPayload {
            participants: it.participants,
            configuration_version: it.configuration_version,
            ..Default::default()
        };
        let started = Started {
            envelope: Envelope {
                session_id: it.session_id,
                sender: it.initiator,
                payload: start.encode_to_vec(),
                ..Default::default()
            },
            policy: PolicyDescriptor { policy_id: it.policy_version, ..Default::default() },
            mode: ModeDescriptor {
                mode: it.mode,
                mode_version: it.mode_version,
                ..Default::default()
            },
            ..Default::default()
        };
        let activity = it.participant_activity.into_iter().map(|it| {
            let last_at = Timestamp(it.last_message_at_unix_ms);
            (AgentId::new(it.participant_id), Activity { messages: it.message_count, last_at })
        });
        Ok(Self {
            context_id: it.context_id,
            extension_keys: it.extension_keys,
            ordinal: summary.envelopes,
            activity: activity.collect(),
            resolution: summary.resolution.clone(),
            receipt: summary.receipt.clone(),
            redeemed: summary.decision_id.clone(),
            discarded: true,
            ..Self::new(&started, Timestamp(it.started_at_unix_ms), &Modes::empty())?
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
