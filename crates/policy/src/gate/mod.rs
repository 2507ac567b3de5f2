//! The approval gate: policies that answer about an action, and the life of each answer.
//!
//! ```
//! use macp_policy::gate::{Format, Publication};
//!
//! let text = r#"
//! policyId: deploys
//! policyVersion: "1"
//! scope: { taskTypes: [deploy], tenantRefs: ["*"], toolRefs: [rollout] }
//! parameters: { replicas: { type: integer } }
//! inputs: { replicas: { from: parameter, parameter: replicas } }
//! rules:
//!   - { id: small, when: context.replicas <= 3, decision: allow, reasonCodes: [small] }
//! expiresAfterSeconds: 600
//! tests:
//!   - { name: four are too many, parameters: { replicas: 4 }, expect: allow }
//! "#;
//! let problems = Publication::check(text, Format::Yaml).unwrap_err();
//! assert_eq!(problems[0].path.as_str(), "/tests/0/expect");
//! ```

mod amount;
mod caller;
mod commitment;
mod comparisons;
mod conditions;
mod decision;
mod edition;
mod evidence;
mod halts;
mod inputs;
mod memo;
mod nesting;
mod parameters;
mod policy;
mod policy_set;
mod publication;
mod reconsider;
mod scope;
mod standing;
mod tally;
mod temporary;
mod terms;
mod tool_call;
mod verify;
mod version;
mod yaml;

#[doc(hidden)]
pub mod decision_id;

pub use decision::Command;
pub use policy::{Policy, Ruling};
pub use publication::{Format, MAX_POLICY_BYTES, Publication};
pub use reconsider::Reconsidered;
pub use verify::verify;
pub use yaml::line_of;

// What the server runs a decision with. It may change in any release.
#[doc(hidden)]
pub use {
    amount::Amount,
    caller::Caller,
    commitment::{Admission, Admitted, Commitment, GatedRequest, Linked},
    decision::{Change, Context, Decision, Entry, FoldError, Recheck, grants},
    edition::{Edition, person_key},
    evidence::evidence_of,
    halts::{HaltRight, Halts},
    inputs::{Circumstances, Count},
    policy_set::{Consequence, PolicySet},
    publication::authority_key,
    reconsider::Retrial,
    standing::{Standing, open_review},
    tally::{Counted, Window},
    terms::{Made, Question},
    tool_call::tool_action,
    verify::Verifier,
    version::{ActivePolicy, PolicyVersion, Published},
};

/// A hash that nobody can guess without a secret. Each `purpose` has hashes of its own.
pub trait KeyedHash: Sync {
    fn hash(&self, purpose: &str, text: &str) -> String;
}

/// Stands in where no hash is kept or compared.
#[doc(hidden)]
pub struct NoKey;

impl KeyedHash for NoKey {
    fn hash(&self, purpose: &str, text: &str) -> String {
        macp_types::json::digest(purpose, &text.into())
    }
}
