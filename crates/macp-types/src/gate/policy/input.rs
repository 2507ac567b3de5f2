//! What a policy's rules see.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::written::WrittenInput;
use crate::{
    gate::{Decimal, scalar::*, words},
    json::whole,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "WrittenInput", into = "WrittenInput")]
#[schemars(with = "WrittenInput")]
#[non_exhaustive]
pub enum Input {
    /// Looked up by the action's tool.
    Tool {
        /// All strings, all whole numbers, or all booleans.
        values: Map<String, Value>,
    },
    /// A parameter's band, or else its hash if it is hashed, or else the parameter as it is.
    Parameter {
        parameter: String,
        bands: Option<Vec<Band>>,
    },
    /// The first of these roles that the caller holds.
    Role {
        one_of: Vec<String>,
    },
    /// `from: parameter`, with `classes` or with several `parameters`.
    Parameters(ParameterInput),
    Time(TimeInput),
    Tally(TallyInput),
}

/// Reads one parameter or several, as they are or through bands or classes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct ParameterInput {
    /// `customer.email` reads a field of an object, also through lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameter: Option<String>,
    /// In place of `parameter`. The input is then a set, as it is for a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 32))]
    pub parameters: Option<Vec<String>>,
    /// For numbers: the first band whose `upTo` is not below the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub bands: Option<Vec<Band>>,
    /// For text: the first class with a pattern that fits. The last has none, and takes the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub classes: Option<Vec<Class>>,
}

impl ParameterInput {
    /// The names of all that it reads.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parameter.iter().chain(self.parameters.iter().flatten()).map(String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Band {
    #[schemars(with = "Name")]
    pub name: String,
    /// Inclusive. The last band may have no bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub up_to: Option<Decimal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Class {
    #[schemars(with = "Name")]
    pub name: String,
    /// Patterns for the whole value, in which `*` is anything. In a path, `*` stays within a
    /// segment, and `**` is any number of segments.
    #[serde(rename = "match", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Name>", length(min = 1))]
    pub patterns: Vec<String>,
}

/// Classes the moment of the decision, and again that of its redemption.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct TimeInput {
    /// An IANA name, such as Europe/Berlin.
    #[schemars(with = "Name")]
    pub zone: String,
    /// The first that fits. The last names nothing, and takes the rest.
    #[schemars(length(min = 1, max = 256))]
    pub classes: Vec<TimeClass>,
}

/// Each part that it names must fit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct TimeClass {
    #[schemars(with = "Name")]
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 7))]
    pub days: Vec<Day>,
    /// Such as `09:00-17:00`. The end is exclusive, and may be past midnight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hours: Option<String>,
    /// Each is a date, or an inclusive range such as `2030-12-23..2031-01-02`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 1000))]
    pub dates: Vec<String>,
}

words! {
    pub enum Day {
        Monday = "mon",
        Tuesday = "tue",
        Wednesday = "wed",
        Thursday = "thu",
        Friday = "fri",
        Saturday = "sat",
        Sunday = "sun",
    }
}

/// A budget or a rate, over this action and those that were redeemed in a window of time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct TallyInput {
    /// Only these tools count. For others, the input is absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Name>", length(min = 1, max = 256))]
    pub tools: Vec<String>,
    /// The parameter to add up. Without it, actions are counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sum: Option<String>,
    /// Any of `person`, `sender`, `tool`, `resource` and `parameter:<name>`. Each tenant always has its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Name>", length(max = 8))]
    pub by: Vec<String>,
    /// At most ten years.
    #[serde(deserialize_with = "whole")]
    #[schemars(range(min = 1, max = 316_224_000))]
    pub window_seconds: u32,
    #[schemars(length(min = 1, max = 256))]
    pub bands: Vec<Band>,
}
