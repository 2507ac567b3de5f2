//! Payments against one budget, under halts and new versions that keep decisions open.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
};

use anyhow::{Context, ensure};
use macp_policy::gate::Format;
use macp_runtime::engine::DecisionQuery;
use macp_types::gate::{
    Action, DecisionRequest, GateCode, HaltRequest, PublishOptions, Remark, Status, View,
};
use serde_json::json;

use super::world::{Tick, World};
use crate::{
    InProcess, assistant,
    refunds::{self, WINDOW_MS, identity},
    sample::LEAD,
};

const BUDGET: u32 = 100;
const BUDGET_WINDOW_MS: i64 = WINDOW_MS / 2;
const TOOL: &str = "wallet.pay";

#[derive(Default)]
pub(super) struct Budget {
    version: Cell<u32>,
    /// Each decision that was allowed, with its amount.
    allowed: RefCell<Vec<(String, u32)>>,
    /// From when each halt is known to hold.
    halts: RefCell<BTreeMap<String, Tick>>,
    /// The halts that someone has begun to lift.
    lifting: RefCell<BTreeSet<String>>,
}

impl Budget {
    /// Fails if one halt has held from before `began` until now.
    fn check_not_halted(&self, began: Tick, what: &str) -> anyhow::Result<()> {
        let (halts, lifting) = (self.halts.borrow(), self.lifting.borrow());
        let holding = halts.iter().find(|(id, since)| **since < began && !lifting.contains(*id));
        ensure!(holding.is_none(), "a payment was {what} during {holding:?}");
        Ok(())
    }
}

fn payment(amount: u32) -> Action {
    assistant::action(TOOL, &json!({ "amount": amount }))
}

pub(super) async fn publish(world: &World) -> anyhow::Result<()> {
    let Some(node) = world.node() else { return Ok(()) };
    world.budget.version.update(|version| version + 1);
    let bands = json!([{ "name": "within", "upTo": BUDGET }, { "name": "over" }]);
    let policy = json!({
        "policyId": "wallet", "policyVersion": world.budget.version.get().to_string(), "expiresAfterSeconds": WINDOW_MS / 1000,
        "scope": { "taskTypes": ["*"], "tenantRefs": ["*"], "toolRefs": [TOOL] },
        "parameters": { "amount": { "type": "integer", "min": 0 } },
        "inputs": { "spent": { "from": "tally", "sum": "amount", "windowSeconds": BUDGET_WINDOW_MS / 1000, "bands": bands } },
        "rules": [{ "id": "within", "when": r#"context.spent == "within""#, "decision": "allow", "reasonCodes": ["within"] }],
    });
    let publication = macp_policy::gate::Publication::check(&policy.to_string(), Format::Json)?;
    let admin = identity("admin")?;
    // It fails when the store does.
    let _ =
        node.engine().publish_checked_with(&admin, &publication, PublishOptions::KEEP_OPEN).await;
    Ok(())
}

/// Asks for several, so that they are all allowed before any is redeemed.
pub(super) async fn ask(world: &World) -> anyhow::Result<()> {
    for _ in 0..3 {
        let Some(node) = world.node() else { continue };
        let (amount, began) = (10 + world.chaos.below(60), world.tick());
        let request = DecisionRequest::new(began.to_string(), payment(amount));
        let answer = node.engine().decide(&identity(LEAD)?, request).await;
        if let Ok((view, _)) = answer
            && node.is_alive()
        {
            world.budget.check_not_halted(began, "decided")?;
            let allowed =
                (view.status == Status::Allowed).then_some((view.record.decision_id, amount));
            world.budget.allowed.borrow_mut().extend(allowed);
        }
    }
    Ok(())
}

pub(super) async fn redeem(world: &World) -> anyhow::Result<()> {
    let (Some((id, amount)), Some(node)) =
        (world.chaos.recent(&world.budget.allowed.borrow()), world.node())
    else {
        return Ok(());
    };
    let began = world.tick();
    let command = refunds::redeem(payment(amount), &began.to_string());
    match node.engine().act(&identity(LEAD)?, &id, command).await {
        _ if !node.is_alive() => {}
        Ok(view) => {
            world.chaos.count(if view.kept_under.is_some() {
                "payments under a later version"
            } else {
                "payments"
            });
            world.budget.check_not_halted(began, "redeemed")?;
        }
        Err(error) if error.code == GateCode::ConditionsChanged => {
            world.chaos.count("payments over the budget")
        }
        Err(error) if error.code == GateCode::Halted => world.chaos.count("payments halted"),
        Err(_) => {}
    }
    Ok(())
}

pub(super) async fn halt(world: &World) -> anyhow::Result<()> {
    let Some(node) = world.node() else { return Ok(()) };
    let mut request = HaltRequest::new(world.tick().to_string());
    (request.target.tool_ref, request.cancel_open) = (Some(TOOL.into()), world.chaos.one_in(4));
    if let Ok((halt, _)) = node.engine().halt(&*identity("admin")?, &request).await {
        world.budget.halts.borrow_mut().insert(halt.halt_id, world.tick());
    }
    Ok(())
}

pub(super) async fn lift(world: &World) -> anyhow::Result<()> {
    let (Some(node), admin) = (world.node(), identity("admin")?) else { return Ok(()) };
    for halt in node.engine().halts(&admin).await.unwrap_or_default().halts {
        world.budget.lifting.borrow_mut().insert(halt.halt_id.clone());
        let _ = node.engine().lift_halt(&admin, &halt.halt_id, &Remark::default()).await;
    }
    Ok(())
}

/// No window holds more than the budget, and no halt has been lost.
pub(super) async fn check(world: &World, witness: &InProcess) -> anyhow::Result<()> {
    let (observer, mut query) = (identity("observer")?, DecisionQuery::default());
    (query.status, query.page_size) = (Some(Status::Redeemed), NonZeroU32::new(1000));
    let mut paid = witness.engine.decisions(&observer, &query).await?.decisions;
    paid.retain(|view| view.action.tool_ref == TOOL);
    let at = |view: &View| view.redemption.as_ref().map_or(0, |deed| deed.utc.0.0);
    for last in &paid {
        let window =
            paid.iter().filter(|view| (0..BUDGET_WINDOW_MS).contains(&(at(last) - at(view))));
        let spent: u64 =
            window.filter_map(|view| view.action.parameters.get("amount")?.as_u64()).sum();
        ensure!(spent <= BUDGET.into(), "the budget is overspent, at {spent}");
        let bundle = witness.engine.evidence(&observer, &last.record.decision_id).await?;
        macp_policy::gate::verify(&bundle).context("a payment's evidence does not verify")?;
    }
    let holding = witness.engine.halts(&observer).await?.halts;
    let is_kept = |id: &String| {
        world.budget.lifting.borrow().contains(id) || holding.iter().any(|halt| halt.halt_id == *id)
    };
    ensure!(
        world.budget.halts.borrow().keys().all(is_kept),
        "a halt was acknowledged, and is lost"
    );
    Ok(())
}
