//! The skins that a simulation runs beside an engine, with stand-ins for the outside world.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    engine::Engine,
    webhooks::{Target, Webhook},
};
pub use crate::{mcp::simulated::Gateway, outbound::StandIn};

/// Opens a webhook as an entry of the webhooks' file describes it. The future delivers until it is dropped.
pub async fn webhook(
    engine: Arc<Engine>,
    entry: &Value,
    receiver: Arc<dyn StandIn>,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    Ok(Webhook::open(Target::simulated(entry, receiver)?, engine, String::new()).await?.run())
}
