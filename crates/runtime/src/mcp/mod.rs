//! The gate in front of Model Context Protocol (MCP) tool servers.
//!
//! ```text
//! hosted (HTTP)  -.                     .- gate: in this process, or over HTTP
//!                  +- hub - driver - relay
//! wrapper (stdio) -'                    '- upstream: a child, or an HTTP server
//! ```
//!
//! The [`relay`] holds every rule and does no I/O. A [`driver`] carries out what one relay asks
//! for, and a [`hub`] has the relays of one tool server: one for each caller.

pub(crate) mod draft;

pub(crate) mod hosted;
pub(crate) mod settings;
pub(crate) mod simulated;
pub(crate) mod survey;
pub(crate) mod wrapper;

mod driver;
mod gate;
mod hub;
mod outlet;
mod relay;
mod upstream;
mod wire;
