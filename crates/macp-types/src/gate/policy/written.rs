//! The written form of the types whose released shape cannot hold all that a policy can say.
//!
//! Serde and the schema see only these. Each converts to its public type and back without loss.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Input, Parameter, ParameterInput, ParameterType, PolicyTest, Redact, TallyInput, TimeInput,
};
use crate::gate::{Answer, Decimal, RequiredApproval, Utc, Verdict, scalar::*};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Parameter", rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct WrittenParameter {
    #[serde(rename = "type")]
    kind: ParameterType,
    #[serde(default)]
    optional: bool,
    /// Inclusive, for a number or for the length of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<Decimal>,
    /// Inclusive, for a number or for the length of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<Decimal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    one_of: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    redact: Option<WrittenRedact>,
    /// The one of `redaction.rules` under which it is redacted.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
    /// The items of a list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Parameter")]
    of: Option<Box<Parameter>>,
    /// The members of an object.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 256, "propertyNames" = { "minLength": 1, "maxLength": 256 }))]
    fields: Option<BTreeMap<String, Parameter>>,
}

/// `omit` drops the value, and `hash` replaces it by a keyed hash. `temporary` does so too, but the
/// decision's readers see the value until it is forgotten.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Redact", rename_all = "lowercase")]
enum WrittenRedact {
    Omit,
    Hash,
    Temporary,
}

impl From<WrittenParameter> for Parameter {
    fn from(written: WrittenParameter) -> Self {
        let WrittenParameter { kind, optional, min, max, one_of, redact, rule, of, fields } =
            written;
        let is_temporary = redact == Some(WrittenRedact::Temporary);
        let redact = redact.map(|redact| match redact {
            WrittenRedact::Omit => Redact::Omit,
            WrittenRedact::Hash | WrittenRedact::Temporary => Redact::Hash,
        });
        Self { kind, optional, min, max, one_of, redact, is_temporary, rule, of, fields }
    }
}

impl From<Parameter> for WrittenParameter {
    fn from(parameter: Parameter) -> Self {
        let Parameter { kind, optional, min, max, one_of, redact, is_temporary, rule, of, fields } =
            parameter;
        let redact = redact.map(|redact| match redact {
            Redact::Omit => WrittenRedact::Omit,
            Redact::Hash if is_temporary => WrittenRedact::Temporary,
            Redact::Hash => WrittenRedact::Hash,
        });
        Self { kind, optional, min, max, one_of, redact, rule, of, fields }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Input", tag = "from", rename_all = "lowercase", rename_all_fields = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) enum WrittenInput {
    /// Looked up by the action's tool.
    Tool {
        /// All strings, all whole numbers, or all booleans.
        #[schemars(extend("minProperties" = 1))]
        values: Map<String, Value>,
    },
    Parameter(ParameterInput),
    /// The first of these roles that the caller holds.
    Role {
        #[schemars(with = "Vec<Name>", length(min = 1, max = 256))]
        one_of: Vec<String>,
    },
    Time(TimeInput),
    Tally(TallyInput),
}

impl From<WrittenInput> for Input {
    fn from(written: WrittenInput) -> Self {
        match written {
            WrittenInput::Tool { values } => Self::Tool { values },
            WrittenInput::Parameter(ParameterInput {
                parameter: Some(parameter),
                parameters: None,
                bands,
                classes: None,
            }) => Self::Parameter { parameter, bands },
            WrittenInput::Parameter(input) => Self::Parameters(input),
            WrittenInput::Role { one_of } => Self::Role { one_of },
            WrittenInput::Time(input) => Self::Time(input),
            WrittenInput::Tally(input) => Self::Tally(input),
        }
    }
}

impl From<Input> for WrittenInput {
    fn from(input: Input) -> Self {
        match input {
            Input::Tool { values } => Self::Tool { values },
            Input::Parameter { .. } | Input::Parameters(_) => {
                Self::Parameter(input.of_parameters().unwrap_or_default())
            }
            Input::Role { one_of } => Self::Role { one_of },
            Input::Time(input) => Self::Time(input),
            Input::Tally(input) => Self::Tally(input),
        }
    }
}

impl Input {
    /// The one form of both variants that are written `from: parameter`.
    pub fn of_parameters(&self) -> Option<ParameterInput> {
        match self {
            Self::Parameter { parameter, bands } => Some(ParameterInput {
                parameter: Some(parameter.clone()),
                bands: bands.clone(),
                ..ParameterInput::default()
            }),
            Self::Parameters(input) => Some(input.clone()),
            Self::Tool { .. } | Self::Role { .. } | Self::Time(_) | Self::Tally(_) => None,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename = "PolicyTest", rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct WrittenTest {
    #[schemars(with = "Name")]
    name: String,
    /// The first of the scope's, if absent. So are the next two.
    #[serde(skip_serializing_if = "Option::is_none")]
    task_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_ref: Option<String>,
    /// The caller's.
    #[serde(default)]
    roles: Vec<String>,
    #[serde(default)]
    parameters: Map<String, Value>,
    /// The start of 2000, if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Utc>,
    /// Each tally's total before this action, by the input's name. It is zero if absent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    tallies: BTreeMap<String, Decimal>,
    expect: Answer,
    /// All of them, in any order.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason_codes: Option<Vec<String>>,
    /// All of them, in any order.
    #[serde(skip_serializing_if = "Option::is_none")]
    required_approvals: Option<Vec<RequiredApproval>>,
}

impl From<WrittenTest> for PolicyTest {
    fn from(test: WrittenTest) -> Self {
        Self {
            name: test.name,
            task_type: test.task_type,
            tenant_ref: test.tenant_ref,
            tool_ref: test.tool_ref,
            roles: test.roles,
            parameters: test.parameters,
            at: test.at,
            tallies: test.tallies,
            expect: test.expect.verdict().unwrap_or(Verdict::Deny),
            expects_invalid: test.expect == Answer::Invalid,
            reason_codes: test.reason_codes,
            required_approvals: test.required_approvals,
        }
    }
}

impl From<PolicyTest> for WrittenTest {
    fn from(test: PolicyTest) -> Self {
        Self {
            expect: test.expected(),
            name: test.name,
            task_type: test.task_type,
            tenant_ref: test.tenant_ref,
            tool_ref: test.tool_ref,
            roles: test.roles,
            parameters: test.parameters,
            at: test.at,
            tallies: test.tallies,
            reason_codes: test.reason_codes,
            required_approvals: test.required_approvals,
        }
    }
}
