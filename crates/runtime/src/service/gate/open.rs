//! What happens to open decisions without anyone touching them: time passes, a halt cancels them,
//! and a new version of their policy supersedes them or keeps them.
//!
//! Whoever reads a decision first records what is due in it. Sweeps only do so sooner.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use futures_util::{Stream, TryStreamExt};
use macp_policy::gate::{Consequence, Decision, Policy, PolicySet};
use macp_types::{
    Timestamp,
    gate::{DecisionEvent, Facet, PolicyOrigin, PolicyScope, View},
};

use tokio::sync::Semaphore;

use super::{pending::PendingLimit, tallies, versions::PolicyVersions};
use crate::{
    kernel::gate::index,
    keys::Keys,
    log::{IndexEntry, Record, StreamId},
    service::paging::all_hits,
    transaction::{Error, Read, Transactions, Txn, unless_unreadable},
};

/// How many decisions a sweep handles at once, and so share a commit.
const AT_ONCE: usize = 256;
/// How many index entries one search asks for.
const ENTRIES_PER_SEARCH: usize = 64;

pub(crate) struct OpenDecisions {
    pub(super) transactions: Arc<Transactions>,
    pub(super) versions: PolicyVersions,
    pub(super) keys: Arc<Keys>,
    pub(super) pending: PendingLimit,
    /// How many versions were inactive at the last complete sweep.
    swept_versions: AtomicU64,
    /// Temporary values can be large, so only a few decisions are reconsidered at a time.
    reconsidering: Semaphore,
}

impl OpenDecisions {
    pub(crate) fn new(
        transactions: Arc<Transactions>,
        keys: Arc<Keys>,
        pending_limit: u32,
    ) -> Self {
        let pending = PendingLimit::new(pending_limit);
        let versions = PolicyVersions::new(transactions.store.clone());
        let (swept_versions, reconsidering) = (AtomicU64::new(0), Semaphore::new(2));
        Self { transactions, versions, keys, pending, swept_versions, reconsidering }
    }

    /// Reads a decision once whatever is due in it has been recorded.
    pub(super) async fn current(
        &self,
        txn: &Txn,
        stream: StreamId,
    ) -> Result<Read<Decision>, Error> {
        let read = txn.read(stream).await?;
        self.record_due(txn, &read).await.map(|()| read)
    }

    pub(super) async fn record_due(&self, txn: &Txn, read: &Read<Decision>) -> Result<(), Error> {
        let Some(decision) = read.state() else { return Ok(()) };
        let mut due = decision.due(read.now);
        // While the policies cannot be read nothing is permitted, but the decision can still be shown.
        if due.as_ref().is_none_or(|due| *due == DecisionEvent::Reminded)
            && decision.status().is_open()
            && let Ok(policies) = txn.registry::<PolicySet>()
        {
            match policies.consequence_for(decision) {
                Some(Consequence::Record(event)) => due = Some(event),
                Some(Consequence::Reconsider(active)) => {
                    let (policy, origin) = self.versions.active(active).await?;
                    due = Some(
                        Box::pin(self.reconsider(&policies, decision, &policy, origin)).await?,
                    );
                }
                None => {}
            }
        }
        let Some(event) = due else { return Ok(()) };
        txn.append(read, vec![Record { at: read.now, actor: None, event }])?;
        Err(txn.commit_and_restart())
    }

    /// Whether a new version keeps a decision open or supersedes it.
    pub(super) async fn reconsider(
        &self,
        policies: &PolicySet,
        decision: &Decision,
        policy: &Policy,
        origin: PolicyOrigin,
    ) -> Result<DecisionEvent, Error> {
        let _turn = self.reconsidering.acquire().await;
        let own = self.versions.of(policies, decision.terms()).await?;
        let past = self.with_temporary(decision.clone(), false).await?;
        let mut retrial =
            policy.retrial(&past, own.as_ref().map(|(own, _)| own.document()), &*self.keys).ok();
        if let Some(retrial) = &mut retrial {
            retrial.counts.retain(|count| !retrial.totals.contains_key(&count.input));
            let now = self.transactions.clock.now();
            retrial.totals.extend(tallies::peek(&self.transactions, &retrial.counts, now).await?);
        }
        Ok(decision.keep_under(policy, origin, retrial))
    }

    /// The decision with the temporary values that are kept beside it.
    pub(super) async fn with_temporary(
        &self,
        decision: Decision,
        superseded: bool,
    ) -> Result<View, Error> {
        let kept = match decision.temporary_holder() {
            Some(id) => self.transactions.store.attachment(&StreamId::decision(id)).await?,
            None => None,
        };
        Ok(decision.into_view_with(superseded, kept.as_deref(), &*self.keys))
    }

    /// Records that pending decisions are superseded or kept, so that notices go out and inboxes are right.
    pub(crate) async fn follow_policies(&self) -> Result<(), Error> {
        let Some(policies) = self.transactions.known::<PolicySet>() else { return Ok(()) };
        let count = policies.inactive_count() as u64;
        if self.swept_versions.load(Ordering::Relaxed) == count {
            return Ok(());
        }
        let entries: Vec<_> = policies
            .inactive()
            .map(|version| index::pending_under(&version.summary.digest))
            .collect();
        for entries in entries.chunks(ENTRIES_PER_SEARCH) {
            self.matching(vec![entries.to_vec()]).try_for_each(async |_| Ok(())).await?;
        }
        self.swept_versions.store(count, Ordering::Relaxed);
        Ok(())
    }

    /// Every decision of these tenants that the index has as open, once what is due in it is recorded.
    pub(super) fn of_tenants(
        &self,
        tenants: &[String],
    ) -> impl Stream<Item = Result<Decision, Error>> + use<'_> {
        let mut all_of = vec![index::open()];
        if !PolicyScope::matches(tenants, PolicyScope::ANY) && tenants.len() <= ENTRIES_PER_SEARCH {
            all_of.push(tenants.iter().map(|tenant| index::facet(Facet::Tenant, tenant)).collect());
        }
        self.matching(all_of)
    }

    fn matching(
        &self,
        all_of: Vec<Vec<IndexEntry>>,
    ) -> impl Stream<Item = Result<Decision, Error>> + use<'_> {
        all_hits(&*self.transactions.store, all_of, Timestamp::MIN..Timestamp::MAX)
            .map_ok(|stream| self.settle(stream))
            .try_buffer_unordered(AT_ONCE)
            .try_filter_map(async |decision| Ok(decision))
    }

    /// Records what is due in a decision, in a transaction of its own.
    pub(in crate::service) async fn load(
        &self,
        stream: StreamId,
    ) -> Result<Option<Decision>, Error> {
        let stream = &stream;
        let current =
            |txn| async move { Ok(self.current(&txn, stream.clone()).await?.state().cloned()) };
        self.transactions.run(current).await
    }

    /// The same, but one that cannot be read is passed over, since it permits nothing.
    pub(super) async fn settle(&self, stream: StreamId) -> Result<Option<Decision>, Error> {
        unless_unreadable(self.load(stream).await)
    }
}
