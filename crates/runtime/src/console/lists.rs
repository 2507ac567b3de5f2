//! The three lists of decisions. They share one search, and its export.

use std::num::NonZeroU32;

use askama::Template;
use async_stream::try_stream;
use futures_util::StreamExt;
use macp_types::{
    ErrorCode, Refusal,
    gate::{Answer as Verdict, Facet, GateCode, GateError, Status},
};

use super::{
    page::{self, Frame},
    paging::Pager,
    rows::{self, Row},
    visit::{Answer, Visitor},
};
use crate::{
    query::{DecisionQuery, StatusFilter},
    service::gate::{Download, Found},
    wording,
};

const PAGE_SIZE: Option<NonZeroU32> = NonZeroU32::new(50);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum List {
    Inbox,
    Reviews,
    Decisions,
}

#[derive(Template)]
#[template(path = "list.html")]
struct Page<'a> {
    frame: Frame,
    visitor: &'a Visitor,
    list: List,
    query: DecisionQuery,
    /// What is wrong with the search.
    error: Option<&'a GateError>,
    found: Found,
    rows: Vec<Row>,
    pager: Pager,
    halts: usize,
}

impl List {
    fn name(self) -> &'static str {
        match self {
            Self::Inbox => "Inbox",
            Self::Reviews => "Reviews",
            Self::Decisions => "Decisions",
        }
    }

    /// The list before any search narrows it.
    fn whole(self, visitor: &Visitor) -> DecisionQuery {
        let reviewed = self == Self::Reviews && visitor.field("review") == "closed";
        let (awaiting_me, in_review) = (self == Self::Inbox, self == Self::Reviews && !reviewed);
        DecisionQuery { awaiting_me, in_review, reviewed, ..DecisionQuery::default() }
    }

    fn search(self, visitor: &Visitor) -> Result<DecisionQuery, GateError> {
        let facets = Facet::ALL.iter().map(|facet| match (*facet, visitor.field(facet.as_str())) {
            // Pages show a reason's code as words.
            (Facet::Reason, words) => (Facet::Reason, words.to_lowercase().replace(' ', "-")),
            (facet, value) => (facet, value.to_owned()),
        });
        let DecisionQuery { status, superseded, .. } =
            DecisionQuery::of_status(visitor.parsed("status")?);
        // People copy an id with its prefix, or without.
        let id = visitor
            .parsed::<String>("id")?
            .map(|id| format!("decision:{}", id.trim_start_matches("decision:")));
        Ok(DecisionQuery {
            status,
            superseded,
            current: status.is_some_and(Status::is_open),
            id,
            would_be: visitor.parsed("wouldBe")?,
            from: visitor.time("from")?,
            to: visitor.time("to")?,
            facets: facets.filter(|(_, value)| !value.is_empty()).collect(),
            ..self.whole(visitor)
        })
    }
}

pub(super) async fn page(visitor: Visitor, list: List) -> Answer {
    let (engine, identity) = (visitor.engine(), &visitor.identity);
    let searched = async {
        let query = DecisionQuery {
            page_size: PAGE_SIZE,
            page_token: visitor.page_token(),
            ..list.search(&visitor)?
        };
        Ok::<_, GateError>((engine.decision_listing.browse(identity, &query).await?, query))
    };
    let ((mut found, query), error) = match searched.await {
        Ok(searched) => (searched, None),
        Err(error) if error.code == GateCode::ContractValidationFailed => {
            ((Found::default(), list.whole(&visitor)), Some(error))
        }
        Err(error) => return Err(error),
    };
    let timing = if list == List::Reviews { rows::of_review } else { rows::of_decision };
    let shown = page::show(&Page {
        frame: Frame::of(&visitor, list.name()),
        rows: rows::rows(&visitor, std::mem::take(&mut found.page.decisions), timing).await?,
        pager: visitor.pager(&found.page.next_page_token),
        halts: engine.halts.list(identity).await?.halts.len(),
        error: error.as_ref(),
        visitor: &visitor,
        list,
        query,
        found,
    })?;
    Ok(error.iter().fold(shown, page::refused))
}

/// Every match, the newest first, one page at a time.
pub(super) fn csv(visitor: &Visitor, list: List) -> Answer {
    let (engine, caller, mut query) =
        (visitor.engine().clone(), visitor.identity.clone(), list.search(visitor)?);
    engine.rates.count_request(&caller)?;
    let text = try_stream! {
        yield wording::csv::heading();
        loop {
            let found = engine.decision_listing.list(&caller, &query).await;
            let found = found.map(|page| (wording::csv::rows(&page.decisions), page.next_page_token));
            let (rows, next_page) = found.map_err(|error| Refusal::new(ErrorCode::InternalError, error.message))?;
            yield rows;
            if next_page.is_empty() {
                break;
            }
            query.page_token = next_page;
        }
    };
    let (file_name, media_type) =
        (format!("{}.csv", list.name().to_lowercase()), "text/csv; charset=utf-8");
    page::download(visitor, Download { file_name, media_type, text: text.boxed() })
}

impl Page<'_> {
    /// Whether anything that only the form can set narrows the list.
    fn is_searched(&self) -> bool {
        let mut names =
            Facet::ALL.iter().map(|facet| facet.as_str()).chain(["id", "from", "to", "wouldBe"]);
        self.error.is_some() || names.any(|name| !self.visitor.field(name).is_empty())
    }

    fn count(&self) -> String {
        let Found { count, is_capped, .. } = self.found;
        let noun = if count == 1 { "decision" } else { "decisions" };
        format!("{}{count} {noun}", if is_capped { "Over " } else { "" })
    }

    /// The same search, in the list's other part.
    fn with(&self, name: &str, value: &str) -> String {
        let search = self.visitor.search();
        let others =
            url::form_urlencoded::parse(search.as_bytes()).filter(|(other, _)| other != name);
        let own = Some((name, value)).filter(|_| !value.is_empty());
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(others)
            .extend_pairs(own)
            .finish()
    }
}
