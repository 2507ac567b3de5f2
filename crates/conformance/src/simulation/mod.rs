//! Drives whole servers through faults, in an order that a seed decides.
//!
//! Nodes and clients overlap on one thread, on paused time, and every call to the store is a point at which
//! another may get ahead. A model keeps only what clients were told. Once the faults stop it is compared with
//! the log, and all that is due must then happen unasked.

mod budget;
mod calls;
mod chaos;
mod gate;
mod link;
mod node;
mod notices;
mod sessions;
mod traffic;
mod tree;
mod waiters;
mod world;

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Context, ensure};
use tokio::{
    runtime::Builder,
    task::{JoinError, JoinSet, LocalSet},
};

pub use chaos::Bug;
use world::{World, all_decisions};

/// It is past every deadline that a run can set.
const YEAR_MS: i64 = 365 * 86_400_000;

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
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build()?;
        let outcome = LocalSet::new().block_on(&runtime, self.play());
        outcome.with_context(|| {
            format!("repeat with `cargo xtask simulate --from {seed} --seeds 1 --steps {steps}`")
        })
    }

    async fn play(self) -> anyhow::Result<Census> {
        let world = Rc::new(World::new(self.seed, self.planted).await?);
        gate::publish(&world).await?;
        budget::publish(&world).await?;
        calls::publish(&world).await?;
        world.chaos.set_stormy(true);

        let (mix, mut clients) = (traffic::mix(&world.chaos), JoinSet::new());
        for _ in 0..self.steps {
            while clients.len() >= CLIENTS
                && let Some(ended) = clients.join_next().await
            {
                verdict(ended)?;
            }
            let client = clients.spawn_local(traffic::step(world.clone(), mix.clone()));
            world.chaos.dawdle().await;
            if world.chaos.one_in(12) && !client.is_finished() {
                world.chaos.count("callers dropped");
                client.abort();
            }
        }
        while let Some(ended) = clients.join_next().await {
            verdict(ended)?;
        }
        world.chaos.set_stormy(false);
        world.settle().await;
        check_safety(&world).await?;
        check_liveness(&world).await?;
        Ok(world.chaos.census())
    }
}

async fn check_safety(world: &World) -> anyhow::Result<()> {
    let witness = world.witness().await?;
    waiters::check(world, &witness).await?;
    gate::note_eras(world).await?;
    sessions::check(world, &witness).await?;
    gate::check(world, &witness).await?;
    budget::check(world, &witness).await
}

async fn check_liveness(world: &World) -> anyhow::Result<()> {
    let witness = world.witness().await?;
    // The second year is for retention, which counts from the ends that the first brings.
    for _ in 0..2 {
        world.jump_by(YEAR_MS);
        world.settle().await;
    }
    // Whoever reads a stream records what is due in it, so reading must find nothing left to do.
    let end = world.store.feed_end().await?;
    waiters::check(world, &witness).await?;
    sessions::check_ended(world, &witness).await?;
    let decisions = all_decisions(&witness).await?;
    ensure!(world.store.feed_end().await? == end, "a deadline had passed, and was not recorded");
    ensure!(!decisions.iter().any(|view| view.status.is_open()), "a decision never lapses");

    world.eventually(async || calls::check_answers(world, &all_decisions(&witness).await?)).await?;
    world.settle().await;
    let decisions = all_decisions(&witness).await?;
    calls::check_runs(world, &decisions).await?;
    world.eventually(async || notices::check(world, &decisions).await).await?;
    tree::check(world).await
}

fn verdict(ended: Result<anyhow::Result<()>, JoinError>) -> anyhow::Result<()> {
    match ended {
        Err(error) if error.is_cancelled() => Ok(()),
        ended => ended?,
    }
}
