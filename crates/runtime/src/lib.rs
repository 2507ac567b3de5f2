//! The `macp` server. A message goes one way:
//!
//! ```text
//! transport -> auth -> engine -> decide (kernel, mode, governance, gate) -> store.append
//!                                                      ack <- publish <- apply <-'
//! ```

pub mod audit;
pub mod auth;
pub mod cli;
pub mod client;
pub mod config;
pub mod engine;
pub mod kernel;
pub mod keys;
pub mod log;
pub mod server;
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
