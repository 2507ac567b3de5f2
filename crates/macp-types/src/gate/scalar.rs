//! Times, decimals and the kinds of text that the contract is made of.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use super::CONTRACT_VERSION;
use crate::Timestamp;

/// Declares a type that stands in for another in schemas.
macro_rules! schemas {
    ($($name:ident = $schema:tt;)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

pub(super) struct Digest;
pub(super) struct Name;
pub(super) struct Reason;
pub(super) struct ReasonCode;
pub(super) struct RoleRef;
pub(super) struct Roles;
pub(super) struct Version;
pub(super) struct ZuluTime;
pub(super) struct ZuluTimeOrNull;

const ZULU: &str = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,9})?Z$";
const ZULU_WORDS: &str = "a time that ends in Z, such as 2026-06-23T14:30:02Z";

schemas! {
    Digest = { "type": "string", "pattern": "^sha256:[0-9a-f]{64}$", "patternErrorMessage": "`sha256:` and 64 hex digits in lower case" };
    Name = { "type": "string", "minLength": 1, "maxLength": 256 };
    Reason = { "type": "string", "maxLength": 4096, "pattern": "[^ \t\r\n]", "patternErrorMessage": "more than white space" };
    ReasonCode = {
        "type": "string", "maxLength": 256,
        "pattern": "^[a-z0-9]+(-[a-z0-9]+)*$", "patternErrorMessage": "kebab-case, such as limit-exceeded"
    };
    RoleRef = { "type": "string", "maxLength": 261, "pattern": "^role:[^\r\n]", "patternErrorMessage": "`role:` and a name" };
    Roles = { "type": "array", "items": { "type": "string", "minLength": 1, "maxLength": 256 }, "minItems": 1, "maxItems": 32 };
    Version = { "const": CONTRACT_VERSION };
    ZuluTime = { "type": "string", "format": "date-time", "pattern": ZULU, "patternErrorMessage": ZULU_WORDS };
    ZuluTimeOrNull = { "type": ["string", "null"], "format": "date-time", "pattern": ZULU, "patternErrorMessage": ZULU_WORDS };
    Utc = { "type": "string", "format": "date-time" };
    Decimal = { "type": ["number", "string"], "pattern": r"^-?[0-9]+(\.[0-9]+)?$", "patternErrorMessage": Decimal::EXPECTED };
}

/// A time that is RFC 3339 text in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Utc(pub Timestamp);

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Utc {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Utc {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = Timestamp::parse(&String::deserialize(deserializer)?);
        time.map(Self).ok_or_else(|| Error::custom("must be an RFC 3339 time"))
    }
}

/// An exact number of up to 28 digits. `250`, `250.0` and `"250.00"` are one value, shown as `250`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Decimal(rust_decimal::Decimal);

impl Decimal {
    pub const EXPECTED: &str = "a decimal of up to 28 digits, such as 249.99";

    /// Reads a number, or a string of digits with an optional sign and point.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => text.parse().ok(),
            // Unlike JSON, Rust shows a double without an exponent.
            Value::Number(number) if number.is_f64() => number.as_f64()?.to_string().parse().ok(),
            Value::Number(number) => number.to_string().parse().ok(),
            _ => None,
        }
    }

    pub fn to_integer(self) -> Option<i64> {
        self.0.is_integer().then(|| self.0.mantissa().try_into().ok())?
    }
}

impl FromStr for Decimal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let is_digits =
            |part: &str| !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit());
        let (kept_whole, kept_fraction) =
            (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let read = || {
            let mantissa: i128 = format!("0{kept_whole}{kept_fraction}").parse().ok()?;
            rust_decimal::Decimal::try_from_i128_with_scale(
                sign * mantissa,
                kept_fraction.len().try_into().ok()?,
            )
            .ok()
        };
        let fits =
            is_digits(whole) && is_digits(fraction) && kept_whole.len() + kept_fraction.len() <= 28;
        fits.then(read).flatten().map(Self).ok_or(Self::EXPECTED)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?)
            .ok_or_else(|| Error::custom(format_args!("must be {}", Self::EXPECTED)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_decimal_has_one_form_and_is_never_rounded() {
        let shown = |value: Value| Decimal::from_json(&value).map(|decimal| decimal.to_string());
        for value in [json!(250), json!(250.0), json!("250.00"), json!("0250"), json!(2.5e2)] {
            assert_eq!(shown(value).as_deref(), Some("250"));
        }
        assert_eq!(shown(json!("-0.0")).as_deref(), Some("0"));
        assert_eq!(shown(json!(1e-7)).as_deref(), Some("0.0000001"));
        let longest = "100.0000000000000000000000001";
        assert_eq!(shown(json!(longest)).as_deref(), Some(longest));
        for refused in [
            "100.00000000000000000000000001",
            "1e3",
            "1_000",
            "1,5",
            "+1",
            " 1",
            "1.",
            ".5",
            "",
            "-",
            "NaN",
        ] {
            assert_eq!(shown(json!(refused)), None, "{refused}");
        }
    }
}
