//! What happens next.

use std::{rc::Rc, time::Duration};

use super::{
    budget, calls,
    chaos::{Bug, Chaos},
    gate, sessions, tree, waiters,
    world::World,
};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Sessions,
    Gate,
    Budget,
    Calls,
    Surroundings,
}

/// Each kind as often as it should come up. Most runs leave some out, since clients that all do the
/// same thing meet more often. A run with a planted bug has only the traffic that can show it.
pub(super) fn mix(chaos: &Chaos) -> Rc<[Kind]> {
    use Kind::*;
    let shares: [&[Kind]; 4] =
        [&[Sessions, Sessions, Sessions, Gate], &[Gate, Gate], &[Budget, Budget], &[Calls]];
    let [sessions, gate, budget, calls] = shares;
    let chosen = match chaos.planted {
        None => shares.into_iter().filter(|_| !chaos.one_in(3)).collect(),
        Some(Bug::LosesAppends | Bug::SplitsAppends | Bug::HidesSharing) => vec![sessions],
        Some(Bug::IgnoresAssertions) => Vec::from_iter(chaos.pick(&[gate, budget])),
        Some(Bug::SkipsTallies) => vec![budget],
        Some(Bug::RepeatsCalls) => vec![calls],
        Some(_) => vec![gate],
    };
    chosen.concat().into_iter().chain([Surroundings]).collect()
}

pub(super) async fn step(world: Rc<World>, mix: Rc<[Kind]>) -> anyhow::Result<()> {
    use Kind::*;
    let (chaos, kind) = (&world.chaos, world.chaos.pick(&mix).unwrap_or(Surroundings));
    match (kind, chaos.below(100)) {
        (Sessions, 0..7) => sessions::start(&world).await?,
        (Sessions, 7..56) => sessions::speak(&world).await?,
        (Sessions, 56..61) => sessions::conclude(&world).await?,
        (Sessions, 61..74) => sessions::retry(&world).await?,
        (Sessions, 74..78) => sessions::control(&world).await?,
        (Sessions, 78..89) => sessions::read(&world).await?,
        (Sessions, _) => sessions::listen(&world).await?,
        (Gate, 0..12) => gate::ask(&world).await?,
        (Gate, 12..90) => gate::act(&world).await?,
        (Gate, 90..94) => gate::publish(&world).await?,
        (Gate, _) => waiters::begin(&world),
        (Budget, 0..18) => budget::ask(&world).await?,
        (Budget, 18..74) => budget::redeem(&world).await?,
        (Budget, 74..80) => budget::publish(&world).await?,
        (Budget, 80..85) => budget::halt(&world).await?,
        (Budget, _) => budget::lift(&world).await?,
        (Calls, 0..50) => calls::call(&world)?,
        (Calls, _) => calls::decide(&world).await?,
        (Surroundings, 0..5) => world.restart().await?,
        (Surroundings, 5..18) => world.jump(),
        (Surroundings, 18..26) => tree::watch(&world).await?,
        // Only now do the nodes' timers run, while all else is under way.
        (Surroundings, _) => {
            tokio::time::advance(Duration::from_millis(chaos.below(250).into())).await
        }
    }
    Ok(())
}
