//! JSON Schemas, in the 2020-12 dialect.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, ReflectMessage};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Map, Value, json};

use crate::{
    canonical::{ENVELOPE, ENVELOPE_PAYLOAD, ENVELOPE_TIME, POLICY_RULES},
    gate, rules, wire,
};

/// The schema of a Rust type.
pub fn for_type<T: JsonSchema>() -> Schema {
    SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<T>()
}

/// The schema of a message in [canonical JSON](crate::canonical).
pub fn for_message(message: &MessageDescriptor) -> Schema {
    let mut generator = SchemaSettings::draft2020_12().into_generator();
    let mut schema = object(message, &mut generator);
    schema.insert("$schema".to_owned(), json!(generator.settings().meta_schema));
    schema.insert("title".to_owned(), message.full_name().into());
    let definitions = generator.take_definitions(true);
    if !definitions.is_empty() {
        schema.insert("$defs".to_owned(), definitions.into());
    }
    schema
}

/// Every schema of the protocol and of the gate, each under the stem of its file name.
pub fn all() -> Vec<(String, Schema)> {
    let mut all = vec![
        ("envelope".to_owned(), for_message(&wire::Envelope::default().descriptor())),
        (
            "policy-descriptor".to_owned(),
            for_message(&wire::PolicyDescriptor::default().descriptor()),
        ),
        ("policy-file".to_owned(), for_type::<rules::PolicyDefinition>()),
        ("rules/any-mode".to_owned(), rules::any_mode_schema()),
    ];
    all.extend(gate::schemas().map(|(stem, schema)| (stem.to_owned(), schema)));
    all.extend(rules::schemas().map(|(mode, schema)| (format!("rules/{mode}"), schema)));
    let payloads =
        wire::PROTOS.all_messages().filter(|descriptor| descriptor.name().ends_with("Payload"));
    all.extend(payloads.map(|descriptor| {
        (format!("payloads/{}", descriptor.full_name()), for_message(&descriptor))
    }));
    all
}

fn object(message: &MessageDescriptor, generator: &mut SchemaGenerator) -> Schema {
    let mut properties = Map::new();
    for field in message.fields() {
        let (name, schema) = match field.full_name() {
            ENVELOPE_TIME => {
                ("timestamp", json_schema!({ "type": "string", "format": "date-time" }))
            }
            ENVELOPE_PAYLOAD => {
                properties.insert("payload_b64".to_owned(), value(&Kind::Bytes, generator).into());
                ("payload", json_schema!({ "type": "object" }))
            }
            POLICY_RULES => ("rules", json_schema!({ "type": ["object", "string"] })),
            _ => (field.name(), member(&field, generator)),
        };
        properties.insert(name.to_owned(), schema.into());
    }
    let mut schema = json_schema!({ "type": "object", "properties": properties });
    if message.full_name() == ENVELOPE {
        let one_payload = json!([{ "required": ["payload"] }, { "required": ["payload_b64"] }]);
        schema.insert("oneOf".to_owned(), one_payload);
    }
    schema
}

fn member(field: &FieldDescriptor, generator: &mut SchemaGenerator) -> Schema {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let values = value(&entry.map_entry_value_field().kind(), generator);
            json_schema!({ "type": "object", "additionalProperties": values })
        }
        kind if field.is_list() => {
            json_schema!({ "type": "array", "items": value(&kind, generator) })
        }
        kind => value(&kind, generator),
    }
}

fn value(kind: &Kind, generator: &mut SchemaGenerator) -> Schema {
    match kind {
        Kind::Bool => generator.subschema_for::<bool>(),
        Kind::String => generator.subschema_for::<String>(),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => generator.subschema_for::<i32>(),
        Kind::Uint32 | Kind::Fixed32 => generator.subschema_for::<u32>(),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
            json_schema!({ "type": ["integer", "string"], "pattern": "^-?[0-9]+$" })
        }
        Kind::Uint64 | Kind::Fixed64 => {
            json_schema!({ "type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+$" })
        }
        Kind::Double | Kind::Float => {
            json_schema!({ "type": ["number", "string"], "pattern": "^(NaN|-?Infinity)$" })
        }
        Kind::Bytes => json_schema!({ "type": "string", "contentEncoding": "base64" }),
        Kind::Enum(names) => {
            let names: Vec<_> = names.values().map(|value| value.name().to_owned()).collect();
            json_schema!({ "anyOf": [{ "enum": names }, { "type": "integer" }] })
        }
        Kind::Message(message) => {
            let name = message.full_name().to_owned();
            if !generator.definitions().contains_key(&name) {
                // The placeholder ends the recursion of a message that contains itself.
                generator.definitions_mut().insert(name.clone(), Value::Bool(true));
                let definition = object(message, generator);
                generator.definitions_mut().insert(name.clone(), definition.into());
            }
            Schema::new_ref(format!("#/$defs/{name}"))
        }
    }
}
