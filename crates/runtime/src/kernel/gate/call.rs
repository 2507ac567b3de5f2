//! Equal calls of a tool as a stream, so that a call which is sent again finds its decision.
//!
//! A call that is allowed at once leaves no record here, since the next equal call is a new one.

use macp_modes::Modes;

use crate::{
    kernel::Aggregate,
    log::{Fault, Record, event_enum},
};

event_enum! {
    pub(crate) enum CallEvent {
        /// Holds the id of the decision that was made for it.
        Asked(String) = 1,
    }
}

/// Only the latest decision can still answer, so the last record is the whole state.
pub(crate) struct RepeatedCall {
    pub(crate) decision_id: String,
}

impl Aggregate for RepeatedCall {
    type Event = CallEvent;

    fn apply(
        state: &mut Option<Self>,
        _: u64,
        record: &Record<CallEvent>,
        _: &Modes,
    ) -> Result<(), Fault> {
        let CallEvent::Asked(decision_id) = &record.event;
        *state = Some(Self { decision_id: decision_id.clone() });
        Ok(())
    }
}
