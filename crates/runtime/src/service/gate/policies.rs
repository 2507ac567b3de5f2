//! Publishing, reading and retiring the gate's policies.

use std::sync::Arc;

use macp_policy::gate::{
    ActivePolicy, Format, Policy, PolicySet, PolicyVersion, Publication, Published,
};
use macp_types::{
    Problem, Refusal,
    gate::{GateError, PolicyList, PolicyOrigin, PolicyView},
    gate_ensure, gate_error, json, refuse,
};
use serde_json::Value;
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::{
    auth::Identity,
    kernel::{Registry, gate::GateEvent},
    log::{Fault, Head, StreamId},
    service::registries::Registries,
    transaction::{Error, Reader},
};

/// A document of up to this size compiles faster than a message is synced.
const QUICK_TO_COMPILE_BYTES: usize = 8 * 1024;

pub(crate) struct GatePolicies {
    registries: Arc<Registries>,
    /// Checking a policy can take a core for seconds, so one is checked at a time.
    checking: Arc<Semaphore>,
}

impl GatePolicies {
    pub(crate) fn new(registries: Arc<Registries>) -> Self {
        Self { registries, checking: Arc::new(Semaphore::new(1)) }
    }

    /// Checks a policy, runs its tests and makes it the active version. Says whether it was new.
    pub(crate) async fn publish(
        &self,
        caller: &Identity,
        text: String,
        format: Format,
    ) -> Result<(PolicyView, bool), GateError> {
        check_manager(caller)?;
        let turn = self.checking.clone().acquire_owned().await;
        let checked = spawn_blocking(move || {
            let _turn = turn;
            let publication = Publication::check(&text, format)?;
            Ok::<_, GateError>((Published::from(&publication), publication.warnings.to_vec()))
        });
        let checked =
            checked.await.map_err(|_| gate_error!(Unavailable, "the policy could not be checked"));
        let (published, warnings) = checked??;
        self.publish_checked(caller, &published, warnings).await
    }

    pub(crate) async fn publish_checked(
        &self,
        caller: &Identity,
        published: &Published,
        warnings: Vec<Problem>,
    ) -> Result<(PolicyView, bool), GateError> {
        let event = || GateEvent::Published(Box::new(published.clone()));
        let is_new = self
            .change(caller, |policies| Ok(policies.check_publication(published)?.then(event)))
            .await?;
        let mut view =
            self.get(caller, &published.policy_id, Some(&published.policy_version)).await?;
        view.warnings = warnings;
        Ok((view, is_new))
    }

    /// Leaves the policy with no active version. Its authority scopes stay gated.
    pub(crate) async fn retire(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<PolicyView, GateError> {
        let event = || GateEvent::Retired(id.to_owned());
        self.change(caller, |policies| Ok(policies.check_retirement(id)?.then(event))).await?;
        self.get(caller, id, None).await
    }

    /// Lets Commitments claim, ungated, an authority scope that has lost its policy.
    pub(crate) async fn release(
        &self,
        caller: &Identity,
        scope: &str,
    ) -> Result<PolicyList, GateError> {
        self.change(caller, |policies| {
            Ok(Some(GateEvent::Released(policies.check_release(scope)?)))
        })
        .await?;
        self.list(caller).await
    }

    /// The last version of each policy that the caller may read.
    pub(crate) async fn list(&self, caller: &Identity) -> Result<PolicyList, GateError> {
        let policies = self.current().await?;
        let mut list = readable(caller, &policies, policies.latest());
        if caller.manages_gate() {
            list.orphaned_authority_scopes = policies.orphaned();
        }
        Ok(list)
    }

    /// The newest first.
    pub(crate) async fn versions(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<PolicyList, GateError> {
        let policies = self.current().await?;
        let list = readable(caller, &policies, policies.versions(id).iter().rev());
        gate_ensure!(!list.policies.is_empty(), NotFound, "no policy {}", id);
        Ok(list)
    }

    /// One version with its document, or else the last.
    pub(crate) async fn get(
        &self,
        caller: &Identity,
        id: &str,
        version: Option<&str>,
    ) -> Result<PolicyView, GateError> {
        let policies = self.current().await?;
        let found = version
            .map_or_else(|| policies.versions(id).last(), |version| policies.version(id, version));
        let found = found.filter(|found| may_read(caller, found)).ok_or_else(|| match version {
            Some(version) => gate_error!(NotFound, "no version {} of a policy {}", version, id),
            None => gate_error!(NotFound, "no policy {}", id),
        })?;
        let mut view = policies.view(found);
        view.document = Some(self.document(found).await?);
        Ok(view)
    }

    /// Only active documents are kept in memory, so this reads the log.
    pub(super) async fn document(&self, version: &PolicyVersion) -> Result<Value, Error> {
        let before =
            Head::after(StreamId::new(PolicySet::STREAM), version.position.saturating_sub(1));
        let record = Reader::new(before.clone()).next(&*self.registries.transactions.store).await?;
        let document = match record.map(|record| record.event) {
            Some(GateEvent::Published(published)) if published.digest == version.summary.digest => {
                json::parse(&published.document).map_err(|_| Fault::Undecodable)
            }
            Some(_) => Err(Fault::OutOfPlace),
            None => Err(Fault::Missing),
        };
        Ok(document.map_err(|fault| before.fault_ahead(fault))?)
    }

    async fn current(&self) -> Result<Arc<PolicySet>, Error> {
        self.registries.transactions.registry().await
    }

    async fn change(
        &self,
        caller: &Identity,
        decide: impl Fn(&PolicySet) -> Result<Option<GateEvent>, GateError>,
    ) -> Result<bool, GateError> {
        check_manager(caller)?;
        self.registries.change(caller, decide).await
    }
}

/// The policy, ready to answer. Its first use compiles it, which for a large one takes seconds, so
/// that happens away from the threads that serve requests.
pub(super) async fn compile(
    policy: Option<&Arc<ActivePolicy>>,
) -> Result<Option<(&Policy, PolicyOrigin)>, Refusal> {
    /// Without it, each request that waits for the policy would take up a thread.
    static COMPILING: Semaphore = Semaphore::const_new(1);
    let Some(policy) = policy else { return Ok(None) };
    if policy.uncompiled_bytes() > QUICK_TO_COMPILE_BYTES {
        let (turn, policy) = (COMPILING.acquire().await, policy.clone());
        let compiled = spawn_blocking(move || (turn, policy.compiled().map(drop)).1).await;
        compiled.map_err(|_| refuse!(InternalError, "the policy could not be compiled"))??;
    }
    policy.compiled().map(Some)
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

fn readable<'a>(
    caller: &Identity,
    policies: &PolicySet,
    versions: impl Iterator<Item = &'a Arc<PolicyVersion>>,
) -> PolicyList {
    let mut list = PolicyList::default();
    let readable = versions.filter(|version| may_read(caller, version));
    list.policies.extend(readable.map(|version| policies.view(version)));
    list
}

/// Whoever can act under a policy may read it.
fn may_read(caller: &Identity, version: &PolicyVersion) -> bool {
    caller.manages_gate() || caller.at_gate().shares_tenant_with(&version.summary.scope)
}
