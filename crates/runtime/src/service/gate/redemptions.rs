//! The last word on a redemption, over the API or by a Commitment: the clock and the tallies.

use std::collections::BTreeSet;

use macp_policy::gate::{Decision, PolicySet, Recheck};
use macp_types::{
    AgentId, Timestamp,
    gate::{Action, DecisionEvent, GateError},
};

use super::{OpenDecisions, tallies::Held};
use crate::transaction::{Error, Txn};

impl OpenDecisions {
    /// Judges a redeemable decision again, and adds its action to the tallies if it passes. It
    /// gives the events that must then go before the redemption, in the same transaction.
    pub(super) async fn recheck(
        &self,
        txn: &Txn,
        decision: &Decision,
        action: &Action,
        participants: &BTreeSet<AgentId>,
        now: Timestamp,
    ) -> Result<Result<Vec<DecisionEvent>, GateError>, Error> {
        let Self { transactions, versions, keys, .. } = self;
        let (policies, terms) = (txn.registry::<PolicySet>()?, decision.terms());
        let mut judges = Vec::from_iter(versions.of(&policies, terms).await?);
        if let Some(active) = policies.active_version(&terms.record.policy_id)
            && active.version.summary.policy_version != terms.record.policy_version
        {
            judges.push(versions.active(active).await?);
        }
        let counts: Vec<_> = judges
            .iter()
            .map(|(policy, _)| policy.counts(action, &terms.requester, &**keys))
            .collect();
        let (mut held, mut events) =
            (Held::read(transactions, txn, &counts, now).await?, Vec::new());
        for ((policy, origin), counts) in judges.into_iter().zip(counts) {
            let totals = held.count(decision.id(), &counts).await?;
            let recheck = Recheck { policy: &policy, origin, action, totals, now, participants };
            match decision.recheck(recheck, &**keys) {
                Ok(event) => events.extend(event),
                Err(changed) => return Ok(Err(changed)),
            }
        }
        held.append(txn).map(|()| Ok(events))
    }
}
