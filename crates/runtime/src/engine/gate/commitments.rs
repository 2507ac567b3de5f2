//! The step between a session's plan and its append, at which the gate has its say.

use macp_types::{
    Refusal, Timestamp, refuse,
    wire::{CommitmentPayload, SessionState, decode_payload},
};

use crate::{
    auth::Identity,
    engine::Engine,
    kernel::{
        Session, SessionEvent,
        gate::{Committing, Linked, Passage, Stored, close_all},
    },
    log::{Damage, Record},
    store::Write,
};

impl Engine {
    /// Completes a plan that would end `session`. If the gate refuses, the plan becomes the refusal's.
    pub(in crate::engine) async fn pass_gate(
        &self,
        session: &Session,
        sender: Option<&Identity>,
        records: &mut Vec<Record<SessionEvent>>,
        elsewhere: &mut Vec<Write>,
    ) -> Result<(), Refusal> {
        let Some(mut ending) =
            records.pop_if(|it| it.event.state().is_final() && !session.state().is_final())
        else {
            return Ok(());
        };
        let passage = match positive_commitment(&ending.event) {
            Some(payload) => {
                Box::pin(self.judge_commitment(session, sender, payload, ending.at)).await?
            }
            None if session.asked().is_empty() => {
                Passage::Open { redeemed: None, writes: Vec::new() }
            }
            None => Box::pin(self.abandon(session, ending.at)).await?,
        };
        match passage {
            Passage::Open { redeemed, writes } => {
                if let SessionEvent::Accepted(accepted) = &mut ending.event {
                    accepted.decision_id = redeemed;
                }
                records.push(ending);
                elsewhere.extend(writes);
                Ok(())
            }
            Passage::Shut { refusal, asked, writes } => {
                if let Some(id) = asked {
                    records.push(Record { event: SessionEvent::GateAsked(id), ..ending });
                    elsewhere.extend(writes);
                }
                Err(refusal)
            }
        }
    }

    async fn judge_commitment(
        &self,
        session: &Session,
        sender: Option<&Identity>,
        payload: &[u8],
        now: Timestamp,
    ) -> Result<Passage, Refusal> {
        let sender =
            sender.ok_or_else(|| refuse!(InternalError, "a Commitment has no sender"))?.at_gate();
        let mut linked = Vec::new();
        for id in session.asked() {
            linked.push(self.linked(id).await?);
        }
        let (policies, runtime_id) = (&self.gate.snapshot(), self.store.runtime_id());
        Committing {
            session,
            payload,
            sender,
            linked: &linked,
            policies,
            key: &*self.keys,
            runtime_id,
            now,
        }
        .judge()
    }

    /// A damaged decision permits nothing, and must not keep its session from ending.
    async fn abandon(&self, session: &Session, now: Timestamp) -> Result<Passage, Refusal> {
        let mut intact = Vec::new();
        for id in session.asked() {
            match self.linked(id).await {
                Err(refusal) if Damage::is_cause_of(&refusal) => {}
                linked => intact.push(linked?),
            }
        }
        Ok(Passage::Open { redeemed: None, writes: close_all(&intact, None, now)? })
    }

    /// Reads without a lock: the append is conditional on what was read.
    async fn linked(&self, id: &str) -> Result<Linked, Refusal> {
        let original = self.named_decision(id).await?;
        let overriding: Option<Stored> = match original.decision.overridden_by() {
            Some(id) => Some(self.named_decision(id).await?),
            None => None,
        };
        Ok(Linked { original, overriding })
    }
}

fn positive_commitment(event: &SessionEvent) -> Option<&[u8]> {
    let (_, envelope) = event.envelope().filter(|_| event.state() == SessionState::Resolved)?;
    let is_negative =
        decode_payload::<CommitmentPayload>(&envelope.payload).is_ok_and(|it| !it.outcome_positive);
    (!is_negative).then_some(&envelope.payload)
}
