//! Runs the kernel against a store: locking, caching, deadlines and subscriptions.
//!
//! Every transport is a thin skin over the methods of [`Engine`].

mod cache;
mod clock;
mod deadlines;
mod discovery;
mod finish;
mod policies;
mod rate;
mod registry;
mod sessions;
mod subscription;
mod topics;
mod transact;

use std::sync::Arc;

use macp_modes::Modes;
use macp_types::Refusal;

pub use clock::{Clock, ManualClock, SystemClock};
pub use sessions::refused_ack;
pub use subscription::{Delivery, Subscription};

use crate::{
    kernel::{Limits, Policies},
    store::Store,
};

/// How often a decision is made again after a conflict, before its caller is told to retry.
const MAX_ATTEMPTS: usize = 64;

/// Everything about an engine but its store.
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
        }
    }
}

pub struct Engine {
    store: Arc<dyn Store>,
    modes: Modes,
    clock: Arc<dyn Clock>,
    limits: Limits,
    cache: cache::Cache<transact::Loaded>,
    topics: topics::Topics,
    policies: registry::Replica<Policies>,
    start_rate: rate::RateLimit,
    message_rate: rate::RateLimit,
}

impl Engine {
    /// Replays the registries and nothing else: sessions load when they are asked for.
    pub async fn open(store: Arc<dyn Store>, options: Options) -> Result<Arc<Self>, Refusal> {
        Ok(Arc::new(Self {
            policies: registry::Replica::load(store.clone()).await?,
            store,
            modes: options.modes,
            clock: options.clock,
            limits: options.limits,
            cache: cache::Cache::new(options.cache_bytes),
            topics: topics::Topics::default(),
            start_rate: rate::RateLimit::new(options.starts_per_minute, "session starts"),
            message_rate: rate::RateLimit::new(options.messages_per_minute, "messages"),
        }))
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The modes that this engine has the code of.
    pub fn modes(&self) -> &Modes {
        &self.modes
    }
}
