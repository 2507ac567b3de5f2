//! The gateway with no sockets and no children, for a simulation.

use std::{num::NonZeroU32, sync::Arc};

use anyhow::anyhow;
use futures_util::{Stream, stream};

use super::{
    gate::Local,
    settings::{Address, Rules},
    wire::Message,
    wrapper::Host,
};
use crate::{auth::Identity, engine::Engine, outbound::StandIn};

/// Between one caller and one tool server.
pub struct Gateway {
    host: Host,
    engine: Arc<Engine>,
    caller: Arc<Identity>,
}

impl Gateway {
    /// With it come its messages to the caller. Its tenant is the caller's first.
    pub fn new(
        engine: Arc<Engine>,
        caller: Arc<Identity>,
        (name, server): (&str, Arc<dyn StandIn>),
        timeout_seconds: u32,
    ) -> anyhow::Result<(Self, impl Stream<Item = String> + use<>)> {
        let tenant = caller.grants.tenants.first().cloned().unwrap_or_default();
        let timeout = NonZeroU32::new(timeout_seconds);
        let rules = Rules::new(name.to_owned(), tenant, None, timeout, Vec::new())?;
        let gate = Arc::new(Local::new(engine.decisions.clone(), caller.clone()));
        let (host, inlet) = Host::new(rules, Address::Simulated(server), gate, String::new())?;
        let lines =
            stream::unfold(inlet, async |mut inlet| Some((inlet.next().await?.line, inlet)));
        Ok((Self { host, engine, caller }, lines))
    }

    pub fn receive(&mut self, line: &str) -> anyhow::Result<()> {
        let message = Message::parse_strictly(line).map_err(|error| anyhow!(error.to_line()))?;
        // As at the hosted endpoint, each request has a gate of its own.
        self.host.gate = Arc::new(Local::new(self.engine.decisions.clone(), self.caller.clone()));
        self.host.receive(message);
        Ok(())
    }
}
