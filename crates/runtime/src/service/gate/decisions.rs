//! Making, reading and changing one decision.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use macp_policy::gate::{
    Change, Command, Context, Decision, Edition, Made, PolicySet, Question, Standing, decision_id,
};
use macp_types::{
    AgentId, Pointer, Problems, Timestamp,
    gate::{Ask, DecisionEvent, GateError, Status, View},
    gate_ensure, gate_error,
};

use super::{OpenDecisions, fold_new, named, versions::Compiled};
use crate::{
    auth::Identity,
    keys::Keys,
    log::{Record, StreamId},
    service::{
        rate::RateLimits,
        sessions::{Sessions, existing_id, found},
    },
    transaction::{Error, Read, Transactions, Txn, anyone},
};

/// The longest that one request waits for a decision.
pub const MAX_WAIT: Duration = Duration::from_hours(1);

type Expect<'a> = dyn Fn(&Decision) -> Result<(), GateError> + Sync + 'a;

pub(crate) struct Decisions {
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) rates: Arc<RateLimits>,

    pub(crate) open: Arc<OpenDecisions>,
}

/// What a transaction has read of a decision's policy and session.
pub(super) struct Surroundings {
    policies: Arc<PolicySet>,
    superseded: bool,
    participants: BTreeSet<AgentId>,
    session_has_ended: bool,
}

impl Decisions {
    /// Answers whether an action may run, and says whether the decision is new and not a retry's.
    pub(crate) async fn decide(
        &self,
        caller: &Identity,
        ask: &Ask,
    ) -> Result<(View, bool), GateError> {
        let request = &ask.request;
        let (action, requester) = (&request.action, caller.at_gate());
        check_tenant(caller, &action.tenant_ref, "/action/tenantRef")?;
        self.rates.count_request(caller)?;
        let Transactions { store, metrics, .. } = &*self.transactions;
        let id =
            &decision_id::of_request(store.runtime_id(), &caller.actor, &request.idempotency_key);
        let decided = self.transactions.run(|txn| async move {
            let read = txn.read_new::<Decision>(StreamId::decision(id)).await?;
            self.open.record_due(&txn, &read).await?;
            let policies = txn.registry::<PolicySet>()?;
            policies.halts.check(action, &[&caller.actor])?;
            // A retry gets its decision even if the policy has changed since.
            if let Some(known) = read.state().filter(|known| known.is_about(action, &*self.keys)) {
                return Ok((known.clone(), policies.supersedes(known), false));
            }
            let (policy, totals) = self
                .open
                .prepare(policies.governing(action), action, &caller.actor, read.now)
                .await?;
            let question = Question {
                decision_id: id,
                action,
                justification: ask.justification.as_deref(),
                tool_definition: None,
                requester,
                session: None,
                now: read.now,
                totals,
            };
            let Made { decision, entries, temporary } = self.answer(question, policy)?;
            if read.state().is_some() {
                let conflict =
                    gate_error!(IdempotencyConflict, "the key was used for another action");
                return Err(conflict.at("/idempotencyKey"));
            }
            txn.append_and_keep(&read, entries, decision.clone())?;
            self.open.admit_new(&txn, &decision, temporary).await?;
            Ok((decision, false, true))
        });
        let (decision, superseded, is_new) = decided.await?;
        if is_new {
            metrics.decided(decision.terms().record.decision);
        }
        Ok((self.present(decision, superseded).await?, is_new))
    }

    pub(super) fn answer(
        &self,
        question: Question<'_>,
        policy: Option<Compiled>,
    ) -> Result<Made, Problems> {
        let (policy, origin) = policy.unzip();
        let made = question.answer(policy.as_deref().zip(origin), &*self.keys);
        made.map_err(|problems| {
            problems.into_iter().map(|problem| problem.under("/action")).collect()
        })
    }

    pub(crate) async fn view(&self, caller: &Identity, id: &str) -> Result<View, GateError> {
        let read = self.transactions.run(|txn| async move {
            let (_, decision) = readable(&self.open, &txn, caller, id).await?;
            // While the policies cannot be read, nothing may look usable.
            let policies = txn.registry::<PolicySet>();
            let superseded = policies.map_or(true, |policies| policies.supersedes(&decision));
            Ok::<_, GateError>((decision, superseded))
        });
        let (decision, superseded) = read.await?;
        Ok(self.present(decision, superseded).await?)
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
                // A fixed order lets a seed repeat its simulation.
                biased;
                () = &mut give_up => return self.view(caller, id).await,
                _ = listener.tail.changed() => {}
                _ = policies.next() => {}
                // Thousands may expire together, and this caller need not wait for the sweep to get here.
                () = tokio::time::sleep(Duration::from_millis(left_ms.max(1).unsigned_abs())) => {}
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
        self.act_if(caller, id, command, &|_| Ok(())).await
    }

    /// The same, unless `expect` finds that the decision is no longer as its caller saw it.
    pub(crate) async fn act_if(
        &self,
        caller: &Identity,
        id: &str,
        command: &Command,
        expect: &Expect<'_>,
    ) -> Result<View, GateError> {
        self.rates.count_request(caller)?;
        let (decision, superseded, replayed) =
            self.carry_out(caller, id, None, command, expect).await?;
        let mut view = self.present(decision, superseded).await?;
        view.replayed = replayed;
        Ok(view)
    }

    /// With the decision comes whether it is superseded, and for a grant whether that is a retry's.
    /// `kept` is the decision as one of the caller's own transactions left it, which saves a read.
    pub(super) async fn carry_out(
        &self,
        caller: &Identity,
        id: &str,
        kept: Option<&Read<Decision>>,
        command: &Command,
        expect: &Expect<'_>,
    ) -> Result<(Decision, bool, Option<bool>), GateError> {
        let _turn = self.transactions.lock(&StreamId::decision(id)).await;
        let outcome = self.transactions.run(|txn| async move {
            let (read, decision) = match kept {
                Some(kept) => {
                    let read = txn.read_again(kept).await?;
                    self.open.record_due(&txn, &read).await?;
                    let decision = named(&read)?.clone();
                    (read, decision)
                }
                None => readable(&self.open, &txn, caller, id).await?,
            };
            expect(&decision)?;
            let surroundings = self.surroundings(&txn, &decision).await?;
            let judged = decision.judge(command, self.context(&surroundings, caller, read.now));
            let is_grant = matches!(command, Command::Redeem(_) | Command::Claim(_));
            let replayed = is_grant.then_some(judged == Ok(Change::None));
            // The server's own events come first, and have no author.
            let record = |own: Vec<DecisionEvent>, callers: Option<DecisionEvent>| {
                let own = own.into_iter().map(|event| (None, event));
                let all = own.chain(callers.map(|event| (Some(caller.actor.clone()), event)));
                let entries: Vec<_> =
                    all.map(|(actor, event)| Record { at: read.now, actor, event }).collect();
                let mut after = decision.clone();
                fold_new(&mut after, &entries, &read)?;
                txn.append_and_keep(&read, entries, after.clone()).map(|_| after)
            };
            let after = match (judged, command) {
                (Ok(Change::None), _) => Ok(decision.clone()),
                (Ok(Change::Record(event)), Command::Redeem(request)) => {
                    let Surroundings { participants, .. } = &surroundings;
                    match self
                        .open
                        .recheck(&txn, &decision, &request.action, participants, read.now)
                        .await?
                    {
                        Ok(rechecked) => Ok(record(rechecked, Some(event))?),
                        Err(changed) => {
                            let reason = changed.message.clone();
                            record(vec![DecisionEvent::Cancelled { reason }], None)?;
                            Err(changed)
                        }
                    }
                }
                (Ok(Change::Record(event)), _) => Ok(record(Vec::new(), Some(event))?),
                (Ok(Change::Override(link, new, entries)), _) => {
                    record(Vec::new(), Some(link))?;
                    txn.append(
                        &txn.read_new::<Decision>(StreamId::decision(new.id())).await?,
                        entries,
                    )?;
                    Ok(*new)
                }
                (Err(error), _) => {
                    if let Some(refusal) = decision.refusal(command, &caller.actor, error.code) {
                        record(Vec::new(), Some(refusal))?;
                    }
                    Err(error)
                }
            };
            Ok::<_, GateError>(after.map(|after| (after, surroundings.superseded, replayed)))
        });
        outcome.await?
    }

    /// Lets `look` judge what would come of the caller's commands now. Nothing is recorded.
    pub(crate) async fn dry_run<T>(
        &self,
        caller: &Identity,
        id: &str,
        look: &(impl Fn(&Decision, Context<'_>) -> T + Sync),
    ) -> Result<T, GateError> {
        let judged = self.transactions.run(|txn| async move {
            let (read, decision) = readable(&self.open, &txn, caller, id).await?;
            let surroundings = self.surroundings(&txn, &decision).await?;
            Ok(look(&decision, self.context(&surroundings, caller, read.now)))
        });
        judged.await
    }

    pub(super) async fn surroundings(
        &self,
        txn: &Txn,
        decision: &Decision,
    ) -> Result<Surroundings, Error> {
        let terms = decision.terms();
        let policies = txn.registry::<PolicySet>()?;
        let superseded = policies.supersedes(decision);
        // Once it is redeemed, nothing more depends on the session.
        let Some(binding) =
            terms.session.as_ref().filter(|_| decision.status() != Status::Redeemed)
        else {
            return Ok(Surroundings {
                policies,
                superseded,
                participants: BTreeSet::new(),
                session_has_ended: false,
            });
        };
        let read = self.sessions.current(txn, &existing_id(&binding.session_id)?, &anyone).await?;
        let session = found(&read)?;
        let (participants, session_has_ended) =
            (session.everyone_involved(), session.state().is_final());
        Ok(Surroundings { policies, superseded, participants, session_has_ended })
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
            halts: &surroundings.policies.halts,
            participants: &surroundings.participants,
            session_has_ended: surroundings.session_has_ended,
            edition: Edition::CURRENT,
            key: &*self.keys,
        }
    }
}

/// What the caller may not read looks the same as what does not exist.
pub(super) async fn readable(
    open: &OpenDecisions,
    txn: &Txn,
    caller: &Identity,
    id: &str,
) -> Result<(Read<Decision>, Decision), GateError> {
    let missing = || gate_error!(NotFound, "no decision {}", id);
    if !decision_id::is_valid(id) {
        return Err(missing());
    }
    let read = open.current(txn, StreamId::decision(id)).await?;
    let decision =
        read.state().filter(|decision| decision.is_readable_by(caller.at_gate())).cloned();
    Ok((read, decision.ok_or_else(missing)?))
}

/// `path` is where the request names the tenant.
pub(super) fn check_tenant(caller: &Identity, tenant: &str, path: &str) -> Result<(), GateError> {
    let refusal = || {
        gate_error!(Forbidden, "{} is not among the `tenants` of {}", tenant, caller.sender())
            .at(Pointer::new(path))
    };
    if caller.at_gate().has_tenant(tenant) { Ok(()) } else { Err(refusal()) }
}
