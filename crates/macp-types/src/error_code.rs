use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! error_codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The protocol's registry of error codes. Programs match on these, never on wording.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl ErrorCode {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

error_codes! {
    /// The message is malformed, or breaks a rule of its mode. Correct it and send it again.
    InvalidEnvelope = "INVALID_ENVELOPE",
    /// A request other than an envelope is malformed. The message names the field.
    InvalidRequest = "INVALID_REQUEST",
    /// The session id could be guessed. Use a lowercase UUID of version 4 or 7.
    InvalidSessionId = "INVALID_SESSION_ID",
    /// The policy is invalid, or is for another mode. The message lists every problem.
    InvalidPolicyDefinition = "INVALID_POLICY_DEFINITION",
    /// The mode or its version is not registered. `Initialize` lists those that are.
    ModeNotSupported = "MODE_NOT_SUPPORTED",
    /// The protocol version is not `1.0`.
    UnsupportedProtocolVersion = "UNSUPPORTED_PROTOCOL_VERSION",
    /// The credential is missing or invalid, or belongs to someone other than `sender`.
    Unauthenticated = "UNAUTHENTICATED",
    /// The caller may not do this. Check the roster, the policy's authority and the credential.
    Forbidden = "FORBIDDEN",
    /// The policy denies this Commitment. The details give the reasons; the session stays open.
    PolicyDenied = "POLICY_DENIED",
    /// The old name of `FORBIDDEN`. This server never sends it.
    Unauthorized = "UNAUTHORIZED",
    /// No session has this id. If another agent starts it, try again shortly.
    SessionNotFound = "SESSION_NOT_FOUND",
    /// No policy has this id. Register it first.
    UnknownPolicyVersion = "UNKNOWN_POLICY_VERSION",
    /// The server has no manifest for this agent. Leave `agent_id` empty for its own.
    AgentNotFound = "AGENT_NOT_FOUND",
    /// The session is suspended or has ended. Resume it, or start another.
    SessionNotOpen = "SESSION_NOT_OPEN",
    /// Policies come from a directory. Change the files and restart the server.
    RegistryReadOnly = "REGISTRY_READ_ONLY",
    /// The history asked for was discarded. The details say where to resume.
    HistoryUnavailable = "HISTORY_UNAVAILABLE",
    /// The session has no receipt, because no hashable Commitment resolved it.
    ReceiptUnavailable = "RECEIPT_UNAVAILABLE",
    /// A session has this id already. Choose a new one.
    SessionAlreadyExists = "SESSION_ALREADY_EXISTS",
    /// Reserved. A repeated message is acknowledged as a duplicate instead.
    DuplicateMessage = "DUPLICATE_MESSAGE",
    /// The payload or the session's history is over its limit. Send a reference to the data.
    PayloadTooLarge = "PAYLOAD_TOO_LARGE",
    /// The caller is over a limit. Wait, then send the same message again.
    RateLimited = "RATE_LIMITED",
    /// The subscriber fell too far behind. Subscribe again from the last sequence received.
    StreamLagged = "STREAM_LAGGED",
    /// The server could not finish. Send the same message again: it takes effect at most once.
    InternalError = "INTERNAL_ERROR",
}

impl ErrorCode {
    /// The status that the HTTP binding answers with.
    pub fn http_status(self) -> u16 {
        use ErrorCode::*;
        match self {
            InvalidEnvelope
            | InvalidRequest
            | InvalidSessionId
            | InvalidPolicyDefinition
            | ModeNotSupported
            | UnsupportedProtocolVersion => 400,
            Unauthenticated => 401,
            Forbidden | PolicyDenied | Unauthorized => 403,
            SessionNotFound | UnknownPolicyVersion | AgentNotFound => 404,
            SessionNotOpen | RegistryReadOnly | HistoryUnavailable | ReceiptUnavailable
            | SessionAlreadyExists | DuplicateMessage => 409,
            PayloadTooLarge => 413,
            RateLimited => 429,
            InternalError => 500,
            StreamLagged => 503,
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.as_str() == name)
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
