//! Any published version of a policy, ready to answer.

use std::sync::Arc;

use hashlink::LruCache;
use macp_policy::gate::{ActivePolicy, Policy, PolicySet, PolicyVersion};
use macp_types::{
    Refusal,
    gate::{PolicyOrigin, Terms},
    json, refuse,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::{
    kernel::{Registry, gate::GateEvent},
    log::{Fault, Head, StreamId},
    store::Store,
    transaction::{Error, Reader},
};

/// A document of up to this size compiles faster than a message is synced.
const QUICK_TO_COMPILE_BYTES: usize = 8 * 1024;
/// An inactive version is needed only while decisions that were made under it are kept open or read.
const INACTIVE_IN_MEMORY: usize = 8;

pub(super) struct PolicyVersions {
    store: Arc<dyn Store>,
    /// By their position in the registry.
    inactive: Mutex<LruCache<u64, Arc<Policy>>>,
    /// Without it, each request that waits for a policy to compile would take up a thread.
    compiling: Arc<Semaphore>,
}

/// A policy, and what a decision records of where it came from.
pub(super) type Compiled = (Arc<Policy>, PolicyOrigin);

impl PolicyVersions {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        let inactive = Mutex::new(LruCache::new(INACTIVE_IN_MEMORY));
        Self { store, inactive, compiling: Arc::new(Semaphore::new(1)) }
    }

    pub(super) async fn active(&self, active: &Arc<ActivePolicy>) -> Result<Compiled, Refusal> {
        if active.uncompiled_bytes() > QUICK_TO_COMPILE_BYTES {
            let active = active.clone();
            self.compile(move || active.compiled().cloned()).await?;
        }
        let policy = active.compiled()?;
        Ok((policy.clone(), active.version.origin(policy)?))
    }

    /// The version that made a decision, if one did.
    pub(super) async fn of(
        &self,
        policies: &PolicySet,
        terms: &Terms,
    ) -> Result<Option<Compiled>, Error> {
        let (id, name) = (&terms.record.policy_id, &terms.record.policy_version);
        let Some(origin) = &terms.policy else { return Ok(None) };
        if let Some(active) = policies.active_version(id)
            && active.version.summary.digest == origin.digest
        {
            return Ok(Some(self.active(active).await?));
        }
        let version = policies.version(id, name);
        let version = version
            .ok_or_else(|| refuse!(InternalError, "the policy {} has no version {}", id, name))?;
        let known = self.inactive.lock().get(&version.position).cloned();
        let policy = if let Some(known) = known {
            known
        } else {
            let (document, version) = (self.document(version).await?, version.clone());
            if document.to_string().len() > QUICK_TO_COMPILE_BYTES {
                self.compile(move || version.compile(&document)).await?
            } else {
                version.compile(&document)?
            }
        };
        self.inactive.lock().insert(version.position, policy.clone());
        Ok(Some((policy, origin.clone())))
    }

    /// Only active documents are kept in memory, so this reads the log.
    pub(super) async fn document(&self, version: &PolicyVersion) -> Result<Value, Error> {
        let before =
            Head::after(StreamId::new(PolicySet::STREAM), version.position.saturating_sub(1));
        let record = Reader::new(before.clone()).next(&*self.store).await?;
        let document = match record.map(|record| record.event) {
            Some(GateEvent::Published(published)) if published.digest == version.summary.digest => {
                json::parse(&published.document).map_err(|_| Fault::Undecodable)
            }
            Some(_) => Err(Fault::OutOfPlace),
            None => Err(Fault::Missing),
        };
        Ok(document.map_err(|fault| before.fault_ahead(fault))?)
    }

    /// A large policy takes seconds, so this happens away from the threads that serve requests.
    async fn compile(
        &self,
        compile: impl FnOnce() -> Result<Arc<Policy>, Refusal> + Send + 'static,
    ) -> Result<Arc<Policy>, Refusal> {
        let turn = self.compiling.clone().acquire_owned().await;
        let compiled = spawn_blocking(move || (turn, compile()).1).await;
        compiled.map_err(|_| refuse!(InternalError, "the policy could not be compiled"))?
    }
}
