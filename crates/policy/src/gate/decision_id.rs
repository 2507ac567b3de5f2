//! The ids of decisions. Each is derived from what the decision is about, so a retry arrives at the
//! same id and finds the first attempt's decision in the store.

use macp_types::{gate::Actor, json};
use sha2::{Digest, Sha256};

const PREFIX: &str = "decision:";
const DIGITS: usize = 32;

/// For a request to the API of the store that is named `runtime_id`.
pub fn of_request(runtime_id: &str, requester: &Actor, idempotency_key: &str) -> String {
    derive(&[runtime_id, "request", &requester.sender, &requester.person, idempotency_key])
}

/// For a tool's call. Equal calls can be separate, so a retry finds its decision in another way.
pub fn of_call(random: &str) -> String {
    derive(&["call", random])
}

/// For a session's Commitment, after `earlier` decisions in that session.
pub(super) fn of_commitment(runtime_id: &str, session_id: &str, earlier: usize) -> String {
    derive(&[runtime_id, "session", session_id, &earlier.to_string()])
}

/// For the one override that a decision can have.
pub(super) fn of_override(original: &str) -> String {
    let digest = json::digest("macp-override-id/1:", &original.into());
    format!("{PREFIX}{}", digest.get(digest.len() - DIGITS..).unwrap_or_default())
}

pub fn is_valid(text: &str) -> bool {
    text.strip_prefix(PREFIX).is_some_and(|digits| {
        digits.len() == DIGITS && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

fn derive(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new_with_prefix("macp-decision-id/1"), |hash, part| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    });
    format!("{PREFIX}{:.DIGITS$}", hex::encode(hash.finalize()))
}
