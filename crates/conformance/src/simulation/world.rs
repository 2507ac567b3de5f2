//! The nodes, their store and their clock.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use macp_runtime::{
    engine::{Clock, DecisionQuery, Options},
    store::{SqliteStore, Store},
};
use macp_types::{Timestamp, gate::View};
use tokio::time::{Instant, sleep};

use super::{
    budget::Budget,
    calls::Calls,
    chaos::{Bug, Chaos},
    gate::Ledger,
    link::Disk,
    node::Node,
    notices::Receiver,
    sessions::Talk,
    tree::Auditor,
    waiters::Waiters,
};
use crate::{
    InProcess,
    refunds::{WINDOW_MS, identity},
};

/// The store fails at random while a node starts, too.
const MAX_BOOTS: u32 = 100;
/// A node finds its clock wrong within a second, and sweeps within another.
const SETTLING: Duration = Duration::from_millis(2500);
/// For what is tried again after pauses that double.
const PATIENCE: Duration = Duration::from_mins(6);

/// A place in the order in which clients saw things happen.
pub(super) type Tick = u64;

pub(super) struct World {
    pub(super) chaos: Arc<Chaos>,
    pub(super) store: Arc<dyn Store>,
    pub(super) disk: Arc<Disk>,
    /// It only lends its keys and the true time to the nodes.
    pub(super) founder: InProcess,
    pub(super) retention_ms: Option<i64>,
    pub(super) has_skew: bool,

    pub(super) talks: RefCell<Vec<Rc<Talk>>>,
    pub(super) ledger: Ledger,
    pub(super) budget: Budget,
    pub(super) calls: Calls,
    pub(super) waiters: Waiters,
    pub(super) receiver: Arc<Receiver>,
    pub(super) auditor: Auditor,

    nodes: RefCell<Vec<Rc<Node>>>,
    tick: Cell<Tick>,
    /// Each time that the true clock has shown, and from when.
    times: RefCell<Vec<(Tick, Timestamp)>>,
}

impl World {
    pub(super) async fn new(seed: u64, planted: Option<Bug>) -> anyhow::Result<Self> {
        let chaos = Arc::new(Chaos::new(seed, planted));
        let store: Arc<dyn Store> = Arc::new(SqliteStore::without_threads()?);
        let founder = InProcess::on(store.clone(), Options::default()).await?;
        let disk = Disk::start(chaos.clone(), founder.clock.clone());
        let world = Self {
            retention_ms: chaos.one_in(3).then_some(WINDOW_MS / 2),
            has_skew: disk.is_shared && (chaos.one_in(2) || planted == Some(Bug::TrustsOwnClock)),
            talks: RefCell::default(),
            ledger: Ledger::default(),
            budget: Budget::default(),
            calls: Calls::new(chaos.clone()),
            waiters: Waiters::default(),
            receiver: Receiver::new(chaos.clone()),
            auditor: Auditor::default(),
            nodes: RefCell::default(),
            tick: Cell::new(0),
            times: RefCell::new(vec![(0, InProcess::EPOCH)]),
            chaos,
            store,
            disk,
            founder,
        };
        for _ in 0..=u8::from(world.disk.is_shared) {
            let node = Node::boot(&world).await?;
            world.nodes.borrow_mut().push(node);
        }
        Ok(world)
    }

    /// The node that a client reaches, if one is up.
    pub(super) fn node(&self) -> Option<Rc<Node>> {
        self.chaos.pick(&self.nodes.borrow())
    }

    pub(super) fn nodes(&self) -> Vec<Rc<Node>> {
        self.nodes.borrow().clone()
    }

    /// An engine that knows only what the log holds.
    pub(super) async fn witness(&self) -> anyhow::Result<InProcess> {
        Ok(self.founder.restarted().await?)
    }

    /// Kills a node in the middle of whatever it does, and starts another.
    pub(super) async fn restart(self: &Rc<Self>) -> anyhow::Result<()> {
        let Some(node) = self.node() else { return Ok(()) };
        node.killed.cancel();
        self.nodes.borrow_mut().retain(|node| node.is_alive());
        self.chaos.count("restarts");
        // A supervisor does not go away, as a client may.
        let world = self.clone();
        let supervisor = tokio::task::spawn_local(async move {
            // SQLite's lock is free only once the commit that is under way has ended.
            for _ in 0..4 {
                tokio::task::yield_now().await;
            }
            let mut node = Node::boot(&world).await;
            for _ in 1..MAX_BOOTS {
                let Err(_) = node else { break };
                node = Node::boot(&world).await;
            }
            node.map(|booted| world.nodes.borrow_mut().push(booted))
        });
        supervisor.await?.context("a node cannot start")
    }

    /// Sets the true clock, mostly forwards, and may put a node's own out.
    pub(super) fn jump(&self) {
        let jumps = [-5000, 1, 999, 5000, WINDOW_MS / 8, WINDOW_MS / 2, WINDOW_MS];
        self.jump_by(self.chaos.pick(&jumps).unwrap_or_default());
        self.chaos.count("clock jumps");
        if let Some(node) = self.node().filter(|_| self.has_skew) {
            node.skew_clock(self.any_skew());
            self.chaos.count("clocks skewed");
        }
    }

    pub(super) fn jump_by(&self, millis: i64) {
        let now = self.now().plus(millis);
        self.founder.clock.set(now);
        self.times.borrow_mut().push((self.tick(), now));
    }

    pub(super) fn any_skew(&self) -> i64 {
        let skews = [-WINDOW_MS, -WINDOW_MS / 2, -5000, 0, 5000, WINDOW_MS / 2];
        self.chaos.pick(&skews).filter(|_| self.has_skew).unwrap_or_default()
    }

    /// Lets the nodes' timers run for as long as they may take to notice anything.
    pub(super) async fn settle(&self) {
        sleep(SETTLING).await;
    }

    /// Lets them run until `check` passes.
    pub(super) async fn eventually(
        &self,
        check: impl AsyncFn() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (began, mut pause) = (Instant::now(), SETTLING / 4);
        loop {
            match check().await {
                Err(_) if began.elapsed() < PATIENCE => sleep(pause).await,
                outcome => return outcome,
            }
            pause += pause / 2;
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.founder.clock.now()
    }

    pub(super) fn tick(&self) -> Tick {
        self.tick.update(|tick| tick + 1);
        self.tick.get()
    }

    pub(super) fn latest(&self) -> Timestamp {
        self.times.borrow().iter().map(|(_, time)| *time).max().unwrap_or(Timestamp::MIN)
    }

    /// The earliest time that the clock has shown since `tick`.
    pub(super) fn earliest_since(&self, tick: Tick) -> Timestamp {
        let times = self.times.borrow();
        let current_then = times.partition_point(|(from, _)| *from < tick).saturating_sub(1);
        times.iter().skip(current_then).map(|(_, time)| *time).min().unwrap_or(Timestamp::MIN)
    }
}

/// Every decision that the log holds.
pub(super) async fn all_decisions(witness: &InProcess) -> anyhow::Result<Vec<View>> {
    let (mut query, mut all) = (DecisionQuery::default(), Vec::new());
    loop {
        let page = witness.engine.decisions(&*identity("observer")?, &query).await?;
        all.extend(page.decisions);
        if page.next_page_token.is_empty() {
            return Ok(all);
        }
        query.page_token = page.next_page_token;
    }
}
