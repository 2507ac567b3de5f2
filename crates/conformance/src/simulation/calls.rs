//! An agent that calls a tool through each node's gateway, and a tool server that crashes and hangs.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    pin::Pin,
    sync::Arc,
};

use anyhow::ensure;
use async_trait::async_trait;
use futures_util::{FutureExt, Stream, StreamExt};
use macp_policy::gate::{Format, Publication};
use macp_runtime::{
    engine::{DecisionQuery, Engine},
    simulated::{Gateway, StandIn},
};
use macp_types::gate::{ActionOutcome, Facet, Status, View};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    chaos::{Bug, Chaos},
    world::World,
};
use crate::{
    refunds::{self, WINDOW_MS, identity},
    sample::LEAD,
};

const TOOL: &str = "shop.ship";
/// An order with a higher number needs approval.
const LAST_FREE_ORDER: u64 = 2;
const TIMEOUT_SECONDS: u32 = 2;

pub(super) struct Calls {
    shop: Arc<Shop>,
    /// The order of each call.
    sent: RefCell<Vec<u64>>,
}

struct Shop {
    chaos: Arc<Chaos>,
    /// How often each order was shipped.
    shipped: Mutex<BTreeMap<u64, usize>>,
}

pub(super) struct Agent {
    gateway: RefCell<Gateway>,
    answers: RefCell<Pin<Box<dyn Stream<Item = String>>>>,
    /// By their places in [`Calls::sent`].
    unanswered: RefCell<BTreeSet<usize>>,
    succeeded: RefCell<Vec<usize>>,
}

impl Calls {
    pub(super) fn new(chaos: Arc<Chaos>) -> Self {
        Self { shop: Arc::new(Shop { chaos, shipped: Mutex::default() }), sent: RefCell::default() }
    }
}

#[async_trait]
impl StandIn for Shop {
    async fn answer(&self, message: String) -> anyhow::Result<Option<String>> {
        let request: Value = serde_json::from_str(&message)?;
        self.chaos.dawdle().await;
        ensure!(!self.chaos.strikes(40), "the tool server has crashed");
        let result = match request.get("method").and_then(Value::as_str) {
            Some("server/discover") => json!({ "supportedVersions": ["2026-07-28"] }),
            Some("tools/list") => json!({ "tools": [{ "name": "ship" }] }),
            Some("tools/call") => {
                let order = request.pointer("/params/arguments/order").and_then(Value::as_u64);
                let repeats =
                    self.chaos.planted == Some(Bug::RepeatsCalls) && self.chaos.strikes(2);
                *self.shipped.lock().await.entry(order.unwrap_or_default()).or_default() +=
                    1 + usize::from(repeats);
                self.chaos.count("tools run");
                ensure!(!self.chaos.strikes(10), "the tool server has crashed after its work");
                if self.chaos.strikes(10) {
                    return Ok(None);
                }
                json!({ "content": [] })
            }
            _ => return Ok(None),
        };
        Ok(Some(json!({ "jsonrpc": "2.0", "id": request.get("id"), "result": result }).to_string()))
    }
}

impl Agent {
    pub(super) fn connect(world: &World, engine: Arc<Engine>) -> anyhow::Result<Self> {
        let shop: (_, Arc<dyn StandIn>) = ("shop", world.calls.shop.clone());
        let (gateway, answers) = Gateway::new(engine, identity(LEAD)?, shop, TIMEOUT_SECONDS)?;
        Ok(Self {
            gateway: gateway.into(),
            answers: RefCell::new(Box::pin(answers)),
            unanswered: RefCell::default(),
            succeeded: RefCell::default(),
        })
    }

    fn read_answers(&self) -> anyhow::Result<()> {
        let mut answers = self.answers.borrow_mut();
        while let Some(line) = tokio::task::unconstrained(answers.next()).now_or_never().flatten() {
            let answer: Value = serde_json::from_str(&line)?;
            let Some(id) = answer.get("id").and_then(Value::as_u64) else { continue };
            let id = usize::try_from(id)?;
            ensure!(self.unanswered.borrow_mut().remove(&id), "a call is answered twice: {line}");
            if answer.get("result").is_some_and(|result| result.get("isError").is_none()) {
                self.succeeded.borrow_mut().push(id);
            }
        }
        Ok(())
    }
}

pub(super) async fn publish(world: &World) -> anyhow::Result<()> {
    let Some(node) = world.node() else { return Ok(()) };
    let bands = json!([{ "name": "free", "upTo": LAST_FREE_ORDER }, { "name": "held" }]);
    let seats = json!([{ "role": "support-lead", "count": 1, "separationOfDuties": true }]);
    let policy = json!({
        "policyId": "shop", "policyVersion": "1", "expiresAfterSeconds": WINDOW_MS / 1000,
        "scope": { "taskTypes": ["*"], "tenantRefs": ["*"], "toolRefs": [TOOL] },
        "parameters": { "order": { "type": "integer" } },
        "inputs": { "kind": { "from": "parameter", "parameter": "order", "bands": bands } },
        "rules": [
            { "id": "free", "when": r#"context.kind == "free""#, "decision": "allow", "reasonCodes": ["free"] },
            { "id": "held", "when": r#"context.kind == "held""#, "decision": "approval-required", "reasonCodes": ["held"], "requiredApprovals": seats },
        ],
    });
    let publication = Publication::check(&policy.to_string(), Format::Json)?;
    node.engine().publish_checked(&*identity("admin")?, publication).await?;
    Ok(())
}

/// There are few orders, so that equal calls meet.
pub(super) fn call(world: &World) -> anyhow::Result<()> {
    let Some(node) = world.node() else { return Ok(()) };
    let (order, mut sent) = (u64::from(1 + world.chaos.below(5)), world.calls.sent.borrow_mut());
    let greeting = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({ "name": "ship", "arguments": { "order": order }, "_meta": greeting });
    let request =
        json!({ "jsonrpc": "2.0", "id": sent.len(), "method": "tools/call", "params": params });
    node.agent.unanswered.borrow_mut().insert(sent.len());
    sent.push(order);
    node.agent.gateway.borrow_mut().receive(&request.to_string())
}

/// An approver takes one from the inbox.
pub(super) async fn decide(world: &World) -> anyhow::Result<()> {
    let (Some(node), lead) = (world.node(), identity("lead")?) else { return Ok(()) };
    let mut inbox = DecisionQuery::default().with(Facet::Tool, TOOL);
    inbox.awaiting_me = true;
    // Both fail when the store does.
    let Ok(page) = node.engine().decisions(&lead, &inbox).await else { return Ok(()) };
    if let Some(view) = world.chaos.pick(&page.decisions) {
        let verb = if world.chaos.one_in(8) { refunds::reject } else { refunds::approve };
        let _ = node.engine().act(&lead, &view.record.decision_id, verb(&view)).await;
    }
    Ok(())
}

/// Each run of the tool has a redeemed decision of its own, with an approval if it needs one.
pub(super) async fn check_runs(world: &World, decisions: &[View]) -> anyhow::Result<()> {
    for (order, runs) in &*world.calls.shop.shipped.lock().await {
        let is_permit = |view: &&View| {
            view.status == Status::Redeemed
                && (*order <= LAST_FREE_ORDER || !view.approvals.is_empty())
        };
        let permits = of_order(decisions, *order).filter(is_permit).count();
        ensure!(*runs <= permits, "order {order} was shipped {runs} times, on {permits} permits");
        if *order > LAST_FREE_ORDER {
            world.chaos.count("orders shipped with approval");
        }
    }
    Ok(())
}

/// A node that lives has answered each call, and has recorded each success.
pub(super) fn check_answers(world: &World, decisions: &[View]) -> anyhow::Result<()> {
    let mut successes = BTreeMap::<u64, usize>::new();
    for node in world.nodes() {
        node.agent.read_answers()?;
        let unanswered = node.agent.unanswered.borrow();
        ensure!(unanswered.is_empty(), "the calls {unanswered:?} were never answered");
        for id in &*node.agent.succeeded.borrow() {
            let order = world.calls.sent.borrow().get(*id).copied().unwrap_or_default();
            *successes.entry(order).or_default() += 1;
        }
    }
    for (order, told) in successes {
        let outcomes = of_order(decisions, order).filter_map(|view| view.outcome.as_ref());
        let recorded = outcomes.filter(|it| it.outcome == ActionOutcome::Succeeded).count();
        ensure!(told <= recorded, "order {order} succeeded {told} times, with {recorded} recorded");
    }
    Ok(())
}

fn of_order(decisions: &[View], order: u64) -> impl Iterator<Item = &View> {
    decisions.iter().filter(move |view| {
        view.action.tool_ref == TOOL && view.action.parameters.get("order") == Some(&order.into())
    })
}
