//! Halts, which stop actions whatever their policy says.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Deed, contract::contract, scalar::*};
use crate::Problems;

/// Stops the actions that fit all that it names. If it names nothing, it stops all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HaltTarget {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Name>")]
    pub tenant_ref: Option<String>,
    /// Whoever asks or redeems for this person.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub person: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub sender: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Name>")]
    pub tool_ref: Option<String>,
}

impl HaltTarget {
    /// Each member that it has, by its name in JSON.
    pub fn members(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { tenant_ref, person, sender, tool_ref } = self;
        [("tenantRef", tenant_ref), ("person", person), ("sender", sender), ("toolRef", tool_ref)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct HaltRequest {
    #[schemars(with = "Reason")]
    pub reason: String,
    #[serde(flatten)]
    pub target: HaltTarget,
    /// Also cancels the open decisions that it stops. Otherwise they can be used once it is lifted.
    #[serde(default)]
    pub cancel_open: bool,
}

impl HaltRequest {
    /// One that stops everything, until its target is narrowed.
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), target: HaltTarget::default(), cancel_open: false }
    }
}

contract!(
    HaltRequest,
    // Such a halt would stop nothing, while its author believed that it did.
    fn check(&self, problems: &mut Problems) {
        for (name, value) in self.target.members() {
            problems.require(
                !value.contains('*') && value.trim() == value,
                format!("/{name}").as_str(),
                "must be one whole name, with no `*` and no space around it; leave it out to stop all",
            );
        }
    }
);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Halt {
    pub halt_id: String,
    pub reason: String,
    #[serde(flatten)]
    pub target: HaltTarget,
    pub cancel_open: bool,
    pub placed: Deed,
    pub lifted: Option<Deed>,
}

impl Halt {
    pub fn new(halt_id: String, request: HaltRequest, placed: Deed) -> Self {
        let HaltRequest { reason, target, cancel_open } = request;
        Self { halt_id, reason, target, cancel_open, placed, lifted: None }
    }
}

/// The halts that hold, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HaltList {
    pub halts: Vec<Halt>,
    /// Those that were lifted lately, in that order.
    pub lifted: Vec<Halt>,
}
