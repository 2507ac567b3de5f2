//! Publishing, reading and retiring the gate's policies.

use std::sync::Arc;

use macp_policy::gate::{Format, Publication};
use macp_types::{
    Refusal,
    gate::{GateError, PolicyList, PolicyScope, PolicyView},
    gate_ensure, gate_error, json,
};
use serde_json::Value;

use crate::{
    auth::Identity,
    engine::{Engine, finish::finish, transact::reported},
    kernel::{
        Registry,
        gate::{GateEvent, GatePolicies, Version},
    },
    log::{Head, StreamId},
};

impl Engine {
    /// Checks a policy, runs its tests and makes it the active version. Says whether it was new.
    pub async fn publish_gate_policy(
        self: &Arc<Self>,
        caller: &Identity,
        text: String,
        format: Format,
    ) -> Result<(PolicyView, bool), GateError> {
        check_manager(caller)?;
        let engine = self.clone();
        let checked = finish(async move {
            let _turn = engine.publications.acquire().await;
            tokio::task::spawn_blocking(move || Publication::check(&text, format)).await
        });
        let publication = checked
            .await
            .map_err(|_| gate_error!(Unavailable, "the policy could not be checked"))??;
        self.publish_checked(caller, publication).await
    }

    /// The same, for a policy that has been checked.
    #[doc(hidden)]
    pub async fn publish_checked(
        self: &Arc<Self>,
        caller: &Identity,
        publication: Publication,
    ) -> Result<(PolicyView, bool), GateError> {
        check_manager(caller)?;
        let (document, warnings) = (publication.policy.document(), publication.warnings.to_vec());
        let (id, version) = (document.policy_id.clone(), document.policy_version.clone());
        let is_new =
            self.change(caller, |it| &it.gate, move |it, _| it.publish(&publication)).await?;
        let mut view = self.gate_policy(caller, &id, Some(&version)).await?;
        view.warnings = warnings;
        Ok((view, is_new))
    }

    /// Leaves the policy with no active version. Its authority scopes stay gated.
    pub async fn retire_gate_policy(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
    ) -> Result<PolicyView, GateError> {
        check_manager(caller)?;
        let owned = id.to_owned();
        self.change(caller, |it| &it.gate, move |it, _| it.retire(&owned)).await?;
        self.gate_policy(caller, id, None).await
    }

    /// Lets Commitments claim, ungated, an authority scope that has lost its policy.
    pub async fn release_authority_scope(
        self: &Arc<Self>,
        caller: &Identity,
        scope: &str,
    ) -> Result<PolicyList, GateError> {
        check_manager(caller)?;
        let scope = scope.to_owned();
        self.change(caller, |it| &it.gate, move |it, _| it.release(&scope)).await?;
        self.gate_policies(caller).await
    }

    /// The last version of each policy that the caller may read.
    pub async fn gate_policies(&self, caller: &Identity) -> Result<PolicyList, GateError> {
        let snapshot = self.gate.read().await?;
        let registry = snapshot.state()?;
        let (readable, mut list) =
            (registry.latest().filter(|it| may_read(caller, it)), PolicyList::default());
        list.policies.extend(readable.map(|it| registry.view(it)));
        if caller.manages_gate() {
            list.orphaned_authority_scopes = registry.orphaned();
        }
        Ok(list)
    }

    /// The newest first.
    pub async fn gate_policy_versions(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<PolicyList, GateError> {
        let snapshot = self.gate.read().await?;
        let registry = snapshot.state()?;
        let readable = registry.versions(id).iter().rev().filter(|it| may_read(caller, it));
        let mut list = PolicyList::default();
        list.policies.extend(readable.map(|it| registry.view(it)));
        gate_ensure!(!list.policies.is_empty(), NotFound, "no policy {}", id);
        Ok(list)
    }

    /// One version with its document, or else the last.
    pub async fn gate_policy(
        &self,
        caller: &Identity,
        id: &str,
        version: Option<&str>,
    ) -> Result<PolicyView, GateError> {
        let snapshot = self.gate.read().await?;
        let registry = snapshot.state()?;
        let found =
            version.map_or_else(|| registry.versions(id).last(), |it| registry.version(id, it));
        let found = found.filter(|it| may_read(caller, it)).ok_or_else(|| match version {
            Some(version) => gate_error!(NotFound, "no version {} of a policy {}", version, id),
            None => gate_error!(NotFound, "no policy {}", id),
        })?;
        let mut view = registry.view(found);
        view.document = Some(self.policy_document(found).await?);
        Ok(view)
    }

    pub(super) async fn policy_document(&self, version: &Version) -> Result<Value, Refusal> {
        let mut head =
            Head::after(StreamId::new(GatePolicies::STREAM), version.position.saturating_sub(1));
        let page = self.store.read(head.stream(), head.position()).await?;
        let sealed = page.records.first().ok_or_else(|| head.damage_ahead("is missing"));
        let document = match sealed.and_then(|it| head.open(it)).map_err(reported)?.event {
            GateEvent::Published(it) if it.digest == version.summary.digest => {
                json::parse(&it.document).ok()
            }
            _ => None,
        };
        document.ok_or_else(|| reported(head.damage_here("is not the policy that it was")))
    }
}

fn check_manager(caller: &Identity) -> Result<(), GateError> {
    gate_ensure!(
        caller.manages_gate(),
        Forbidden,
        "{} lacks `can_manage_policies`",
        caller.sender()
    );
    Ok(())
}

/// Whoever can act under a policy may read it.
fn may_read(caller: &Identity, version: &Version) -> bool {
    let shares = |tenant: &String| {
        caller.at_gate().has_tenant(tenant)
            || (tenant == PolicyScope::ANY && !caller.grants.tenants.is_empty())
    };
    caller.manages_gate() || version.summary.scope.tenant_refs.iter().any(shares)
}
