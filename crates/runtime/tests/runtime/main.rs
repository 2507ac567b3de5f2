#![cfg(test)]

mod audit;
mod binary;
mod bounds;
mod claims;
mod cli;
mod compatibility;
mod console;
mod doctor;
#[cfg(target_os = "linux")]
mod endurance;
mod engine;
mod faults;
mod gate;
mod gateway;
mod history;
mod http;
mod identity;
mod jwt;
mod keys;
mod layers;
mod maintenance;
mod operations;
#[cfg(target_os = "linux")]
mod overload;
#[cfg(feature = "postgres-tests")]
mod postgres;
mod receivers;
mod registries;
mod series;
mod sqlite;
mod store;
mod streams;
mod support;
mod visibility;
mod webhooks;
