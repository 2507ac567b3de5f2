//! Runs the kernel against a store: locking, caching, deadlines and subscriptions.
//!
//! Every transport is a thin skin over the methods of [`Engine`].

mod archive;
mod cache;
mod changes;
mod clock;
mod deadlines;
mod feed;
mod finish;
mod gate;
mod hindsight;
mod listing;
mod paging;
mod peers;
mod rate;
mod registries;
mod registry;
mod sessions;
mod signals;
mod subscription;
mod topics;
mod transact;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Instant,
};

use macp_modes::Modes;
use macp_types::{Refusal, SessionId, Timestamp, wire::PolicyDescriptor};
use tokio::sync::{Semaphore, watch};

pub use archive::SessionQuery;
pub use clock::{Clock, ManualClock, SystemClock};
pub(crate) use feed::Feed;
pub use gate::{DecisionQuery, MAX_WAIT};
pub(crate) use registries::warn_if_lenient;
pub use subscription::{Delivery, Subscription};

use crate::{
    auth::Identity,
    kernel::{Extensions, Limits, Policies, Registry, gate::GatePolicies},
    keys::{KeyLedger, Keys},
    log::StreamId,
    metrics::Metrics,
    store::{Store, StoreError, Write},
};

/// How often a decision is made again after a conflict, before its caller is told to retry.
const MAX_ATTEMPTS: usize = 64;

/// How many sessions of more than a page load at once. They hold memory that the cache cannot count yet.
const LONG_LOADS: usize = 2;

fn kept_changing(what: &str) -> Refusal {
    macp_types::refuse!(InternalError, "{} kept changing while this request was judged", what)
}

/// Everything about an engine but its store and its keys.
#[doc(hidden)]
#[derive(Clone)]
pub struct Options {
    pub modes: Modes,
    pub clock: Arc<dyn Clock>,
    pub limits: Limits,
    /// Roughly the most memory that idle sessions keep.
    pub cache_bytes: usize,
    /// For each sender.
    pub starts_per_minute: u32,
    /// For each sender, not counting starts.
    pub messages_per_minute: u32,
    /// Admitted policies that take the place of the registry, which is then read-only.
    pub fixed_policies: Option<Vec<PolicyDescriptor>>,
    /// How long a session stays in lists after it ends.
    pub listed_ms: i64,
    /// How long a session's history is kept after it ends, if not forever.
    pub retention_ms: Option<i64>,
    /// The name in receipts, if not the one that the store was made with.
    pub runtime_id: Option<String>,
    /// Starts even if keys that the store was used with are gone.
    pub accept_new_keys: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            modes: Modes::built_in(),
            clock: Arc::new(SystemClock),
            limits: Limits::default(),
            cache_bytes: 64 * 1024 * 1024,
            starts_per_minute: 60,
            messages_per_minute: 600,
            fixed_policies: None,
            listed_ms: 60 * 60 * 1000,
            retention_ms: None,
            runtime_id: None,
            accept_new_keys: false,
        }
    }
}

/// A running server gives its own with [`Server::engine`](crate::server::Server::engine).
pub struct Engine {
    store: Arc<dyn Store>,
    keys: Arc<Keys>,
    modes: Modes,
    clock: Arc<dyn Clock>,
    /// What to add to the clock to get a shared store's time.
    skew_ms: AtomicI64,
    limits: Limits,
    listed_ms: i64,
    retention_ms: Option<i64>,
    runtime_id: String,
    cache: cache::Cache<SessionId, transact::Loaded>,
    /// Only locks, which spare racing changes their conflicts. A decision is short, and is read each time.
    decisions: cache::Cache<StreamId, ()>,
    long_loads: Semaphore,
    topics: topics::Topics,
    signals: signals::Signals,
    /// Says that the store's feed may have grown.
    announcements: watch::Sender<()>,
    policies: registry::Replica<Policies>,
    extensions: registry::Replica<Extensions>,
    gate: registry::Replica<GatePolicies>,
    /// Checking a policy can take a core for seconds.
    publications: Semaphore,
    start_rate: rate::RateLimit,
    message_rate: rate::RateLimit,
    pub(crate) metrics: Metrics,
}

impl Engine {
    /// Replays the registries and nothing else: sessions load when they are asked for.
    #[doc(hidden)]
    pub async fn open(
        store: Arc<dyn Store>,
        keys: Arc<Keys>,
        options: Options,
    ) -> Result<Arc<Self>, Refusal> {
        let ledger = registry::Replica::load(store.clone(), KeyLedger::default()).await?;
        ledger
            .change(None, options.clock.now(), |it| it.admit(&keys, options.accept_new_keys))
            .await?;

        let policies = options.fixed_policies.map(Policies::read_only).unwrap_or_default();
        let engine = Arc::new(Self {
            policies: registry::Replica::load(store.clone(), policies).await?,
            extensions: registry::Replica::load(store.clone(), Extensions::default()).await?,
            gate: registry::Replica::load(store.clone(), GatePolicies::default()).await?,
            publications: Semaphore::new(1),
            runtime_id: options.runtime_id.unwrap_or_else(|| store.runtime_id().to_owned()),
            store,
            keys,
            modes: options.modes,
            clock: options.clock,
            skew_ms: AtomicI64::new(0),
            limits: options.limits,
            listed_ms: options.listed_ms,
            retention_ms: options.retention_ms,
            cache: cache::Cache::new(options.cache_bytes),
            decisions: cache::Cache::new(0),
            long_loads: Semaphore::new(LONG_LOADS),
            topics: topics::Topics::default(),
            signals: signals::Signals::default(),
            announcements: watch::Sender::default(),
            start_rate: rate::RateLimit::new(options.starts_per_minute, "session starts"),
            message_rate: rate::RateLimit::new(options.messages_per_minute, "messages"),
            metrics: Metrics::new(),
        });
        engine.check_clock().await?;
        Ok(engine)
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The modes that this engine has the code of.
    pub fn modes(&self) -> &Modes {
        &self.modes
    }

    /// Counts costly work that is no message towards the caller's rate of messages.
    pub(crate) fn count_request(&self, caller: &Identity) -> Result<(), Refusal> {
        self.message_rate.count(caller.sender(), self.now())
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.store
    }

    #[doc(hidden)]
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now().plus(self.skew_ms.load(Ordering::Relaxed))
    }

    /// What has been counted, in the text format that Prometheus scrapes.
    pub fn metrics(&self) -> String {
        self.metrics.render()
    }

    /// Checks that the store answers.
    pub(crate) async fn check_store(&self) -> Result<(), StoreError> {
        self.store.ends(&[StreamId::new(Policies::STREAM)]).await.map(drop)
    }

    async fn append(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let (announced, started) = (writes.iter().any(|write| write.announced), Instant::now());
        let changed = writes.iter().filter(|it| it.announced && it.stream.decision_id().is_some());
        let decisions: Vec<_> = changed.map(|it| it.stream.clone()).collect();
        let outcome = self.store.append(writes).await;
        self.metrics.append(&outcome, started.elapsed());
        if let Err(StoreError::Lapsed(now)) = outcome {
            self.set_time(now);
        }
        // Also after a failure, whose outcome is unknown.
        if announced {
            self.announcements.send_replace(());
        }
        for stream in &decisions {
            self.topics.wake(stream);
        }
        outcome
    }
}
