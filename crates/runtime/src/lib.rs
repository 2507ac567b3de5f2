//! The `macp` server. A message goes one way:
//!
//! ```text
//! transport -> auth -> engine -> decide (kernel, mode, governance, gate) -> store.append
//!                                                      ack <- publish <- apply <-'
//! ```
//!
//! [`cli::main`] is the whole program. To embed a server, give [`server::Server::start`] a
//! [`config::Config`]. To call one, take a [`client::Client`] or a [`client::Gate`].
//!
//! Without the default feature `server`, only the clients are built.

pub mod client;

mod query;
mod rpc;
mod web_client;

#[cfg(feature = "server")]
pub mod auth;
#[cfg(feature = "server")]
pub mod cli;
#[cfg(feature = "server")]
pub mod config;
#[cfg(feature = "server")]
pub mod engine;
#[cfg(feature = "server")]
pub mod kernel;
#[cfg(feature = "server")]
pub mod server;

// Public only for this workspace's tests and tasks. They may change in any release.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod keys;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod log;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod simulated;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod store;
#[cfg(feature = "server")]
#[doc(hidden)]
pub use service::audit;

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod budget;
#[cfg(feature = "server")]
mod clock;
#[cfg(feature = "server")]
mod console;
#[cfg(feature = "server")]
mod files;
#[cfg(feature = "server")]
mod grpc;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod listener;
#[cfg(feature = "server")]
mod mcp;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "server")]
mod outbound;
#[cfg(feature = "server")]
mod policy_files;
#[cfg(feature = "server")]
mod reload;
#[cfg(feature = "server")]
mod service;
#[cfg(feature = "server")]
mod telemetry;
#[cfg(feature = "server")]
mod text;
#[cfg(feature = "server")]
mod tls;
#[cfg(feature = "server")]
mod transaction;
#[cfg(feature = "server")]
mod webhooks;
#[cfg(feature = "server")]
mod wording;

#[cfg(feature = "server")]
pub use http::openapi;
