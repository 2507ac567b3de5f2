#![cfg(test)]

mod binary;
mod cli;
mod compatibility;
mod console;
#[cfg(target_os = "linux")]
mod endurance;
mod engine;
mod faults;
mod gate;
mod history;
mod http;
mod identity;
mod jwt;
mod keys;
mod operations;
#[cfg(feature = "postgres-tests")]
mod postgres;
mod registries;
mod sqlite;
mod store;
mod streams;
mod support;
mod visibility;
mod webhooks;
