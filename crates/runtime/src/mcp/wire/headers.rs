//! The HTTP headers that repeat parts of a request's body, so that proxies need not read it.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::{Message, Method, Revision, RpcError};

pub(crate) const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
const PARAMETER_PREFIX: &str = "mcp-param-";
const MARK: &str = "x-mcp-header";
/// Servers take no more headers than about a hundred.
const MAX_MARKS: usize = 64;
const ENCODED: (&str, &str) = ("=?base64?", "?=");

/// A header, and the value that the body has for it.
type Mirror = (HeaderName, Option<String>);

/// The arguments that a tool's schema asks to have repeated: each header, and the way to its value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Marks(Vec<(HeaderName, Vec<String>)>);

impl Marks {
    /// Nothing if a mark is one that the protocol forbids.
    pub(crate) fn of(schema: &Value) -> Option<Self> {
        let mut marks = Self::default();
        marks.gather(schema, &mut Vec::new()).map(|()| marks)
    }

    fn gather(&mut self, schema: &Value, path: &mut Vec<String>) -> Option<()> {
        for (key, value) in schema.as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                (MARK, _) => {
                    let name = value.as_str().filter(|name| !name.is_empty())?;
                    let name = HeaderName::try_from([PARAMETER_PREFIX, name].concat()).ok()?;
                    let is_new =
                        self.0.len() < MAX_MARKS && self.0.iter().all(|(known, _)| *known != name);
                    let is_primitive = |kind: &Value| {
                        matches!(kind.as_str(), Some("string" | "integer" | "boolean" | "null"))
                    };
                    let kind = schema.get("type")?;
                    let fits = kind
                        .as_array()
                        .map_or_else(|| is_primitive(kind), |kinds| kinds.iter().all(is_primitive));
                    (is_new && fits && !path.is_empty())
                        .then(|| self.0.push((name, path.clone())))?;
                }
                ("properties", Value::Object(properties)) => {
                    for (name, property) in properties {
                        path.push(name.clone());
                        self.gather(property, path)?;
                        path.pop();
                    }
                }
                ("const" | "default" | "enum" | "examples", _) => {}
                _ => (!holds_mark(value)).then_some(())?,
            }
        }
        Some(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn mirrors(&self, arguments: &Map<String, Value>) -> Vec<Mirror> {
        let text = |path: &[String]| {
            let (first, rest) = path.split_first()?;
            match rest.iter().try_fold(arguments.get(first)?, Value::get)? {
                Value::String(text) => Some(text.clone()),
                Value::Number(number) if number.is_f64() => {
                    number.as_f64().map(|double| double.to_string())
                }
                Value::Null => None,
                other => Some(other.to_string()),
            }
        };
        self.0.iter().map(|(name, path)| (name.clone(), text(path))).collect()
    }
}

fn holds_mark(value: &Value) -> bool {
    match value {
        Value::Object(members) => {
            members.get(MARK).is_some_and(Value::is_string) || members.values().any(holds_mark)
        }
        Value::Array(items) => items.iter().any(holds_mark),
        _ => false,
    }
}

pub(crate) fn is_stateless(headers: &HeaderMap) -> bool {
    headers.get(VERSION).is_some_and(|version| version == Revision::STATELESS.name())
}

/// Its method, and what it acts on.
pub(crate) fn mirrors(message: &Message) -> Vec<Mirror> {
    let method =
        message.method.as_deref().and_then(|name| Method::parse(name, Revision::STATELESS));
    let subject = method.and_then(Method::subject).map(|key| (NAME, message.params.read(key)));
    [(METHOD, message.method.clone())].into_iter().chain(subject).collect()
}

/// Those of a request's headers that can only be checked against its tool's schema.
pub(crate) fn of_parameters(headers: &HeaderMap) -> HeaderMap {
    let marked = headers.iter().filter(|(name, _)| name.as_str().starts_with(PARAMETER_PREFIX));
    marked.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Refuses a header that disagrees with the body. Only a stateless request must have them all.
pub(crate) fn check(
    headers: &HeaderMap,
    mirrors: &[Mirror],
    are_required: bool,
) -> Result<(), RpcError> {
    for (name, expected) in mirrors {
        let fault = match (Vec::from_iter(headers.get_all(name)).as_slice(), expected) {
            ([], Some(_)) if are_required => "is missing",
            ([], _) => continue,
            ([given], Some(expected)) if decode(given).as_ref() == Some(expected) => continue,
            _ => "disagrees with the body",
        };
        return Err(RpcError::new(
            RpcError::HEADER_MISMATCH,
            format!("the header `{name}` {fault}"),
        ));
    }
    Ok(())
}

pub(crate) fn write(headers: &mut HeaderMap, mirrors: Vec<Mirror>) {
    headers.extend(mirrors.into_iter().filter_map(|(name, text)| Some((name, encode(text?)?))));
}

fn encode(text: String) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && encoded_part(&text).is_none();
    let text =
        if is_plain { text } else { [ENCODED.0, &STANDARD.encode(text), ENCODED.1].concat() };
    text.try_into().ok()
}

fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match encoded_part(text) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}

fn encoded_part(text: &str) -> Option<&str> {
    text.strip_prefix(ENCODED.0)?.strip_suffix(ENCODED.1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_that_a_header_cannot_carry_is_encoded() {
        for (text, header) in [
            ("us-west1", "us-west1"),
            (" padded ", "=?base64?IHBhZGRlZCA=?="),
            ("a\r\nb: c", "=?base64?YQ0KYjogYw==?="),
            ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
        ] {
            let encoded = encode(text.to_owned()).unwrap();
            assert_eq!(
                (encoded.to_str().unwrap(), decode(&encoded).as_deref()),
                (header, Some(text))
            );
        }
    }

    #[test]
    fn a_mark_is_only_for_a_primitive_that_properties_lead_to() {
        let marked = |kind: &str, name: &str| json!({ "type": kind, MARK: name });
        let nested =
            json!({ "properties": { "a": { "properties": { "b": marked("integer", "B") } } } });
        let arguments = json!({ "a": { "b": 42.0 } });
        let mirrors = Marks::of(&nested).unwrap().mirrors(arguments.as_object().unwrap());
        assert_eq!(mirrors, [(HeaderName::from_static("mcp-param-b"), Some("42".to_owned()))]);
        for properties in [
            json!({ "a": marked("number", "A") }),
            json!({ "a": marked("string", "") }),
            json!({ "a": marked("string", "two words") }),
            json!({ "a": marked("string", "A"), "b": marked("string", "a") }),
            json!({ "a": { "items": marked("string", "A") } }),
            json!({ "a": { "anyOf": [marked("string", "A")] } }),
        ] {
            assert!(Marks::of(&json!({ "properties": properties })).is_none(), "{properties}");
        }
    }
}
