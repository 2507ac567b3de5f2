//! One server: its engine, its own clock, and what it does unasked.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use macp_runtime::engine::{Clock, Engine, ManualClock};
use macp_types::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{calls::Agent, chaos::Bug, link::Link, notices, world::World};
use crate::{InProcess, faulty::Faulty};

pub(super) struct Node {
    pub(super) server: InProcess,
    /// It calls tools through this node's gateway.
    pub(super) agent: Agent,
    pub(super) killed: CancellationToken,
    clock: Arc<SkewedClock>,
}

struct SkewedClock {
    true_time: Arc<ManualClock>,
    skew_ms: AtomicI64,
}

impl Clock for SkewedClock {
    fn now(&self) -> Timestamp {
        self.true_time.now().plus(self.skew_ms.load(Relaxed))
    }
}

impl Node {
    pub(super) async fn boot(world: &World) -> anyhow::Result<Rc<Self>> {
        let (chaos, killed) = (&world.chaos, CancellationToken::new());
        let store = Arc::new(Faulty {
            inner: world.store.clone(),
            faults: Link { disk: world.disk.clone(), node: world.tick(), killed: killed.clone() },
            is_shared: world.disk.is_shared && chaos.planted != Some(Bug::HidesSharing),
        });
        let (true_time, skew_ms) = (world.founder.clock.clone(), world.any_skew().into());
        let clock = Arc::new(SkewedClock { true_time, skew_ms });
        // Room for one session, for two or three, or for all.
        let cache_bytes = chaos.pick(&[0, 8000, usize::MAX]).unwrap_or_default();
        let booted = world.founder.beside(store, |options| {
            (options.cache_bytes, options.retention_ms) = (cache_bytes, world.retention_ms);
            options.clock = clock.clone();
        });
        let server = booted.await?;
        let webhook = notices::webhook(world, server.engine.clone()).await?;
        let agent = Agent::connect(world, server.engine.clone())?;
        tokio::spawn(killed.clone().run_until_cancelled_owned(webhook));
        if chaos.planted != Some(Bug::NeverSweeps) {
            tokio::spawn(killed.clone().run_until_cancelled_owned(server.engine.clone().keep_up()));
        }
        Ok(Rc::new(Self { server, agent, killed, clock }))
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.server.engine
    }

    /// Nobody hears what a dead node answers.
    pub(super) fn is_alive(&self) -> bool {
        !self.killed.is_cancelled()
    }

    pub(super) fn skew_clock(&self, skew_ms: i64) {
        self.clock.skew_ms.store(skew_ms, Relaxed);
    }
}
