//! Calls of MCP tools, which are decided and redeemed in one transaction.

use std::collections::BTreeSet;

use macp_policy::gate::{
    Command, Decision, Entry, Linked, Made, PolicySet, Question, decision_id, tool_action,
};
use macp_types::{
    Timestamp,
    gate::{
        Action, CallAnswer, CoveredTools, DecisionEvent, GateError, OutcomeReport, Status,
        ToolCall, ToolOffer,
    },
    gate_ensure,
};

use super::{
    Decisions,
    commitments::{LinkedRead, read_linked},
    decisions::{check_tenant, readable},
    fold_new, named,
};
use crate::{
    auth::Identity,
    kernel::gate::{CallEvent, RepeatedCall},
    log::{Record, StreamId},
    transaction::{Error, Read, Txn},
};

/// The decision that answers a call, as the transaction leaves it.
struct Answered {
    read: Read<Decision>,
    is_new: bool,
    is_granted: bool,
    is_superseded: bool,
}

impl Decisions {
    /// Finds or makes the decision for a live call, and redeems it if it permits the call. With the
    /// answer comes the decision's stream, for [`conclude_call`](Self::conclude_call).
    pub(crate) async fn call(
        &self,
        caller: &Identity,
        call: &ToolCall,
    ) -> Result<(CallAnswer, Read<Decision>), GateError> {
        check_tenant(caller, &call.action.tenant_ref, "/action/tenantRef")?;
        self.rates.count_request(caller)?;
        let id = &decision_id::of_call(&uuid::Uuid::new_v4().to_string());
        let answered = self
            .transactions
            .run(|txn| async move { self.attempt_call(&txn, caller, call, id).await });
        let Answered { read, is_new, is_granted, is_superseded } = answered.await?;
        let decision = named(&read)?;
        if is_new {
            self.transactions.metrics.decided(decision.terms().record.decision);
        }
        let mut answer = decision.call_answer();
        (answer.granted, answer.superseded) = (is_granted, is_superseded);
        answer.is_resumable =
            answer.status == Status::Pending && self.whole_call(decision).await?.is_some();
        Ok((answer, read))
    }

    async fn attempt_call(
        &self,
        txn: &Txn,
        caller: &Identity,
        call: &ToolCall,
        id: &str,
    ) -> Result<Answered, GateError> {
        let (action, policies) = (&call.action, txn.registry::<PolicySet>()?);
        policies.halts.check(action, &[&caller.actor])?;
        let unborn = txn.read_new::<Decision>(StreamId::decision(id)).await?;
        let (policy, totals) = self
            .open
            .prepare(policies.governing(action), action, &caller.actor, unborn.now)
            .await?;
        let question = Question {
            decision_id: id,
            action,
            justification: call.justification.as_deref(),
            tool_definition: Some(&call.definition),
            requester: caller.at_gate(),
            session: None,
            now: unborn.now,
            totals,
        };
        // It is only recorded if no earlier decision answers, but it says which calls are equal.
        let Made { mut decision, mut entries, temporary } = self.answer(question, policy)?;

        if let Some(held) = call.held_for.as_ref().filter(|_| !decision.is_of_changed_tool()) {
            let (read, held) = readable(&self.open, txn, caller, held).await?;
            held.check_is_of_call(&caller.actor, action, &*self.keys)?;
            return Ok(self.use_earlier(txn, &read, caller, action).await?);
        }
        let equal = txn
            .read_last_or_new::<RepeatedCall>(StreamId::call(&decision.call_key(&*self.keys)))
            .await?;
        if let Some(RepeatedCall { decision_id }) = equal.state() {
            let (original, overriding): LinkedRead = read_linked(txn, decision_id).await?;
            let latest = overriding.as_ref().unwrap_or(&original);
            self.open.record_due(txn, latest).await?;
            let linked = Linked {
                original: named(&original)?,
                overriding: overriding.as_ref().map(named).transpose()?,
            };
            if let Some(earlier) = linked.answer_to_call(&decision, &policies, latest.now) {
                let read = if earlier.id() == decision_id { &original } else { latest };
                let answered = self.use_earlier(txn, read, caller, action).await?;
                // The conditions have changed, and that cancelled it. The call gets today's answer.
                if named(&answered.read)?.status() == Status::Cancelled {
                    return Err(txn.commit_and_restart().into());
                }
                return Ok(answered);
            }
        }

        let redemption = self.redemption(txn, &decision, caller, action, unborn.now).await?;
        fold_new(&mut decision, &redemption, &unborn)?;
        // A tally has grown since this very attempt made the decision, so it is made again.
        if decision.status() == Status::Cancelled {
            return Err(txn.commit_and_restart().into());
        }
        let is_granted = !redemption.is_empty();
        if !is_granted {
            let event = CallEvent::Asked(id.to_owned());
            txn.append(&equal, vec![Record { at: equal.now, actor: None, event }])?;
        }
        entries.extend(redemption);
        let read = txn.append_and_keep(&unborn, entries, decision)?;
        self.open.admit_new(txn, named(&read)?, temporary).await?;
        Ok(Answered { read, is_new: true, is_granted, is_superseded: false })
    }

    async fn use_earlier(
        &self,
        txn: &Txn,
        read: &Read<Decision>,
        caller: &Identity,
        action: &Action,
    ) -> Result<Answered, Error> {
        let mut decision = named(read)?.clone();
        let entries = self.redemption(txn, &decision, caller, action, read.now).await?;
        fold_new(&mut decision, &entries, read)?;
        let is_granted = !entries.is_empty() && decision.status() == Status::Redeemed;
        let is_superseded = txn.registry::<PolicySet>()?.supersedes(&decision);
        let read = if entries.is_empty() {
            read.clone()
        } else {
            txn.append_and_keep(read, entries, decision)?
        };
        Ok(Answered { read, is_new: false, is_granted, is_superseded })
    }

    /// The entries that redeem a decision, or cancel it if it fails its recheck. There are none if it permits nothing.
    async fn redemption(
        &self,
        txn: &Txn,
        decision: &Decision,
        caller: &Identity,
        action: &Action,
        now: Timestamp,
    ) -> Result<Vec<Entry>, Error> {
        let is_superseded = txn.registry::<PolicySet>()?.supersedes(decision);
        let Some(redeemed) = decision.redeem_by_call(now, is_superseded) else {
            return Ok(Vec::new());
        };
        let own = |event| Entry { at: now, actor: None, event };
        Ok(match self.open.recheck(txn, decision, action, &BTreeSet::new(), now).await? {
            Ok(rechecked) => {
                let redeemed = Entry { actor: Some(caller.actor.clone()), ..own(redeemed) };
                rechecked.into_iter().map(own).chain([redeemed]).collect()
            }
            Err(changed) => vec![own(DecisionEvent::Cancelled { reason: changed.message })],
        })
    }

    /// The action of one of the caller's own calls, so that it can be made again.
    pub(crate) async fn recall(&self, caller: &Identity, id: &str) -> Result<Action, GateError> {
        let read = self
            .transactions
            .run(|txn| async move { readable(&self.open, &txn, caller, id).await });
        let (_, decision) = read.await?;
        gate_ensure!(
            decision.is_call_by(&caller.actor),
            NotFound,
            "no decision {} about a call of yours",
            id
        );
        let action = self.whole_call(&decision).await?;
        action.ok_or_else(|| {
            macp_types::gate_error!(NotPermitted, "not all of that call's arguments were kept")
        })
    }

    async fn whole_call(&self, decision: &Decision) -> Result<Option<Action>, Error> {
        let view = self.open.with_temporary(decision.clone(), false).await?;
        Ok(decision.shows_whole_call(&view, &*self.keys).then_some(view.action))
    }

    /// Records how a call went. The call was counted against the rate limit, which must not lose its outcome.
    pub(crate) async fn conclude_call(
        &self,
        caller: &Identity,
        id: &str,
        kept: Option<&Read<Decision>>,
        report: OutcomeReport,
    ) -> Result<(), GateError> {
        self.carry_out(caller, id, kept, &Command::Report(report), &|_| Ok(())).await.map(drop)
    }

    /// Which of a server's tools its callers are shown.
    pub(crate) async fn covered_tools(
        &self,
        caller: &Identity,
        offer: &ToolOffer,
    ) -> Result<CoveredTools, GateError> {
        check_tenant(caller, &offer.tenant_ref, "/tenantRef")?;
        self.rates.count_request(caller)?;
        let (policies, mut covered) =
            (self.transactions.registry::<PolicySet>().await?, CoveredTools::default());
        for (tool_ref, definition) in &offer.tools {
            // No scope names resources.
            let Some(active) = policies.governing(&tool_action(&offer.tenant_ref, tool_ref, ""))
            else {
                continue;
            };
            let (policy, _) = self.open.versions.active(active).await?;
            if policy.lists(tool_ref, definition) {
                covered.tool_refs.insert(tool_ref.clone());
                covered.may_need_approval |= policy.may_need_approval();
            }
        }
        Ok(covered)
    }
}
