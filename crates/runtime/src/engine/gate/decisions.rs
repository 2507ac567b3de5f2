//! Making, reading and changing one decision.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use macp_policy::gate::{Change, Circumstances, Command, Decision, Question};
use macp_types::{
    AgentId, Problems, Refusal,
    gate::{DecisionEvent, DecisionRequest, GateError, Status, View},
    gate_ensure, gate_error,
};

use crate::{
    auth::Identity,
    engine::{
        Engine, MAX_ATTEMPTS,
        finish::finish,
        kept_changing,
        sessions::existing_id,
        transact::{Expect, reported},
    },
    kernel::{
        Plan,
        gate::{Active, Stored, decision_id, is_decision_id},
    },
    log::{Head, StreamId},
    store::{StoreError, Write},
};

/// The longest that one request waits for a decision.
pub const MAX_WAIT: Duration = Duration::from_hours(1);

/// What a decision's session has come to.
#[derive(Default)]
struct SessionNow {
    participants: BTreeSet<AgentId>,
    has_ended: bool,
    unchanged: Option<Write>,
}

impl Engine {
    /// Answers whether an action may run, and says whether the decision is new and not a retry's.
    pub async fn decide(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        request: DecisionRequest,
    ) -> Result<(View, bool), GateError> {
        let tenant = &request.action.tenant_ref;
        if !caller.at_gate().has_tenant(tenant) {
            return Err(gate_error!(
                Forbidden,
                "{} is not among the `tenants` of {}",
                tenant,
                caller.sender()
            )
            .at("/action/tenantRef"));
        }
        self.count_request(caller)?;
        let (engine, caller) = (self.clone(), caller.clone());
        finish(async move { engine.decide_once(&caller, &request).await }).await
    }

    async fn decide_once(
        &self,
        caller: &Identity,
        request: &DecisionRequest,
    ) -> Result<(View, bool), GateError> {
        let (actor, action) = (&caller.actor, &request.action);
        let id = decision_id(&[
            self.store.runtime_id(),
            "request",
            &actor.sender,
            &actor.person,
            &request.idempotency_key,
        ]);
        for _ in 0..MAX_ATTEMPTS {
            let (policies, now) = (self.gate.snapshot(), self.now());
            let policy = policies.state()?.governing(action).map(Active::policy).transpose()?;
            let question = Question {
                decision_id: &id,
                action,
                requester: caller.at_gate(),
                session: None,
                now,
            };
            let invalid = match question.answer(policy, &*self.keys) {
                Ok(events) => {
                    let (stored, write) =
                        Stored::create(&id, now, actor, events).map_err(reported)?;
                    if self
                        .append_unless_stale(vec![write, Write::assertion(&policies.head)])
                        .await?
                    {
                        self.metrics.decided(stored.decision.terms().record.decision);
                        return Ok((stored.decision.view(false), true));
                    }
                    None
                }
                Err(problems) => {
                    Some(problems.into_iter().map(|it| it.under("/action")).collect::<Problems>())
                }
            };
            // A retry gets its decision even if the policy has changed since.
            let known = self.current_decision(&id).await?;
            if let Some(known) =
                known.as_ref().filter(|it| it.decision.is_about(action, &*self.keys))
            {
                return Ok((self.view(&known.decision).await?, false));
            }
            match (invalid, known) {
                (Some(problems), _) if self.gate.read().await?.head == policies.head => {
                    return Err(problems.into());
                }
                (None, Some(_)) => {
                    return Err(gate_error!(
                        IdempotencyConflict,
                        "the key was used for another action"
                    )
                    .at("/idempotencyKey"));
                }
                _ => {}
            }
        }
        Err(kept_changing(&id).into())
    }

    pub async fn decision(&self, caller: &Identity, id: &str) -> Result<View, GateError> {
        Ok(self.view(&self.readable_decision(caller, id).await?.decision).await?)
    }

    /// The decision once it is not pending, or else as it is when `give_up` completes.
    pub async fn await_decision(
        &self,
        caller: &Identity,
        id: &str,
        give_up: impl Future<Output = ()>,
    ) -> Result<View, GateError> {
        // Listening comes first, so that no change falls between the read and the wait.
        gate_ensure!(is_decision_id(id), NotFound, "no decision {}", id);
        let mut listener = self.topics.listen(&StreamId::decision(id));
        let mut give_up = std::pin::pin!(give_up);
        loop {
            let view = self.decision(caller, id).await?;
            if view.status != Status::Pending {
                return Ok(view);
            }
            tokio::select! {
                _ = listener.tail.changed() => {}
                () = &mut give_up => return self.decision(caller, id).await,
            }
        }
    }

    /// Carries out a command, and returns the decision as it then is. For an override, that is the new one.
    pub async fn act(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        id: &str,
        command: Command,
    ) -> Result<View, GateError> {
        self.count_request(caller)?;
        let lock = self.decisions.lease(&StreamId::decision(id)).await;
        let (engine, caller, id) = (self.clone(), caller.clone(), id.to_owned());
        finish(async move {
            let _lock = lock;
            for _ in 0..MAX_ATTEMPTS {
                if let Some(view) = engine.try_act(&caller, &id, &command).await? {
                    return Ok(view);
                }
            }
            Err(kept_changing(&id).into())
        })
        .await
    }

    /// Nothing if something that it read had moved on.
    async fn try_act(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
        command: &Command,
    ) -> Result<Option<View>, GateError> {
        let stored = self.readable_decision(caller, id).await?;
        let (session, policies) =
            (self.session_now(&stored.decision).await?, self.gate.read().await?);
        let superseded = policies.state()?.supersedes(stored.decision.terms());
        let (now, actor) = (stored.head.now(self.now()), &caller.actor);
        let it = Circumstances {
            now,
            caller: caller.at_gate(),
            superseded,
            participants: &session.participants,
            key: &*self.keys,
        };
        let judged = stored.decision.judge(command, it).and_then(|change| {
            gate_ensure!(
                !session.has_ended || !matches!(change, Change::Override(..)),
                DecisionClosed,
                "the decision's session has ended"
            );
            Ok(change)
        });

        let replayed = matches!(command, Command::Redeem(_)).then_some(judged == Ok(Change::None));
        let mut writes = Vec::new();
        let mut record = |event| {
            let (after, write) = stored.record(now, Some(actor), event).map_err(reported)?;
            writes.push(write);
            Ok::<_, Refusal>(after)
        };
        let outcome = match judged {
            Ok(Change::None) => Ok(stored.clone()),
            Ok(Change::Record(event)) => Ok(record(event)?),
            Ok(Change::Override(event, first)) => {
                let linked = record(event)?;
                let id = linked.decision.overridden_by().unwrap_or_default();
                let (new, write) = Stored::create(id, now, actor, first).map_err(reported)?;
                writes.extend([write].into_iter().chain(session.unchanged));
                Ok(new)
            }
            Err(error) => {
                stored.decision.refusal(command, error.code).map(record).transpose()?;
                Err(error)
            }
        };
        if !writes.is_empty() {
            writes.push(Write::assertion(&policies.head));
            if !self.append_unless_stale(writes).await? {
                return Ok(None);
            }
        }
        let mut view = outcome?.decision.view(superseded);
        view.replayed = replayed;
        Ok(Some(view))
    }

    /// Why each of `commands` would be refused now, if it would. Nothing is recorded.
    pub(crate) async fn foresee<const N: usize>(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
        commands: [Command; N],
    ) -> Result<[Option<GateError>; N], GateError> {
        let Stored { decision, head } = self.readable_decision(caller, id).await?;
        let (session, superseded) =
            (self.session_now(&decision).await?, self.view(&decision).await?.superseded);
        let it = Circumstances {
            now: head.now(self.now()),
            caller: caller.at_gate(),
            superseded,
            participants: &session.participants,
            key: &*self.keys,
        };
        Ok(commands.map(|command| decision.judge(&command, it).err()))
    }

    async fn session_now(self: &Arc<Self>, decision: &Decision) -> Result<SessionNow, Refusal> {
        // Once it is redeemed, nothing more depends on the session.
        let bound =
            decision.terms().session.as_ref().filter(|_| decision.status() != Status::Redeemed);
        let Some(binding) = bound else { return Ok(SessionNow::default()) };
        self.transact(&existing_id(&binding.session_id)?, Expect::Stored, |loaded, _| {
            Plan::answer(loaded.found().map(|session| SessionNow {
                participants: session.everyone_involved(),
                has_ended: session.state().is_final(),
                unchanged: Some(Write::assertion(&loaded.head)),
            }))
        })
        .await
    }

    pub(super) async fn view(&self, decision: &Decision) -> Result<View, Refusal> {
        let policies = self.gate.read().await?;
        Ok(decision.view(policies.state().map_or(true, |it| it.supersedes(decision.terms()))))
    }

    pub(super) async fn readable_decision(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<Stored, GateError> {
        let found =
            if is_decision_id(id) { Box::pin(self.current_decision(id)).await? } else { None };
        found
            .filter(|it| it.decision.is_readable_by(caller.at_gate()))
            .ok_or_else(|| gate_error!(NotFound, "no decision {}", id))
    }

    /// The decision, once whatever is due has been recorded.
    pub(in crate::engine) async fn current_decision(
        &self,
        id: &str,
    ) -> Result<Option<Stored>, Refusal> {
        for _ in 0..MAX_ATTEMPTS {
            let (found, now) = (self.load_decision(id).await?, self.now());
            let Some((stored, due)) =
                found.as_ref().and_then(|it| Some((it, it.decision.due(it.head.now(now))?)))
            else {
                return Ok(found);
            };
            self.append_unless_stale(vec![stored.record(now, None, due).map_err(reported)?.1])
                .await?;
        }
        Err(kept_changing(id))
    }

    /// A decision that the log names, and which must therefore be there.
    pub(super) async fn named_decision(&self, id: &str) -> Result<Stored, Refusal> {
        let missing = || reported(Head::start(StreamId::decision(id)).damage_ahead("is missing"));
        self.load_decision(id).await?.ok_or_else(missing)
    }

    /// A decision as it stood just after the record at `position`, whoever may read it.
    pub(crate) async fn decision_at(
        &self,
        id: &str,
        position: u64,
    ) -> Result<Option<View>, Refusal> {
        let mut decision = None;
        self.replay::<DecisionEvent>(StreamId::decision(id), |head, record| {
            if head.position() > position {
                return Ok(());
            }
            Decision::apply(&mut decision, record.into())
                .map_err(|fault| reported(head.damage_here(fault)))
        })
        .await?;
        Ok(decision.map(|it| it.view(false)))
    }

    async fn load_decision(&self, id: &str) -> Result<Option<Stored>, Refusal> {
        let mut decision = None;
        let head = self.replay::<DecisionEvent>(StreamId::decision(id), |head, record| {
            Decision::apply(&mut decision, record.into())
                .map_err(|fault| reported(head.damage_here(fault)))
        });
        let head = head.await?;
        Ok(decision.map(|decision| Stored { head, decision }))
    }

    /// False if a stream had moved on, and nothing was written.
    async fn append_unless_stale(&self, writes: Vec<Write>) -> Result<bool, Refusal> {
        match self.append(writes).await {
            Ok(()) => Ok(true),
            Err(StoreError::Conflict(stream)) if stream.decision_id().is_some() => Ok(false),
            Err(StoreError::Lapsed(_)) => Ok(false),
            Err(StoreError::Conflict(_)) => self.gate.refresh().await.map(|()| false),
            Err(error) => Err(error.into()),
        }
    }
}
