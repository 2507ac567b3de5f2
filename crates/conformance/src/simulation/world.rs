//! The nodes, their store and their clock.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Context;
use macp_modes::Modes;
use macp_runtime::{
    audit::audit,
    engine::{Clock, Engine, Options},
    store::{SqliteStore, Store},
};
use macp_types::Timestamp;

use super::{
    budget::Budget,
    chaos::{Bug, Chaos, Link},
    gate::Ledger,
    sessions::Talk,
};
use crate::{InProcess, faulty::Faulty, refunds::WINDOW_MS};

/// The store fails at random while a node starts, too.
const MAX_BOOTS: u32 = 100;

/// A place in the order in which clients saw things happen.
pub(super) type Tick = u64;

pub(super) struct World {
    pub(super) chaos: Arc<Chaos>,
    pub(super) talks: RefCell<Vec<Rc<Talk>>>,
    pub(super) ledger: Ledger,
    pub(super) budget: Budget,
    store: Arc<dyn Store>,
    /// It only lends its keys and its clock to the nodes.
    founder: InProcess,
    is_shared: bool,
    nodes: RefCell<Vec<Rc<Node>>>,
    restarting: Cell<u32>,
    tick: Cell<Tick>,
    /// Each time that the clock has shown, and from when.
    times: RefCell<Vec<(Tick, Timestamp)>>,
}

pub(super) struct Node {
    pub(super) server: InProcess,
    store: Arc<Faulty<Link>>,
}

impl Node {
    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.server.engine
    }

    /// Nobody hears what a dead node answers.
    pub(super) fn is_alive(&self) -> bool {
        !self.store.faults.is_cut.load(Ordering::Relaxed)
    }
}

impl World {
    pub(super) async fn new(seed: u64, planted: Option<Bug>) -> anyhow::Result<Self> {
        let chaos = Arc::new(Chaos::new(seed, planted));
        let store: Arc<dyn Store> = Arc::new(SqliteStore::in_memory()?);
        let world = Self {
            is_shared: chaos.one_in(2) || planted == Some(Bug::HidesSharing),
            founder: InProcess::on(store.clone(), Options::default()).await?,
            chaos,
            store,
            talks: RefCell::default(),
            ledger: Ledger::default(),
            budget: Budget::default(),
            nodes: RefCell::default(),
            restarting: Cell::new(0),
            tick: Cell::new(0),
            times: RefCell::new(vec![(0, InProcess::EPOCH)]),
        };
        for _ in 0..=u8::from(world.is_shared) {
            let node = world.boot().await?;
            world.nodes.borrow_mut().push(node);
        }
        Ok(world)
    }

    async fn boot(&self) -> anyhow::Result<Rc<Node>> {
        let store = Arc::new(Faulty {
            inner: self.store.clone(),
            faults: Link { chaos: self.chaos.clone(), is_cut: AtomicBool::new(false) },
            is_shared: self.is_shared && self.chaos.planted != Some(Bug::HidesSharing),
            in_step: true,
        });
        // Room for one session, for two or three, or for all.
        let cache_bytes = self.chaos.pick(&[0, 8000, usize::MAX]).unwrap_or_default();
        let server =
            self.founder.beside(store.clone(), |options| options.cache_bytes = cache_bytes).await?;
        Ok(Rc::new(Node { server, store }))
    }

    /// The node that a client reaches, if one is up.
    pub(super) fn node(&self) -> Option<Rc<Node>> {
        self.chaos.pick(&self.nodes.borrow())
    }

    pub(super) fn nodes(&self) -> Vec<Rc<Node>> {
        self.nodes.borrow().clone()
    }

    pub(super) fn is_restarting(&self) -> bool {
        self.restarting.get() > 0
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// An engine that knows only what the log holds.
    pub(super) async fn witness(&self) -> anyhow::Result<InProcess> {
        Ok(self.founder.restarted().await?)
    }

    pub(super) async fn audit(&self) -> anyhow::Result<Vec<String>> {
        Ok(audit(&*self.store, &Modes::built_in(), || ()).await?.faults)
    }

    /// Kills a node in the middle of whatever it does, and starts another.
    pub(super) async fn restart(self: &Rc<Self>) -> anyhow::Result<()> {
        let Some(node) = self.node() else { return Ok(()) };
        node.store.faults.is_cut.store(true, Ordering::Relaxed);
        self.nodes.borrow_mut().retain(|node| node.is_alive());
        self.chaos.count("restarts");
        // A supervisor does not go away, as a client may.
        let world = self.clone();
        self.restarting.update(|count| count + 1);
        let supervisor = tokio::task::spawn_local(async move {
            let mut node = world.boot().await;
            for _ in 1..MAX_BOOTS {
                let Err(_) = node else { break };
                node = world.boot().await;
            }
            world.restarting.update(|count| count - 1);
            node.map(|booted| world.nodes.borrow_mut().push(booted))
        });
        supervisor.await?.context("a node cannot start")
    }

    /// Sets the clock, mostly forwards, and lets a node handle what is due.
    pub(super) async fn pass_time(&self) -> anyhow::Result<()> {
        let jumps = [-5000, 1, 999, 5000, WINDOW_MS / 8, WINDOW_MS / 2, WINDOW_MS];
        let now = self.now().plus(self.chaos.pick(&jumps).unwrap_or_default());
        self.founder.clock.set(now);
        self.times.borrow_mut().push((self.tick(), now));
        self.chaos.count("clock jumps");
        if let Some(node) = self.node().filter(|_| self.chaos.one_in(2)) {
            // It fails when the store does.
            let _ = node.engine().handle_deadlines().await;
        }
        Ok(())
    }

    pub(super) fn now(&self) -> Timestamp {
        self.founder.clock.now()
    }

    pub(super) fn tick(&self) -> Tick {
        self.tick.update(|tick| tick + 1);
        self.tick.get()
    }

    /// The earliest time that the clock has shown since `tick`.
    pub(super) fn earliest_since(&self, tick: Tick) -> Timestamp {
        let times = self.times.borrow();
        let current_then = times.partition_point(|(from, _)| *from < tick).saturating_sub(1);
        times.iter().skip(current_then).map(|(_, time)| *time).min().unwrap_or(Timestamp::MIN)
    }
}
