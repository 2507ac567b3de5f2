//! Finding the decisions that a caller may read.

use std::{collections::BTreeSet, num::NonZeroU32};

use futures_util::{StreamExt, stream};
use macp_policy::gate::{Caller, Change, Circumstances, Command, Decision};
use macp_types::{
    Refusal, Timestamp,
    gate::{Ballot, DecisionPage, GateError, PolicyScope, Status, View},
};

use crate::{
    auth::Identity,
    engine::{
        Engine,
        paging::{LOOKUPS, PAGE_BYTES, Paging},
    },
    kernel::gate::labels,
    log::Damage,
    store::{Found, Label, Search},
};

/// The most entries of the index that a queue is picked from, the newest first.
const QUEUE_SCAN: u32 = 100_000;

/// Which decisions to list. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DecisionQuery {
    pub status: Option<Status>,
    pub session: Option<String>,
    /// Only those that the caller could approve now, and has not.
    pub awaiting_me: bool,
    /// Only those with an open review.
    pub in_review: bool,
    pub page_size: Option<NonZeroU32>,
    /// Empty for the first page.
    pub page_token: String,
}

impl Engine {
    /// The newest first.
    pub async fn decisions(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
    ) -> Result<DecisionPage, GateError> {
        let paging = Paging::new(query.page_size, &query.page_token)?;
        let found = self.find_decisions(caller, query, paging.after, paging.size + 1).await?;
        let (decisions, last) =
            self.admitted(caller, query, paging.candidates(&found), paging.size).await?;
        Ok(DecisionPage { decisions, next_page_token: Paging::token(last, &found) })
    }

    /// One page of a queue: what is overdue, and then the nearest deadlines. It also says whether
    /// there may be more.
    pub(crate) async fn most_urgent(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
    ) -> Result<(Vec<View>, bool), GateError> {
        let size = Paging::new(query.page_size, "")?.size;
        let mut found = self.find_decisions(caller, query, None, QUEUE_SCAN).await?;
        found.sort_by_key(|it| (it.due, it.place));
        let end = found.last().cloned();
        let (mut views, last) = self.admitted(caller, query, found, size).await?;
        let review_due = |it: &View| it.reviews.last().map(|it| it.due_utc);
        views
            .sort_by_key(|it| if query.in_review { review_due(it) } else { it.record.expires_utc });
        Ok((views, last != end))
    }

    async fn find_decisions(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
        after: Option<(Timestamp, i64)>,
        limit: u32,
    ) -> Result<Vec<Found>, Refusal> {
        let all_of = query.labels(caller.at_gate());
        Ok(self
            .store
            .search(Search { all_of, began: Timestamp::MIN..Timestamp::MAX, after, limit })
            .await?)
    }

    /// Reads candidates until a page is full. It also gives the last one that it read.
    async fn admitted(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
        candidates: Vec<Found>,
        size: u32,
    ) -> Result<(Vec<View>, Option<Found>), Refusal> {
        let lookups = stream::iter(candidates).map(|it| async move {
            (self.current_decision(it.stream.decision_id().unwrap_or_default()).await, it)
        });
        let (mut lookups, policies) = (lookups.buffered(LOOKUPS), self.gate.read().await?);
        let (mut views, mut bytes, mut last) = (Vec::new(), 0, None);
        while bytes < PAGE_BYTES
            && views.len() < size as usize
            && let Some((stored, place)) = lookups.next().await
        {
            last = Some(place);
            // Damage was logged, and must not hide the other decisions.
            let stored =
                stored.or_else(|it| if Damage::is_cause_of(&it) { Ok(None) } else { Err(it) })?;
            let Some(decision) = stored.map(|it| it.decision) else { continue };
            let superseded = policies.state()?.supersedes(decision.terms());
            let it = Circumstances {
                now: self.now(),
                caller: caller.at_gate(),
                superseded,
                participants: &BTreeSet::new(),
                key: &*self.keys,
            };
            if query.admits(&decision, it) {
                let view = decision.view(superseded);
                bytes += serde_json::to_vec(&view).map_or(0, |it| it.len());
                views.push(view);
            }
        }
        Ok((views, last))
    }
}

impl DecisionQuery {
    /// Those about the Commitments of one session.
    pub fn of_session(id: &str) -> Self {
        Self { session: Some(id.to_owned()), ..Self::default() }
    }

    fn labels(&self, caller: Caller<'_>) -> Vec<Vec<Label>> {
        let roles = || caller.roles.iter().map(|it| labels::role(it));
        let mut all_of = Vec::new();
        all_of.extend(self.session.as_ref().map(|it| vec![labels::session(it)]));
        all_of.extend(self.in_review.then(|| vec![labels::in_review()]));
        all_of.extend(self.status.map(|it| vec![labels::status(it)]));
        if self.awaiting_me {
            all_of.extend([vec![labels::status(Status::Pending)], roles().collect()]);
        } else if !caller.is_executor && !caller.is_observer {
            all_of.push(roles().chain([labels::requested_for(&caller.actor.person)]).collect());
        }
        if !caller.has_tenant(PolicyScope::ANY) {
            all_of.push(caller.tenants.iter().map(|it| labels::tenant(it)).collect());
        }
        if all_of.is_empty() {
            all_of.push(Status::ALL.iter().copied().map(labels::status).collect());
        }
        all_of
    }

    /// Labels only narrow the search, and the decision may have changed since.
    fn admits(&self, decision: &Decision, it: Circumstances<'_>) -> bool {
        let terms = decision.terms();
        let approve = || {
            Command::Approve(Ballot {
                action_digest: terms.action_digest.clone(),
                reason: String::new(),
            })
        };
        decision.is_readable_by(it.caller)
            && self.status.is_none_or(|status| status == decision.status())
            && self
                .session
                .as_ref()
                .is_none_or(|id| terms.session.as_ref().is_some_and(|it| it.session_id == *id))
            && (!self.in_review || decision.open_review().is_some())
            && (!self.awaiting_me
                || matches!(decision.judge(&approve(), it), Ok(Change::Record(_))))
    }
}
