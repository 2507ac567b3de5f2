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
    let it: CommitmentPayload = decode_payload(payload)?;
    for (field, value) in [
        ("commitment_id", &it.commitment_id),
        ("action", &it.action),
        ("authority_scope", &it.authority_scope),
        ("reason", &it.reason),
    ] {
        ensure!(!is_blank(value), InvalidEnvelope, "`{field}` is blank");
    }

    let policy = if it.policy_version.is_empty() { &bound.policy } else { &it.policy_version };
    for (field, echoed, bound) in [
        ("mode_version", &it.mode_version, &bound.mode),
        ("configuration_version", &it.configuration_version, &bound.configuration),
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

    if let Some(earlier) = &it.supersedes {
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

    let positive = it.outcome_positive;
    let contrary: &[&str] = if positive { &NEGATIVE_ENDINGS } else { &POSITIVE_ENDINGS };
    ensure!(
        !contrary.iter().any(|ending| it.action.ends_with(ending)),
        InvalidEnvelope,
        "action {} contradicts an `outcome_positive` of {positive}",
        it.action
    );
    Ok(it)
}
