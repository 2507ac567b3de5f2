//! Checks a server against the protocol: scenarios, test vectors and properties of modes.
//!
//! A [`Scenario`] is data. It runs against any [`Target`]: an engine [in this process](InProcess),
//! whose clock can be set and whose insides can be seen, or a [`Remote`] server.

pub mod corpus;
pub mod properties;

// Public only for this workspace's tests and tasks. They may change in any release.
#[doc(hidden)]
pub mod assistant;
#[doc(hidden)]
pub mod faulty;
#[doc(hidden)]
pub mod refunds;
#[doc(hidden)]
pub mod sample;
#[doc(hidden)]
pub mod simulation;
#[doc(hidden)]
pub mod specimen;

mod payload;
#[cfg(unix)]
mod postgres;
mod process;
mod run;
mod scenario;
mod target;
mod vectors;

#[cfg(unix)]
#[doc(hidden)]
pub use postgres::Postgres;
pub use process::ServerProcess;
#[doc(hidden)]
pub use process::peak_kib;
pub use run::{Outcome, Run, Unverified};
pub use scenario::Scenario;
pub use target::{InProcess, Remote, SessionView, Target};

/// The folder of this project's own scenarios.
#[doc(hidden)]
pub const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios");
