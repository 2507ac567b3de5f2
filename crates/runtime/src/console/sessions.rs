//! Searching the archive of sessions.

use std::num::NonZeroU32;

use askama::Template;
use macp_types::{
    SessionId, Timestamp,
    gate::{GateCode, GateError},
    wire::SessionState,
};

use super::{
    page::{self, Frame},
    paging::Pager,
    visit::{Answer, Visitor},
};
use crate::{query::SessionQuery, service::sessions::Listed, wording};

const PAGE_SIZE: Option<NonZeroU32> = NonZeroU32::new(50);

#[derive(Template)]
#[template(path = "sessions.html")]
struct Page<'a> {
    frame: Frame,
    visitor: &'a Visitor,
    modes: Vec<String>,
    sessions: Vec<Listed>,
    pager: Pager,
    /// What is wrong with the search.
    error: Option<&'a GateError>,
}

pub(super) async fn page(visitor: Visitor) -> Answer {
    let ((sessions, token), error) = match search(&visitor).await {
        Ok(found) => (found, None),
        Err(error) if error.code == GateCode::ContractValidationFailed => {
            (Default::default(), Some(error))
        }
        Err(error) => return Err(error),
    };
    let (standard, extensions) = visitor.engine().registries.modes().await?;
    let modes = standard
        .iter()
        .chain(&extensions)
        .map(|descriptor| wording::mode(&descriptor.mode).to_owned());
    let shown = page::show(&Page {
        frame: Frame::of(&visitor, "Sessions"),
        modes: modes.collect(),
        pager: visitor.pager(&token),
        visitor: &visitor,
        error: error.as_ref(),
        sessions,
    })?;
    Ok(error.iter().fold(shown, page::refused))
}

/// An id names one session, whatever else is asked.
async fn search(visitor: &Visitor) -> Result<(Vec<Listed>, String), GateError> {
    let (listing, identity) = (&visitor.engine().session_listing, &visitor.identity);
    if let Some(id) = visitor.parsed::<String>("id")? {
        let Ok(id) = SessionId::parse(&id) else { return Ok(Default::default()) };
        return Ok((listing.listed(identity, &id).await?.into_iter().collect(), String::new()));
    }
    let mode = visitor.parsed::<String>("mode")?.map(|name| wording::full_mode(&name)).transpose();
    let query = SessionQuery {
        state: visitor.parsed("state")?,
        mode: mode
            .map_err(|choices| GateError::new(GateCode::ContractValidationFailed, choices))?,
        participant: visitor.parsed("participant")?,
        person: visitor.parsed("person")?,
        from: visitor.time("from")?,
        until: visitor.time("until")?,
        page_size: PAGE_SIZE,
        page_token: visitor.page_token(),
    };
    Ok(listing.search_with_intents(identity, &query).await?)
}
