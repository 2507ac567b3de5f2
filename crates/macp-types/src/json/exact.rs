//! JSON in which every number is held exactly, and every fault has its pointer.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

use crate::{Pointer, Problem, Problems};

/// How deep a gate document may nest. The rest of [`MAX_DEPTH`](super::MAX_DEPTH) is for the
/// records and bundles that hold it.
pub const EXACT_DEPTH: usize = 64;

/// Up to here, every integer is a double.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

const INEXACT: &str = "is a number that cannot be held exactly; send it as a string";

/// Parses `text`, after any byte order mark. It refuses a repeated key, nesting past `max_depth`,
/// and a number that is neither a 64-bit integer nor the shortest form of a double.
pub fn parse_exact(text: &str, max_depth: usize) -> Result<Value, Problem> {
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader { rest: text, path: Vec::new(), max_depth, fault: None };
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    let parsed = reader.deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
    parsed.map_err(|error| {
        let path = reader.path.iter().fold(Pointer::default(), |path, step| path.join(step));
        let message = match error.to_string() {
            cause if cause.starts_with("number out of range") => INEXACT.to_owned(),
            cause => reader.fault.unwrap_or_else(|| format!("is not JSON: {cause}")),
        };
        Problem::new(path, message)
    })
}

/// Reads `literal` if it is a JSON number, and refuses it if it cannot be held exactly.
pub fn exact_number(literal: &str) -> Option<Result<Number, &'static str>> {
    match literal.parse::<Number>() {
        Ok(number) => Some(if is_exact(&number, literal) { Ok(number) } else { Err(INEXACT) }),
        Err(error) => error.to_string().starts_with("number out of range").then_some(Err(INEXACT)),
    }
}

/// Finds integers that a double cannot hold. RFC 8785 writes every number as a double, so two such
/// integers could share a hash.
pub fn check_portable(value: &Value, path: &Pointer, problems: &mut Problems) {
    fn is_portable(value: &Value) -> bool {
        match value {
            Value::Number(number) => {
                number.is_f64()
                    || number
                        .as_f64()
                        .is_some_and(|double| double.to_string() == number.to_string())
            }
            Value::Array(items) => items.iter().all(is_portable),
            Value::Object(members) => members.values().all(is_portable),
            _ => true,
        }
    }
    fn inside<'a, K: fmt::Display>(
        mut all: impl Iterator<Item = (K, &'a Value)>,
        path: &Pointer,
    ) -> Option<Pointer> {
        all.find(|(_, value)| !is_portable(value))
            .and_then(|(key, value)| first(value, &path.join(key)))
    }
    fn first(value: &Value, path: &Pointer) -> Option<Pointer> {
        match value {
            Value::Array(items) => inside(items.iter().enumerate(), path),
            Value::Object(members) => inside(members.iter(), path),
            _ => (!is_portable(value)).then(|| path.clone()),
        }
    }
    problems.extend(first(value, path).map(|path| Problem::new(path, INEXACT)));
}

fn is_exact(number: &Number, literal: &str) -> bool {
    let double = number.as_f64().filter(|_| number.is_f64());
    double.is_none_or(|double| {
        significand(literal)
            .is_some_and(|digits| Some(digits) == significand(&format!("{double:e}")))
    })
}

/// A number's digits without the zeros around them, and the power of ten of the last one.
fn significand(literal: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = literal.split_once(['e', 'E']).unwrap_or((literal, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole.trim_start_matches('-'), fraction].concat();
    let digits = all.trim_matches('0');
    if digits.is_empty() {
        return Some((String::new(), 0));
    }
    let trailing = all.len() - all.trim_end_matches('0').len();
    let shift = i64::try_from(trailing).ok()? - i64::try_from(fraction.len()).ok()?;
    Some((digits.to_owned(), exponent.parse::<i64>().ok()?.checked_add(shift)?))
}

struct Reader<'a> {
    /// The text after the last number. The parser hands over numbers but not their spelling, so
    /// they are found again here, in the same order.
    rest: &'a str,
    /// After a failure, it leads to the fault.
    path: Vec<String>,
    max_depth: usize,
    fault: Option<String>,
}

impl Reader<'_> {
    fn fail<T, E: Error>(&mut self, fault: impl Into<String>) -> Result<T, E> {
        self.fault = Some(fault.into());
        Err(E::custom("refused"))
    }

    fn next_literal(&mut self) -> Option<&str> {
        let (mut in_string, mut escaped) = (false, false);
        let start = self.rest.bytes().position(|byte| {
            in_string ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            !in_string && (byte == b'-' || byte.is_ascii_digit())
        })?;
        let from = self.rest.get(start..)?;
        self.rest = from
            .trim_start_matches(|letter: char| letter.is_ascii_digit() || "+-.eE".contains(letter));
        from.get(..from.len() - self.rest.len())
    }

    fn number<E: Error>(&mut self, number: Option<Number>) -> Result<Value, E> {
        match number.zip(self.next_literal()) {
            Some((number, literal)) if is_exact(&number, literal) => Ok(number.into()),
            _ => self.fail(INEXACT),
        }
    }

    fn enter<E: Error>(&mut self) -> Result<(), E> {
        if self.path.len() < self.max_depth {
            Ok(())
        } else {
            self.fail(format!("is nested deeper than {} levels", self.max_depth))
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        self.number(Some(value.into()))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        self.number(Some(value.into()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        self.number(Number::from_f64(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.enter()?;
        let mut items = Vec::new();
        loop {
            self.path.push(items.len().to_string());
            let item = access.next_element_seed(&mut *self)?;
            self.path.pop();
            match item {
                Some(item) => items.push(item),
                None => return Ok(items.into()),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.enter()?;
        let mut members = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let repeated = members.contains_key(&key);
            self.path.push(key);
            if repeated {
                return self.fail("is a repeated key");
            }
            let value = access.next_value_seed(&mut *self)?;
            members.insert(self.path.pop().unwrap_or_default(), value);
        }
        Ok(members.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_is_exact_or_refused_where_it_stands() {
        let parse =
            |literal| parse_exact(&format!(r#"{{"1\"2\\": "3", "a/b": [true, 4, {literal}]}}"#), 2);
        for exact in [
            "249.99",
            "250.000",
            "-0",
            "0e99999999999999999999",
            "1E+22",
            "5e-324",
            "18446744073709551615",
        ] {
            assert!(parse(exact).is_ok(), "{exact}");
        }
        for inexact in [
            "100.00000000000000001",
            "1e-999",
            "1e999",
            "18446744073709551617",
            "9007199254740993.0",
        ] {
            assert_eq!(parse(inexact), Err(Problem::new("/a~1b/2", INEXACT)), "{inexact}");
        }
        assert_eq!(parse("[]"), Err(Problem::new("/a~1b/2", "is nested deeper than 2 levels")));
        assert_eq!(
            parse_exact(r#"{"a": {"k": 1, "\u006b": 1}}"#, 2),
            Err(Problem::new("/a/k", "is a repeated key"))
        );
    }

    #[test]
    fn an_integer_is_portable_if_a_double_holds_it() {
        let mut problems = Problems::default();
        let value = json!({ "a": [1, 9_007_199_254_740_992_u64, 10_u64.pow(17), -9_007_199_254_740_993_i64] });
        check_portable(&value, &Pointer::default(), &mut problems);
        assert_eq!(*problems, [Problem::new("/a/3", INEXACT)]);
    }
}
