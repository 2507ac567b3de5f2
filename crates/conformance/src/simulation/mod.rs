//! Drives the real kernel, gate and engine through faults, in an order that a seed decides.
//!
//! Clients overlap on one thread, and every call to the store is a point at which another may get
//! ahead. A model keeps only what clients were told, and is compared with the log at the end.

mod budget;
mod chaos;
mod gate;
mod sessions;
mod world;

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Context, ensure};
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::{
    runtime::{Builder, Handle},
    task::{JoinError, JoinSet, LocalSet, yield_now},
};

pub use chaos::Bug;
use world::World;

/// The most requests under way at once.
const CLIENTS: usize = 8;

/// One run. Equal values make equal runs.
#[derive(Clone, Copy, Debug)]
pub struct Simulation {
    pub seed: u64,
    pub steps: u32,
    /// A fault that the server is not meant to survive, to show that the model notices.
    pub planted: Option<Bug>,
}

/// How often each thing happened. A run in which little did proves little.
pub type Census = BTreeMap<&'static str, u64>;

/// The census of several runs together.
pub fn total(runs: impl IntoIterator<Item = Census>) -> Census {
    let mut total = Census::new();
    for (what, count) in runs.into_iter().flatten() {
        *total.entry(what).or_default() += count;
    }
    total
}

impl Simulation {
    /// Call it outside any async runtime. An error says how to repeat the run.
    pub fn run(self) -> anyhow::Result<Census> {
        let Self { seed, steps, .. } = self;
        let outcome =
            LocalSet::new().block_on(&Builder::new_current_thread().build()?, self.play());
        outcome.with_context(|| {
            format!("repeat with `cargo xtask simulate --from {seed} --seeds 1 --steps {steps}`")
        })
    }

    async fn play(self) -> anyhow::Result<Census> {
        let world = Rc::new(World::new(self.seed, self.planted).await?);
        gate::publish(&world).await?;
        budget::publish(&world).await?;
        world.chaos.set_stormy(true);

        let mut clients = JoinSet::new();
        for _ in 0..self.steps {
            while clients.len() >= CLIENTS
                && let Some(ended) = clients.join_next().await
            {
                verdict(ended)?;
            }
            let client = clients.spawn_local(step(world.clone()));
            world.chaos.dawdle().await;
            if world.chaos.one_in(12) && !client.is_finished() {
                world.chaos.count("callers dropped");
                client.abort();
            }
        }
        while let Some(ended) = clients.join_next().await {
            verdict(ended)?;
        }
        // What callers who went away had begun is still being finished.
        while Handle::current().metrics().num_alive_tasks() > 0 || world.is_restarting() {
            yield_now().await;
        }

        world.chaos.set_stormy(false);
        let witness = world.witness().await?;
        sessions::check(&world, &witness).await?;
        gate::check(&world, &witness).await?;
        budget::check(&world, &witness).await?;
        let faults = world.audit().await?;
        ensure!(faults.is_empty(), "the store is damaged: {faults:?}");
        Ok(world.chaos.census())
    }
}

fn step(world: Rc<World>) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    async move {
        match world.chaos.below(245) {
            0..8 => sessions::start(&world).await,
            8..68 => sessions::speak(&world).await,
            68..83 => sessions::retry(&world).await,
            83..88 => sessions::control(&world).await,
            88..100 => sessions::read(&world).await,
            100..112 => sessions::listen(&world).await,
            112..120 => gate::ask(&world).await,
            120..188 => gate::act(&world).await,
            188..191 => gate::publish(&world).await,
            191..194 => world.restart().await,
            194..200 => world.pass_time().await,
            200..208 => budget::ask(&world).await,
            208..233 => budget::redeem(&world).await,
            233..236 => budget::publish(&world).await,
            236..238 => budget::halt(&world).await,
            _ => budget::lift(&world).await,
        }
    }
    .boxed_local()
}

fn verdict(ended: Result<anyhow::Result<()>, JoinError>) -> anyhow::Result<()> {
    match ended {
        Err(error) if error.is_cancelled() => Ok(()),
        ended => ended?,
    }
}
