//! The services of one node, put together. Every transport is a thin skin over them.

mod gate;
mod released;

use std::sync::Arc;

use macp_modes::Modes;
use macp_policy::gate::PolicySet;
use macp_types::{Refusal, Timestamp, wire::PolicyDescriptor};

use crate::{
    budget::Budget,
    clock::NodeClock,
    kernel::{Extensions, Limits, Policies, Registry},
    keys::{KeyLedger, Keys},
    log::{Record, StreamId},
    metrics::Metrics,
    service::{
        audit,
        deadlines::Deadlines,
        gate::{
            Commitments, DecisionListing, Decisions, Evidence, GatePolicies, Halts, OpenDecisions,
        },
        peers::{self, Peers},
        rate::RateLimits,
        registries::Registries,
        sessions::{SessionHistory, SessionListing, Sessions},
        signals::Signals,
        trail::{self, AuditTree, Checkpoints},
    },
    store::Store,
    transaction::{CacheSize, Error, Replica, Transactions},
};
pub use crate::{
    clock::{Clock, ManualClock, SystemClock},
    query::{DecisionQuery, SessionQuery},
    service::{
        gate::MAX_WAIT,
        sessions::{Delivery, Subscription},
    },
};

/// How many sessions of the largest size can be busy at once without being loaded for each message.
const BUSY_LONG_SESSIONS: usize = 4;

/// Everything about an engine but its store and its keys.
#[doc(hidden)]
#[derive(Clone)]
pub struct Options {
    pub modes: Modes,
    pub clock: Arc<dyn Clock>,
    pub limits: Limits,
    /// Roughly the most memory that idle sessions keep.
    pub cache_bytes: usize,
    /// Roughly the most memory that answers keep while their clients read them.
    pub buffer_bytes: usize,
    /// For each sender.
    pub starts_per_minute: u32,
    /// For each sender, not counting starts.
    pub messages_per_minute: u32,
    /// For each person.
    pub pending_decisions: u32,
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
            buffer_bytes: 48 * 1024 * 1024,
            starts_per_minute: 60,
            messages_per_minute: 600,
            pending_decisions: 10_000,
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
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) history: Arc<SessionHistory>,
    pub(crate) session_listing: Arc<SessionListing>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) registries: Arc<Registries>,
    pub(crate) policies: Arc<GatePolicies>,
    pub(crate) decisions: Arc<Decisions>,
    pub(crate) decision_listing: DecisionListing,
    pub(crate) evidence: Arc<Evidence>,
    pub(crate) halts: Halts,
    pub(crate) checkpoints: Arc<Checkpoints>,

    pub(crate) transactions: Arc<Transactions>,
    pub(crate) rates: Arc<RateLimits>,
    pub(crate) metrics: Arc<Metrics>,
    /// The memory of answers that their clients have yet to read.
    pub(crate) answers: Budget,
    deadlines: Deadlines,
    peers: Peers,
    keys: Arc<Keys>,
}

impl Engine {
    /// Replays the registries and nothing else: sessions load when they are asked for.
    #[doc(hidden)]
    pub async fn open(
        store: Arc<dyn Store>,
        keys: Arc<Keys>,
        options: Options,
    ) -> Result<Arc<Self>, Refusal> {
        let transactions = open_transactions(store, &options).await?;
        adopt_keys(&transactions, &keys, options.accept_new_keys).await?;
        let (tree, warning) = prepare_trail(&transactions).await?;
        warning.inspect(|warning| tracing::warn!("{warning}"));
        Ok(Arc::new(Self::assemble(transactions, tree, keys, options)))
    }

    fn assemble(
        transactions: Arc<Transactions>,
        tree: Arc<AuditTree>,
        keys: Arc<Keys>,
        options: Options,
    ) -> Self {
        let Transactions { store, clock, metrics, .. } = &*transactions;
        let Options { limits, listed_ms, retention_ms, .. } = options;
        let runtime_id = options.runtime_id.unwrap_or_else(|| store.runtime_id().to_owned());
        let rates =
            RateLimits::new(clock.clone(), options.starts_per_minute, options.messages_per_minute);
        let (rates, signals) = (Arc::new(rates), Arc::new(Signals::new(store.clone())));

        let answers = Budget::of_bytes(options.buffer_bytes);
        let open = Arc::new(OpenDecisions::new(
            transactions.clone(),
            keys.clone(),
            options.pending_decisions,
        ));
        let sessions = Arc::new(Sessions {
            transactions: transactions.clone(),
            commitments: Commitments { open: open.clone() },
            signals: signals.clone(),
            rates: rates.clone(),
            limits,
        });
        let history = SessionHistory {
            sessions: sessions.clone(),
            keys: keys.clone(),
            runtime_id: runtime_id.clone(),
        };
        let history = Arc::new(history);
        let registries = Arc::new(Registries {
            transactions: transactions.clone(),
            rates: rates.clone(),
            has_fixed_policies: options.fixed_policies.is_some(),
        });
        let policies = Arc::new(GatePolicies::new(registries.clone(), open.clone()));
        let decisions = Arc::new(Decisions {
            transactions: transactions.clone(),
            sessions: sessions.clone(),
            keys: keys.clone(),
            rates: rates.clone(),
            open: open.clone(),
        });
        let checkpoints = Arc::new(Checkpoints {
            transactions: transactions.clone(),
            tree: tree.clone(),
            keys: keys.clone(),
            rates: rates.clone(),
            signed: None.into(),
        });
        Self {
            session_listing: Arc::new(SessionListing { sessions: sessions.clone(), listed_ms }),
            decision_listing: DecisionListing { decisions: decisions.clone() },
            evidence: Arc::new(Evidence {
                sessions: sessions.clone(),
                open: open.clone(),
                checkpoints: checkpoints.clone(),
                keys: keys.clone(),
                runtime_id,
                answers: answers.clone(),
            }),
            halts: Halts { registries: registries.clone(), open: open.clone() },

            deadlines: Deadlines {
                open,
                tree,
                transactions: transactions.clone(),
                history: history.clone(),
                retention_ms,
            },
            peers: Peers { transactions: transactions.clone(), signals: signals.clone() },
            metrics: metrics.clone(),
            checkpoints,
            sessions,
            history,
            signals,
            registries,
            policies,
            decisions,
            transactions,
            rates,
            answers,
            keys,
        }
    }

    /// Handles deadlines, retention and other nodes' changes as they come. It never returns.
    #[doc(hidden)]
    pub async fn keep_up(self: Arc<Self>) {
        tokio::join!(self.deadlines.run(), self.peers.follow());
    }

    /// Handles every deadline that is due now.
    #[doc(hidden)]
    pub async fn handle_deadlines(&self) -> Result<(), Refusal> {
        self.deadlines.of_sessions().await?;
        self.deadlines.open.follow_policies().await?;
        Ok(self.deadlines.of_decisions().await?)
    }

    #[doc(hidden)]
    pub async fn apply_retention(&self) -> Result<(), Refusal> {
        Ok(self.deadlines.apply_retention().await?)
    }

    #[doc(hidden)]
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The modes that this engine has the code of.
    pub fn modes(&self) -> &Modes {
        &self.transactions.modes
    }

    pub fn now(&self) -> Timestamp {
        self.transactions.clock.now()
    }

    /// What has been counted, in the text format that Prometheus scrapes.
    pub fn metrics(&self) -> String {
        self.metrics.render()
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.transactions.store
    }
}

async fn open_transactions(
    store: Arc<dyn Store>,
    options: &Options,
) -> Result<Arc<Transactions>, Error> {
    let fixed_policies = options.fixed_policies.clone().map(Policies::read_only);
    let replicas = vec![
        Replica::boxed(fixed_policies.unwrap_or_default()),
        Replica::boxed(Extensions::default()),
        Replica::boxed(PolicySet::default()),
    ];
    let busy_bytes = options.limits.history_bytes.saturating_mul(BUSY_LONG_SESSIONS);
    let cache = CacheSize { idle_bytes: options.cache_bytes, busy_bytes };
    let clock = Arc::new(NodeClock::new(options.clock.clone()));
    let transactions =
        Transactions::open(store, options.modes.clone(), clock, cache, replicas).await?;
    peers::check_clock(&transactions).await.map(|()| transactions)
}

/// Upgrades the store and records its restore, where these are due. After a restore it gives a warning.
async fn prepare_trail(
    transactions: &Arc<Transactions>,
) -> Result<(Arc<AuditTree>, Option<String>), Error> {
    audit::upgrade_indexes(&*transactions.store, &transactions.modes).await?;
    let tree = AuditTree::new(transactions.store.clone());
    let warning = trail::record_restore(transactions, &tree).await?;
    match tree.catch_up().await {
        // Everything else can be served while the tree is damaged.
        Err(Error::Refused(damage)) => tracing::error!("{}", damage.message),
        outcome => drop(outcome?),
    }
    Ok((Arc::new(tree), warning))
}

/// Does for any restored store what the first start on a backup does, and gives the warning.
pub(crate) async fn record_restore(store: Arc<dyn Store>, modes: Modes) -> Result<String, Error> {
    trail::mark_restored(&*store).await?;
    let transactions = open_transactions(store, &Options { modes, ..Options::default() }).await?;
    Ok(prepare_trail(&transactions).await?.1.unwrap_or_default())
}

/// Checks that the store was used with these keys, and records any that are new.
async fn adopt_keys(
    transactions: &Arc<Transactions>,
    keys: &Keys,
    accept_loss: bool,
) -> Result<(), Error> {
    let adopted = transactions.run(|txn| async move {
        let read = txn.read::<KeyLedger>(StreamId::new(KeyLedger::STREAM)).await?;
        match read.state().unwrap_or(&KeyLedger::default()).admit(keys, accept_loss)? {
            Some(event) => txn.append(&read, vec![Record { at: read.now, actor: None, event }]),
            None => Ok(()),
        }
    });
    adopted.await
}
