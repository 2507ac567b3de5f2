//! Checking a session's receipt.

use std::io::{self, Write};

use macp_types::{
    receipt::{self, Verdict},
    signing::{SignatureCheck, TrustedKeys},
};
use serde_json::{Map, Value};

use crate::text::Visible;

pub(super) fn verify(
    out: &mut impl Write,
    members: &Map<String, Value>,
    keys: &TrustedKeys,
) -> io::Result<bool> {
    let found = receipt::verify(members, keys);
    let text = |name| Visible(members.get(name).and_then(Value::as_str).unwrap_or_default());
    let fault = match found.verdict {
        Verdict::Attested => {
            writeln!(
                out,
                "Verified: the receipt of session {}, as {} signed it at {}",
                text("session_id"),
                text("issuer"),
                text("issued_at")
            )?;
            return Ok(true);
        }
        Verdict::Refused => "`/receipt_format` is not one that this release knows",
        Verdict::Unverified => {
            "`/commitment`, `/commitment_wire_b64` and `/commitment_hash` do not agree"
        }
        Verdict::IntegrityOnly if found.attestations.contains(&SignatureCheck::Invalid) => {
            "`/attestations` has a signature that does not match the receipt"
        }
        Verdict::IntegrityOnly => "`/attestations` has no signature by a trusted key",
    };
    writeln!(out, "Not verified: {fault}").map(|()| false)
}
