#![cfg(test)]

mod admission;
mod properties;
mod runner;
mod scenarios;
