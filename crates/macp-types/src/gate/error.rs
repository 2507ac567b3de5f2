use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CONTRACT_VERSION, contract::contract, scalar::Version, words};
use crate::{ErrorCode, Pointer, Problem, Problems, Refusal};

words! {
    /// Programs match on these, never on wording.
    #[non_exhaustive]
    pub enum GateCode {
        /// The request breaks the contract, or the policy's declarations. Correct what `path` points at.
        ContractValidationFailed = "contract-validation-failed",
        /// The credential is missing or invalid.
        Unauthenticated = "unauthenticated",
        /// There is no such thing, or the caller may not read it. Check its tenants and roles.
        NotFound = "not-found",
        /// The body is over its limit. Send a reference to the data.
        PayloadTooLarge = "payload-too-large",
        /// The credential lacks the role, tenant or option that the message names.
        Forbidden = "forbidden",
        /// The caller had a hand in the request. Someone else must do this.
        SeparationOfDuties = "separation-of-duties",
        /// The policy allows no override. Open a review, or change the policy.
        OverrideNotAllowed = "override-not-allowed",
        /// The key was used for another action. Use a new key.
        IdempotencyConflict = "idempotency-conflict",
        /// This is not the action that was decided. Ask for a new decision.
        ActionMismatch = "action-mismatch",
        /// The decision does not permit the action. If it is pending, wait for it.
        NotPermitted = "not-permitted",
        /// Another attempt used the permission. Do not act.
        AlreadyRedeemed = "already-redeemed",
        /// The decision's window has closed. Ask for a new one.
        Expired = "expired",
        /// The decision is past the stage at which this could be done. Read it again.
        DecisionClosed = "decision-closed",
        /// The policy has a newer version, or was retired. Ask for a new decision.
        PolicySuperseded = "policy-superseded",
        /// That version was published with other content. Choose a new version.
        PolicyVersionExists = "policy-version-exists",
        /// Another active policy covers some of the same. Narrow a scope, or retire that policy.
        ScopeOverlap = "scope-overlap",
        /// The caller is over a limit. Wait, then send the same request again.
        RateLimited = "rate-limited",
        /// The server could not finish. Send the same request again: it takes effect at most once.
        Unavailable = "unavailable",
        /// The route exists, but not with this HTTP method. The `Allow` header lists its methods.
        MethodNotAllowed = "method-not-allowed",
        /// At this time, or with what has been redeemed since, the policy wants more. The decision is cancelled: ask for a new one.
        ConditionsChanged = "conditions-changed",
        /// A halt stops this action until a policy manager lifts it. `GET /halts` gives its reason.
        Halted = "halted",
        /// The store's audit tree is damaged, or does not extend a checkpoint that this node signed. Run `macp verify`, or after a restore `macp store restored`.
        HistoryRewritten = "history-rewritten",
    }
}

impl GateCode {
    pub fn http_status(self) -> u16 {
        use GateCode::*;
        match self {
            ContractValidationFailed => 400,
            Unauthenticated => 401,
            Forbidden | SeparationOfDuties | OverrideNotAllowed => 403,
            NotFound => 404,
            MethodNotAllowed => 405,
            IdempotencyConflict | ActionMismatch | NotPermitted | AlreadyRedeemed | Expired
            | DecisionClosed | PolicySuperseded | PolicyVersionExists | ScopeOverlap
            | ConditionsChanged | Halted | HistoryRewritten => 409,
            PayloadTooLarge => 413,
            RateLimited => 429,
            Unavailable => 503,
        }
    }

    pub fn is_retryable(self) -> bool {
        matches!(self, Self::RateLimited | Self::Unavailable)
    }
}

/// Why the gate did not do what was asked. It never repeats a parameter's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct GateError {
    pub code: GateCode,
    pub message: String,
    /// Where the request is at fault, if that can be said.
    pub problems: Problems,
}

/// Builds a [`GateError`] as [`refuse!`](crate::refuse) builds a refusal.
#[macro_export]
macro_rules! gate_error {
    ($code:ident, $message:literal $(, $text:expr)* $(,)?) => {
        $crate::gate::GateError::new($crate::gate::GateCode::$code, format!($message $(, $crate::Quoted(&$text))*))
    };
}

/// Returns early with the [`gate_error!`](crate::gate_error) of the remaining arguments unless the first holds.
#[macro_export]
macro_rules! gate_ensure {
    ($holds:expr, $($error:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err($crate::gate_error!($($error)+).into());
        }
    }};
}

impl GateError {
    pub fn new(code: GateCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), problems: Problems::default() }
    }

    /// The same error, about one member of the request.
    #[must_use]
    pub fn at(self, path: impl Into<Pointer>) -> Self {
        Self { problems: Problem::new(path, &self.message).into(), ..self }
    }

    /// The JSON Pointer of the first problem, or an empty one.
    pub fn path(&self) -> &str {
        self.problems.first().map_or("", |problem| problem.path.as_str())
    }
}

impl From<Problems> for GateError {
    fn from(problems: Problems) -> Self {
        Self { code: GateCode::ContractValidationFailed, message: problems.to_string(), problems }
    }
}

impl From<Problem> for GateError {
    fn from(problem: Problem) -> Self {
        Problems::from(problem).into()
    }
}

/// For what the gate shares with sessions: credentials, limits and the store.
impl From<Refusal> for GateError {
    fn from(Refusal { code, message, .. }: Refusal) -> Self {
        let code = match code {
            ErrorCode::InvalidRequest => GateCode::ContractValidationFailed,
            ErrorCode::Unauthenticated => GateCode::Unauthenticated,
            ErrorCode::Forbidden => GateCode::Forbidden,
            ErrorCode::SessionNotFound | ErrorCode::HistoryUnavailable => GateCode::NotFound,
            ErrorCode::PayloadTooLarge => GateCode::PayloadTooLarge,
            ErrorCode::RateLimited => GateCode::RateLimited,
            _ => GateCode::Unavailable,
        };
        Self::new(code, message)
    }
}

/// The body of every error under `/gate/v1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ErrorBody {
    error: ErrorMembers,
}

contract!(ErrorBody);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
struct ErrorMembers {
    code: GateCode,
    #[schemars(with = "Version")]
    contract_version: String,
    supported_contract_versions: Vec<String>,
    /// The JSON Pointer of the first problem, or empty.
    path: String,
    message: String,
    retryable: bool,
    /// Every problem, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    problems: Vec<Problem>,
}

impl From<GateError> for ErrorBody {
    fn from(error: GateError) -> Self {
        let error = ErrorMembers {
            code: error.code,
            contract_version: CONTRACT_VERSION.to_owned(),
            supported_contract_versions: vec![CONTRACT_VERSION.to_owned()],
            path: error.path().to_owned(),
            retryable: error.code.is_retryable(),
            problems: if error.problems.len() > 1 { error.problems.to_vec() } else { Vec::new() },
            message: error.message,
        };
        Self { error }
    }
}

impl From<ErrorBody> for GateError {
    fn from(ErrorBody { error }: ErrorBody) -> Self {
        let plain = Self::new(error.code, error.message);
        match error.problems.into_iter().collect::<Problems>() {
            several if !several.is_empty() => Self { problems: several, ..plain },
            _ if error.path.is_empty() => plain,
            _ => plain.at(Pointer::new(error.path)),
        }
    }
}
