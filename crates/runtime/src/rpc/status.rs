//! Refusals as gRPC statuses, and back.

use macp_types::{ErrorCode, Refusal};
use tonic::{Code, Status, metadata::MetadataValue};

use super::CODE_HEADER;

/// The message travels in a header, and clients accept 8 KiB of those.
const MAX_MESSAGE_BYTES: usize = 2048;

const DETAILS_KEY: &str = "macp-error-details-bin";

pub(crate) fn status(mut refusal: Refusal) -> Status {
    use ErrorCode::*;
    let code = match refusal.code {
        InvalidEnvelope
        | InvalidRequest
        | InvalidSessionId
        | InvalidPolicyDefinition
        | ModeNotSupported
        | UnsupportedProtocolVersion => Code::InvalidArgument,
        Unauthenticated => Code::Unauthenticated,
        Forbidden | PolicyDenied | Unauthorized => Code::PermissionDenied,
        SessionNotFound | UnknownPolicyVersion | AgentNotFound => Code::NotFound,
        SessionNotOpen | RegistryReadOnly | HistoryUnavailable | ReceiptUnavailable => {
            Code::FailedPrecondition
        }
        SessionAlreadyExists | DuplicateMessage => Code::AlreadyExists,
        PayloadTooLarge | RateLimited | StreamLagged => Code::ResourceExhausted,
        _ => Code::Internal,
    };
    refusal.message.truncate(refusal.message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let mut status = Status::new(code, refusal.message);
    status.metadata_mut().insert(CODE_HEADER, MetadataValue::from_static(refusal.code.as_str()));
    if !refusal.details.is_empty() {
        status.metadata_mut().insert_bin(DETAILS_KEY, MetadataValue::from_bytes(&refusal.details));
    }
    status
}

/// The refusal that a status carries. One without the protocol's code is a transport failure.
pub(crate) fn refusal_of(status: &Status) -> Option<Refusal> {
    let code = ErrorCode::parse(status.metadata().get(CODE_HEADER)?.to_str().ok()?)?;
    let details = status.metadata().get_bin(DETAILS_KEY).and_then(|value| value.to_bytes().ok());
    Some(Refusal {
        code,
        message: status.message().to_owned(),
        details: details.unwrap_or_default().into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The compiler cannot see a new code fall to the last arm.
    #[test]
    fn only_an_internal_error_is_internal() {
        for &code in ErrorCode::ALL {
            let found = status(Refusal::new(code, "")).code();
            assert_eq!(found == Code::Internal, code == ErrorCode::InternalError, "{code}");
        }
    }
}
