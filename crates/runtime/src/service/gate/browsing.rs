//! Lists for people: with a count, and a queue in the order of its deadlines.

use futures_util::{StreamExt, stream};
use macp_policy::gate::{Decision, PolicySet};
use macp_types::{
    Timestamp,
    gate::{DecisionPage, GateError},
};

use super::DecisionListing;
use crate::{
    auth::Identity,
    query::DecisionQuery,
    service::paging::{LOOKUPS, Paging},
    store::SearchHit,
    transaction::{Error, unless_unreadable},
};

/// An open page counts again at each change, so counting stops here.
const MAX_COUNT: u32 = 2000;
/// How many entries of the index a queue is picked from, the newest first, and how many of those are read.
const QUEUE_SCAN: u32 = 100_000;
const QUEUE_READS: usize = 20_000;

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) page: DecisionPage,
    /// Of the matches on all pages.
    pub(crate) count: usize,
    /// More may match than were counted.
    pub(crate) is_capped: bool,
    /// And those are on no page.
    pub(crate) is_cut: bool,
}

impl DecisionListing {
    /// What awaits the caller or is in review comes with the nearest deadline first, and all else the newest first.
    pub(crate) async fn browse(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
    ) -> Result<Found, GateError> {
        let DecisionQuery { awaiting_me, in_review, superseded, current, .. } = *query;
        if awaiting_me || in_review || superseded || current || query.id.is_some() {
            return self.ranked(caller, query).await;
        }
        let page = self.list(caller, query).await?;
        let hits = self.search(caller, query, None, MAX_COUNT + 1).await?.1.len();
        let count = hits.min(MAX_COUNT as usize);
        Ok(Found { page, count, is_capped: hits > count, is_cut: false })
    }

    /// For a list of which the index knows neither the order nor the exact members.
    async fn ranked(&self, caller: &Identity, query: &DecisionQuery) -> Result<Found, GateError> {
        let Paging { size, after } = Paging::new(query.page_size, &query.page_token)?;
        let (policies, mut hits) = self.search(caller, query, None, QUEUE_SCAN).await?;
        // As near to the true order as the index can tell, in case not all are read.
        if query.awaiting_me {
            hits.sort_by_key(|hit| (hit.due, hit.place));
        } else if query.in_review {
            hits.reverse();
        }
        let (mut matches, is_cut) = self.rank(caller, query, &policies, hits).await?;
        matches.sort_by_key(|hit| hit.place);
        let count = matches.len();
        matches.retain(|hit| after.is_none_or(|after| hit.place > after));
        let (decisions, read) = self.page(caller, query, &policies, &matches, size).await?;
        let page = DecisionPage { decisions, next_page_token: Paging::token(&matches, read) };
        Ok(Found { page, count, is_capped: is_cut, is_cut })
    }

    /// The hits that match, each with its place in the list, and whether some were left unread.
    async fn rank(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
        policies: &PolicySet,
        hits: Vec<SearchHit>,
    ) -> Result<(Vec<SearchHit>, bool), Error> {
        let (mut unread, mut matches) = (hits.len(), Vec::new());
        let placed =
            async |hit: SearchHit| {
                let decision = unless_unreadable(
                    self.matching(caller, query, policies, hit.stream.clone()).await,
                )?;
                Ok::<_, Error>(decision.map(|decision| SearchHit {
                    place: place(query, &decision, hit.place.1),
                    ..hit
                }))
            };
        let mut lookups =
            stream::iter(hits).take(QUEUE_READS).map(placed).buffered(LOOKUPS).boxed();
        while matches.len() < MAX_COUNT as usize
            && let Some(hit) = lookups.next().await
        {
            unread -= 1;
            matches.extend(hit?);
        }
        Ok((matches, unread > 0))
    }
}

fn place(query: &DecisionQuery, decision: &Decision, tie_breaker: i64) -> (Timestamp, i64) {
    match decision.open_review() {
        Some(review) if query.in_review => (review.due_utc.0, tie_breaker),
        _ if query.awaiting_me => (decision.terms().expires(), tie_breaker),
        _ => (Timestamp(decision.terms().record.issued_utc.0.0.saturating_neg()), -tie_breaker),
    }
}
