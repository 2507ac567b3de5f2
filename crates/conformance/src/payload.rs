//! Payloads as scenarios write them, and matching by subset.

use anyhow::{Context, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use macp_modes::{ModeDef, Modes};
use macp_types::{canonical::Codec, wire::PROTOS};
use prost_reflect::{Kind, MessageDescriptor};
use serde::Deserialize;
use serde_json::Value;

/// A message of the protocol, or of one of `modes`, by its full name.
pub(crate) fn named(modes: &Modes, name: &str) -> anyhow::Result<MessageDescriptor> {
    let mut own = modes.iter().flat_map(ModeDef::payload_types).map(|(_, payload)| payload);
    (own.find(|payload| payload.full_name() == name).cloned())
        .or_else(|| PROTOS.get_message_by_name(name))
        .with_context(|| format!("no protobuf message is named {name:?}"))
}

pub(crate) fn encode(message: &MessageDescriptor, fields: &Value) -> anyhow::Result<Vec<u8>> {
    Ok(Codec::new(&()).to_bytes(message, &to_canonical(message, fields)?.to_string())?)
}

/// Checks that `bytes` hold at least the `expected` fields.
pub(crate) fn check(
    message: &MessageDescriptor,
    expected: &Value,
    bytes: &[u8],
) -> anyhow::Result<()> {
    let actual = Codec::new(&()).to_json(message, bytes).context("the payload does not decode")?;
    check_subset(&to_canonical(message, expected)?, &actual)
}

/// Objects may have more keys than expected, and arrays more items at their end.
pub(crate) fn check_subset(expected: &Value, actual: &Value) -> anyhow::Result<()> {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            expected.iter().try_for_each(|(key, member)| {
                let actual = actual.get(key).with_context(|| format!("{key:?} is missing"))?;
                check_subset(member, actual).with_context(|| format!("{key:?}"))
            })
        }
        (Value::Array(expected), Value::Array(actual)) if expected.len() <= actual.len() => {
            let mut pairs = expected.iter().zip(actual).enumerate();
            pairs.try_for_each(|(index, (item, actual))| check_subset(item, actual).context(index))
        }
        (Value::Number(expected), Value::Number(actual))
            if actual.is_f64() && expected.as_f64() == actual.as_f64() =>
        {
            Ok(())
        }
        _ if expected == actual => Ok(()),
        _ => bail!("expected {expected}, but found {actual}"),
    }
}

/// Scenarios differ from canonical JSON in writing bytes as text, and in refusing unknown fields.
fn to_canonical(message: &MessageDescriptor, fields: &Value) -> anyhow::Result<Value> {
    let fields = fields.as_object().context("a payload is an object")?;
    let convert = |(name, value): (&String, &Value)| {
        let field = (message.get_field_by_name(name))
            .with_context(|| format!("{} has no field {name:?}", message.full_name()))?;
        let value = match (field.kind(), value) {
            (Kind::Message(entry), Value::Object(entries)) if field.is_map() => {
                let kind = entry.map_entry_value_field().kind();
                let entries =
                    entries.iter().map(|(key, entry)| Ok((key.clone(), one(&kind, entry)?)));
                entries.collect::<anyhow::Result<_>>()
            }
            (kind, Value::Array(items)) if field.is_list() => {
                items.iter().map(|item| one(&kind, item)).collect()
            }
            (kind, value) => one(&kind, value),
        };
        Ok((name.clone(), value.with_context(|| format!("{name:?}"))?))
    };
    fields.iter().map(convert).collect()
}

fn one(kind: &Kind, value: &Value) -> anyhow::Result<Value> {
    Ok(match (kind, value) {
        (_, Value::Null) => Value::Null,
        (Kind::Message(message), _) => to_canonical(message, value)?,
        (Kind::Bytes, Value::String(text)) => STANDARD.encode(text).into(),
        (Kind::Bytes, _) => {
            ensure!(value.is_array(), "bytes are text or an array of byte values");
            STANDARD.encode(Vec::<u8>::deserialize(value)?).into()
        }
        _ => value.clone(),
    })
}
