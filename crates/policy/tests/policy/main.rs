#![cfg(test)]

mod answers;
mod publication;
mod seats;
mod support;
