//! The gate's contract: what is asked, what is answered, the policy between them, and the evidence.
//!
//! ```
//! use macp_types::gate::{Contract, DecisionRequest};
//!
//! let text = r#"{"contractVersion": "aruntime.policy-approval.v1", "idempotencyKey": "", "action": {
//!     "taskType": "refund", "tenantRef": "acme", "toolRef": "pay", "resource": "order:7", "parameters": {}}}"#;
//! let problems = DecisionRequest::parse(text).unwrap_err();
//! assert_eq!(problems.to_string(), "`/idempotencyKey` must be non-empty");
//! ```

mod addendum;
mod audit;
mod contract;
mod error;
mod event;
pub mod evidence;
mod halt;
pub mod period;
mod policy;
mod record;
mod request;
mod scalar;
mod tool_call;
mod view;

use schemars::Schema;

pub use addendum::*;
pub use audit::*;
pub use contract::Contract;
pub use error::{ErrorBody, GateCode, GateError};
pub use event::*;
pub use halt::*;
pub use policy::*;
pub use record::*;
pub use request::*;
pub use scalar::{Decimal, Utc};
pub use tool_call::*;
pub use view::*;

pub const CONTRACT_VERSION: &str = "aruntime.policy-approval.v1";

/// The gate's schemas, each under the stem of its file name.
pub(crate) fn schemas() -> [(&'static str, Schema); 5] {
    [
        ("policy-approval.v1", DecisionRecord::schema()),
        ("gate/decision-request", Ask::schema()),
        ("gate/halt-request", HaltRequest::schema()),
        ("gate/error", ErrorBody::schema()),
        ("gate/policy", PolicyDocument::schema()),
    ]
}

/// Declares an enum whose variants are words in JSON, in URLs and in sentences.
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().copied().find(|variant| variant.as_str() == word);
                found.ok_or_else(|| format!("must be one of {}", [$($word),*].join(", ")))
            }
        }
    };
}
use words;
