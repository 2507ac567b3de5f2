//! A decision as its readers get it.

use std::sync::Arc;

use macp_types::gate::{CallAnswer, Temporary, Utc, View};

use super::Decision;
use crate::gate::{KeyedHash, temporary::TemporaryValues};

impl Decision {
    /// `superseded` says that the policy's version is no longer the active one.
    pub fn into_view(self, superseded: bool) -> View {
        let mut view = View::new(Arc::unwrap_or_clone(self.terms), self.status);
        view.superseded = superseded;
        view.seats = self.seats.view();
        view.approvals = self.approvals;
        view.rejection = self.rejection;
        view.cancellation = self.cancellation;
        view.redemption = self.redemption;
        view.outcome = self.outcome;
        view.overridden_by = self.overridden_by;
        view.reviews = self.reviews;
        view.tallies.clone_from(&self.addendum.tallies);
        view.would_be.clone_from(&self.addendum.would_be);
        view.temporary = self.addendum.forget_utc.map(|at| Temporary::new(at, self.forgotten));
        view.deputies = self.deputies;
        view.tool_definition.clone_from(&self.addendum.tool_definition);
        view.kept_under = self.kept_under.into_iter().next_back().map(|(version, _)| version);
        view.rounds = Some(self.rounds).filter(|rounds| *rounds > 0);
        view.refused = self.refusals.into_view();
        view.claim = self.claim.map(|(deed, _)| deed);
        view
    }

    /// What the gateway tells a caller of it. It grants nothing.
    pub fn call_answer(&self) -> CallAnswer {
        let record = &self.terms.record;
        let mut answer =
            CallAnswer::new(self.id().to_owned(), self.status, Utc(self.terms.expires()));
        answer.reason_codes.clone_from(&record.reason_codes);
        answer.reason = self
            .rejection
            .iter()
            .chain(&self.cancellation)
            .map(|deed| deed.reason.as_str())
            .collect();
        answer.approver_roles =
            record.required_approvals.iter().map(|seats| seats.role.clone()).collect();
        answer
    }

    /// The view for a reader, with what the store has kept beside its [holder](Self::temporary_holder).
    pub fn into_view_with(
        self,
        superseded: bool,
        kept: Option<&[u8]>,
        key: &dyn KeyedHash,
    ) -> View {
        let hash = self.addendum.temporary.as_ref().filter(|_| self.forgotten.is_none());
        let values = hash.map(|hash| TemporaryValues::open(kept?, hash, key));
        let mut view = self.into_view(superseded);
        if let Some(values) = values
            && let Some(mut temporary) = view.temporary.take()
        {
            temporary.is_lost = values.is_none();
            temporary.shown = values.map(|values| values.show_in(&mut view)).unwrap_or_default();
            view.temporary = Some(temporary);
        }
        view
    }
}
