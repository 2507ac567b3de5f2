//! Erasing a decision's temporary values before their time.

use macp_policy::gate::{Decision, decision_id};
use macp_types::{
    gate::{Forgotten, GateError, Remark},
    gate_ensure, gate_error,
};

use super::{Decisions, named};
use crate::{
    auth::Identity,
    log::{Record, StreamId},
};

impl Decisions {
    /// A decision and its override hold the same values, so both forget them.
    pub(crate) async fn forget(
        &self,
        caller: &Identity,
        id: &str,
        remark: &Remark,
    ) -> Result<Forgotten, GateError> {
        self.rates.count_request(caller)?;
        gate_ensure!(decision_id::is_valid(id), NotFound, "no decision {}", id);
        let transactions = &self.transactions;
        let forgotten = transactions.run(|txn| async move {
            let read = self.open.current(&txn, StreamId::decision(id)).await?;
            let decision = check_may_forget(caller, id, read.state())?;
            if let Some(deed) = decision.forgotten() {
                return Ok(Forgotten::new(id.to_owned(), deed.clone()));
            }
            let original =
                decision.terms().overrides.as_ref().map(|made| made.decision_id.as_str());
            let twin = match original.or(decision.overridden_by()) {
                Some(id) => Some(self.open.current(&txn, StreamId::decision(id)).await?),
                None => None,
            };
            for read in twin.iter().chain([&read]) {
                let events = named(read)?.forget(&remark.reason);
                let entry =
                    |event| Record { at: read.now, actor: Some(caller.actor.clone()), event };
                txn.append(read, events.map(entry).collect())?;
            }
            Err::<_, GateError>(txn.commit_and_restart().into())
        });
        let forgotten = forgotten.await?;
        transactions.store.finish_erasing().await.map_err(crate::transaction::Error::from)?;
        Ok(forgotten)
    }
}

fn check_may_forget<'a>(
    caller: &Identity,
    id: &str,
    decision: Option<&'a Decision>,
) -> Result<&'a Decision, GateError> {
    let is_known = |decision: &&Decision| {
        decision.is_readable_by(caller.at_gate())
            || (caller.manages_gate()
                && caller.at_gate().has_tenant(&decision.terms().action.tenant_ref))
    };
    let decision =
        decision.filter(is_known).ok_or_else(|| gate_error!(NotFound, "no decision {}", id))?;
    gate_ensure!(
        caller.manages_gate(),
        Forbidden,
        "forgetting takes `can_manage_policies`, which {} lacks",
        caller.sender()
    );
    Ok(decision)
}
