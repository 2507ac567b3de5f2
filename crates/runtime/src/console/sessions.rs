//! Searching the archive of sessions.

use std::num::NonZeroU32;

use askama::Template;
use macp_types::{
    Timestamp,
    wire::{SessionMetadata, SessionState},
};

use super::{
    page::{self, Frame},
    visit::{Answer, Visitor},
};
use crate::{query::SessionQuery, wording};

const PAGE_SIZE: Option<NonZeroU32> = NonZeroU32::new(50);

#[derive(Template)]
#[template(path = "sessions.html")]
struct Page<'a> {
    frame: Frame,
    visitor: &'a Visitor,
    modes: Vec<String>,
    is_filtered: bool,
    sessions: Vec<SessionMetadata>,
    next_page: Option<String>,
}

pub(super) async fn page(visitor: Visitor) -> Answer {
    let filter = SessionQuery {
        state: visitor.parsed("state")?,
        mode: visitor
            .parsed::<String>("mode")?
            .map(|name| wording::full_mode(&name).unwrap_or(name)),
        participant: visitor.parsed("participant")?,
        from: visitor.time("from")?,
        until: visitor.time("until")?,
        ..SessionQuery::default()
    };
    let is_filtered = filter != SessionQuery::default();
    let query = SessionQuery {
        page_size: PAGE_SIZE,
        page_token: visitor.field("page").to_owned(),
        ..filter
    };
    let (sessions, token) =
        visitor.engine().session_listing.search(&visitor.identity, &query).await?;
    let (standard, extensions) = visitor.engine().registries.modes().await?;
    page::show(&Page {
        frame: Frame::of(&visitor, "Sessions"),
        modes: standard
            .iter()
            .chain(&extensions)
            .map(|descriptor| wording::mode(&descriptor.mode).to_owned())
            .collect(),
        next_page: visitor.next_page(&token),
        visitor: &visitor,
        is_filtered,
        sessions,
    })
}
