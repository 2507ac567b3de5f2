//! Searching all decisions, and exporting what is found.

use askama::Template;
use async_stream::try_stream;
use futures_util::StreamExt;
use macp_types::{
    Timestamp,
    gate::{Facet, GateError},
    refuse,
};

use super::{
    page::{self, Frame},
    queues::Row,
    visit::{Answer, Visitor},
};
use crate::{
    query::{DecisionQuery, StatusFilter},
    service::gate::Download,
    wording,
};

#[derive(Template)]
#[template(path = "decisions.html")]
struct Page<'a> {
    frame: Frame,
    visitor: &'a Visitor,
    rows: Vec<Row>,
    status: Option<StatusFilter>,
    /// As a browser's field for a time takes them.
    from: String,
    to: String,
    /// Something beside the status narrows the list.
    is_searched: bool,
    next_page: Option<String>,
}

fn search(visitor: &Visitor) -> Result<DecisionQuery, GateError> {
    let facets = Facet::ALL.iter().map(|facet| (*facet, visitor.field(facet.as_str()).to_owned()));
    Ok(DecisionQuery {
        from: visitor.time("from")?,
        to: visitor.time("to")?,
        facets: facets.filter(|(_, value)| !value.is_empty()).collect(),
        ..DecisionQuery::of_status(visitor.parsed("status")?)
    })
}

pub(super) async fn page(visitor: Visitor) -> Answer {
    let query = DecisionQuery { page_token: visitor.field("page").to_owned(), ..search(&visitor)? };
    let found = visitor.engine().decision_listing.list(&visitor.identity, &query).await?;
    let in_field = |time: Option<Timestamp>| {
        time.map(|time| time.to_string().replace('Z', "")).unwrap_or_default()
    };
    let now = visitor.engine().now();
    page::show(&Page {
        frame: Frame::of(&visitor, "Decisions"),
        visitor: &visitor,
        rows: found.decisions.into_iter().map(|view| Row::new(view, now)).collect(),
        status: query.status_filter(),
        from: in_field(query.from),
        to: in_field(query.to),
        is_searched: query.from.or(query.to).is_some() || !query.facets.is_empty(),
        next_page: visitor.next_page(&found.next_page_token),
    })
}

/// Every match, one page at a time.
pub(super) async fn csv(visitor: Visitor) -> Answer {
    let (engine, caller, mut query) =
        (visitor.engine().clone(), visitor.identity.clone(), search(&visitor)?);
    engine.rates.count_request(&caller)?;
    let text = try_stream! {
        yield wording::csv::heading();
        loop {
            let found = engine.decision_listing.list(&caller, &query).await;
            let found = found.map(|page| (wording::csv::rows(&page.decisions), page.next_page_token));
            let (rows, next_page) = found.map_err(|error| refuse!(InternalError, "{}", error.message))?;
            yield rows;
            if next_page.is_empty() {
                break;
            }
            query.page_token = next_page;
        }
    };
    let (file_name, media_type) = ("decisions.csv".to_owned(), "text/csv; charset=utf-8");
    page::download(&visitor, Download { file_name, media_type, text: text.boxed() })
}
