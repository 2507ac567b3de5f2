//! Signing the audit tree, and proving things about it.

use std::{sync::Arc, time::Duration};

use macp_policy::gate::PolicySet;
use macp_types::{
    gate::{ConsistencyProof, GateCode, GateError, InclusionProof, RestoreList},
    gate_ensure, gate_error, refuse,
    tlog::{Checkpoint, SignedCheckpoint, TreeHead, VerifierKey},
};
use tokio::sync::Mutex;

use super::{AuditTree, origin};
use crate::{
    auth::Identity,
    keys::Keys,
    log::{Span, StreamId},
    service::rate::RateLimits,
    transaction::{Error, Transactions},
};

/// On PostgreSQL, the feed waits for every commit under way. A proof waits for it this often, and this long each time.
const PATIENCE: (u32, Duration) = (40, Duration::from_millis(50));

pub(crate) struct Checkpoints {
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) tree: Arc<AuditTree>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) rates: Arc<RateLimits>,
    /// The last one that this node signed.
    pub(crate) signed: Mutex<Option<SignedCheckpoint>>,
}

impl Checkpoints {
    pub(crate) async fn latest(&self, caller: &Identity) -> Result<SignedCheckpoint, GateError> {
        self.rates.count_request(caller)?;
        self.sign().await
    }

    pub(crate) async fn key(&self) -> Result<VerifierKey, GateError> {
        Ok(VerifierKey::new(self.origin().await?, self.keys.signer().public_key()))
    }

    pub(crate) async fn restores(&self) -> Result<RestoreList, GateError> {
        let mut list = RestoreList::default();
        list.restores = self.transactions.registry::<PolicySet>().await?.halts.restores().to_vec();
        Ok(list)
    }

    pub(crate) async fn consistency(
        &self,
        caller: &Identity,
        from: u64,
        to: u64,
    ) -> Result<ConsistencyProof, GateError> {
        self.rates.count_request(caller)?;
        let size = self.transactions.store.tree_size().await.map_err(Error::from)?;
        gate_ensure!(
            to <= size,
            ContractValidationFailed,
            "`to` is {to}, and the tree has {size} leaves"
        );
        let nodes = Span::for_consistency(from, to)
            .ok_or_else(|| gate_error!(ContractValidationFailed, "`from` must be at most `to`"))?;
        Ok(ConsistencyProof::new(self.tree.hashes(&nodes).await.map_err(tree_fault)?))
    }

    /// A checkpoint whose tree holds each of these records.
    pub(crate) async fn covering(
        &self,
        records: &[(StreamId, u64)],
    ) -> Result<SignedCheckpoint, GateError> {
        let (mut note, (tries, pause)) = (self.signed.lock().await.clone(), PATIENCE);
        for attempt in 0..tries {
            if let Some(note) = note
                && self.holds(&note.unverified().tree, records).await?
            {
                return Ok(note);
            }
            if attempt > 0 {
                tokio::time::sleep(pause).await;
            }
            note = Some(self.sign().await?);
        }
        Err(gate_error!(Unavailable, "the audit tree does not hold this evidence yet"))
    }

    pub(crate) async fn inclusion(
        &self,
        tree: &TreeHead,
        stream: &StreamId,
        position: u64,
    ) -> Result<InclusionProof, Error> {
        let index = self.transactions.store.leaf_of(stream, position).await?;
        let found = index.and_then(|index| Some((index, Span::for_inclusion(index, tree.size)?)));
        let (index, nodes) = found.ok_or_else(|| {
            refuse!(
                InternalError,
                "record {position} of {} is not in the audit tree",
                stream.as_str()
            )
        })?;
        Ok(InclusionProof::new(index, self.tree.hashes(&nodes).await?))
    }

    async fn holds(&self, tree: &TreeHead, records: &[(StreamId, u64)]) -> Result<bool, Error> {
        for (stream, position) in records {
            let index = self.transactions.store.leaf_of(stream, *position).await?;
            if index.is_none_or(|index| index >= tree.size) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// It signs only leaves that are synced, and these never change. So wherever a node is killed,
    /// the next one finds the same tree.
    async fn sign(&self) -> Result<SignedCheckpoint, GateError> {
        let mut signed = self.signed.lock().await;
        let origin = self.origin().await?;
        let checkpoint = Checkpoint::new(origin, self.tree.head().await.map_err(tree_fault)?);
        // A database can be put back while its nodes run, as by a failover to a replica that lags.
        let earlier = signed.as_ref().map(SignedCheckpoint::unverified);
        if let Some(earlier) = earlier.filter(|earlier| earlier.origin == checkpoint.origin) {
            let (before, now) = (&earlier.tree, &checkpoint.tree);
            let nodes = Span::for_consistency(before.size, now.size).unwrap_or_default();
            gate_ensure!(
                now.extends(before, &self.tree.hashes(&nodes).await.map_err(tree_fault)?),
                HistoryRewritten,
                "history was rewritten or rolled back: the store's tree does not extend the last one that this node signed"
            );
        }
        Ok(signed.insert(checkpoint.sign(self.keys.signer())).clone())
    }

    async fn origin(&self) -> Result<String, Error> {
        let policies = self.transactions.registry::<PolicySet>().await?;
        Ok(origin(&policies, self.transactions.store.runtime_id()).to_owned())
    }
}

/// The tree refuses only when it is damaged. An auditor must not take that for an outage, and wait.
fn tree_fault(error: Error) -> GateError {
    match error {
        Error::Refused(damage) => GateError::new(GateCode::HistoryRewritten, damage.message),
        other => other.into(),
    }
}
