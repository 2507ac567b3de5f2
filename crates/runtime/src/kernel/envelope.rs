//! The checks that need no session.

use macp_types::{
    PROTOCOL_VERSION, Refusal, ensure, is_blank, refuse,
    wire::{Envelope, ProgressPayload, SignalPayload, decode_payload, message_type},
};

use super::Limits;

/// What an envelope is addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// No session: a Signal, or a Progress without one.
    Ambient,
    NewSession,
    Session,
}

/// Checks an envelope's version, shape and size.
pub(crate) fn check_envelope(envelope: &Envelope, limits: &Limits) -> Result<Scope, Refusal> {
    let Envelope { macp_version, mode, message_type: name, message_id, session_id, .. } = envelope;
    ensure!(
        macp_version == PROTOCOL_VERSION,
        UnsupportedProtocolVersion,
        "`macp_version` is {}, but this server speaks {PROTOCOL_VERSION}",
        macp_version
    );
    ensure!(!name.is_empty(), InvalidEnvelope, "`message_type` is empty");
    ensure!(!message_id.is_empty(), InvalidEnvelope, "`message_id` is empty");

    let scope = match (name.as_str(), is_blank(session_id), is_blank(mode)) {
        (message_type::SIGNAL | message_type::PROGRESS, true, true) => Scope::Ambient,
        (message_type::SIGNAL, ..) => {
            return Err(refuse!(InvalidEnvelope, "a Signal takes no `session_id` and no `mode`"));
        }
        (_, true, _) => return Err(refuse!(InvalidEnvelope, "`session_id` is empty")),
        (_, _, true) => return Err(refuse!(InvalidEnvelope, "`mode` is empty")),
        (message_type::SESSION_START, ..) => Scope::NewSession,
        _ => Scope::Session,
    };
    let (size, limit) = (envelope.payload.len(), limits.payload_bytes);
    ensure!(
        size <= limit,
        PayloadTooLarge,
        "the payload is {size} bytes, over the limit of {limit}"
    );
    Ok(scope)
}

/// Checks the payload of a Signal or a Progress, which may be empty.
pub(crate) fn check_ambient(envelope: &Envelope) -> Result<(), Refusal> {
    if envelope.message_type == message_type::PROGRESS {
        decode_payload::<ProgressPayload>(&envelope.payload)?;
    } else if !envelope.payload.is_empty() {
        let signal: SignalPayload = decode_payload(&envelope.payload)?;
        ensure!(!is_blank(&signal.signal_type), InvalidEnvelope, "`signal_type` is blank");
    }
    Ok(())
}
