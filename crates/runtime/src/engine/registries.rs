//! The operations of the policy registry and the mode registry.

use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use macp_types::{
    Quoted, Refusal,
    wire::{ModeDescriptor, PolicyDescriptor},
};

use super::{Engine, finish::finish, registry::Replica};
use crate::{
    auth::Identity,
    kernel::{ExtensionEvent, Extensions, Policies, PolicyEvent, Registry},
    log::Head,
};

impl Engine {
    pub async fn register_policy(
        self: &Arc<Self>,
        caller: &Identity,
        policy: PolicyDescriptor,
    ) -> Result<(), Refusal> {
        let policy = Arc::new(policy);
        let offered = policy.clone();
        self.change_policies(caller, move |it, engine| it.register(&engine.modes, &offered))
            .await?;
        warn_if_lenient(&policy);
        Ok(())
    }

    pub async fn unregister_policy(
        self: &Arc<Self>,
        caller: &Identity,
        id: String,
    ) -> Result<(), Refusal> {
        self.change_policies(caller, move |it, _| it.unregister(&id)).await
    }

    pub(crate) fn check_policies_writable(&self) -> Result<(), Refusal> {
        self.policies.snapshot().state()?.check_writable()
    }

    pub async fn get_policy(&self, id: &str) -> Result<PolicyDescriptor, Refusal> {
        self.policies.read().await?.state()?.get(id).cloned()
    }

    /// The policies that can bind in `mode`, or all if it is empty, sorted by id.
    pub async fn list_policies(&self, mode: &str) -> Result<Vec<PolicyDescriptor>, Refusal> {
        Ok(self.policies.read().await?.state()?.list(mode))
    }

    /// Every policy, now and after each change.
    pub fn watch_policies(
        &self,
    ) -> impl Stream<Item = Result<Vec<PolicyDescriptor>, Refusal>> + use<> {
        self.policies.watch().map(|snapshot| Ok(snapshot.state()?.list("")))
    }

    pub async fn register_mode(
        self: &Arc<Self>,
        caller: &Identity,
        mode: ModeDescriptor,
    ) -> Result<(), Refusal> {
        self.change_modes(caller, move |it, engine| it.register(&engine.modes, &mode)).await
    }

    pub async fn unregister_mode(
        self: &Arc<Self>,
        caller: &Identity,
        name: String,
    ) -> Result<(), Refusal> {
        self.change_modes(caller, move |it, engine| it.unregister(&engine.modes, &name)).await
    }

    pub async fn promote_mode(
        self: &Arc<Self>,
        caller: &Identity,
        name: String,
        new_name: String,
    ) -> Result<(), Refusal> {
        self.change_modes(caller, move |it, engine| it.promote(&engine.modes, &name, &new_name))
            .await
    }

    /// The standard modes and then the promoted ones; and the other extensions.
    pub async fn list_modes(&self) -> Result<(Vec<ModeDescriptor>, Vec<ModeDescriptor>), Refusal> {
        Ok(self.extensions.read().await?.state()?.list(&self.modes))
    }

    /// Yields now, and after each change.
    pub fn watch_modes(&self) -> impl Stream<Item = ()> + use<> {
        self.extensions.watch().map(drop)
    }

    pub(super) async fn refresh_registries(&self) -> Result<(), Refusal> {
        let heads = [
            &self.policies.snapshot().head,
            &self.extensions.snapshot().head,
            &self.gate.snapshot().head,
        ]
        .map(Head::clone);
        let ends = self.store.ends(&heads.each_ref().map(|it| it.stream().clone())).await?;
        if !heads.iter().map(Head::position).eq(ends) {
            tokio::try_join!(
                self.policies.refresh(),
                self.extensions.refresh(),
                self.gate.refresh()
            )?;
        }
        Ok(())
    }

    async fn change_policies(
        self: &Arc<Self>,
        caller: &Identity,
        decide: impl Fn(&Policies, &Self) -> Result<PolicyEvent, Refusal> + Send + Sync + 'static,
    ) -> Result<(), Refusal> {
        caller.check_manages_governance()?;
        self.change(
            caller,
            |engine| &engine.policies,
            move |it, engine| decide(it, engine).map(Some),
        )
        .await
        .map(drop)
    }

    async fn change_modes(
        self: &Arc<Self>,
        caller: &Identity,
        decide: impl Fn(&Extensions, &Self) -> Result<ExtensionEvent, Refusal> + Send + Sync + 'static,
    ) -> Result<(), Refusal> {
        caller.check_manages_modes()?;
        self.change(
            caller,
            |engine| &engine.extensions,
            move |it, engine| decide(it, engine).map(Some),
        )
        .await
        .map(drop)
    }

    /// Says whether `decide` had anything to record.
    pub(super) async fn change<R: Registry, E: From<Refusal> + Send + 'static>(
        self: &Arc<Self>,
        caller: &Identity,
        replica: fn(&Self) -> &Replica<R>,
        decide: impl Fn(&R, &Self) -> Result<Option<R::Event>, E> + Send + Sync + 'static,
    ) -> Result<bool, E> {
        // Every change is replayed at every start.
        self.count_request(caller)?;
        let (engine, actor) = (self.clone(), caller.actor.clone());
        finish(async move {
            replica(&engine).change(Some(&actor), engine.now(), |it| decide(it, &engine)).await
        })
        .await
    }
}

/// Tells the operator of an admitted policy that may not mean what its author thinks.
pub(crate) fn warn_if_lenient(policy: &PolicyDescriptor) {
    if macp_policy::passes_without_votes(policy) {
        tracing::warn!(
            "policy {} allows a positive outcome with no votes at all; \
             set `require_vote_quorum`, or use schema version 3",
            Quoted(&policy.policy_id)
        );
    }
}
