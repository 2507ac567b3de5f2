//! The gate's policies as a stream.

use macp_modes::Modes;
use macp_policy::gate::{PolicySet, Published};

use crate::{
    kernel::{Aggregate, Registry},
    log::{Fault, Record, event_enum},
};

event_enum! {
    pub(crate) enum GateEvent {
        Published(Box<Published>) = 1,
        /// Holds the policy's id.
        Retired(String) = 2,
        /// Holds an authority scope that is no longer gated.
        Released(String) = 3,
    }
}

impl Aggregate for PolicySet {
    type Event = GateEvent;

    fn apply(
        state: &mut Option<Self>,
        position: u64,
        record: &Record<GateEvent>,
        _: &Modes,
    ) -> Result<(), Fault> {
        let policies = state.get_or_insert_default();
        match &record.event {
            GateEvent::Published(published) => {
                policies.add(published, record.actor.clone(), record.at, position)
            }
            GateEvent::Retired(id) => policies.retire(id),
            GateEvent::Released(scope) => policies.release(scope),
        }
        Ok(())
    }
}

impl Registry for PolicySet {
    const STREAM: &str = "registry/gate";
}
