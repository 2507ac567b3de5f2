//! The decisions that wait for someone: the inbox and the review queue.

use askama::Template;
use macp_policy::gate::open_review;
use macp_types::{Timestamp, gate::View};

use super::{
    page::{self, Frame},
    visit::{Answer, Visitor},
};
use crate::{query::DecisionQuery, wording};

/// Less time than this is shown as pressing.
const PRESSING_MS: i64 = 5 * 60_000;
const SHOWN_PARAMETERS: usize = 3;

#[derive(Template)]
#[template(path = "queue.html")]
struct Queue {
    frame: Frame,
    rows: Vec<Row>,
    has_more: bool,
    is_inbox: bool,
}

/// A decision in a list.
pub(super) struct Row {
    pub(super) view: View,
    pub(super) parameters: Vec<wording::Fact>,
    /// The time that matters most about it, in words.
    pub(super) timing: String,
    pub(super) is_pressing: bool,
}

impl Row {
    pub(super) fn new(view: View, now: Timestamp) -> Self {
        let (timing, is_pressing) = match wording::time_left(&view, now) {
            Some(left) => (
                format!("{left} left"),
                wording::closes(&view).is_some_and(|end| end.since(now) < PRESSING_MS),
            ),
            None => (wording::moment(view.record.issued_utc.0), false),
        };
        Self { parameters: wording::gist(&view, SHOWN_PARAMETERS), view, timing, is_pressing }
    }

    fn in_review(view: View, now: Timestamp) -> Self {
        let (timing, is_pressing) = (
            wording::review_due(&view, now).unwrap_or_default(),
            open_review(&view.reviews).is_some_and(|review| review.overdue),
        );
        Self { timing, is_pressing, ..Self::new(view, now) }
    }
}

pub(super) async fn inbox(visitor: Visitor) -> Answer {
    queue(
        &visitor,
        "Inbox",
        DecisionQuery { awaiting_me: true, ..DecisionQuery::default() },
        Row::new,
    )
    .await
}

pub(super) async fn reviews(visitor: Visitor) -> Answer {
    queue(
        &visitor,
        "Reviews",
        DecisionQuery { in_review: true, ..DecisionQuery::default() },
        Row::in_review,
    )
    .await
}

async fn queue(
    visitor: &Visitor,
    section: &'static str,
    query: DecisionQuery,
    row: fn(View, Timestamp) -> Row,
) -> Answer {
    let (views, has_more) =
        visitor.engine().decision_listing.most_urgent(&visitor.identity, &query).await?;
    let rows = views.into_iter().map(|view| row(view, visitor.engine().now())).collect();
    page::show(&Queue {
        frame: Frame::of(visitor, section),
        rows,
        has_more,
        is_inbox: query.awaiting_me,
    })
}
