//! What the gate adds to Cedar, and to a durable message.

use std::{fmt::Write, hint::black_box, time::Instant};

use anyhow::ensure;
use cedar_policy::{
    Authorizer, Context, Entities, EntityUid, PolicySet, Request, RestrictedExpression,
};
use macp_conformance::{refunds, sample::LEAD};
use macp_policy::gate::{Format, Publication};
use macp_runtime::{client::Gate, keys::Keys};
use macp_types::gate::{Action, Verdict};
use serde_json::json;
use tokio::task::JoinSet;

use super::{
    Bench, CLIENTS,
    table::{Table, Target::AtLeast},
    workload::{self, Load, Stopwatch},
};
use crate::contender::{Running, millis};

const RULES: u32 = 100;
const EVALUATIONS: u32 = 2000;

pub(super) async fn run(bench: &Bench) -> anyhow::Result<()> {
    let (mut evaluation, mut durable) = (Table::default(), Table::default());
    durable.aim("64 clients, each second", "messages", AtLeast(0.7));
    for _ in 0..bench.rounds {
        let [ours, cedar] = evaluate()?;
        evaluation.note("100 rules, µs", "the gate", ours);
        evaluation.note("100 rules, µs", "Cedar alone", cedar);
        durable.note(
            "64 clients, each second",
            "decisions",
            decisions(bench, CLIENTS).await?.per_second,
        );
        let messages =
            workload::sessions(&bench.macp.start().await?, CLIENTS, bench.duration).await?;
        durable.note("64 clients, each second", "messages", messages.per_second);
    }
    println!("{evaluation}\n{durable}");
    Ok(())
}

/// The gate also checks the action, works out its inputs and combines the rules. Cedar gets the
/// same conditions, and its inputs ready.
fn evaluate() -> anyhow::Result<[f64; 2]> {
    let condition = |number| {
        format!(
            r#"context.role == "support" && context.amount >= {} && context.amount < {}"#,
            number * 10,
            number * 10 + 10
        )
    };
    let rules = (0..RULES).map(|number| json!({ "id": format!("r{number}"), "when": condition(number), "decision": "allow", "reasonCodes": ["fine"] }));
    let document = json!({
        "policyId": "p", "policyVersion": "1", "expiresAfterSeconds": 60, "rules": rules.collect::<Vec<_>>(),
        "scope": { "taskTypes": ["*"], "tenantRefs": ["*"], "toolRefs": ["*"] },
        "parameters": { "amount": { "type": "integer" } },
        "inputs": { "amount": { "from": "parameter", "parameter": "amount" }, "role": { "from": "role", "oneOf": ["support"] } },
    });
    let (policy, keys) = (
        Publication::check(&document.to_string(), Format::Json)?.policy,
        Keys::from_secrets(&[1; 32], &[2; 32])?,
    );
    let held = ["support".to_owned()];

    let mut source = String::new();
    (0..RULES).try_for_each(|number| {
        writeln!(source, "permit(principal, action, resource) when {{ {} }};", condition(number))
    })?;
    let (conditions, anyone): (PolicySet, EntityUid) = (source.parse()?, r#"Any::"one""#.parse()?);
    let (authorizer, entities) = (Authorizer::new(), Entities::empty());

    let for_both = |amount: u32| {
        let parameters = [("amount".into(), amount.into())].into_iter().collect();
        let inputs = Context::from_pairs([
            ("amount".to_owned(), RestrictedExpression::new_long(amount.into())),
            ("role".to_owned(), RestrictedExpression::new_string("support".into())),
        ])?;
        let request = Request::new(anyone.clone(), anyone.clone(), anyone.clone(), inputs, None)?;
        Ok((Action { parameters, ..refunds::refund(0) }, request))
    };
    // Too many amounts for the gate to remember its answers.
    let amounts = (0..EVALUATIONS).map(|number| number % (RULES * 10));
    let asked = amounts.map(for_both).collect::<anyhow::Result<Vec<_>>>()?;

    let micros = |allows: &dyn Fn(&(Action, Request)) -> bool| {
        let began = Instant::now();
        ensure!(asked.iter().all(|one| black_box(allows(one))), "an action was not allowed");
        Ok(millis(began) * 1000.0 / f64::from(EVALUATIONS))
    };
    Ok([
        micros(&|(action, _)| {
            policy.answer(action, &held, &keys).is_ok_and(|ruling| ruling.verdict == Verdict::Allow)
        })?,
        micros(&|(_, request)| {
            authorizer.is_authorized(request, &conditions, &entities).decision()
                == cedar_policy::Decision::Allow
        })?,
    ])
}

/// New decisions over HTTP under the example refund policy, each of which needs approval.
pub(super) async fn decisions(bench: &Bench, clients: usize) -> anyhow::Result<Load> {
    decisions_on(&bench.macp.start().await?, bench, clients).await
}

pub(super) async fn decisions_on(
    server: &Running,
    bench: &Bench,
    clients: usize,
) -> anyhow::Result<Load> {
    Gate::new(&server.http_url, None)?
        .with_token("admin")
        .publish(refunds::POLICY, Format::Yaml)
        .await?;
    let (stopwatch, mut tasks) = (Stopwatch::new(bench.duration), JoinSet::new());
    for _ in 0..clients {
        let (gate, mut stopwatch) =
            (Gate::new(&server.http_url, None)?.with_token(LEAD), stopwatch.clone());
        tasks.spawn(async move {
            loop {
                let asked = Instant::now();
                gate.decide(&refunds::request(100)).await?;
                if !stopwatch.note(millis(asked)) {
                    return Ok(stopwatch);
                }
            }
        });
    }
    stopwatch.total(tasks).await
}
