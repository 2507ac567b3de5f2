//! JSON that has exactly one meaning.

mod exact;

use std::{borrow::Cow, collections::HashSet, fmt};

use serde::{
    Deserialize, Serialize, Serializer,
    de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use exact::{EXACT_DEPTH, MAX_SAFE_INTEGER, check_portable, exact_number, parse_exact};

use crate::Quoted;

/// The deepest nesting of arrays and objects that is read.
pub const MAX_DEPTH: usize = 128;

/// Checks that `text` is JSON that nests at most [`MAX_DEPTH`] levels and repeats no key.
///
/// Parsers disagree on which of two equal keys wins, so a repeated key could show a reviewer one
/// value and the server another.
pub fn check(text: &str) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    Unambiguous { depth: 0 }.deserialize(&mut parser)?;
    parser.end()
}

/// Parses `text` once it passes [`check`].
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<T> {
    check(text)?;
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    T::deserialize(&mut parser)
}

/// Parses the text of a file, which an editor may have begun with a byte order mark.
pub fn parse_file<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<T> {
    parse(text.trim_start_matches('\u{feff}'))
}

/// The RFC 8785 form of `value`.
pub fn canonical(value: &Value) -> String {
    let quick = is_plain(value).then(|| serde_json::to_string(&Sorted(value)).ok());
    quick.flatten().unwrap_or_else(|| canonical_of(value))
}

/// Whether `serde_json`, given sorted keys, writes it as RFC 8785 does, and several times faster than
/// the general writer. They differ only in fractions, wide integers and the order of keys outside ASCII.
fn is_plain(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.as_i64().is_some_and(|whole| whole.unsigned_abs() <= MAX_SAFE_INTEGER)
        }
        Value::Array(items) => items.iter().all(is_plain),
        Value::Object(members) => {
            members.iter().all(|(key, value)| key.is_ascii() && is_plain(value))
        }
        Value::Null | Value::Bool(_) | Value::String(_) => true,
    }
}

struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Sorted)),
            Value::Object(members) => {
                let mut members: Vec<_> =
                    members.iter().map(|(key, value)| (key, Sorted(value))).collect();
                members.sort_unstable_by_key(|(key, _)| *key);
                serializer.collect_map(members)
            }
            single => single.serialize(serializer),
        }
    }
}

/// The same, for a type that holds only text and `Value`s, without copying it into one `Value`.
#[doc(hidden)]
#[expect(clippy::expect_used, reason = "cannot happen")]
pub fn canonical_of(value: &impl Serialize) -> String {
    serde_json_canonicalizer::to_string(value)
        .expect("a `Value` has only string keys and finite numbers")
}

/// `sha256:` and the hash, in hex, of `label` and the [`canonical`] form of `value`.
pub fn digest(label: &str, value: &Value) -> String {
    hash(label, &canonical(value))
}

pub(crate) fn digest_of(label: &str, value: &impl Serialize) -> String {
    hash(label, &canonical_of(value))
}

fn hash(label: &str, text: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::new_with_prefix(label).chain_update(text).finalize()))
}

/// `value` as JSON. It is null for a type that has no JSON form, such as a map with other keys than strings.
pub fn of(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// `value` as JSON text. It is empty for a type that has no JSON form.
pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    // Room for a usual decision, which a buffer that began small would be copied five times to reach.
    let mut bytes = Vec::with_capacity(4096);
    serde_json::to_writer(&mut bytes, value).map(|()| bytes).unwrap_or_default()
}

/// Reads an integer as JSON Schema defines one, where `2.0` counts.
pub(crate) fn whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let number = serde_json::Number::deserialize(deserializer)?;
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    let from_float = || number.as_f64().filter(|n| *n >= 0.0 && n.fract() == 0.0).map(|n| n as u64);
    let whole = number.as_u64().or_else(from_float).and_then(|number| number.try_into().ok());
    whole.ok_or_else(|| Error::custom("must be a whole number"))
}

/// The same, for a member that may be left out.
pub(crate) fn some_whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    whole(deserializer).map(Some)
}

#[derive(Clone, Copy)]
struct Unambiguous {
    depth: usize,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl Unambiguous {
    fn nested<E: Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("nested deeper than {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

impl<'de> DeserializeSeed<'de> for Unambiguous {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept_scalars {
    ($($method:ident($($scalar:ty)?))*) => {$(
        fn $method<E>(self $(, _: $scalar)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept_scalars! {
        visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let nested = self.nested()?;
        while items.next_element_seed(nested)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let nested = self.nested()?;
        let mut seen = HashSet::new();
        while let Some(Key(key)) = members.next_key()? {
            if let Some(key) = seen.replace(key) {
                return Err(Error::custom(format_args!("the key {} is repeated", Quoted(&key))));
            }
            members.next_value_seed(nested)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_key_is_refused_however_it_is_spelled() {
        let error = check(r#"{"a": [{"k": 1, "\u006b": 2}]}"#).unwrap_err();
        assert_eq!(error.to_string(), "the key `k` is repeated at line 1 column 24");
        check(r#"{"k": {"k": 1}, "j": {"k": 2}}"#).unwrap();
    }

    #[test]
    fn the_quick_canonical_form_is_the_general_one() {
        let letters: String =
            (0..=0x2fff).chain([0xfeff, 0x1f600]).filter_map(char::from_u32).collect();
        let keys: Value = (0..128_u8).rev().map(|key| (char::from(key).to_string(), key)).collect();
        let plain = serde_json::json!({ "b": [letters, keys, null, true], "aa": -9_007_199_254_740_991_i64, "a": {} });
        assert!(is_plain(&plain));
        let others = serde_json::json!([1.0, 1e21, u64::MAX, { "\u{1f600}": 1, "\u{fb33}": 2 }]);
        for value in others.as_array().unwrap().iter().chain([&plain]) {
            assert_eq!(canonical(value), canonical_of(value));
        }
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        parse::<Value>(&nested(MAX_DEPTH)).unwrap();
        for depth in [MAX_DEPTH + 1, 1_000_000] {
            assert!(check(&nested(depth)).unwrap_err().to_string().contains("deeper than 128"));
        }
    }
}
