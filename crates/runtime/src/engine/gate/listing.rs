//! Finding the decisions that a caller may read.

use std::{collections::BTreeSet, num::NonZeroU32};

use futures_util::{StreamExt, stream};
use macp_policy::gate::{Caller, Change, Circumstances, Command, Decision};
use macp_types::{
    Timestamp,
    gate::{Ballot, DecisionPage, GateError, PolicyScope, Status},
    gate_error,
};

use crate::{
    auth::Identity,
    engine::Engine,
    kernel::gate::labels,
    log::Damage,
    store::{Found, Label, Search},
};

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 1000;
/// A page ends early past this size.
const PAGE_BYTES: usize = 4 * 1024 * 1024;
/// How many of a page's decisions are read at once.
const LOOKUPS: usize = 8;

/// Which decisions to list. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
        let size = query.page_size.map_or(DEFAULT_PAGE_SIZE, NonZeroU32::get).min(MAX_PAGE_SIZE);
        let after = Some(&query.page_token).filter(|it| !it.is_empty()).map(|token| {
            Found::place_of(token).ok_or_else(|| {
                gate_error!(
                    ContractValidationFailed,
                    "`pageToken` is not one that this server gave out"
                )
            })
        });
        let search = Search {
            all_of: query.labels(caller.at_gate()),
            began: Timestamp::MIN..Timestamp::MAX,
            after: after.transpose()?,
            limit: size + 1,
        };
        let found = self.store.search(search).await.map_err(macp_types::Refusal::from)?;
        let candidates: Vec<_> = found.iter().take(size as usize).cloned().collect();
        let lookups = stream::iter(candidates).map(|it| async move {
            (self.current_decision(it.stream.decision_id().unwrap_or_default()).await, it)
        });
        let (mut lookups, policies) = (lookups.buffered(LOOKUPS), self.gate.read().await?);

        let (mut page, mut bytes, mut last) = (DecisionPage::default(), 0, None);
        while bytes < PAGE_BYTES
            && let Some((stored, place)) = lookups.next().await
        {
            last = Some(place);
            // A damaged one must not hide the others.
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
                page.decisions.push(view);
            }
        }
        page.next_page_token =
            last.filter(|it| Some(it) != found.last()).map(|it| it.token()).unwrap_or_default();
        Ok(page)
    }
}

impl DecisionQuery {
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
