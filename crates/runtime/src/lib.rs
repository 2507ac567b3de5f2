//! The `macp` server. A message goes one way:
//!
//! ```text
//! transport -> auth -> engine -> decide (kernel, mode, governance) -> store.append
//!                                                ack <- publish <- apply <-'
//! ```

pub mod auth;
pub mod config;
pub mod engine;
pub mod grpc;
pub mod kernel;
pub mod log;
pub mod server;
pub mod store;

mod listener;
