use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::wire::PolicyDescriptor;

/// A governance policy as it is written in a file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct PolicyDefinition {
    pub policy_id: String,
    /// A mode's name, or `*` for every mode.
    pub mode: String,
    pub description: String,
    #[schemars(range(min = 1, max = 3))]
    pub schema_version: u32,
    /// Follows the rules schema of `mode`.
    pub rules: Map<String, Value>,
}

impl From<PolicyDefinition> for PolicyDescriptor {
    fn from(definition: PolicyDefinition) -> Self {
        Self {
            policy_id: definition.policy_id,
            mode: definition.mode,
            description: definition.description,
            schema_version: definition.schema_version,
            rules: Value::Object(definition.rules).to_string(),
            registered_at_unix_ms: 0,
        }
    }
}
