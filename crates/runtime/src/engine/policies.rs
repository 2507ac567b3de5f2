//! The policy registry's operations.

use std::sync::Arc;

use macp_types::{Quoted, Refusal, wire::PolicyDescriptor};

use super::{Engine, finish::finish};
use crate::{
    auth::Identity,
    kernel::{Policies, PolicyEvent},
};

impl Engine {
    pub async fn register_policy(
        self: &Arc<Self>,
        caller: &Identity,
        policy: PolicyDescriptor,
    ) -> Result<(), Refusal> {
        let lenient = macp_policy::passes_without_votes(&policy).then(|| policy.policy_id.clone());
        self.change_policies(caller, move |policies| policies.register(&policy)).await?;
        if let Some(id) = lenient {
            tracing::warn!(
                "policy {} allows a positive outcome with no votes at all; \
                 set `require_vote_quorum`, or use schema version 3",
                Quoted(&id)
            );
        }
        Ok(())
    }

    pub async fn unregister_policy(
        self: &Arc<Self>,
        caller: &Identity,
        id: String,
    ) -> Result<(), Refusal> {
        self.change_policies(caller, move |policies| policies.unregister(&id)).await
    }

    pub async fn get_policy(&self, id: &str) -> Result<PolicyDescriptor, Refusal> {
        self.policies.read().await?.state()?.get(id).cloned()
    }

    /// The policies that can bind in `mode`, or all if it is empty, sorted by id.
    pub async fn list_policies(&self, mode: &str) -> Result<Vec<PolicyDescriptor>, Refusal> {
        Ok(self.policies.read().await?.state()?.list(mode))
    }

    async fn change_policies(
        self: &Arc<Self>,
        caller: &Identity,
        decide: impl Fn(&Policies) -> Result<PolicyEvent, Refusal> + Send + Sync + 'static,
    ) -> Result<(), Refusal> {
        caller.check_admin()?;
        let (engine, actor) = (self.clone(), caller.actor.clone());
        finish(async move { engine.policies.change(&actor, engine.clock.now(), decide).await })
            .await
    }
}
