//! Gathering and signing bundles of evidence.

use std::sync::Arc;

use macp_policy::gate::{Entry, chain_of};
use macp_types::{
    Refusal,
    gate::{
        DecisionEvent, GateError,
        evidence::{Bundle, Chain, policy_digest},
    },
};

use crate::{
    auth::Identity,
    engine::{Engine, sessions::existing_id, transact::reported},
    kernel::{SessionEvent, gate::session_event},
    log::StreamId,
};

impl Engine {
    /// A decision's history and its policy. An override's bundle holds the original too.
    pub async fn evidence(&self, caller: &Identity, id: &str) -> Result<Bundle, GateError> {
        let stored = self.readable_decision(caller, id).await?;
        self.count_request(caller)?;
        let mut bundle = Bundle::new(id, &self.runtime_id, self.now());
        if let Some(overrides) = &stored.decision.terms().overrides {
            self.add_decision(&mut bundle, &overrides.decision_id).await?;
        }
        self.add_decision(&mut bundle, id).await?;
        bundle.sign(self.keys.signer());
        Ok(bundle)
    }

    /// A session's history, with those of its decisions that the caller may read.
    pub async fn session_evidence(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
    ) -> Result<Bundle, GateError> {
        self.read_session(caller, session_id, |_| ()).await?;
        self.count_request(caller)?;
        let id = existing_id(session_id)?;
        // Under the session's lock, or its Commitment could land between the two reads.
        let (_lock, _turn) = (self.cache.lease(&id).await, self.long_loads.acquire().await);
        let (mut bundle, mut chain, mut named) = (
            Bundle::new(session_id, &self.runtime_id, self.now()),
            Chain::new(session_id),
            Vec::new(),
        );
        self.replay(StreamId::session(&id), |head, record| {
            chain.push(session_event(head, &record));
            named.extend(match record.event {
                SessionEvent::GateAsked(id) => Some(id),
                SessionEvent::Accepted(it) => it.decision_id,
                SessionEvent::Discarded(it) => it.decision_id,
                _ => None,
            });
            Ok(())
        })
        .await?;
        bundle.session = Some(chain);
        for id in named {
            let decision = self.named_decision(&id).await?.decision;
            if decision.is_readable_by(caller.at_gate()) {
                let original =
                    decision.terms().overrides.as_ref().map(|it| it.decision_id.as_str());
                for id in
                    original.into_iter().chain([decision.id()]).chain(decision.overridden_by())
                {
                    self.add_decision(&mut bundle, id).await?;
                }
            }
        }
        bundle.sign(self.keys.signer());
        Ok(bundle)
    }

    async fn add_decision(&self, bundle: &mut Bundle, id: &str) -> Result<(), Refusal> {
        if bundle.decisions.iter().any(|it| it.id == id) {
            return Ok(());
        }
        let mut entries = Vec::<Entry>::new();
        let head = self.replay::<DecisionEvent>(StreamId::decision(id), |_, record| {
            entries.push(record.into());
            Ok(())
        });
        let head = head.await?;
        bundle
            .decisions
            .push(chain_of(&entries).map_err(|fault| reported(head.damage_here(fault)))?);
        let policies = self.gate.read().await?;
        if let Some(Entry { event: DecisionEvent::Decided(terms), .. }) = entries.first()
            && let Some(version) =
                policies.state()?.version(&terms.record.policy_id, &terms.record.policy_version)
            && !bundle.policies.iter().any(|it| policy_digest(it) == version.summary.digest)
        {
            bundle.policies.push(self.policy_document(version).await?);
        }
        Ok(())
    }
}
