//! What an action's parameters may be.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::written::WrittenParameter;
use crate::gate::{Decimal, scalar::Digest, words};

/// One tool's own declarations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tool {
    /// Pins an MCP tool. Once its definition has another digest, the gateway hides it and its calls abstain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Digest>")]
    pub definition: Option<String>,
    /// They add to the policy's `parameters`.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 256, "propertyNames" = { "minLength": 1, "maxLength": 256 }))]
    pub parameters: BTreeMap<String, Parameter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "WrittenParameter", into = "WrittenParameter")]
#[schemars(with = "WrittenParameter")]
#[non_exhaustive]
pub struct Parameter {
    pub kind: ParameterType,
    pub optional: bool,
    /// Inclusive, for a number or for the length of a list.
    pub min: Option<Decimal>,
    /// Inclusive, for a number or for the length of a list.
    pub max: Option<Decimal>,
    pub one_of: Option<Vec<Value>>,
    /// What the log gets in place of the value. `redact: temporary` reads here as a hash.
    pub redact: Option<Redact>,
    /// The hashed value is also kept for a time, for the decision's readers.
    pub is_temporary: bool,
    /// The one of `redaction.rules` under which it is redacted.
    pub rule: Option<String>,
    /// The items of a list.
    pub of: Option<Box<Parameter>>,
    /// The members of an object.
    pub fields: Option<BTreeMap<String, Parameter>>,
}

words! {
    #[non_exhaustive]
    pub enum ParameterType {
        String = "string",
        Integer = "integer",
        Decimal = "decimal",
        Boolean = "boolean",
        Json = "json",
        List = "list",
        Object = "object",
        Email = "email",
        Url = "url",
        Path = "path",
    }
}

impl ParameterType {
    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::String | Self::Email | Self::Url | Self::Path)
    }
}

words! {
    /// `omit` drops the value, and `hash` replaces it by a keyed hash.
    pub enum Redact {
        Omit = "omit",
        Hash = "hash",
    }
}
