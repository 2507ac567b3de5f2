//! The vocabulary of the Multi-Agent Coordination Protocol (MACP): wire messages, ids, refusals,
//! governance rules, the gate's contract, hashes and receipts.
//! It does no I/O and needs no async runtime.
//!
//! # Build an envelope
//!
//! ```
//! use macp_types::{
//!     PROTOCOL_VERSION, canonical::Codec, mode_id, prost::Message,
//!     wire::{Envelope, SessionStartPayload, message_type},
//! };
//!
//! let start = SessionStartPayload {
//!     participants: vec!["alice".into(), "bob".into()],
//!     mode_version: "1.0.0".into(),
//!     configuration_version: "1".into(),
//!     ttl_ms: 60_000,
//!     ..Default::default()
//! };
//! let envelope = Envelope {
//!     macp_version: PROTOCOL_VERSION.into(),
//!     mode: mode_id::DECISION.into(),
//!     message_type: message_type::SESSION_START.into(),
//!     message_id: "m1".into(),
//!     session_id: "9c2e4b7a-1d3f-4e8a-a5b6-7f0c9d2e1a48".into(),
//!     sender: "alice".into(),
//!     timestamp_unix_ms: 0,
//!     payload: start.encode_to_vec(),
//! };
//!
//! // gRPC carries `envelope.encode_to_vec()`, and HTTP this.
//! let json = Codec::new(&()).render(&envelope);
//! assert_eq!(json["payload"]["ttl_ms"], 60_000);
//! assert_eq!(Codec::new(&()).parse::<Envelope>(&json.to_string())?, envelope);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Read a decision record
//!
//! ```
//! use macp_types::gate::{Contract, DecisionRecord, Verdict};
//!
//! let text = r#"{
//!   "contractVersion": "aruntime.policy-approval.v1",
//!   "policyId": "refunds", "policyVersion": "1", "decisionId": "decision:7",
//!   "scope": { "taskTypes": ["refund"], "tenantRefs": ["acme"], "toolRefs": ["payments.refund"] },
//!   "inputs": { "size": "ordinary" },
//!   "decision": "approval-required", "reasonCodes": ["above-petty-amount"],
//!   "requiredApprovals": [{ "role": "support-lead", "count": 1, "separationOfDuties": true }],
//!   "approvalAuthority": ["role:support-lead"],
//!   "issuedUtc": "2026-06-23T14:00:00Z", "expiresUtc": "2026-06-23T14:30:00Z",
//!   "overridePolicy": { "allowed": false, "authorityRefs": [], "requiresReason": true },
//!   "evidence": { "recordDecision": true, "requiredFields": ["decisionId"] },
//!   "redaction": { "rules": [] },
//!   "reviewPath": { "available": false, "destination": "", "slaSeconds": 0 }
//! }"#;
//! let record = DecisionRecord::parse(text)?;
//! assert_eq!(record.decision, Verdict::ApprovalRequired);
//! assert_eq!(record.required_approvals[0].role, "support-lead");
//!
//! // `parse` checks the whole contract, and says where it is broken.
//! let problems = DecisionRecord::parse(&text.replace("14:30", "13:30")).unwrap_err();
//! assert_eq!(problems.to_string(), "`/expiresUtc` must be later than `issuedUtc`");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Verify a receipt
//!
//! ```
//! use macp_types::{json, receipt::{self, Verdict}, signing::TrustedKeys};
//!
//! /// The two texts are what `GetDecisionReceipt` and `GetReceiptKeys` return.
//! fn is_genuine(receipt: &str, jwks: &str) -> Result<bool, Box<dyn std::error::Error>> {
//!     let keys = TrustedKeys::from_jwks(jwks)?;
//!     Ok(receipt::verify(&json::parse(receipt)?, &keys).verdict == Verdict::Attested)
//! }
//! # let signer = macp_types::signing::Signer::from_seed("key-1", &[7; 32]);
//! # let jwks = format!(r#"{{"keys": [{}]}}"#, signer.public_key().jwk("key-1"));
//! # let resolution = receipt::Resolution { session_id: "session-1", mode: "mode", payload: &[] };
//! # let receipt = receipt::issue(resolution, "eu-1", macp_types::Timestamp(0), &signer).unwrap();
//!
//! assert!(is_genuine(&receipt, &jwks)?);
//! assert!(!is_genuine(&receipt.replace("session-1", "session-2"), &jwks)?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod canonical;
pub mod commitment;
pub mod conformity;
pub mod facts;
pub mod gate;
pub mod json;
pub mod receipt;
pub mod rules;
pub mod schema;
pub mod signing;
pub mod tlog;
pub mod wire;

mod error_code;
mod id;
mod parties;
mod problem;
mod record;
mod refusal;
mod time;

pub use error_code::ErrorCode;
pub use id::{AgentId, SessionId, mode_id};
pub use parties::{MAX_PARTICIPANTS, Parties};
pub use problem::{Pointer, Problem, Problems, intended, spelling_hint};
/// The [wire] messages implement this version's traits.
pub use prost;
#[doc(hidden)]
pub use record::Record;
pub use refusal::{Denial, DenialCode, Quoted, Refusal};
pub use time::Timestamp;

/// The one protocol version spoken.
pub const PROTOCOL_VERSION: &str = "1.0";

/// Whether `text` is empty after trimming, which the protocol calls blank.
pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
