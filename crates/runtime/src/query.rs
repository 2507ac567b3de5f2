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
    /// The person behind one of its agents, or a participant of this name.
    pub(crate) person: Option<String>,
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
#[expect(clippy::struct_excessive_bools, reason = "they are independent filters")]
pub struct DecisionQuery {
    pub status: Option<Status>,
    /// Only those that are open under a version of their policy that is no longer active. Leave `status` unset with it.
    pub superseded: bool,
    pub session: Option<String>,
    /// Only those that the caller could approve now, and would fill a seat of.
    pub awaiting_me: bool,
    /// Only those of a policy that observes, and would have answered so.
    pub would_be: Option<Answer>,
    /// Only those with an open review.
    pub in_review: bool,
    /// Only those with a review that was closed.
    pub(crate) reviewed: bool,
    /// Only those that are not superseded, whatever their status still says.
    pub(crate) current: bool,
    pub(crate) id: Option<String>,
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

/// A status as lists show it. The API has no status `superseded`, but a mark beside an open one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StatusFilter {
    Is(Status),
    Superseded,
}

impl StatusFilter {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Is(status) => status.as_str(),
            Self::Superseded => "superseded",
        }
    }

    #[cfg(feature = "server")]
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Status::ALL.iter().copied().map(Self::Is).chain([Self::Superseded])
    }
}

#[cfg(feature = "server")]
impl std::str::FromStr for StatusFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = || Self::all().map(Self::as_str).collect::<Vec<_>>().join(", ");
        Self::all()
            .find(|filter| filter.as_str() == text)
            .ok_or_else(|| format!("must be one of {}", known()))
    }
}

impl DecisionQuery {
    #[cfg(feature = "server")]
    pub(crate) fn of_status(filter: Option<StatusFilter>) -> Self {
        let status = if let Some(StatusFilter::Is(status)) = filter { Some(status) } else { None };
        Self { status, superseded: filter == Some(StatusFilter::Superseded), ..Self::default() }
    }

    pub(crate) fn status_filter(&self) -> Option<StatusFilter> {
        self.superseded.then_some(StatusFilter::Superseded).or(self.status.map(StatusFilter::Is))
    }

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
