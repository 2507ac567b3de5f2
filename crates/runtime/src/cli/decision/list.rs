//! `macp decision list`.

use std::{
    io::{self, Write},
    num::{NonZeroU32, NonZeroUsize},
};

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use macp_types::{
    Timestamp,
    gate::{Answer, Facet, View},
};

use super::print;
use crate::{
    cli::{exit::Usage, output, progress_counter, remote::gather},
    client::Gate,
    query::{DecisionQuery, StatusFilter},
    wording::csv,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only those that you could approve now
    #[arg(long)]
    awaiting_me: bool,
    /// Such as pending, approved, denied, redeemed or superseded
    #[arg(long)]
    status: Option<StatusFilter>,
    /// Only those of this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only those that a policy which observes would have answered so, such as deny
    #[arg(long, value_name = "ANSWER")]
    would_be: Option<Answer>,
    /// Made at this date or RFC 3339 time, or later
    #[arg(long, value_name = "TIME")]
    from: Option<Timestamp>,
    /// Made before this date or time
    #[arg(long, alias = "until", value_name = "TIME")]
    to: Option<Timestamp>,
    /// Asked for by this sender
    #[arg(long, value_name = "SENDER", value_parser = NonEmpty::new())]
    requester: Option<String>,
    /// Asked for in this person's name
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    person: Option<String>,
    /// Approved, rejected or overridden by this sender or person
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    approver: Option<String>,
    /// Only those of this tenant
    #[arg(long, value_parser = NonEmpty::new())]
    tenant: Option<String>,
    /// Only those about this tool
    #[arg(long, value_parser = NonEmpty::new())]
    tool: Option<String>,
    /// Only those about this resource
    #[arg(long, value_parser = NonEmpty::new())]
    resource: Option<String>,
    /// Only those of this policy, in any version
    #[arg(long, value_name = "ID", value_parser = NonEmpty::new())]
    policy: Option<String>,
    /// Only those with this reason code
    #[arg(long, value_name = "CODE", value_parser = NonEmpty::new())]
    reason: Option<String>,
    /// At most this many
    #[arg(long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    /// Print every match as CSV, for a spreadsheet
    #[arg(long, conflicts_with = "limit")]
    csv: bool,
}

pub(super) async fn run(gate: &Gate, args: Args, as_json: bool) -> anyhow::Result<()> {
    let Args { awaiting_me, status, session, would_be, from, to, .. } = args;
    let facets = [
        (Facet::Requester, args.requester),
        (Facet::Person, args.person),
        (Facet::Approver, args.approver),
        (Facet::Tenant, args.tenant),
        (Facet::Tool, args.tool),
        (Facet::Resource, args.resource),
        (Facet::Policy, args.policy),
        (Facet::Reason, args.reason),
    ];
    let facets = facets.into_iter().filter_map(|(facet, value)| Some((facet, value?))).collect();
    let query = DecisionQuery {
        session,
        awaiting_me,
        would_be,
        from,
        to,
        facets,
        ..DecisionQuery::of_status(status)
    };
    if args.csv {
        ensure!(!as_json, Usage("pass --csv or --json, not both"));
        return print_csv(gate, query).await;
    }
    let views = newest(gate, query, args.limit.get()).await?;
    Ok(if as_json { output::json(&views) } else { print::list(&views, awaiting_me) }?)
}

pub(super) async fn newest(
    gate: &Gate,
    query: DecisionQuery,
    limit: usize,
) -> anyhow::Result<Vec<View>> {
    let views = gather(limit, async |page_size, page_token| {
        let page = gate.decisions(&DecisionQuery { page_size, page_token, ..query.clone() }).await;
        page.map(|page| (page.decisions, page.next_page_token))
    });
    Ok(views.await?)
}

/// Prints each page as it comes.
async fn print_csv(gate: &Gate, query: DecisionQuery) -> anyhow::Result<()> {
    let mut query = DecisionQuery { page_size: Some(NonZeroU32::MAX), ..query };
    let (mut heading, counter) = (csv::heading(), progress_counter("Decisions"));
    loop {
        let page = gate.decisions(&query).await?;
        let text = std::mem::take(&mut heading) + &csv::rows(&page.decisions);
        counter.suspend(|| io::stdout().write_all(text.as_bytes()))?;
        counter.inc(page.decisions.len() as u64);
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        query.page_token = page.next_page_token;
    }
}
