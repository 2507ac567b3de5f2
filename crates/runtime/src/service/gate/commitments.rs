//! The gate's part in the transaction that ends a session.

use std::{collections::BTreeMap, sync::Arc};

use macp_policy::gate::{Admission, Admitted, Commitment, Decision, Linked, PolicySet};
use macp_types::{
    ErrorCode, Refusal, refuse,
    wire::{CommitmentPayload, SessionState, decode_payload},
};

use super::{OpenDecisions, named};
use crate::{
    auth::Identity,
    kernel::{Session, SessionEvent},
    log::{Record, StreamId},
    transaction::{Error, Read, Txn, unless_damaged},
};

pub(crate) struct Commitments {
    pub(crate) open: Arc<OpenDecisions>,
}

/// A decision that a session asked for, and the one that overrides it.
pub(super) type LinkedRead = (Read<Decision>, Option<Read<Decision>>);

impl Commitments {
    /// Judges a record that would end `session`, and appends what follows for its decisions. It gives
    /// what the session is to record, which is another record, or none, if the gate refuses.
    pub(in crate::service) async fn admit(
        &self,
        txn: &Txn,
        session: &Session,
        sender: Option<&Identity>,
        mut ending: Record<SessionEvent>,
    ) -> Result<(Option<Record<SessionEvent>>, Result<(), Refusal>), Error> {
        let (payload, now) = (positive_commitment(&ending.event), ending.at);
        let mut reads = Vec::new();
        for id in session.asked() {
            let read = read_linked(txn, id).await.map(Some);
            // A damaged decision permits nothing, but must not keep its session from ending otherwise.
            reads.extend(if payload.is_some() { read? } else { unless_damaged(read)? });
        }
        let mut linked = Vec::new();
        for (original, overriding) in &reads {
            if payload.is_some() {
                self.open.record_due(txn, overriding.as_ref().unwrap_or(original)).await?;
            }
            let overriding = overriding.as_ref().map(named).transpose()?;
            linked.push(Linked { original: named(original)?, overriding });
        }

        let mut admission = Admission::ungated(&linked, now);
        if let Some(payload) = payload {
            let sender =
                sender.ok_or_else(|| refuse!(InternalError, "a Commitment has no sender"))?;
            let policies = txn.registry::<PolicySet>()?;
            let commitment = Commitment {
                session_id: session.id(),
                payload,
                sender: sender.at_gate(),
                subject: session.subject(sender.sender(), now),
                candidates: session.candidate_subjects(),
                participants: session.everyone_involved(),
                linked: &linked,
                policies: &policies,
                key: &*self.open.keys,
                runtime_id: self.open.transactions.store.runtime_id(),
                now,
            };
            match self.judge(txn, &commitment).await {
                Ok(judged) => admission = judged.unwrap_or(admission),
                Err(Error::Refused(refusal)) if refusal.code == ErrorCode::PolicyDenied => {
                    let trace = session.trace_of(&refusal).map(|event| Record { event, ..ending });
                    return Ok((trace, Err(refusal)));
                }
                Err(error) => return Err(error),
            }
        }

        self.append(txn, &reads, &mut admission).await?;
        Ok(match admission.outcome {
            Admitted::Yes { redeemed } => {
                if let SessionEvent::Accepted(accepted) = &mut ending.event {
                    accepted.decision_id = redeemed;
                }
                (Some(ending), Ok(()))
            }
            Admitted::IfRechecked(_) => {
                return Err(refuse!(InternalError, "the gate did not conclude").into());
            }
            Admitted::No { refusal, asked } => {
                let asked = asked.map(|id| Record { event: SessionEvent::GateAsked(id), ..ending });
                (asked, Err(refusal))
            }
        })
    }

    /// Nothing if the Commitment is not gated.
    async fn judge(
        &self,
        txn: &Txn,
        commitment: &Commitment<'_>,
    ) -> Result<Option<Admission>, Error> {
        let Some(mut request) = commitment.request()? else { return Ok(None) };
        let Commitment { sender, participants, now, .. } = commitment;
        (_, request.totals) =
            self.open.prepare(request.policy, &request.action, sender.actor, *now).await?;
        let mut admission = commitment.judge(&request)?;
        if let Admitted::IfRechecked(decision) = &admission.outcome {
            let rechecked =
                self.open.recheck(txn, decision, &request.action, participants, *now).await?;
            // A tally has grown since this very attempt made the decision, so it is made again.
            if rechecked.is_err() && admission.made.is_some() {
                return Err(txn.commit_and_restart());
            }
            commitment.redeem(&mut admission, rechecked);
        }
        Ok(Some(admission))
    }

    async fn append(
        &self,
        txn: &Txn,
        reads: &[LinkedRead],
        admission: &mut Admission,
    ) -> Result<(), Error> {
        let mut by_decision = BTreeMap::<_, Vec<_>>::new();
        for (id, entry) in admission.entries.drain(..) {
            by_decision.entry(StreamId::decision(&id)).or_default().push(entry);
        }
        for (stream, entries) in by_decision {
            match find(reads, &stream) {
                Some(read) => txn.append(read, entries)?,
                None => txn.append(&txn.read_new::<Decision>(stream).await?, entries)?,
            }
        }
        if let Some(made) = admission.made.take() {
            self.open.admit_new(txn, &made.decision, made.temporary).await?;
        }
        Ok(())
    }
}

pub(super) async fn read_linked(txn: &Txn, id: &str) -> Result<LinkedRead, Error> {
    let original = txn.read(StreamId::decision(id)).await?;
    let Some(id) = named(&original)?.overridden_by() else { return Ok((original, None)) };
    let overriding = txn.read(StreamId::decision(id)).await?;
    named(&overriding)?;
    Ok((original, Some(overriding)))
}

fn find<'a>(reads: &'a [LinkedRead], stream: &StreamId) -> Option<&'a Read<Decision>> {
    let mut all =
        reads.iter().flat_map(|(original, overriding)| overriding.iter().chain([original]));
    all.find(|read| read.head().stream() == stream)
}

fn positive_commitment(event: &SessionEvent) -> Option<&[u8]> {
    let (_, envelope) = event.envelope().filter(|_| event.state() == SessionState::Resolved)?;
    let payload = decode_payload::<CommitmentPayload>(&envelope.payload);
    let is_negative = payload.is_ok_and(|commitment| !commitment.outcome_positive);
    (!is_negative).then_some(&envelope.payload)
}
