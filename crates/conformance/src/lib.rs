//! Checks a server against the protocol: scenarios, test vectors and properties of modes.
//!
//! A [`Scenario`] is data. It runs against any [`Target`]: an engine [in this process](InProcess),
//! whose clock can be set and whose insides can be seen, or a [`Remote`] server.

pub mod corpus;
pub mod faulty;
pub mod properties;
pub mod refunds;
pub mod sample;
pub mod simulation;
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
pub use postgres::Postgres;
pub use process::ServerProcess;
pub use run::{Outcome, Run, Unverified};
pub use scenario::Scenario;
pub use target::{InProcess, Remote, SessionView, Target};

/// The folder of this project's own scenarios.
pub const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios");
