//! A policy's declarations for a tool's input schema. They accept all that the schema does, so
//! whatever no type fits exactly is `json`. Bounds are left to the tool, and to the policy's author.

use std::fmt::{self, Write};

use serde_json::{Value, json};

use super::yaml::{comment, flow, scalar};

/// The deepest that a policy nests lists and objects.
const MAX_DEPTH: usize = 8;
/// The most that a policy declares in one place, and the longest name.
const MAX_FIELDS: usize = 256;
/// A schema with one of these can accept more than its `type` and its `properties` say.
const WIDENING: [&str; 8] =
    ["$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "if", "patternProperties", "prefixItems"];

pub(super) struct Fields {
    fields: Vec<Field>,
    /// The schema takes other members too.
    is_open: bool,
}

struct Field {
    name: String,
    description: String,
    is_optional: bool,
    kind: Kind,
}

enum Kind {
    /// With the name of its type, and an example.
    Single(&'static str, Value),
    Choice(Vec<Value>),
    List(Box<Kind>),
    Object(Fields),
}

impl Fields {
    pub(super) fn of(schema: &Value) -> Self {
        let mut all = Self::at(schema, 0);
        // A tool's own arguments cannot be `json` as a whole, so those of each alternative are named too.
        for part in alternatives(schema, schema, 0) {
            for Field { name, description, .. } in Self::at(part, MAX_DEPTH).fields {
                if all.fields.len() < MAX_FIELDS
                    && all.fields.iter().all(|known| known.name != name)
                {
                    all.fields.push(Field {
                        name,
                        description,
                        is_optional: true,
                        kind: Kind::JSON,
                    });
                }
            }
        }
        all
    }

    fn at(schema: &Value, depth: usize) -> Self {
        let properties = schema.get("properties").and_then(Value::as_object);
        let required: Vec<_> = schema
            .get("required")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        let described =
            properties.into_iter().flatten().map(|(name, property)| (name.as_str(), property));
        let undescribed = required
            .iter()
            .filter(|name| properties.is_none_or(|known| !known.contains_key(**name)))
            .map(|name| (*name, &Value::Null));
        let mut fields: Vec<_> = (described.chain(undescribed))
            .map(|(name, property)| Field {
                name: name.to_owned(),
                description: property
                    .get("description")
                    .and_then(Value::as_str)
                    .unwrap_or_default()
                    .to_owned(),
                is_optional: !required.contains(&name),
                kind: Kind::of(property, depth),
            })
            .collect();
        let count = fields.len();
        fields.retain(|field| (1..=MAX_FIELDS).contains(&field.name.chars().count()));
        fields.truncate(MAX_FIELDS);
        let takes_others = ["additionalProperties", "unevaluatedProperties", "patternProperties"]
            .iter()
            .any(|key| schema.get(key).is_some_and(|others| *others != false));
        Self { is_open: takes_others || fields.len() < count, fields }
    }

    pub(super) fn write_parameters(&self, out: &mut String, indent: usize) -> fmt::Result {
        if self.is_open {
            comment(
                out,
                indent,
                "The tool takes further arguments, which its schema does not name. Declare those that it may get.",
            )?;
        }
        if self.fields.is_empty() { Ok(()) } else { self.write(out, indent, "parameters") }
    }

    fn write(&self, out: &mut String, indent: usize, key: &str) -> fmt::Result {
        writeln!(out, "{:indent$}{key}:", "")?;
        self.fields.iter().try_for_each(|field| {
            comment(out, indent + 2, &field.description)?;
            field.kind.write(out, indent + 2, &scalar(&field.name), field.is_optional)
        })
    }

    /// The least that it accepts.
    pub(super) fn example(&self) -> Value {
        let required = self.fields.iter().filter(|field| !field.is_optional);
        required.map(|field| (field.name.clone(), field.kind.example())).collect()
    }
}

/// The schemas that `schema` is composed of, or refers to within `root`.
fn alternatives<'a>(root: &'a Value, schema: &'a Value, depth: usize) -> Vec<&'a Value> {
    /// It also ends a circle of references.
    const MAX_STEPS: usize = 3;
    let listed = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .filter_map(|key| schema.get(key)?.as_array())
        .flatten();
    let referred =
        schema.get("$ref").and_then(|target| root.pointer(target.as_str()?.strip_prefix('#')?));
    let parts = listed
        .chain(referred)
        .chain(["then", "else"].into_iter().filter_map(|key| schema.get(key)));
    let parts = parts.take(if depth < MAX_STEPS { 32 } else { 0 });
    parts.flat_map(|part| [part].into_iter().chain(alternatives(root, part, depth + 1))).collect()
}

impl Kind {
    const JSON: Self = Self::Single("json", Value::Null);

    fn of(schema: &Value, depth: usize) -> Self {
        let is_nullable = schema.get("nullable") == Some(&Value::Bool(true));
        if is_nullable || WIDENING.iter().any(|key| schema.get(key).is_some()) {
            return Self::JSON;
        }
        let choices = schema.get("enum").and_then(Value::as_array).filter(|choices| {
            (1..=MAX_FIELDS).contains(&choices.len()) && choices.iter().all(Value::is_string)
        });
        match schema.get("type").and_then(Value::as_str) {
            Some("string") => choices.map_or(Self::Single("string", json!("example")), |choices| {
                Self::Choice(choices.clone())
            }),
            Some("integer") => Self::Single("integer", json!(1)),
            Some("number") => Self::Single("decimal", json!(1)),
            Some("boolean") => Self::Single("boolean", json!(true)),
            Some("array") if depth < MAX_DEPTH => Self::List(Box::new(Self::of(
                schema.get("items").unwrap_or(&Value::Null),
                depth + 1,
            ))),
            Some("object") if depth < MAX_DEPTH => match Fields::at(schema, depth + 1) {
                fields if fields.is_open || fields.fields.is_empty() => Self::JSON,
                fields => Self::Object(fields),
            },
            _ => Self::JSON,
        }
    }

    /// Its declaration without the braces, if that fits one line.
    fn inline(&self) -> Option<String> {
        Some(match self {
            Self::Single(name, _) => format!("type: {name}"),
            Self::Choice(choices) => {
                format!("type: string, oneOf: {}", flow(&choices.clone().into()))
            }
            Self::List(item) => format!("type: list, of: {{ {} }}", item.inline()?),
            Self::Object(_) => return None,
        })
    }

    fn write(&self, out: &mut String, indent: usize, key: &str, is_optional: bool) -> fmt::Result {
        if let Some(inline) = self.inline() {
            return writeln!(
                out,
                "{:indent$}{key}: {{ {inline}{} }}",
                "",
                if is_optional { ", optional: true" } else { "" }
            );
        }
        let inner = indent + 2;
        writeln!(
            out,
            "{0:indent$}{key}:\n{0:inner$}type: {1}",
            "",
            if matches!(self, Self::List(_)) { "list" } else { "object" }
        )?;
        if is_optional {
            writeln!(out, "{:inner$}optional: true", "")?;
        }
        match self {
            Self::List(item) => item.write(out, inner, "of", false),
            Self::Object(fields) => fields.write(out, inner, "fields"),
            Self::Single(..) | Self::Choice(_) => Ok(()),
        }
    }

    fn example(&self) -> Value {
        match self {
            Self::Single(_, example) => example.clone(),
            Self::Choice(choices) => choices.first().cloned().unwrap_or_default(),
            Self::List(_) => json!([]),
            Self::Object(fields) => fields.example(),
        }
    }
}
