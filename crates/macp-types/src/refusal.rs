use std::fmt::{self, Write};

use serde::Serialize;
use serde_json::json;

use crate::{AgentId, ErrorCode, wire::MacpError};

/// Why a request was not carried out: a code for programs and a cause for people.
///
/// Build one with [`refuse!`](crate::refuse) or [`ensure!`](crate::ensure).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
    /// JSON that the code calls for, or nothing.
    pub details: Vec<u8>,
}

/// Builds a [`Refusal`] from the name of an [`ErrorCode`] and a message.
///
/// Each `{}` takes a caller's text and shows it [`Quoted`]. Name a variable in the braces only
/// for a value that the caller cannot choose freely, such as a number.
///
/// ```
/// let refusal = macp_types::refuse!(InvalidEnvelope, "{} already voted on {}", "agent://b", "p1");
/// assert_eq!(refusal.message, "`agent://b` already voted on `p1`");
/// ```
#[macro_export]
macro_rules! refuse {
    ($code:ident, $message:literal $(, $text:expr)* $(,)?) => {
        $crate::Refusal::new(
            $crate::ErrorCode::$code,
            format!($message $(, $crate::Quoted(&$text))*),
        )
    };
}

/// Returns early with the [`refuse!`](crate::refuse) of the remaining arguments unless the first holds.
#[macro_export]
macro_rules! ensure {
    ($holds:expr, $($refusal:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err($crate::refuse!($($refusal)+).into());
        }
    }};
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: Vec::new() }
    }

    /// A `POLICY_DENIED` that carries its reasons in order.
    pub fn denied(denials: &[Denial]) -> Self {
        let reasons: Vec<_> = denials.iter().map(|denial| denial.message.as_str()).collect();
        Self::new(ErrorCode::PolicyDenied, reasons.join("; "))
            .with_details(&json!({ "reasons": reasons, "denials": denials }))
    }

    /// A `POLICY_DENIED` of the gate, with the decision behind it if one was made.
    pub fn gated(denial: &Denial, decision_id: Option<&str>) -> Self {
        let mut details = json!({ "reasons": [denial.message], "denials": [denial] });
        if let (Some(id), Some(members)) = (decision_id, details.as_object_mut()) {
            members.insert("decision_id".to_owned(), id.into());
        }
        Self::new(ErrorCode::PolicyDenied, &denial.message).with_details(&details)
    }

    #[must_use]
    pub fn with_details(mut self, details: &serde_json::Value) -> Self {
        // Canonical, so that the bytes do not depend on how `serde_json` orders maps.
        self.details = crate::json::canonical(details).into_bytes();
        self
    }

    /// The wire form, about the message and session with these ids.
    pub fn into_error(self, session_id: &str, message_id: &str) -> MacpError {
        MacpError {
            code: self.code.as_str().to_owned(),
            message: self.message,
            session_id: session_id.to_owned(),
            message_id: message_id.to_owned(),
            details: self.details,
        }
    }
}

impl From<MacpError> for Refusal {
    /// A code outside the registry is taken as `INTERNAL_ERROR`, and kept in the message.
    fn from(MacpError { code, message, details, .. }: MacpError) -> Self {
        let (code, message) = match ErrorCode::parse(&code) {
            Some(code) => (code, message),
            None => (ErrorCode::InternalError, format!("{}: {message}", Quoted(&code))),
        };
        Self { code, message, details }
    }
}

/// One reason for which a policy denies a Commitment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Denial {
    pub code: DenialCode,
    /// Holds no participant ids.
    pub message: String,
    /// For a veto, the critical objectors in sorted order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub participants: Vec<AgentId>,
}

impl Denial {
    pub fn new(code: DenialCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), participants: Vec::new() }
    }
}

/// The kind of a [`Denial`]. The set is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DenialCode {
    EvaluationRequired,
    ConfidenceBelowMinimum,
    Veto,
    QuorumNotMet,
    NoVotes,
    ThresholdNotMet,
    DeclineOverApproval,
    DeclineNotBacked,
    OutputRequired,
    InvalidRules,
    UnsupportedSchemaVersion,
    ApprovalRequired,
    GateDenied,
    GateAbstained,
}

/// Shows a caller's text in backticks, shortened and with control characters escaped, so that it
/// is safe in a header, a log line or a terminal.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Enough for the longest session id.
        const SHOWN: usize = 128;

        f.write_char('`')?;
        for (index, character) in self.0.chars().enumerate() {
            match character {
                _ if index == SHOWN => return f.write_str("...`"),
                '\'' | '"' => f.write_char(character)?,
                '`' => f.write_str("\\`")?,
                _ => write!(f, "{}", character.escape_debug())?,
            }
        }
        f.write_char('`')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_break_out() {
        assert_eq!(Quoted("né \"x\"").to_string(), "`né \"x\"`");
        assert_eq!(Quoted("a`\n\x1b[2J\u{202e}").to_string(), r"`a\`\n\u{1b}[2J\u{202e}`");
        assert_eq!(Quoted(&"é".repeat(500)).to_string(), format!("`{}...`", "é".repeat(128)));
    }
}
