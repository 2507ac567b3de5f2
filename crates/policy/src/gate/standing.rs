//! What a decision's view means, for those who show it or wait for it.

use macp_types::gate::{Review, Status, View};

/// How a decision stands, once its policy's version is taken into account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    AwaitsApproval,
    Redeemable,
    /// It is open, but its policy's version is no longer active, so it can never be redeemed.
    Superseded,
    Closed,
}

impl Standing {
    pub fn of(view: &View) -> Self {
        match view.status {
            status if !status.is_open() => Self::Closed,
            _ if view.superseded => Self::Superseded,
            Status::Pending => Self::AwaitsApproval,
            _ => Self::Redeemable,
        }
    }

    /// Whether the action may yet run.
    pub fn is_live(self) -> bool {
        matches!(self, Self::AwaitsApproval | Self::Redeemable)
    }
}

/// The one of a decision's reviews that is open, if one is.
pub fn open_review(reviews: &[Review]) -> Option<&Review> {
    reviews.last().filter(|review| review.closed.is_none())
}
