//! What a session's history would have come to under another policy.

use macp_modes::Modes;
use macp_types::{
    ErrorCode, Refusal, ensure, refuse,
    wire::{
        Envelope, PolicyDescriptor, SessionState, WhatIfDenial, WhatIfEntry, WhatIfEntryOutcome,
        WhatIfOutcome, WhatIfReplayResponse, what_if_entry_outcome::Kind,
    },
};

use super::Session;
use crate::{
    kernel::{Aggregate, SessionEvent, Summary},
    log::Record,
};

/// Judges a history twice, record by record: under its own policy, and under a candidate.
pub(crate) struct WhatIf<'a> {
    modes: &'a Modes,
    policy: PolicyDescriptor,
    recorded: Replay,
    candidate: Replay,
    stored_state: SessionState,
    report: WhatIfReplayResponse,
}

#[derive(Default)]
struct Replay {
    session: Option<Session>,
    outcome: WhatIfOutcome,
}

impl<'a> WhatIf<'a> {
    pub(crate) fn new(modes: &'a Modes, policy: PolicyDescriptor) -> Self {
        let report = WhatIfReplayResponse {
            candidate_policy_id: policy.policy_id.clone(),
            ..Default::default()
        };
        let (recorded, candidate) = Default::default();
        Self { modes, policy, recorded, candidate, stored_state: SessionState::Unspecified, report }
    }

    pub(crate) fn replay(&mut self, mut record: Record<SessionEvent>) -> Result<(), Refusal> {
        match &record.event {
            SessionEvent::Discarded(summary) => {
                return Err(Summary::unavailable(summary.envelopes));
            }
            SessionEvent::ReceiptIssued(_) => return Ok(()),
            event => self.stored_state = event.state(),
        }
        let recorded = self.recorded.replay(&record, self.modes)?;
        if let SessionEvent::Started(started) = &mut record.event {
            // The session keeps its policy's id, so that its Commitment still echoes it.
            self.report.recorded_policy_id.clone_from(&started.policy.policy_id);
            started.policy.rules.clone_from(&self.policy.rules);
            started.policy.schema_version = self.policy.schema_version;
        }
        let candidate = self.candidate.replay(&record, self.modes)?;

        let Some((ordinal, Envelope { message_id, message_type, .. })) = record.event.envelope()
        else {
            return Ok(());
        };
        let history_index = ordinal.saturating_sub(1);
        if recorded != candidate {
            self.report.first_divergence.get_or_insert(history_index);
        }
        if !candidate.details.is_empty() {
            let details = candidate.details.clone();
            self.report.denials.push(WhatIfDenial {
                history_index,
                message_id: message_id.clone(),
                details,
            });
        }
        self.report.entries.push(WhatIfEntry {
            history_index,
            message_id: message_id.clone(),
            message_type: message_type.clone(),
            recorded: Some(recorded),
            candidate: Some(candidate),
        });
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<WhatIfReplayResponse, Refusal> {
        ensure!(
            self.recorded.outcome.state() == self.stored_state,
            InternalError,
            "judging the history again under its own policy does not reach its stored state"
        );
        Ok(WhatIfReplayResponse {
            recorded: Some(self.recorded.outcome),
            candidate: Some(self.candidate.outcome),
            ..self.report
        })
    }
}

impl Replay {
    fn replay(
        &mut self,
        record: &Record<SessionEvent>,
        modes: &Modes,
    ) -> Result<WhatIfEntryOutcome, Refusal> {
        let of_kind = |kind: Kind| WhatIfEntryOutcome { kind: kind.into(), ..Default::default() };
        let judged = match (&self.session, &record.event, &record.actor) {
            (None, SessionEvent::Started(started), _) => Session::new(started, record.at, modes)
                .map_or(Ok(()), |session| {
                    session.mode.check_start(&session.parties, &started.policy.rules)
                }),
            (None, ..) => return Ok(of_kind(Kind::NoSession)),
            (Some(session), ..) if session.state().is_final() => return Ok(of_kind(Kind::NotOpen)),
            (Some(session), SessionEvent::Accepted(accepted), Some(actor)) => {
                session.judge(record.at, &actor.sender, &accepted.envelope).map(drop)
            }
            // What the server did by itself, and what owners did, is taken as it was.
            (Some(_), ..) => Ok(()),
        };
        if let Err(Refusal { code, details, .. }) = judged {
            let details = if code == ErrorCode::PolicyDenied { details } else { Vec::new() };
            return Ok(WhatIfEntryOutcome {
                error_code: code.to_string(),
                details,
                ..of_kind(Kind::Refused)
            });
        }

        Session::apply(&mut self.session, 0, record, modes)
            .map_err(|fault| refuse!(InternalError, "a record {fault}"))?;
        self.outcome.set_state(record.event.state());
        if let Some((ordinal, envelope)) = record.event.envelope()
            && record.event.state() == SessionState::Resolved
        {
            self.outcome.resolution.clone_from(&envelope.payload);
            self.outcome.resolved_by_history_index = ordinal.saturating_sub(1);
            self.outcome.resolved_by_message_id.clone_from(&envelope.message_id);
            self.outcome.resolved_by_message_type.clone_from(&envelope.message_type);
        }
        Ok(WhatIfEntryOutcome { state: self.outcome.state, ..of_kind(Kind::Applied) })
    }
}
