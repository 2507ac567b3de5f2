//! The steps before and after a policy answers, for a request and for a Commitment alike.

use std::sync::Arc;

use macp_policy::gate::{ActivePolicy, Decision};
use macp_types::{
    Timestamp,
    gate::{Action, Actor, Totals},
};

use super::{OpenDecisions, tallies, versions::Compiled};
use crate::{
    log::StreamId,
    transaction::{Error, Txn},
};

impl OpenDecisions {
    /// The policy that will answer, if there is one, and the totals that its tallies would reach.
    pub(super) async fn prepare(
        &self,
        active: Option<&Arc<ActivePolicy>>,
        action: &Action,
        requester: &Actor,
        now: Timestamp,
    ) -> Result<(Option<Compiled>, Totals), Error> {
        let Some(active) = active else { return Ok((None, Totals::new())) };
        let compiled = self.versions.active(active).await?;
        let counts = compiled.0.counts(action, requester, &*self.keys);
        Ok((Some(compiled), tallies::peek(&self.transactions, &counts, now).await?))
    }

    /// Holds a decision that `txn` has just appended to its person's limit, and keeps its temporary values.
    pub(super) async fn admit_new(
        &self,
        txn: &Txn,
        decision: &Decision,
        temporary: Option<String>,
    ) -> Result<(), Error> {
        if let Some(values) = temporary {
            txn.attach(&StreamId::decision(decision.id()), values.into_bytes());
        }
        self.pending.apply(txn, &*self.transactions.store, decision).await
    }
}
