//! What clients and the server both mean by a search.

use std::{collections::BTreeMap, num::NonZeroU32};

use macp_types::{
    Timestamp,
    gate::{Answer, Facet, Status},
    wire::SessionState,
};

/// Which sessions to find. Each part that is set must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionQuery {
    pub state: Option<SessionState>,
    pub mode: Option<String>,
    /// The initiator, or one of the roster.
    pub participant: Option<String>,
    /// Started at this time or later.
    pub from: Option<Timestamp>,
    /// Started before this time.
    pub until: Option<Timestamp>,
    pub page_size: Option<NonZeroU32>,
    pub page_token: String,
}

/// Which decisions to list. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DecisionQuery {
    pub status: Option<Status>,
    pub session: Option<String>,
    /// Only those that the caller could approve now, and has not.
    pub awaiting_me: bool,
    /// Only those of a policy that observes, and would have answered so.
    pub would_be: Option<Answer>,
    /// Only those with an open review.
    pub in_review: bool,
    /// Made at this time or later.
    pub from: Option<Timestamp>,
    /// Made before this time.
    pub to: Option<Timestamp>,
    /// Only those that have each of these values.
    pub facets: BTreeMap<Facet, String>,
    pub page_size: Option<NonZeroU32>,
    /// Empty for the first page.
    pub page_token: String,
}

impl DecisionQuery {
    /// The same, but only those that have this value.
    #[must_use]
    pub fn with(mut self, facet: Facet, value: impl Into<String>) -> Self {
        self.facets.insert(facet, value.into());
        self
    }

    /// Those about the Commitments of one session.
    pub fn of_session(id: &str) -> Self {
        Self { session: Some(id.to_owned()), ..Self::default() }
    }
}
