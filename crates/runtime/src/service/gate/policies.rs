//! Publishing, reading and retiring the gate's policies.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use macp_policy::gate::{Format, PolicySet, PolicyVersion, Publication, Published, line_of};
use macp_types::{
    Problem, Problems,
    gate::{
        self, Contract, DecisionEvent, GateError, PolicyDocument, PolicyList, PolicyOrigin,
        PolicyView, PublishOptions,
    },
    gate_ensure, gate_error,
};
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::OpenDecisions;
use crate::{
    auth::Identity,
    kernel::gate::GateEvent,
    log::StreamId,
    service::{paging::LOOKUPS, registries::Registries},
    transaction::Error,
};

pub(crate) struct GatePolicies {
    registries: Arc<Registries>,
    open: Arc<OpenDecisions>,
    /// Checking a policy can take a core for seconds, so one is checked at a time.
    checking: Arc<Semaphore>,
}

impl GatePolicies {
    pub(crate) fn new(registries: Arc<Registries>, open: Arc<OpenDecisions>) -> Self {
        Self { registries, open, checking: Arc::new(Semaphore::new(1)) }
    }

    /// Checks a policy, runs its tests and makes it the active version. Says whether it was new.
    pub(crate) async fn publish(
        &self,
        caller: &Identity,
        text: String,
        format: Format,
        options: PublishOptions,
    ) -> Result<(PolicyView, bool), GateError> {
        check_manager(caller)?;
        let turn = self.checking.clone().acquire_owned().await;
        let checked = spawn_blocking(move || {
            let _turn = turn;
            Publication::check(&text, format).map_err(|problems| with_lines(&text, problems))
        });
        let checked =
            checked.await.map_err(|_| gate_error!(Unavailable, "the policy could not be checked"));
        self.publish_checked(caller, &checked??, options).await
    }

    pub(crate) async fn publish_checked(
        &self,
        caller: &Identity,
        publication: &Publication,
        options: PublishOptions,
    ) -> Result<(PolicyView, bool), GateError> {
        check_manager(caller)?;
        let published = Published { keep_open: options.keep_open, ..publication.into() };
        let (id, policies) = (&published.policy_id, self.current().await?);
        let replaces = policies.check_publication(&published)?;
        let mut warnings = publication.warnings.to_vec();
        if let Some(last) = policies.versions(id).last().filter(|_| replaces) {
            let previous = PolicyDocument::from_checked(&self.open.versions.document(last).await?);
            warnings
                .extend(previous.iter().flat_map(|previous| publication.tally_resets(previous)));
        }
        let is_counted = options.keep_open || options.dry_run;
        let open =
            if replaces && is_counted { self.open_under(&policies, id).await? } else { Vec::new() };

        let (mut view, mut is_new) = (
            published.summary(Some(caller.actor.clone()), self.open.transactions.clock.now()),
            false,
        );
        if !options.dry_run {
            let event = || GateEvent::Published(Box::new(published.clone()));
            is_new = self
                .change(caller, |policies| Ok(policies.check_publication(&published)?.then(event)))
                .await?;
            view = self.get(caller, id, Some(&published.policy_version)).await?;
        }
        view.warnings = warnings;
        if is_counted {
            let origin = publication.policy.origin(published.digest, caller.actor.clone());
            view.open_decisions = Some(self.outcome(open, publication, &origin, options).await?);
        }
        Ok((view, is_new))
    }

    /// The decisions that are open under a policy's active version.
    async fn open_under(&self, policies: &PolicySet, id: &str) -> Result<Vec<StreamId>, Error> {
        let Some(active) = policies.active_version(id) else { return Ok(Vec::new()) };
        let summary = &active.version.summary;
        let under_it =
            self.open.of_tenants(&summary.scope.tenant_refs).try_filter_map(async |decision| {
                let is_under_it =
                    decision.version().is_some_and(|(_, digest)| digest == summary.digest);
                Ok((is_under_it && decision.status().is_open())
                    .then(|| StreamId::decision(decision.id())))
            });
        under_it.boxed().try_collect().await
    }

    /// What a publication has made of these decisions, or would make of them.
    async fn outcome(
        &self,
        open: Vec<StreamId>,
        publication: &Publication,
        origin: &PolicyOrigin,
        options: PublishOptions,
    ) -> Result<gate::OpenDecisions, Error> {
        let (policies, mut outcome) = (self.current().await?, gate::OpenDecisions::default());
        let is_kept = async |stream| {
            let Some(decision) = self.open.settle(stream).await?.filter(|_| options.keep_open)
            else {
                return Ok::<_, Error>(false);
            };
            if !options.dry_run {
                return Ok(!policies.supersedes(&decision));
            }
            let event =
                self.open.reconsider(&policies, &decision, &publication.policy, origin.clone());
            Ok(event.await? != DecisionEvent::Superseded)
        };
        let mut verdicts = stream::iter(open).map(is_kept).buffer_unordered(LOOKUPS).boxed();
        while let Some(is_kept) = verdicts.try_next().await? {
            *(if is_kept { &mut outcome.kept } else { &mut outcome.superseded }) += 1;
        }
        Ok(outcome)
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
        view.document = Some(self.open.versions.document(found).await?);
        Ok(view)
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

/// Whoever sends a policy over HTTP has no other way to learn where in its text a problem is.
fn with_lines(text: &str, problems: Problems) -> Problems {
    let located = |problem: Problem| match problem.path.as_str() {
        "" => problem,
        _ => Problem {
            message: format!("{} (line {})", problem.message, line_of(text, &problem.path)),
            ..problem
        },
    };
    problems.into_iter().map(located).collect()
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
