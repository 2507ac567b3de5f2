#![cfg(test)]

mod admission;
mod contract;
mod interleavings;
mod properties;
mod runner;
mod scenarios;
mod simulation;
