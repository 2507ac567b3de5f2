//! What every mode asks of a Commitment's payload.

use macp_types::{
    Refusal, commitment, ensure, is_blank,
    wire::{CommitmentPayload, decode_payload},
};

const POSITIVE_ENDINGS: [&str; 4] = ["selected", "accepted", "completed", "approved"];
const NEGATIVE_ENDINGS: [&str; 3] = ["rejected", "failed", "declined"];

/// The versions that a session is bound to, which its Commitment must echo.
#[derive(Clone, Debug)]
pub(super) struct Versions {
    pub(super) mode: String,
    pub(super) configuration: String,
    pub(super) policy: String,
}

pub(super) fn check(payload: &[u8], bound: &Versions) -> Result<CommitmentPayload, Refusal> {
    let commitment: CommitmentPayload = decode_payload(payload)?;
    for (field, value) in [
        ("commitment_id", &commitment.commitment_id),
        ("action", &commitment.action),
        ("authority_scope", &commitment.authority_scope),
        ("reason", &commitment.reason),
    ] {
        ensure!(!is_blank(value), InvalidEnvelope, "`{field}` is blank");
    }

    let policy = if commitment.policy_version.is_empty() {
        &bound.policy
    } else {
        &commitment.policy_version
    };
    for (field, echoed, bound) in [
        ("mode_version", &commitment.mode_version, &bound.mode),
        ("configuration_version", &commitment.configuration_version, &bound.configuration),
        ("policy_version", policy, &bound.policy),
    ] {
        ensure!(
            echoed == bound,
            InvalidEnvelope,
            "`{field}` is {}, but the session's is {}",
            echoed,
            bound
        );
    }

    if let Some(earlier) = &commitment.supersedes {
        ensure!(
            !is_blank(&earlier.session_id),
            InvalidEnvelope,
            "`supersedes.session_id` is blank"
        );
        ensure!(
            commitment::is_hash(&earlier.commitment_hash),
            InvalidEnvelope,
            "`supersedes.commitment_hash` is {}, not `sha256:` and 64 lowercase hex digits",
            earlier.commitment_hash
        );
    }

    let positive = commitment.outcome_positive;
    let contrary: &[&str] = if positive { &NEGATIVE_ENDINGS } else { &POSITIVE_ENDINGS };
    ensure!(
        !contrary.iter().any(|ending| commitment.action.ends_with(ending)),
        InvalidEnvelope,
        "action {} contradicts an `outcome_positive` of {positive}",
        commitment.action
    );
    Ok(commitment)
}
