#![cfg(test)]

mod binary;
mod engine;
mod faults;
mod sqlite;
mod store;
mod streams;
mod support;
