//! The registries of governance policies and of modes.

use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use macp_types::{
    Quoted, Refusal,
    wire::{ModeDescriptor, PolicyDescriptor},
};

use super::rate::RateLimits;
use crate::{
    auth::Identity,
    kernel::{ExtensionEvent, Extensions, Policies, Registry},
    log::StreamId,
    transaction::{Error, Transactions},
};

pub(crate) struct Registries {
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) rates: Arc<RateLimits>,
    /// The governance policies come from files.
    pub(crate) has_fixed_policies: bool,
}

impl Registries {
    pub(crate) fn check_policies_writable(&self) -> Result<(), Refusal> {
        if self.has_fixed_policies { Err(Policies::read_only_refusal()) } else { Ok(()) }
    }

    pub(crate) async fn register_policy(
        &self,
        caller: &Identity,
        policy: &PolicyDescriptor,
    ) -> Result<(), Refusal> {
        caller.check_manages_governance()?;
        let modes = &self.transactions.modes;
        self.change(caller, |policies: &Policies| policies.register(modes, policy).map(Some))
            .await?;
        warn_if_lenient(policy);
        Ok(())
    }

    pub(crate) async fn unregister_policy(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<(), Refusal> {
        caller.check_manages_governance()?;
        self.change(caller, |policies: &Policies| policies.unregister(id).map(Some)).await.map(drop)
    }

    pub(crate) async fn policy(&self, id: &str) -> Result<PolicyDescriptor, Refusal> {
        self.transactions.registry::<Policies>().await?.get(id).cloned()
    }

    /// The policies that can bind in `mode`, or all if it is empty, sorted by id.
    pub(crate) async fn policies(&self, mode: &str) -> Result<Vec<PolicyDescriptor>, Refusal> {
        Ok(self.transactions.registry::<Policies>().await?.list(mode))
    }

    /// Every policy, now and after each change.
    pub(crate) fn watch_policies(
        &self,
    ) -> impl Stream<Item = Result<Vec<PolicyDescriptor>, Refusal>> + use<> {
        self.transactions.watch::<Policies>().map(|policies| Ok(policies?.list("")))
    }

    pub(crate) async fn register_mode(
        &self,
        caller: &Identity,
        mode: &ModeDescriptor,
    ) -> Result<(), Refusal> {
        self.change_modes(caller, |modes| modes.register(&self.transactions.modes, mode)).await
    }

    pub(crate) async fn unregister_mode(
        &self,
        caller: &Identity,
        name: &str,
    ) -> Result<(), Refusal> {
        self.change_modes(caller, |modes| modes.unregister(&self.transactions.modes, name)).await
    }

    pub(crate) async fn promote_mode(
        &self,
        caller: &Identity,
        name: &str,
        new_name: &str,
    ) -> Result<(), Refusal> {
        self.change_modes(caller, |modes| modes.promote(&self.transactions.modes, name, new_name))
            .await
    }

    /// The standard modes and then the promoted ones; and the other extensions.
    pub(crate) async fn modes(
        &self,
    ) -> Result<(Vec<ModeDescriptor>, Vec<ModeDescriptor>), Refusal> {
        Ok(self.transactions.registry::<Extensions>().await?.list(&self.transactions.modes))
    }

    /// Yields now, and after each change.
    pub(crate) fn watch_modes(&self) -> impl Stream<Item = ()> + use<> {
        self.transactions.watch::<Extensions>().map(drop)
    }

    async fn change_modes(
        &self,
        caller: &Identity,
        decide: impl Fn(&Extensions) -> Result<ExtensionEvent, Refusal>,
    ) -> Result<(), Refusal> {
        caller.check_manages_modes()?;
        self.change(caller, |modes| decide(modes).map(Some)).await.map(drop)
    }

    /// Appends the event that `decide` returns, and says whether there was one.
    pub(super) async fn change<R: Registry, E: From<Error>>(
        &self,
        caller: &Identity,
        decide: impl Fn(&R) -> Result<Option<R::Event>, E>,
    ) -> Result<bool, E> {
        let changed = self.change_for(caller, |state| {
            let event = decide(state)?;
            let is_new = event.is_some();
            Ok((event, is_new))
        });
        changed.await
    }

    /// The same, but `decide` also gives the answer.
    pub(super) async fn change_for<R: Registry, T, E: From<Error>>(
        &self,
        caller: &Identity,
        decide: impl Fn(&R) -> Result<(Option<R::Event>, T), E>,
    ) -> Result<T, E> {
        // Every change is replayed at every start.
        self.rates.count_request(caller).map_err(Error::from)?;
        let (_turn, decide) = (self.transactions.lock(&StreamId::new(R::STREAM)).await, &decide);
        let changed = self.transactions.run(|txn| async move {
            let (event, answer) = decide(&*txn.registry()?)?;
            event
                .map(|event| txn.append_to_registry::<R>(Some(&caller.actor), event))
                .transpose()?;
            Ok(answer)
        });
        changed.await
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
