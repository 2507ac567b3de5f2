//! The one path by which a session is read or changed: load, decide, append, apply, publish.

use std::sync::Arc;

use macp_types::{Refusal, SessionId};

use super::{
    Engine, MAX_ATTEMPTS,
    cache::{Lease, Weigh},
    finish::finish,
    kept_changing,
};
use crate::{
    auth::Identity,
    kernel::{Plan, Session, SessionEvent, World, labels::Reindexing},
    log::{Damage, Head, Record, StreamId},
    store::{Label, Page, StoreError, Write},
};

/// A session's stream, folded up to `head`.
pub(super) struct Loaded {
    pub(super) head: Head,
    pub(super) session: Option<Session>,
}

impl Weigh for Loaded {
    fn bytes(&self) -> usize {
        self.session.as_ref().map_or(0, Session::weight)
    }
}

/// What to assume about a session that is not in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expect {
    Stored,
    /// Skips the read. The append's condition catches a wrong guess.
    New,
}

impl Engine {
    /// Runs `decide` on a session whose due events are recorded, and carries out its plan.
    ///
    /// `decide` runs again whenever what it saw turns out to have been stale.
    pub(super) async fn transact<Reply: Send + 'static>(
        self: &Arc<Self>,
        id: &SessionId,
        expect: Expect,
        decide: impl Fn(&Loaded, World<'_>) -> Plan<Reply> + Send + Sync + 'static,
    ) -> Result<Reply, Refusal> {
        self.transact_as(None, id, expect, decide).await
    }

    /// The same, for a plan that may accept a Commitment. The gate must know who sent it.
    pub(super) async fn transact_as<Reply: Send + 'static>(
        self: &Arc<Self>,
        sender: Option<Arc<Identity>>,
        id: &SessionId,
        expect: Expect,
        decide: impl Fn(&Loaded, World<'_>) -> Plan<Reply> + Send + Sync + 'static,
    ) -> Result<Reply, Refusal> {
        let lease = self.cache.lease(id).await;
        let (engine, id) = (self.clone(), id.clone());
        finish(async move {
            engine.transact_leased(lease, sender.as_deref(), &id, expect, decide).await
        })
        .await
    }

    async fn transact_leased<Reply>(
        &self,
        mut lease: Lease<SessionId, Loaded>,
        sender: Option<&Identity>,
        id: &SessionId,
        expect: Expect,
        decide: impl Fn(&Loaded, World<'_>) -> Plan<Reply>,
    ) -> Result<Reply, Refusal> {
        // The state goes back only with a reply. After any failure it is dropped, and the next
        // caller learns from the log what really happened.
        let cached = lease.state.take();
        let mut confirmed = cached.is_some() && !self.store.is_shared();
        let mut registries_confirmed = !self.store.is_shared();
        let must_load = cached.is_none() && expect == Expect::Stored;
        let mut loaded = cached.unwrap_or_else(|| Loaded::empty(id));
        if must_load {
            self.catch_up(&mut loaded).await?;
            confirmed = true;
        }

        for _ in 0..MAX_ATTEMPTS {
            let now = loaded.head.now(self.now());
            let mut plan = if let Some(due) = loaded.session.as_ref().and_then(|it| it.due(now)) {
                Plan::record(due, Ok(None))
            } else {
                let (policies, extensions) =
                    (&self.policies.snapshot(), &self.extensions.snapshot());
                let world =
                    World { now, limits: &self.limits, modes: &self.modes, policies, extensions };
                decide(&loaded, world).map(|reply| Ok(Some(reply)))
            };
            if let Some(session) = &loaded.session
                && let Err(refusal) =
                    self.pass_gate(session, sender, &mut plan.records, &mut plan.elsewhere).await
            {
                plan.reply = Ok(Some(Err(refusal)));
            }
            let Plan { reply, records, elsewhere, quota } = plan;
            let sound = if records.is_empty() && elsewhere.is_empty() {
                // A refusal may rest on a registry, and has no append to assert that it is current.
                let doubted = matches!(reply, Ok(Some(Err(_)))) && !registries_confirmed;
                registries_confirmed |= doubted;
                if doubted {
                    self.refresh_registries().await?;
                }
                confirmed && !doubted
            } else {
                self.commit(&mut loaded, records, elsewhere, quota).await?
            };
            if !sound {
                self.catch_up(&mut loaded).await?;
                confirmed = true;
            } else if let Some(reply) = reply? {
                *lease.state = loaded.session.is_some().then_some(loaded);
                return reply;
            }
        }
        Err(kept_changing(id))
    }

    /// Appends, applies and publishes. False if a stream had moved on, and nothing was written.
    async fn commit(
        &self,
        loaded: &mut Loaded,
        records: Vec<Record<SessionEvent>>,
        mut writes: Vec<Write>,
        quota: Option<(Label, u32)>,
    ) -> Result<bool, Refusal> {
        let mut head = loaded.head.clone();
        let Reindexing { index, changes_state } =
            Session::reindexing(loaded.session.as_ref(), &records);
        let replaces_history =
            records.iter().any(|it| matches!(it.event, SessionEvent::Discarded(_)));
        writes.push(Write {
            index,
            announced: changes_state,
            replaces_history,
            quota,
            ..Write::records(&mut head, &records)
        });
        match self.append(writes).await {
            Ok(()) => {}
            Err(StoreError::Conflict(stream)) => {
                if stream != *head.stream() {
                    self.refresh_registries().await?;
                }
                return Ok(false);
            }
            Err(StoreError::Lapsed(_)) => return Ok(false),
            Err(error) => {
                self.topics.wake(head.stream());
                return Err(error.into());
            }
        }

        let first = loaded.head.position() + 1;
        loaded.head = head;
        for (position, record) in (first..).zip(records) {
            let applied = Session::apply(&mut loaded.session, &record, &self.modes);
            if changes_state {
                self.metrics.session_became(record.event.state());
            }
            self.topics.publish(loaded.head.stream(), position, record.event);
            applied.map_err(|fault| reported(loaded.head.damage_here(fault)))?;
        }
        Ok(true)
    }

    /// Folds in whatever the log holds beyond `loaded`.
    async fn catch_up(&self, loaded: &mut Loaded) -> Result<(), Refusal> {
        let mut turn = None;
        loop {
            let page = self.store.read(loaded.head.stream(), loaded.head.position()).await?;
            if !loaded.fold(&page, self).map_err(reported)? {
                break;
            }
            if turn.is_none() {
                turn = self.long_loads.acquire().await.ok();
            }
        }
        Ok(())
    }
}

impl Loaded {
    fn empty(id: &SessionId) -> Self {
        Self { head: Head::start(StreamId::session(id)), session: None }
    }

    fn fold(&mut self, page: &Page, engine: &Engine) -> Result<bool, Damage> {
        page.open(&mut self.head, |head, record| {
            Session::apply(&mut self.session, &record, &engine.modes)
                .map_err(|it| head.damage_here(it))
        })
    }
}

/// Tells the operator of damage, as well as the caller.
pub(super) fn reported(damage: Damage) -> Refusal {
    tracing::error!("{damage}");
    damage.into()
}
