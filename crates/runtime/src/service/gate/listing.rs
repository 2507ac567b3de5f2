//! Finding the decisions that a caller may read.

use std::{ops::Range, sync::Arc};

use futures_util::{StreamExt, stream};
use macp_policy::gate::{Caller, Decision, PolicySet, decision_id};
use macp_types::{
    Timestamp,
    gate::{DecisionPage, Facet, GateError, PolicyScope, Status, View},
    gate_ensure, json,
};

use super::Decisions;
use crate::{
    auth::Identity,
    budget::parsed_bytes,
    kernel::gate::index,
    log::{IndexEntry, Scope, StreamId},
    query::DecisionQuery,
    service::paging::{LOOKUPS, PAGE_BYTES, Paging},
    store::{Search, SearchHit, SeriesSearch},
    transaction::{Error, unless_unreadable},
};

/// How many open decisions a page looks past, such as those that its caller may not approve.
const PASSED_OVER: u32 = 2000;
/// A page also ends once its decisions take about this much memory.
const PAGE_PARSED_BYTES: usize = 32 * PAGE_BYTES;

pub(crate) struct DecisionListing {
    pub(crate) decisions: Arc<Decisions>,
}

impl DecisionListing {
    /// The newest first.
    pub(crate) async fn list(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
    ) -> Result<DecisionPage, GateError> {
        let Paging { size, after } = Paging::new(query.page_size, &query.page_token)?;
        let read_at_most =
            size + if query.awaiting_me || query.superseded { PASSED_OVER } else { 0 };
        let (policies, hits) = self.search(caller, query, after, read_at_most + 1).await?;
        let candidates = hits.get(..read_at_most as usize).unwrap_or(&hits);
        let (decisions, read) = self.page(caller, query, &policies, candidates, size).await?;
        Ok(DecisionPage { decisions, next_page_token: Paging::token(&hits, read) })
    }

    pub(super) async fn search(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
        after: Option<(Timestamp, i64)>,
        limit: u32,
    ) -> Result<(Arc<PolicySet>, Vec<SearchHit>), GateError> {
        gate_ensure!(
            query.from.zip(query.to).is_none_or(|(from, to)| from <= to),
            ContractValidationFailed,
            "`from` must not be after `to`"
        );
        let transactions = &self.decisions.transactions;
        let policies = transactions.registry::<PolicySet>().await?;
        if let Some(id) = &query.id {
            let hit = || SearchHit {
                stream: StreamId::decision(id),
                place: Default::default(),
                due: None,
            };
            return Ok((policies, decision_id::is_valid(id).then(hit).into_iter().collect()));
        }
        let (all_of, series) = index_entries(query, caller.at_gate(), &policies);
        let search = Search { all_of, began: period(query), after, limit, series: Some(series) };
        Ok((policies, transactions.store.search(search).await.map_err(Error::from)?))
    }

    /// Reads candidates until a page is full. It also says how many it read.
    pub(super) async fn page(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
        policies: &PolicySet,
        candidates: &[SearchHit],
        size: u32,
    ) -> Result<(Vec<View>, usize), Error> {
        let streams: Vec<_> = candidates.iter().map(|hit| hit.stream.clone()).collect();
        let lookups =
            stream::iter(streams).map(|stream| self.listed(caller, query, policies, stream));
        let mut lookups = lookups.buffered(LOOKUPS);
        let (mut views, mut read, mut bytes, mut parsed) = (Vec::new(), 0, 0, 0);
        while views.len() < size as usize
            && bytes < PAGE_BYTES
            && parsed < PAGE_PARSED_BYTES
            && let Some(listed) = lookups.next().await
        {
            read += 1;
            if let Some(view) = unless_unreadable(listed)? {
                let json = json::to_bytes(&view);
                (bytes, parsed) = (bytes + json.len(), parsed + parsed_bytes(&json));
                views.push(view);
            }
        }
        Ok((views, read))
    }

    async fn listed(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
        policies: &PolicySet,
        stream: StreamId,
    ) -> Result<Option<View>, Error> {
        let Some(decision) = self.matching(caller, query, policies, stream).await? else {
            return Ok(None);
        };
        let superseded = policies.supersedes(&decision);
        self.decisions.present(decision, superseded).await.map(Some)
    }

    /// The decision, if it matches. The index only narrows the search, and it may have changed since.
    pub(super) async fn matching(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
        policies: &PolicySet,
        stream: StreamId,
    ) -> Result<Option<Decision>, Error> {
        let (decisions, stream) = (&*self.decisions, &stream);
        let matches = |decision: &&Decision| {
            let session = decision.terms().session.as_ref().map(|binding| &binding.session_id);
            decision.is_readable_by(caller.at_gate())
                && query.status.is_none_or(|status| status == decision.status())
                && (!query.superseded
                    || (decision.status().is_open() && policies.supersedes(decision)))
                && !(query.current && policies.supersedes(decision))
                && query.session.as_ref().is_none_or(|id| session == Some(id))
                && query.would_be.is_none_or(|answer| {
                    decision
                        .addendum()
                        .would_be
                        .as_ref()
                        .is_some_and(|would_be| would_be.decision == answer)
                })
                && query.facets.iter().all(|(facet, value)| decision.has_facet(*facet, value))
                && period(query).contains(&decision.terms().record.issued_utc.0)
                && (!query.reviewed || decision.was_reviewed())
                && (!query.in_review || decision.open_review().is_some())
        };
        let listed = decisions.transactions.run(|txn| async move {
            let read = decisions.open.current(&txn, stream.clone()).await?;
            let Some(decision) = read.state().filter(matches) else { return Ok(None) };
            if query.awaiting_me {
                let surroundings = decisions.surroundings(&txn, decision).await?;
                if !decision.awaits(decisions.context(&surroundings, caller, read.now)) {
                    return Ok(None);
                }
            }
            Ok::<_, Error>(Some(decision.clone()))
        });
        listed.await
    }
}

fn period(query: &DecisionQuery) -> Range<Timestamp> {
    query.from.unwrap_or(Timestamp::MIN)..query.to.unwrap_or(Timestamp::MAX)
}

/// A decision that matches has an entry from each of these lists. The second search finds its series.
pub(super) fn index_entries(
    query: &DecisionQuery,
    caller: Caller<'_>,
    policies: &PolicySet,
) -> (Vec<Vec<IndexEntry>>, SeriesSearch) {
    let roles = || caller.roles.iter().map(|role| index::role(role));
    let (mut all_of, mut own) =
        (Vec::new(), Vec::from_iter(query.session.as_deref().map(index::session)));
    let values: Vec<_> =
        query.facets.iter().map(|(&facet, value)| (facet, index::facet(facet, value))).collect();
    let mut pairs: Vec<_> = index::pairs(&values).map(|pair| vec![pair]).collect();
    for &(facet, entry) in &values {
        if index::level(facet).is_some() { all_of.push(vec![entry]) } else { own.push(entry) }
    }
    all_of.extend(query.would_be.map(|answer| vec![index::would_be(answer)]));
    all_of.extend(query.in_review.then(|| vec![index::in_review()]));
    all_of.extend(query.reviewed.then(|| vec![index::reviewed()]));
    all_of.extend(query.status.map(|status| vec![index::status(status)]));
    all_of.extend(query.superseded.then(index::open));
    if query.awaiting_me {
        let active = policies.active().map(|policy| &policy.version.summary);
        let relevant = active.filter(|policy| caller.shares_tenant_with(&policy.scope));
        all_of.push(relevant.map(|policy| index::pending_under(&policy.digest)).collect());
        all_of.push(roles().collect());
    } else if !caller.reads_all() {
        all_of.push(roles().chain([index::facet(Facet::Person, &caller.actor.person)]).collect());
    }
    if !caller.has_tenant(PolicyScope::ANY) {
        let tenants: Vec<_> =
            caller.tenants.iter().map(|tenant| index::facet(Facet::Tenant, tenant)).collect();
        let with_tenants = |value: &(Facet, IndexEntry)| -> Vec<_> {
            tenants.iter().filter_map(|it| index::pair((Facet::Tenant, *it), *value)).collect()
        };
        pairs.extend(values.iter().map(with_tenants).filter(|any_of| !any_of.is_empty()));
        all_of.push(tenants);
    }
    let scope = own.first().copied().map_or_else(index::all, Scope::around);
    let series = SeriesSearch { scope, all_of: pairs.into_iter().chain(all_of.clone()).collect() };
    all_of.extend(own.into_iter().map(|entry| vec![entry]));
    if all_of.is_empty() {
        all_of.push(Status::ALL.iter().copied().map(index::status).collect());
    }
    (all_of, series)
}
