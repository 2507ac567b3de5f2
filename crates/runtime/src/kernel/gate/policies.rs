//! The gate's policies and halts as a stream.

use macp_modes::Modes;
use macp_policy::gate::{PolicySet, Published};
use macp_types::gate::{Deed, Halt, Utc};
use serde::de::DeserializeOwned;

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
        /// Holds the halt, as JSON.
        Halted(String) = 4,
        /// Holds the halt as it is once lifted.
        Lifted(String) = 5,
        /// Holds the restore, as JSON.
        Restored(String) = 6,
    }
}

impl GateEvent {
    /// The halt that it places or lifts.
    pub(crate) fn halt(&self) -> Option<Halt> {
        match self {
            Self::Halted(halt) | Self::Lifted(halt) => parse(halt).ok(),
            Self::Published(_) | Self::Retired(_) | Self::Released(_) | Self::Restored(_) => None,
        }
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Fault> {
    serde_json::from_str(json).map_err(|_| Fault::Undecodable)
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
            GateEvent::Retired(id) => {
                let (by, utc) = (record.actor.clone(), Utc(record.at));
                policies.retire_as(id, Deed { by, utc, roles: Vec::new(), reason: String::new() })
            }
            GateEvent::Released(scope) => policies.release(scope),
            GateEvent::Halted(halt) => policies.halts.place(parse(halt)?),
            GateEvent::Lifted(halt) => policies.halts.lift(parse(halt)?),
            GateEvent::Restored(restore) => policies.halts.restore(parse(restore)?),
        }
        Ok(())
    }
}

impl Registry for PolicySet {
    const STREAM: &str = "registry/gate";
}
