//! A tally as a stream.

use macp_modes::Modes;
use macp_policy::gate::Counted;

use crate::{
    kernel::Aggregate,
    log::{Fault, Record, event_enum},
};

event_enum! {
    pub(crate) enum TallyEvent {
        Counted(Counted) = 1,
    }
}

/// Each record holds the running total, so the last one is the whole state.
pub(crate) struct Tally(pub(crate) Record<Counted>);

impl Aggregate for Tally {
    type Event = TallyEvent;

    fn apply(
        state: &mut Option<Self>,
        _: u64,
        record: &Record<TallyEvent>,
        _: &Modes,
    ) -> Result<(), Fault> {
        let TallyEvent::Counted(counted) = &record.event;
        *state = Some(Self(Record { at: record.at, actor: None, event: counted.clone() }));
        Ok(())
    }
}
