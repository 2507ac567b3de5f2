#![cfg(test)]

mod answers;
mod bundles;
mod calls;
mod case;
mod classes;
mod commands;
mod commitments;
mod examples;
mod forgeries;
mod halts;
mod publication;
mod redaction;
mod seats;
mod structures;
mod support;
mod tallies;
mod versions;
