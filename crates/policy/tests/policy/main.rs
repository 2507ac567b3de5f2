#![cfg(test)]

mod answers;
mod examples;
mod publication;
mod seats;
mod support;
