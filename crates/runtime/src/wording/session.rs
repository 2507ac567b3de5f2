//! A session's messages, and the names of modes.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use macp_modes::{ModeDef, Modes};
use macp_types::{
    canonical::Codec,
    mode_id,
    wire::{CommitmentPayload, Envelope, decode_payload, message_type},
};
use prost_reflect::{DynamicMessage, Kind, ReflectMessage, Value as Field};

use super::Fact;

/// A larger payload is not decoded for show.
const MAX_PAYLOAD_BYTES: usize = 64 * 1024;
const MAX_FIELD_CHARS: usize = 2000;

/// Whether an envelope is a Commitment to go ahead, or one not to.
pub(crate) fn is_positive(envelope: &Envelope) -> Option<bool> {
    let payload =
        (envelope.message_type == message_type::COMMITMENT).then_some(&envelope.payload)?;
    decode_payload::<CommitmentPayload>(payload).ok().map(|commitment| commitment.outcome_positive)
}

pub(crate) fn title(envelope: &Envelope) -> &str {
    if is_positive(envelope) == Some(false) {
        "Negative Commitment"
    } else {
        &envelope.message_type
    }
}

/// The fields that an envelope's payload sets, and any 0 or `false`, which Protobuf sends as nothing. Long ones are cut, and say so.
pub(crate) fn payload(modes: &Modes, envelope: &Envelope) -> Vec<Fact> {
    let bytes = envelope.payload.as_slice();
    if bytes.len() > MAX_PAYLOAD_BYTES {
        return vec![Fact {
            name: "payload".into(),
            value: format!("{} bytes", bytes.len()),
            remark: "too large to show; it is in the evidence",
        }];
    }
    let codec = Codec::new(modes);
    let descriptor = codec.payload_type(&envelope.mode, &envelope.message_type);
    let Some(message) =
        descriptor.and_then(|descriptor| DynamicMessage::decode(descriptor, bytes).ok())
    else {
        return vec![cut(of_bytes("payload", bytes))];
    };
    let json = codec.to_json(&message.descriptor(), bytes).unwrap_or_default();
    // In a start, 0 only asks for the server's default.
    let shows_zero = envelope.message_type != message_type::SESSION_START;
    let descriptor = message.descriptor();
    let shown = descriptor.fields().filter(|field| {
        let is_scalar = !field.supports_presence() && !field.is_list() && !field.is_map();
        message.has_field(field)
            || (shows_zero
                && is_scalar
                && !matches!(field.kind(), Kind::String | Kind::Bytes | Kind::Enum(_)))
    });
    let fields = shown.filter_map(|field| match &*message.get_field(&field) {
        Field::Bool(flag) => Some(Fact::plain(field.name(), flag.to_string())),
        _ if !message.has_field(&field) => Some(Fact::plain(field.name(), "0")),
        Field::Bytes(bytes) => Some(of_bytes(field.name(), bytes)),
        Field::List(items) if items.iter().all(|item| item.as_str().is_some()) => {
            Some(Fact::plain(
                field.name(),
                items.iter().filter_map(Field::as_str).collect::<Vec<_>>().join(", "),
            ))
        }
        _ => Some(Fact::new(field.name(), json.get(field.name())?)),
    });
    fields.map(cut).collect()
}

fn of_bytes(name: &str, bytes: &[u8]) -> Fact {
    match str::from_utf8(bytes) {
        Ok(text) => Fact::new(name, &text.into()),
        Err(_) => Fact {
            name: name.to_owned(),
            value: STANDARD.encode(bytes),
            remark: "bytes, in base64",
        },
    }
}

fn cut(mut fact: Fact) -> Fact {
    if let Some((end, _)) = fact.value.char_indices().nth(MAX_FIELD_CHARS) {
        fact.value.truncate(end);
        fact.remark = "cut short; all of it is in the evidence";
    }
    fact
}

/// `decision` for `macp.mode.decision.v1`. Other names stay whole.
pub(crate) fn mode(name: &str) -> &str {
    let short = name
        .strip_prefix(mode_id::STANDARD_PREFIX)
        .or(name.strip_prefix("ext.").filter(|_| name == mode_id::MULTI_ROUND));
    short.and_then(|versioned| versioned.strip_suffix(".v1")).unwrap_or(name)
}

/// The reverse of [`mode`].
pub(crate) fn full_mode(name: &str) -> Result<String, String> {
    let modes = Modes::built_in();
    let found = modes
        .iter()
        .map(ModeDef::name)
        .find(|full| mode(full).eq_ignore_ascii_case(&name.replace([' ', '-'], "_")))
        .or(name.contains('.').then_some(name));
    let known =
        || modes.iter().map(|definition| mode(definition.name())).collect::<Vec<_>>().join(", ");
    found.map(String::from).ok_or_else(|| format!("a mode is one of {}, or a full name", known()))
}
