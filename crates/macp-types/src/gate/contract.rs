use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::{Pointer, Problem, Problems, conformity::Checker, json};

/// A document that the gate reads. Read it with [`parse`](Self::parse): `Deserialize` alone checks
/// little more than types.
pub trait Contract: DeserializeOwned + JsonSchema {
    /// Checks what the [`schema`](Self::schema) states.
    fn checker() -> &'static Checker;

    /// Checks what JSON Schema cannot state.
    fn check(&self, _problems: &mut Problems) {}

    fn schema() -> Schema {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        settings
            .with_transform(RecursiveTransform(absent_is_not_null))
            .into_generator()
            .into_root_schema_for::<Self>()
    }

    fn parse(text: &str) -> Result<Self, Problems> {
        Self::from_json(&json::parse_exact(text, json::EXACT_DEPTH)?)
    }

    /// Reads a value that came from [`json::parse_exact`].
    fn from_json(value: &Value) -> Result<Self, Problems> {
        let mut problems = Self::checker().check(value);
        // In a document of another version, nothing else can be judged.
        if let Some(version) =
            problems.iter().find(|problem| problem.path.as_str() == "/contractVersion")
        {
            return Err(version.clone().into());
        }
        problems.clone().or(())?;
        let document = Self::from_checked(value)?;
        document.check(&mut problems);
        problems.or(document)
    }

    /// Reads a value without checking it against the schema.
    fn from_checked(value: &Value) -> Result<Self, Problem> {
        // Tracking the path costs time, so only a failure pays for it.
        Self::deserialize(value).or_else(|_| serde_path_to_error::deserialize(value)).map_err(
            |error| {
                let path = error.path().iter().fold(Pointer::default(), |path, step| match step {
                    Segment::Seq { index } => path.join(index),
                    Segment::Map { key } => path.join(key),
                    Segment::Enum { .. } | Segment::Unknown => path,
                });
                Problem::new(path, error.into_inner().to_string())
            },
        )
    }
}

/// Implements [`Contract`], with any further methods.
macro_rules! contract {
    ($name:ty $(, $($methods:tt)*)?) => {
        impl $crate::gate::Contract for $name {
            fn checker() -> &'static $crate::conformity::Checker {
                use std::sync::LazyLock;
                use $crate::{conformity::Checker, gate::Contract};
                static CHECKER: LazyLock<Checker> = LazyLock::new(|| Checker::new(&<$name as Contract>::schema()));
                &CHECKER
            }

            $($($methods)*)?
        }
    };
}
pub(super) use contract;

/// An optional member is left out, never null. In YAML, `redact:` with its value forgotten is null.
fn absent_is_not_null(schema: &mut Schema) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let members = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    for (_, member) in members.filter(|(name, _)| !required.iter().any(|needed| needed == *name)) {
        if let Some(Value::Array(constants)) = member.get_mut("enum") {
            constants.retain(|constant| !constant.is_null());
        }
        if let Some(types) = member.get_mut("type").filter(|types| types.is_array()) {
            let rest: Vec<_> = types
                .as_array()
                .into_iter()
                .flatten()
                .filter(|kind| *kind != "null")
                .cloned()
                .collect();
            *types = <[Value; 1]>::try_from(rest).map_or_else(Value::from, |[only]| only);
        }
    }
}

/// Adds a requirement that holds only while `key` is `value`.
pub(super) fn require_when(schema: &mut Schema, key: &str, value: &str, then: Value) {
    schema.insert(
        "if".to_owned(),
        serde_json::json!({ "properties": { key: { "const": value } }, "required": [key] }),
    );
    schema.insert("then".to_owned(), then);
}
