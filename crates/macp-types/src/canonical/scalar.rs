//! Single JSON values as protobuf values.

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::Kind;
use serde_json::value::RawValue;

use super::{JsonError, read::expect};

/// A value in one of protobuf's wire types.
pub(super) enum Encoded {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    Bytes(Vec<u8>),
}

impl Encoded {
    pub(super) fn signed(number: i64) -> Self {
        Self::Varint(number.cast_unsigned())
    }

    fn zigzag(number: i64) -> Self {
        Self::signed((number << 1) ^ (number >> 63))
    }

    /// Compares bits, so `-0.0` is not a default.
    pub(super) fn is_default(&self) -> bool {
        match self {
            Self::Varint(bits) | Self::Fixed64(bits) => *bits == 0,
            Self::Fixed32(bits) => *bits == 0,
            Self::Bytes(bytes) => bytes.is_empty(),
        }
    }

    pub(super) fn write(&self, field_number: u32, out: &mut Vec<u8>) {
        let wire_type = match self {
            Self::Varint(_) => WireType::Varint,
            Self::Fixed32(_) => WireType::ThirtyTwoBit,
            Self::Fixed64(_) => WireType::SixtyFourBit,
            Self::Bytes(_) => WireType::LengthDelimited,
        };
        encode_key(field_number, wire_type, out);
        self.write_bare(out);
    }

    pub(super) fn write_bare(&self, out: &mut Vec<u8>) {
        match self {
            Self::Varint(bits) => encode_varint(*bits, out),
            Self::Fixed32(bits) => out.extend(bits.to_le_bytes()),
            Self::Fixed64(bits) => out.extend(bits.to_le_bytes()),
            Self::Bytes(bytes) => {
                encode_varint(bytes.len() as u64, out);
                out.extend_from_slice(bytes);
            }
        }
    }
}

pub(super) fn read(kind: &Kind, value: &RawValue) -> Result<Encoded, JsonError> {
    match kind {
        Kind::Bool => Ok(Encoded::Varint(expect::<bool>(value, "true or false")?.into())),
        Kind::String => Ok(Encoded::Bytes(expect::<String>(value, "a string")?.into_bytes())),
        Kind::Bytes => {
            let standard = expect::<String>(value, "base64")?.replace('-', "+").replace('_', "/");
            let bytes = STANDARD_PAD_INDIFFERENT.decode(standard);
            bytes.map(Encoded::Bytes).map_err(|_| JsonError::new("expected base64"))
        }
        _ if value.get().starts_with('"') => number(kind, &expect::<String>(value, "a number")?),
        _ => number(kind, value.get()),
    }
}

pub(super) fn map_key(kind: &Kind, key: String) -> Result<Encoded, JsonError> {
    match (kind, key.parse::<bool>()) {
        (Kind::String, _) => Ok(Encoded::Bytes(key.into_bytes())),
        (Kind::Bool, Ok(flag)) => Ok(Encoded::Varint(flag.into())),
        _ => number(kind, &key),
    }
}

fn number(kind: &Kind, text: &str) -> Result<Encoded, JsonError> {
    fn fit<T: TryFrom<i128>>(text: &str) -> Option<T> {
        integer(text)?.try_into().ok()
    }
    let encoded = match kind {
        Kind::Double => float(text).map(|number| Encoded::Fixed64(number.to_bits())),
        #[expect(clippy::cast_possible_truncation, reason = "the field asks for it")]
        Kind::Float => float(text)
            .filter(|number| number.is_finite() == (*number as f32).is_finite())
            .map(|number| if number.is_nan() { 0x7fc0_0000 } else { (number as f32).to_bits() })
            .map(Encoded::Fixed32),
        Kind::Int32 | Kind::Enum(_) => fit::<i32>(text).map(|n| Encoded::signed(n.into())),
        Kind::Int64 => fit(text).map(Encoded::signed),
        Kind::Uint32 => fit::<u32>(text).map(|n| Encoded::Varint(n.into())),
        Kind::Uint64 => fit(text).map(Encoded::Varint),
        Kind::Sint32 => fit::<i32>(text).map(|n| Encoded::zigzag(n.into())),
        Kind::Sint64 => fit(text).map(Encoded::zigzag),
        Kind::Fixed32 => fit(text).map(Encoded::Fixed32),
        Kind::Fixed64 => fit(text).map(Encoded::Fixed64),
        Kind::Sfixed32 => fit::<i32>(text).map(|n| Encoded::Fixed32(n.cast_unsigned())),
        Kind::Sfixed64 => fit::<i64>(text).map(|n| Encoded::Fixed64(n.cast_unsigned())),
        Kind::Bool | Kind::String | Kind::Bytes | Kind::Message(_) => None,
    };
    encoded.ok_or_else(|| JsonError::new(format!("expected a number that fits {kind:?}")))
}

fn is_json_number(text: &str) -> bool {
    text.trim() == text && serde_json::from_str::<f64>(text).is_ok()
}

fn float(text: &str) -> Option<f64> {
    match text {
        "NaN" => Some(f64::from_bits(0x7ff8_0000_0000_0000)),
        "Infinity" => Some(f64::INFINITY),
        "-Infinity" => Some(f64::NEG_INFINITY),
        _ => text.parse().ok().filter(|_| is_json_number(text)),
    }
}

/// The value of a JSON number that is exactly an integer, in any notation.
fn integer(text: &str) -> Option<i128> {
    if !is_json_number(text) {
        return None;
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_end_matches('0');
    if matches!(significant, "" | "-") {
        return Some(0);
    }
    let trailing_zeros = i64::try_from(digits.len() - significant.len()).ok()?;
    let scale = i64::from(exponent.parse::<i32>().ok()?) + trailing_zeros
        - i64::try_from(fraction.len()).ok()?;
    significant.parse::<i128>().ok()?.checked_mul(10_i128.checked_pow(scale.try_into().ok()?)?)
}
