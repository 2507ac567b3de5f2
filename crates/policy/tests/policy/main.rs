#![cfg(test)]

mod answers;
mod classes;
mod examples;
mod publication;
mod seats;
mod structures;
mod support;
