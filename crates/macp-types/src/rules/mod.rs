//! Governance rules: what a policy's `rules` may say, for each standard mode.
//!
//! Each key is declared once, here. Admission checks a policy against the schemas that these types
//! generate. Deserializing is lenient about unknown keys, because a stored policy is never checked
//! again and a policy for `*` holds the keys of every mode.

mod decision;
mod definition;
mod others;

use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub use decision::*;
pub use definition::PolicyDefinition;
pub use others::*;

use crate::mode_id;

/// Reads a policy's `rules` text, where an empty string means no rules.
pub fn read<R: DeserializeOwned + Default>(rules: &str) -> serde_json::Result<R> {
    if rules.is_empty() { Ok(R::default()) } else { crate::json::parse(rules) }
}

/// The modes that have rules of their own, with the schema of each.
pub fn schemas() -> impl Iterator<Item = (&'static str, Schema)> {
    fn of<R: JsonSchema>() -> Schema {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        settings.into_generator().into_root_schema_for::<R>()
    }
    [
        (mode_id::DECISION, of::<DecisionRules>()),
        (mode_id::PROPOSAL, of::<ProposalRules>()),
        (mode_id::TASK, of::<TaskRules>()),
        (mode_id::HANDOFF, of::<HandoffRules>()),
        (mode_id::QUORUM, of::<QuorumRules>()),
    ]
    .into_iter()
}

/// The schema for a policy whose mode is `*`: the union of all [`schemas`].
pub fn any_mode_schema() -> Schema {
    fn merge(into: &mut Value, from: Value) {
        if let (Value::Object(into), Value::Object(from)) = (into, from) {
            for (key, value) in from {
                if let Some(present) = into.get_mut(&key) {
                    merge(present, value);
                } else {
                    into.insert(key, value);
                }
            }
        }
    }
    let mut union = json!({
        "title": "AnyModeRules",
        "description": "Rules of a policy for every mode. Each mode reads only its own keys.",
    });
    for (_, schema) in schemas() {
        merge(&mut union, schema.to_value());
    }
    // Only the value `false` refuses everything, so a failure here fails closed.
    union.try_into().unwrap_or(Schema::from(false))
}

/// Who may send a Commitment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = closed, transform = roles_required)]
#[non_exhaustive]
pub struct CommitmentRules {
    pub authority: Authority,
    /// The sender ids that may commit under `designated_role`.
    pub designated_roles: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Authority {
    #[default]
    InitiatorOnly,
    AnyParticipant,
    DesignatedRole,
}

/// Refuses undefined keys, other than annotations, which start with `_` or `$`.
fn closed(schema: &mut Schema) {
    schema.insert("patternProperties".to_owned(), json!({ "^[_$]": true }));
    schema.insert("additionalProperties".to_owned(), json!(false));
}

/// Adds requirements that hold only while `key` has one value.
fn when(schema: &mut Schema, key: &str, cases: &[(&str, Value)]) {
    let conditions = cases.iter().map(|(value, then)| {
        json!({ "if": { "properties": { key: { "const": value } }, "required": [key] }, "then": then })
    });
    schema.insert("allOf".to_owned(), conditions.collect());
}

fn roles_required(schema: &mut Schema) {
    let roles = json!({
        "required": ["designated_roles"],
        "properties": { "designated_roles": { "minItems": 1 } },
    });
    when(schema, "authority", &[("designated_role", roles)]);
}
