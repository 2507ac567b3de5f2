//! From JSON to the exact protobuf bytes.

use std::collections::{BTreeMap, HashSet};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Codec, ENVELOPE_PAYLOAD, ENVELOPE_TIME, JsonError, POLICY_RULES,
    scalar::{self, Encoded},
};
use crate::{Quoted, Timestamp, json};

/// An object's members, unparsed so that no number is rounded on the way.
type Members<'a> = BTreeMap<String, &'a RawValue>;

impl Codec<'_> {
    /// The protobuf bytes that JSON text stands for, as a message of type `message`.
    pub fn to_bytes(self, message: &MessageDescriptor, text: &str) -> Result<Vec<u8>, JsonError> {
        let value = json::parse(text).map_err(|error| JsonError::new(error.to_string()))?;
        self.message(message, value)
    }

    fn message(self, message: &MessageDescriptor, value: &RawValue) -> Result<Vec<u8>, JsonError> {
        let mut members: Members<'_> = expect(value, "an object")?;
        members.retain(|_, value| value.get() != "null");

        let mut bytes = Vec::new();
        let mut oneofs = HashSet::new();
        // Descriptors list fields by ascending number, which is the order required.
        for field in message.fields() {
            let value = match field.full_name() {
                ENVELOPE_TIME => Some(timestamp(&members).map_err(|e| e.within("timestamp"))?),
                ENVELOPE_PAYLOAD => Some(self.payload(&members)?),
                _ => match members.get(field.name()) {
                    Some(value) => {
                        self.field(&field, value, &mut bytes).map_err(|e| e.within(field.name()))?
                    }
                    None => None,
                },
            };
            let Some(value) = value else { continue };
            if let Some(oneof) = field.containing_oneof()
                && !oneofs.insert(oneof.name().to_owned())
            {
                let problem = format!("only one member of `{}` may be set", oneof.name());
                return Err(JsonError::new(problem));
            }
            if field.supports_presence() || !value.is_default() {
                value.write(field.number(), &mut bytes);
            }
        }
        Ok(bytes)
    }

    /// Returns a singular field's value. Writes a list or a map to `bytes` instead.
    fn field(
        self,
        field: &FieldDescriptor,
        value: &RawValue,
        bytes: &mut Vec<u8>,
    ) -> Result<Option<Encoded>, JsonError> {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                // A `BTreeMap` of strings iterates by UTF-8 bytes, which is the order required.
                for (key, value) in expect::<Members<'_>>(value, "an object")? {
                    let Some(value) = self.value(&entry.map_entry_value_field().kind(), value)?
                    else {
                        continue;
                    };
                    let mut pair = Vec::new();
                    scalar::map_key(&entry.map_entry_key_field().kind(), key)?.write(1, &mut pair);
                    value.write(2, &mut pair);
                    Encoded::Bytes(pair).write(field.number(), bytes);
                }
                Ok(None)
            }
            kind if field.is_list() => {
                let mut packed = Vec::new();
                for item in expect::<Vec<&RawValue>>(value, "an array")? {
                    match self.value(&kind, item)? {
                        Some(item @ Encoded::Bytes(_)) => item.write(field.number(), bytes),
                        Some(number) => number.write_bare(&mut packed),
                        None => {}
                    }
                }
                Ok(Some(Encoded::Bytes(packed)))
            }
            _ if field.full_name() == POLICY_RULES && value.get().starts_with('{') => {
                Ok(Some(Encoded::Bytes(value.get().into())))
            }
            kind => self.value(&kind, value),
        }
    }

    /// One value, or nothing for the name of an enum value that is not known.
    fn value(self, kind: &Kind, value: &RawValue) -> Result<Option<Encoded>, JsonError> {
        match kind {
            Kind::Message(message) => Ok(Some(Encoded::Bytes(self.message(message, value)?))),
            Kind::Enum(names) if value.get().starts_with('"') => {
                let known = names.get_value_by_name(&expect::<String>(value, "a name")?);
                Ok(known.map(|known| Encoded::signed(known.number().into())))
            }
            kind => scalar::read(kind, value).map(Some),
        }
    }

    fn payload(self, envelope: &Members<'_>) -> Result<Encoded, JsonError> {
        match (envelope.get("payload"), envelope.get("payload_b64")) {
            (None, Some(base64)) => {
                scalar::read(&Kind::Bytes, base64).map_err(|error| error.within("payload_b64"))
            }
            (Some(object), None) => {
                let text = |name| envelope.get(name).and_then(|value| expect(value, "").ok());
                let [mode, name]: [String; 2] =
                    ["mode", "message_type"].map(|name| text(name).unwrap_or_default());
                let message = self.payload_type(&mode, &name).ok_or_else(|| {
                    let (name, mode) = (Quoted(&name), Quoted(&mode));
                    JsonError::new(format!("{name} in {mode} has no JSON form; send payload_b64"))
                });
                let bytes = message.and_then(|message| self.message(&message, object));
                bytes.map(Encoded::Bytes).map_err(|error| error.within("payload"))
            }
            _ => Err(JsonError::new("exactly one of payload and payload_b64 must be set")),
        }
    }
}

fn timestamp(envelope: &Members<'_>) -> Result<Encoded, JsonError> {
    let Some(value) = envelope.get("timestamp") else { return Ok(Encoded::signed(0)) };
    let text: String = expect(value, "an RFC 3339 time")?;
    let problem = || JsonError::new(format!("{} is not an RFC 3339 time", Quoted(&text)));
    Timestamp::parse(&text).map(|time| Encoded::signed(time.0)).ok_or_else(problem)
}

pub(super) fn expect<'a, T: Deserialize<'a>>(
    value: &'a RawValue,
    expected: &str,
) -> Result<T, JsonError> {
    serde_json::from_str(value.get()).map_err(|_| JsonError::new(format!("expected {expected}")))
}
