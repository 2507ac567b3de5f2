//! A host's whole duty, against a server in the same process: `cargo run --example refund_pipeline`.
//!
//! A model proposes an action. The host validates it, asks the gate, waits for people, redeems the
//! permission, acts once and reports back. Whatever is not a successful redemption means "do not act".

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, bail};
use macp_modes::Modes;
use macp_policy::gate::{Command, Format};
use macp_runtime::{
    client::{ClientError, Gate},
    config::Config,
    server::Server,
};
use macp_types::gate::{
    Action, ActionOutcome, Ballot, Contract, DecisionRequest, ErrorBody, GateError, OutcomeReport,
    RedeemRequest, View, evidence::Bundle,
};
use serde_json::{Value, json};

const POLICIES: [&str; 2] = [
    include_str!("../../../examples/policies/model-route.yaml"),
    include_str!("../../../examples/policies/refund.yaml"),
];

/// Real tokens are random, and come from `macp token add` or an identity provider.
const TOKENS: &str = r#"[
    {"token": "admin", "sender": "policy-admin", "can_manage_policies": true},
    {"token": "host", "sender": "agent://support", "roles": ["support"], "tenants": ["acme"]},
    {"token": "lead", "sender": "lead-on-duty", "roles": ["support-lead"], "tenants": ["acme"]}
]"#;

/// What a model wrote. It has no authority.
const PROPOSED: &str = r#"{
    "taskType": "refund", "tenantRef": "acme", "toolRef": "payments.refund", "resource": "order:5521",
    "parameters": {"amount": 180.50, "currency": "EUR", "iban": "XX12EXAMPLE3456", "customerName": "A Customer"}
}"#;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("{:#}", run().await?);
    Ok(())
}

async fn run() -> anyhow::Result<Value> {
    let flags = [
        "--allow-insecure",
        "--memory-only",
        "--bind-addr=127.0.0.1:0",
        "--http-bind-addr=127.0.0.1:0",
        "--auth-tokens-json",
        TOKENS,
    ];
    let server = Server::start(&Config::from_flags(flags)?, Modes::built_in()).await?;
    let gate = Gate::new(&format!("http://{}", server.http_addr().context("no HTTP")?), None)?;
    for policy in POLICIES {
        gate.with_token("admin").publish(policy, Format::Yaml).await?;
    }
    let (host, lead) = (gate.with_token("host"), gate.with_token("lead"));

    // 1. Validate. What does not parse never reaches the gate, and is never repaired.
    let malformed = Action::parse(r#"{"taskType": "refund", "parameters": "refund it all"}"#).err();
    let action = Action::parse(PROPOSED)?;

    // 2. Ask which model may see this customer's data.
    let route = choose_route(&host).await?;

    // 3. Ask about the tool call. The key makes a retry find the same decision.
    let asked = host.decide(&DecisionRequest::new("refund-order-5521", action.clone())).await?;
    let id = asked.record.decision_id.as_str();

    // 4. Wait, while a person looks at exactly this action and approves it.
    let approval = Command::Approve(Ballot {
        action_digest: asked.action_digest.clone(),
        reason: "the parcel came back".into(),
    });
    let (approved, _) =
        tokio::try_join!(host.decision(id, Duration::from_mins(1)), lead.act(id, &approval))?;

    // 5. A refusal: the model has raised the amount since.
    let mut raised = action.clone();
    raised.parameters.insert("amount".into(), 18050.into());
    let refused = match host.act(id, &redeem(raised, "attempt-1")).await {
        Err(ClientError::Refused(error)) => ErrorBody::from(error),
        other => bail!("a changed action was not refused: {other:?}"),
    };

    // 6. Redeem and act. The second round is the retry after a lost answer.
    let (mut payments, mut attempts) = (Payments::default(), Vec::new());
    for _ in 0..2 {
        let redeemed = host.act(id, &redeem(action.clone(), "attempt-2")).await?;
        let payment = payments.refund_once(id, &action);
        attempts.push(json!({ "replayed": redeemed.replayed, "payment": payment }));
        let report = OutcomeReport { outcome: ActionOutcome::Succeeded, detail: payment };
        host.act(id, &Command::Report(report)).await?;
    }

    // 7. Keep evidence that anyone can check without the server.
    let bundle =
        Bundle::open(&serde_json::to_string(&host.evidence(id).await?)?, &host.keys().await?)?;
    let verified = macp_policy::gate::verify(&bundle)?;
    server.shutdown().await;

    Ok(json!({
        "malformedRequest": malformed.map(|problems| ErrorBody::from(GateError::from(problems))),
        "modelRoute": route,
        "toolCall": summary(&asked),
        "afterApproval": approved.status,
        "changedAction": refused,
        "attempts": attempts,
        "refundsMade": payments.0.len(),
        "evidence": { "verified": verified.iter().map(summary).collect::<Vec<_>>(), "events": events(&bundle) },
    }))
}

/// The first route that the gate permits, with why each earlier one was not.
async fn choose_route(host: &Gate) -> anyhow::Result<Value> {
    let mut passed_over = Vec::new();
    for route in ["model.external", "model.hosted"] {
        let call = Action::from_json(&json!({
            "taskType": "model-call", "tenantRef": "acme", "toolRef": route, "resource": "order:5521",
            "parameters": { "hasPersonalData": true },
        }))?;
        let answer =
            host.decide(&DecisionRequest::new(format!("{route}-order-5521"), call.clone())).await?;
        if answer.status.permits() {
            host.act(&answer.record.decision_id, &redeem(call, "attempt-1")).await?;
            return Ok(json!({ "chosen": route, "passedOver": passed_over }));
        }
        passed_over.push(json!({ "route": route, "reasonCodes": answer.record.reason_codes }));
    }
    bail!("no model may see this task")
}

fn redeem(action: Action, attempt: &str) -> Command {
    Command::Redeem(RedeemRequest { action, idempotency_key: attempt.into() })
}

/// A stand-in for a payment provider. The gate grants once; only the provider can make it happen once.
#[derive(Default)]
struct Payments(HashMap<String, String>);

impl Payments {
    fn refund_once(&mut self, decision_id: &str, action: &Action) -> String {
        let payment = format!("payment-{} for {}", self.0.len() + 1, action.resource);
        self.0.entry(decision_id.to_owned()).or_insert(payment).clone()
    }
}

fn summary(view: &View) -> Value {
    let View { record, status, seats, action, .. } = view;
    json!({
        "decision": record.decision, "status": status, "reasonCodes": record.reason_codes, "inputs": record.inputs,
        "seats": seats, "parameters": action.parameters,
    })
}

fn events(bundle: &Bundle) -> Vec<Value> {
    let events = bundle.decisions.iter().flat_map(|chain| &chain.events);
    events.map(|entry| json!({ "type": entry.get("event").and_then(|event| event.get("type")), "approverRef": entry.get("approverRef") })).collect()
}

#[cfg(test)]
#[tokio::test]
async fn the_output_is_as_documented() {
    let mut output = run().await.unwrap();
    output.sort_all_objects();
    // The hash depends on a key that is made at each start.
    let hash = output["toolCall"]["parameters"]["iban"].as_str().unwrap();
    insta::assert_snapshot!(
        format!("{output:#}").replace(hash.strip_prefix("hmac-sha256:").unwrap(), "<hash>")
    );
}
