//! The coordination modes of MACP, as pure state machines.
//!
//! A mode is one type that implements [`Mode`], and one entry in a [`Modes`] set. It knows nothing
//! of policy, I/O or clocks: it reads its typed rules, and reports [facts](macp_types::facts).

mod catalog;
mod machine;
mod mode;
mod spec;

mod decision;
mod handoff;
mod multi_round;
mod proposal;
mod quorum;
mod task;

pub use catalog::{ModeDef, Modes};
pub use machine::ModeState;
pub use mode::{Mode, NoRules, Score, Timer, TimerChange, Turn};
pub use spec::{Role, Spec};

impl Modes {
    /// The five standard modes and `ext.multi_round.v1`.
    pub fn built_in() -> Self {
        Self::empty()
            .with::<decision::Decision>()
            .with::<proposal::Negotiation>()
            .with::<task::Task>()
            .with::<handoff::Handoff>()
            .with::<quorum::Quorum>()
            .with::<multi_round::MultiRound>()
    }
}
