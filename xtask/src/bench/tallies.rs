//! What a tally adds to asking and redeeming, with few and with many actions in its window.

use std::time::Instant;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use macp_conformance::{assistant, refunds, sample::LEAD};
use macp_policy::gate::Format;
use macp_runtime::client::Gate;
use macp_types::gate::DecisionRequest;
use serde_json::json;

use super::{
    Bench, CLIENTS,
    table::{Table, Target::AtMost},
};
use crate::contender::millis;

const FEW: u32 = 100;
const MANY: u32 = 100_000;
/// For each figure of a round. Each adds to its window, so they are few.
const SAMPLES: u32 = 100;

const WITH: &str = "with a tally";
const WITHOUT: &str = "without";

pub(super) async fn run(bench: &Bench) -> anyhow::Result<()> {
    let server = bench.macp.start().await?;
    let gate = Gate::new(&server.http_url, None)?;
    for tool in [WITH, WITHOUT] {
        gate.with_token("admin").publish(&policy(tool), Format::Json).await?;
    }
    let (gate, mut table) = (gate.with_token(LEAD), Table::default());
    pay_many(&gate, WITH, "many", MANY).await?;
    for round in 0..bench.rounds {
        let few = format!("few-{round}");
        pay_many(&gate, WITH, &few, FEW).await?;
        for (figure, account) in [
            ("1 client, 100 in the window, ms", few.as_str()),
            ("1 client, 100,000 in the window, ms", "many"),
        ] {
            table.aim(figure, WITHOUT, AtMost(1.5));
            let mut times = [Vec::new(), Vec::new()];
            for _ in 0..SAMPLES {
                for (tool, times) in [WITH, WITHOUT].into_iter().zip(&mut times) {
                    times.push(pay(&gate, tool, account).await?);
                }
            }
            for (tool, mut times) in [WITH, WITHOUT].into_iter().zip(times) {
                times.sort_by(f64::total_cmp);
                table.note(figure, tool, times.get(times.len() / 2).copied().unwrap_or_default());
            }
        }
        for tool in [WITH, WITHOUT] {
            let began = Instant::now();
            pay_many(&gate, tool, "many", 5000).await?;
            table.note("64 clients, all on one tally, ms for each", tool, millis(began) / 5000.0);
        }
    }
    println!("Asking and redeeming\n\n{table}");
    Ok(())
}

/// The two differ only in where their one input comes from.
fn policy(tool: &str) -> String {
    let bands = json!([{ "name": "within", "upTo": 1_000_000_000 }, { "name": "over" }]);
    let input = if tool == WITH {
        json!({ "from": "tally", "sum": "amount", "by": ["parameter:account"], "windowSeconds": 86_400, "bands": bands })
    } else {
        json!({ "from": "parameter", "parameter": "amount", "bands": bands })
    };
    let policy = json!({
        "policyId": tool, "policyVersion": "1", "expiresAfterSeconds": 600,
        "scope": { "taskTypes": ["*"], "tenantRefs": ["*"], "toolRefs": [tool] },
        "parameters": { "amount": { "type": "decimal", "min": 0 }, "account": { "type": "string" } },
        "inputs": { "spent": input },
        "rules": [{ "id": "a", "when": r#"context.spent == "within""#, "decision": "allow", "reasonCodes": ["within"] }],
    });
    policy.to_string()
}

/// Asks and redeems, and says how long that took.
async fn pay(gate: &Gate, tool: &str, account: &str) -> anyhow::Result<f64> {
    let action = assistant::action(tool, &json!({ "amount": "9.99", "account": account }));
    let request = DecisionRequest::new(refunds::request(0).idempotency_key, action.clone());
    let began = Instant::now();
    let view = gate.decide(&request).await?;
    gate.act(&view.record.decision_id, &refunds::redeem(action, "once")).await?;
    ensure!(view.tallies.is_empty() == (tool == WITHOUT), "the tally was not read");
    Ok(millis(began))
}

async fn pay_many(gate: &Gate, tool: &str, account: &str, count: u32) -> anyhow::Result<()> {
    let payments = stream::iter(0..count).map(|_| pay(gate, tool, account));
    payments.buffer_unordered(CLIENTS).try_for_each(async |_| Ok(())).await
}
