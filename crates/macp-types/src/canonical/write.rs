//! From protobuf messages to JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use prost_reflect::{
    DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, Value as Field,
};
use serde_json::{Map, Value};

use super::{Codec, ENVELOPE_PAYLOAD, ENVELOPE_TIME, POLICY_RULES};
use crate::{Timestamp, rules};

/// The largest integer that every JSON reader holds exactly.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

impl Codec<'_> {
    /// The JSON of protobuf bytes, if they decode as `message`. Unknown fields are left out.
    pub fn to_json(self, message: &MessageDescriptor, bytes: &[u8]) -> Option<Value> {
        Some(self.object(&DynamicMessage::decode(message.clone(), bytes).ok()?))
    }

    pub(super) fn object(self, message: &DynamicMessage) -> Value {
        let mut members = Map::new();
        for field in message.descriptor().fields() {
            if field.supports_presence() && !message.has_field(&field) {
                continue;
            }
            let (name, value) = match (field.full_name(), &*message.get_field(&field)) {
                (ENVELOPE_TIME, Field::I64(millis)) => {
                    ("timestamp", Timestamp(*millis).to_string().into())
                }
                (ENVELOPE_PAYLOAD, Field::Bytes(bytes)) => self.payload_member(message, bytes),
                (POLICY_RULES, Field::String(text)) => (
                    "rules",
                    rules::read(text).map_or_else(|_| text.as_str().into(), Value::Object),
                ),
                (_, value) => (field.name(), self.json_value(&field.kind(), value)),
            };
            members.insert(name.to_owned(), value);
        }
        Value::Object(members)
    }

    /// A payload is shown as JSON only if that JSON gives back the same bytes.
    fn payload_member(self, envelope: &DynamicMessage, bytes: &[u8]) -> (&'static str, Value) {
        let exact = || {
            let mode = envelope.get_field_by_name("mode")?;
            let name = envelope.get_field_by_name("message_type")?;
            let message = self.payload_type(mode.as_str()?, name.as_str()?)?;
            let payload = self.to_json(&message, bytes)?;
            let again = self.to_bytes(&message, &payload.to_string()).ok()?;
            (again == bytes).then_some(payload)
        };
        match exact() {
            Some(payload) => ("payload", payload),
            None => ("payload_b64", STANDARD.encode(bytes).into()),
        }
    }

    fn json_value(self, kind: &Kind, value: &Field) -> Value {
        match value {
            Field::Bool(flag) => (*flag).into(),
            Field::I32(number) => (*number).into(),
            Field::U32(number) => (*number).into(),
            Field::I64(number) if number.unsigned_abs() <= MAX_SAFE_INTEGER => (*number).into(),
            Field::U64(number) if *number <= MAX_SAFE_INTEGER => (*number).into(),
            Field::I64(number) => number.to_string().into(),
            Field::U64(number) => number.to_string().into(),
            Field::F32(number) => float((*number).into()),
            Field::F64(number) => float(*number),
            Field::String(text) => text.as_str().into(),
            Field::Bytes(bytes) => STANDARD.encode(bytes).into(),
            Field::EnumNumber(number) => kind
                .as_enum()
                .and_then(|names| names.get_value(*number))
                .map_or_else(|| (*number).into(), |known| known.name().into()),
            Field::Message(message) => self.object(message),
            Field::List(items) => items.iter().map(|item| self.json_value(kind, item)).collect(),
            Field::Map(entries) => {
                let entry = kind.as_message();
                let kind = entry.map_or(Kind::String, |entry| entry.map_entry_value_field().kind());
                entries
                    .iter()
                    .map(|(key, value)| (key_text(key), self.json_value(&kind, value)))
                    .collect()
            }
        }
    }
}

fn float(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
