//! Clients that wait for a decision, on whichever node is up.

use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::ensure;
use macp_policy::gate::Standing;
use macp_types::gate::GateCode;
use tokio::task::{JoinHandle, spawn_local};

use super::world::World;
use crate::{InProcess, refunds::identity, sample::LEAD};

#[derive(Default)]
pub(super) struct Waiters(RefCell<Vec<(String, JoinHandle<anyhow::Result<()>>)>>);

pub(super) fn begin(world: &Rc<World>) {
    if let Some(id) = world.ledger.recent_id(world) {
        let waiter = spawn_local(wait(world.clone(), id.clone()));
        world.waiters.0.borrow_mut().push((id, waiter));
    }
}

async fn wait(world: Rc<World>, id: String) -> anyhow::Result<()> {
    let caller = identity(LEAD)?;
    loop {
        if let Some(node) = world.node() {
            match node.engine().await_decision(&caller, &id, node.killed.cancelled()).await {
                _ if !node.is_alive() => {}
                Err(error) if error.code == GateCode::Unavailable => {}
                answer => {
                    ensure!(Standing::of(&answer?) != Standing::AwaitsApproval, "{id} woke early");
                    return Ok(());
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Only those still wait whose decisions still await approval.
pub(super) async fn check(world: &World, witness: &InProcess) -> anyhow::Result<()> {
    let (woken, waiting): (Vec<_>, Vec<_>) =
        world.waiters.0.take().into_iter().partition(|(_, waiter)| waiter.is_finished());
    for (_, waiter) in woken {
        waiter.await??;
        world.chaos.count("waiters woken");
    }
    for (id, _) in &waiting {
        let view = witness.engine.decision(&*identity(LEAD)?, id).await?;
        ensure!(
            Standing::of(&view) == Standing::AwaitsApproval,
            "{id} is {}, and its waiter was never woken",
            view.status
        );
    }
    world.waiters.0.replace(waiting);
    Ok(())
}
