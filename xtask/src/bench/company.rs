//! The decisions of a made-up company, and what an auditor might search them for.
//!
//! Of each five, one is approved and redeemed, two are allowed and redeemed, and two are denied. Half
//! are one person's refunds. The others are spread at random over many people, agents, approvers and tools.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use macp_conformance::{InProcess, refunds, sample::LEAD};
use macp_policy::gate::Format;
use macp_runtime::{
    auth::Identity,
    engine::{DecisionQuery, Options},
    store::SqliteStore,
};
use macp_types::{
    Timestamp,
    gate::{DecisionRequest, Facet, Status},
};
use serde_json::json;
use tempfile::TempDir;

use crate::contender;

const PAGE: u32 = 100;
/// The time between two decisions.
pub(super) const STEP_MS: i64 = 10;

const PEOPLE: u32 = 1000;
const AGENTS: u32 = 10;
const APPROVERS: u32 = 20;
const TOOLS: u32 = 20;
/// The first decision is about it, and a fifth of the rest. Every other resource is unique.
const COMMON_RESOURCE: &str = "account:main";

pub(super) async fn filled(count: u32, first: Timestamp) -> anyhow::Result<Arc<TempDir>> {
    let data = contender::folder()?;
    let server = InProcess::on(
        Arc::new(SqliteStore::open(data.path())?),
        Options { messages_per_minute: u32::MAX, ..Options::default() },
    )
    .await?;
    let (engine, admin) = (&server.engine, refunds::identity("admin")?);
    let policy = refunds::POLICY.replace("[payments.refund]", r#"["*"]"#);
    engine.publish_gate_policy(&admin, policy, Format::Yaml).await?;
    let one = async |number: u32| {
        if number.is_multiple_of(100_000) {
            eprintln!("{number} of {count} decisions are made");
        }
        server.clock.set(first.plus(i64::from(number) * STEP_MS));
        let (request, [requester, approver]) = case(number)?;
        let (view, _) = engine.decide(&requester, request.clone()).await?;
        if view.status == Status::Pending {
            engine.act(&approver, &view.record.decision_id, refunds::approve(&view)).await?;
        }
        if view.status.is_open() {
            engine
                .act(&requester, &view.record.decision_id, refunds::redeem(request.action, "k"))
                .await?;
        }
        anyhow::Ok(())
    };
    stream::iter(0..count).map(one).buffer_unordered(256).try_collect::<()>().await?;
    engine.checkpoint(&admin).await?;
    Ok(data)
}

/// A request, who makes it, and who approves it if need be.
fn case(number: u32) -> anyhow::Result<(DecisionRequest, [Arc<Identity>; 2])> {
    let mut request = refunds::request(match number % 5 {
        0 => 180,
        1 | 2 => 5,
        _ => 30_000,
    });
    let is_common = number == 0 || number % 10 >= 8;
    request.action.resource =
        if is_common { COMMON_RESOURCE.into() } else { format!("order:{number}") };
    if number % 10 < 5 {
        return Ok((request, [refunds::identity(LEAD)?, refunds::identity("lead")?]));
    }
    // A person has one agent and two approvers. Which half of the tools they use depends on both.
    let mut random = fastrand::Rng::with_seed(number.into());
    let person = random.u32(..PEOPLE);
    let (agent, approver) = (person % AGENTS, (person + random.u32(..2)) % APPROVERS);
    let tool = 2 * random.u32(..TOOLS / 2) + (agent + approver) % 2;
    request.action.tool_ref = format!("tool-{tool}");
    let identity = |name: String, role: &str, acts_for: Option<String>| {
        let grants = json!({ "roles": [role], "tenants": ["acme"], "acts_for": acts_for });
        anyhow::Ok(Identity::new(&name, serde_json::from_value(grants)?)?)
    };
    let requester = identity(format!("agent-{agent}"), "support", Some(format!("person-{person}")));
    Ok((request, [requester?, identity(format!("approver-{approver}"), "support-lead", None)?]))
}

pub(super) struct Search {
    pub(super) figure: &'static str,
    pub(super) reader: &'static str,
    pub(super) query: DecisionQuery,
    /// How many its first page holds.
    pub(super) expected: u32,
}

pub(super) fn searches(half_way: Timestamp) -> Vec<Search> {
    use Facet::*;

    let by = |figure, expected, facets: &[(Facet, &str)]| {
        let mut query = DecisionQuery::default();
        query.facets.extend(facets.iter().map(|(facet, value)| (*facet, (*value).to_owned())));
        Search { figure, reader: "observer", query, expected }
    };
    let [petty, lead] = [(Reason, "petty-amount"), (Approver, "lead")];
    let mut earlier = by("Search by time, ms", PAGE, &[]);
    earlier.query.to = Some(half_way);
    let mut denied = by("Never together: status and reason, ms", 0, &[petty]);
    denied.query.status = Some(Status::Denied);
    vec![
        earlier,
        by("Search by requester, ms", PAGE, &[(Requester, LEAD)]),
        by("Search by person, ms", PAGE, &[(Person, "owner")]),
        by("Search by approver, ms", PAGE, &[lead]),
        by("Search by tool, ms", PAGE, &[(Tool, "payments.refund")]),
        by("Search by resource, ms", 1, &[(Resource, "order:7")]),
        by("Search by policy, ms", PAGE, &[(Policy, "refunds")]),
        by("Search by reason, ms", PAGE, &[(Reason, "excessive-amount")]),
        by(
            "Search by tool, person and approver, ms",
            PAGE,
            &[(Tool, "payments.refund"), (Person, "owner"), lead],
        ),
        by("A common and an unknown value, ms", 0, &[(Policy, "refunds"), (Approver, "nobody")]),
        by("Never together: reason and approver, ms", 0, &[petty, lead]),
        Search { reader: "auditor", ..by("The same, by a role's holder, ms", 0, &[petty, lead]) },
        denied,
        by("Never together: resource and reason, ms", 0, &[(Resource, COMMON_RESOURCE), petty]),
        by(
            "Never together: requester and approver, ms",
            0,
            &[(Requester, "agent-0"), (Approver, "approver-5")],
        ),
        by(
            "Never together: person and approver, ms",
            0,
            &[(Person, "person-0"), (Approver, "approver-5")],
        ),
        by(
            "Never together: requester and person, ms",
            0,
            &[(Requester, "agent-0"), (Person, "person-1")],
        ),
        by(
            "Together only in pairs: tool, requester and approver, ms",
            0,
            &[(Tool, "tool-0"), (Requester, "agent-9"), (Approver, "approver-0")],
        ),
        by(
            "Together only in the first decision: resource and approver, ms",
            1,
            &[(Resource, COMMON_RESOURCE), lead],
        ),
    ]
}
