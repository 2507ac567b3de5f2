//! The `macp` server. A message goes one way:
//!
//! ```text
//! transport -> auth -> engine -> decide (kernel, mode, governance, gate) -> store.append
//!                                                      ack <- publish <- apply <-'
//! ```
//!
//! [`cli::main`] is the whole program. To embed a server, give [`server::Server::start`] a
//! [`config::Config`]. To call one, take a [`client::Client`] or a [`client::Gate`].

pub mod auth;
pub mod cli;
pub mod client;
pub mod config;
pub mod engine;
pub mod kernel;
pub mod server;

// Public only for this workspace's tests and tasks. They may change in any release.
#[doc(hidden)]
pub mod audit;
#[doc(hidden)]
pub mod keys;
#[doc(hidden)]
pub mod log;
#[doc(hidden)]
pub mod store;

mod api;
mod console;
mod files;
mod grpc;
mod http;
mod listener;
mod metrics;
mod outbound;
mod reload;
mod telemetry;
mod text;
mod tls;
mod webhooks;
mod wording;

pub use http::openapi;
