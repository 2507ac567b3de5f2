//! Making, reading and changing one decision.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use macp_policy::gate::{
    Change, Command, Context, Decision, Edition, PolicySet, Question, Standing, decision_id,
};
use macp_types::{
    AgentId, Problems, Timestamp,
    gate::{DecisionRequest, GateError, Status, View},
    gate_ensure, gate_error,
};

use super::{PendingLimit, policies::compile};
use crate::{
    auth::Identity,
    keys::Keys,
    log::{Record, StreamId},
    service::{
        rate::RateLimits,
        sessions::{Sessions, existing_id, found},
    },
    transaction::{Error, Read, Reader, Transactions, Txn, anyone},
};

/// The longest that one request waits for a decision.
pub const MAX_WAIT: Duration = Duration::from_hours(1);

pub(crate) struct Decisions {
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) rates: Arc<RateLimits>,
    pub(crate) pending: Arc<PendingLimit>,
}

/// What a transaction has read of a decision's policy and session.
#[derive(Default)]
pub(super) struct Surroundings {
    superseded: bool,
    participants: BTreeSet<AgentId>,
    session_has_ended: bool,
}

impl Decisions {
    /// Answers whether an action may run, and says whether the decision is new and not a retry's.
    pub(crate) async fn decide(
        &self,
        caller: &Identity,
        request: &DecisionRequest,
    ) -> Result<(View, bool), GateError> {
        let (action, requester) = (&request.action, caller.at_gate());
        if !requester.has_tenant(&action.tenant_ref) {
            let (tenant, sender) = (&action.tenant_ref, caller.sender());
            let refusal =
                gate_error!(Forbidden, "{} is not among the `tenants` of {}", tenant, sender);
            return Err(refusal.at("/action/tenantRef"));
        }
        self.rates.count_request(caller)?;
        let Transactions { store, metrics, .. } = &*self.transactions;
        let id =
            &decision_id::of_request(store.runtime_id(), &caller.actor, &request.idempotency_key);
        let decided = self.transactions.run(|txn| async move {
            let read = txn.read_new::<Decision>(StreamId::decision(id)).await?;
            record_due(&txn, &read)?;
            let policies = txn.registry::<PolicySet>()?;
            // A retry gets its decision even if the policy has changed since.
            if let Some(known) = read.state().filter(|known| known.is_about(action, &*self.keys)) {
                return Ok((known.clone(), policies.supersedes(known.terms()), false));
            }
            let policy = compile(policies.governing(action)).await?;
            let question =
                Question { decision_id: id, action, requester, session: None, now: read.now };
            let (decision, entries) = question.answer(policy, &*self.keys).map_err(|problems| {
                problems.into_iter().map(|problem| problem.under("/action")).collect::<Problems>()
            })?;
            if read.state().is_some() {
                let conflict =
                    gate_error!(IdempotencyConflict, "the key was used for another action");
                return Err(conflict.at("/idempotencyKey"));
            }
            txn.append(&read, entries)?;
            self.pending.apply(&txn, &**store, &decision).await?;
            Ok((decision, false, true))
        });
        let (decision, superseded, is_new) = decided.await?;
        if is_new {
            metrics.decided(decision.terms().record.decision);
        }
        Ok((decision.into_view(superseded), is_new))
    }

    pub(crate) async fn view(&self, caller: &Identity, id: &str) -> Result<View, GateError> {
        let read = self.transactions.run(|txn| async move {
            let (_, decision) = readable(&txn, caller, id).await?;
            // While the policies cannot be read, nothing may look usable.
            let policies = txn.registry::<PolicySet>();
            let superseded =
                policies.map_or(true, |policies| policies.supersedes(decision.terms()));
            Ok::<_, GateError>((decision, superseded))
        });
        read.await.map(|(decision, superseded)| decision.into_view(superseded))
    }

    /// The decision once no approval can change it, or else as it is when `give_up` completes.
    pub(crate) async fn wait(
        &self,
        caller: &Identity,
        id: &str,
        give_up: impl Future<Output = ()>,
    ) -> Result<View, GateError> {
        gate_ensure!(decision_id::is_valid(id), NotFound, "no decision {}", id);
        // Listening comes first, so that no change falls between the read and the wait.
        let mut listener = self.transactions.topics.listen(&StreamId::decision(id));
        let (mut policies, mut give_up) =
            (pin!(self.transactions.watch::<PolicySet>()), pin!(give_up));
        policies.next().await;
        loop {
            let left_ms = match self.view(caller, id).await? {
                view if Standing::of(&view) != Standing::AwaitsApproval => return Ok(view),
                view => view
                    .record
                    .expires_utc
                    .map_or(0, |end| end.0.since(self.transactions.clock.now())),
            };
            tokio::select! {
                _ = listener.tail.changed() => {}
                _ = policies.next() => {}
                // Thousands may expire together, and this caller need not wait for the sweep to get here.
                () = tokio::time::sleep(Duration::from_millis(left_ms.max(1).unsigned_abs())) => {}
                () = &mut give_up => return self.view(caller, id).await,
            }
        }
    }

    /// Carries out a command, and returns the decision as it then is. For an override, that is the new one.
    pub(crate) async fn act(
        &self,
        caller: &Identity,
        id: &str,
        command: &Command,
    ) -> Result<View, GateError> {
        self.rates.count_request(caller)?;
        let _turn = self.transactions.lock(&StreamId::decision(id)).await;
        let outcome = self.transactions.run(|txn| async move {
            let (read, decision) = readable(&txn, caller, id).await?;
            let surroundings = self.surroundings(&txn, &decision).await?;
            let judged = decision.judge(command, self.context(&surroundings, caller, read.now));
            let replayed =
                matches!(command, Command::Redeem(_)).then_some(judged == Ok(Change::None));
            let record = |event| {
                let entry = Record { at: read.now, actor: Some(caller.actor.clone()), event };
                let mut after = decision.clone();
                after.fold(&entry).map_err(|error| read.head().fault_ahead(error.into()))?;
                txn.append(&read, vec![entry]).map(|()| after)
            };
            let after = match judged {
                Ok(Change::None) => Ok(decision.clone()),
                Ok(Change::Record(event)) => Ok(record(event)?),
                Ok(Change::Override(link, new, entries)) => {
                    record(link)?;
                    txn.append(
                        &txn.read_new::<Decision>(StreamId::decision(new.id())).await?,
                        entries,
                    )?;
                    Ok(*new)
                }
                Err(error) => {
                    decision.refusal(command, &caller.actor, error.code).map(record).transpose()?;
                    Err(error)
                }
            };
            Ok::<_, GateError>(after.map(|after| (after, surroundings.superseded, replayed)))
        });
        let (decision, superseded, replayed) = outcome.await??;
        let mut view = decision.into_view(superseded);
        view.replayed = replayed;
        Ok(view)
    }

    /// What would come of each of `commands` now. Nothing is recorded.
    pub(crate) async fn dry_run<const N: usize>(
        &self,
        caller: &Identity,
        id: &str,
        commands: &[Command; N],
    ) -> Result<[Result<bool, GateError>; N], GateError> {
        let judged = self.transactions.run(|txn| async move {
            let (read, decision) = readable(&txn, caller, id).await?;
            let surroundings = self.surroundings(&txn, &decision).await?;
            let context = self.context(&surroundings, caller, read.now);
            let changes =
                |command| decision.judge(command, context).map(|change| change != Change::None);
            Ok(commands.each_ref().map(changes))
        });
        judged.await
    }

    /// A decision as it stood just after the record at `position`, whoever may read it.
    pub(crate) async fn view_at(&self, id: &str, position: u64) -> Result<Option<View>, Error> {
        let Transactions { store, modes, .. } = &*self.transactions;
        let (mut reader, mut decision) =
            (Reader::from_start(StreamId::decision(id)), None::<Decision>);
        while reader.head().position() < position
            && reader.fold_next(&**store, modes, &mut decision).await?
        {}
        Ok(decision.map(|decision| decision.into_view(false)))
    }

    pub(super) async fn surroundings(
        &self,
        txn: &Txn,
        decision: &Decision,
    ) -> Result<Surroundings, Error> {
        let terms = decision.terms();
        let superseded = txn.registry::<PolicySet>()?.supersedes(terms);
        // Once it is redeemed, nothing more depends on the session.
        let Some(binding) =
            terms.session.as_ref().filter(|_| decision.status() != Status::Redeemed)
        else {
            return Ok(Surroundings { superseded, ..Surroundings::default() });
        };
        let read = self.sessions.current(txn, &existing_id(&binding.session_id)?, &anyone).await?;
        let session = found(&read)?;
        let (participants, session_has_ended) =
            (session.everyone_involved(), session.state().is_final());
        Ok(Surroundings { superseded, participants, session_has_ended })
    }

    pub(super) fn context<'a>(
        &'a self,
        surroundings: &'a Surroundings,
        caller: &'a Identity,
        now: Timestamp,
    ) -> Context<'a> {
        Context {
            now,
            caller: caller.at_gate(),
            superseded: surroundings.superseded,
            participants: &surroundings.participants,
            session_has_ended: surroundings.session_has_ended,
            edition: Edition::CURRENT,
            key: &*self.keys,
        }
    }
}

/// Reads a decision once whatever is due in it has been recorded.
pub(in crate::service) async fn current(
    txn: &Txn,
    stream: StreamId,
) -> Result<Read<Decision>, Error> {
    let read = txn.read(stream).await?;
    record_due(txn, &read).map(|()| read)
}

/// What the caller may not read looks the same as what does not exist.
pub(super) async fn readable(
    txn: &Txn,
    caller: &Identity,
    id: &str,
) -> Result<(Read<Decision>, Decision), GateError> {
    let missing = || gate_error!(NotFound, "no decision {}", id);
    if !decision_id::is_valid(id) {
        return Err(missing());
    }
    let read = current(txn, StreamId::decision(id)).await?;
    let decision =
        read.state().filter(|decision| decision.is_readable_by(caller.at_gate())).cloned();
    Ok((read, decision.ok_or_else(missing)?))
}

fn record_due(txn: &Txn, read: &Read<Decision>) -> Result<(), Error> {
    let Some(event) = read.state().and_then(|decision| decision.due(read.now)) else {
        return Ok(());
    };
    txn.append(read, vec![Record { at: read.now, actor: None, event }])?;
    Err(txn.commit_and_restart())
}
