//! One JSON-RPC message.

use std::collections::HashMap;

use macp_types::{Quoted, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Object, meta, notice};

const MESSAGE_KEYS: &[&str] = &["jsonrpc", "id", "method", "params", "result", "error"];
const PARAMS_KEYS: &[&str] = &[
    "_meta",
    "arguments",
    "capabilities",
    "cursor",
    "inputResponses",
    "level",
    "name",
    "notifications",
    "protocolVersion",
    "ref",
    "requestId",
    "requestState",
    "task",
    "uri",
];
const META_KEYS: &[&str] = &[
    meta::VERSION,
    meta::CAPABILITIES,
    meta::LOG_LEVEL,
    meta::PROGRESS,
    meta::DECISION_ID,
    meta::JUSTIFICATION,
];
const CLIENT_NOTICES: [&str; 4] =
    [notice::CANCELLED, notice::INITIALIZED, notice::PROGRESS, notice::ROOTS_CHANGED];

/// A request has an id and a method, a notification only a method, and a response only an id.
#[derive(Clone, Debug, Default)]
pub(crate) struct Message {
    pub(crate) id: Option<Value>,
    pub(crate) method: Option<String>,
    /// Without its `_meta`.
    pub(crate) params: Object,
    pub(crate) meta: Object,
    /// `result` or `error`, and whatever is not known.
    pub(crate) rest: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RpcError {
    pub(crate) code: i64,
    pub(crate) message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) data: Option<Value>,
}

impl RpcError {
    pub(crate) const PARSE: i64 = -32700;
    pub(crate) const INVALID_REQUEST: i64 = -32600;
    pub(crate) const NO_METHOD: i64 = -32601;
    pub(crate) const INVALID_PARAMS: i64 = -32602;
    pub(crate) const INTERNAL: i64 = -32603;
    /// Before 2026-07-28, which has `INVALID_PARAMS` for it.
    pub(crate) const NO_RESOURCE: i64 = -32002;
    pub(crate) const HEADER_MISMATCH: i64 = -32020;
    pub(crate) const NO_CAPABILITY: i64 = -32021;
    pub(crate) const UNKNOWN_REVISION: i64 = -32022;

    pub(crate) fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub(crate) fn request(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_REQUEST, message)
    }

    pub(crate) fn params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(Self::INTERNAL, message)
    }
}

impl Message {
    pub(crate) fn notice(method: &str, params: Object) -> Self {
        Self { method: Some(method.to_owned()), params, ..Self::default() }
    }

    pub(crate) fn request(id: impl Into<Value>, method: &str, params: Object) -> Self {
        Self { id: Some(id.into()), ..Self::notice(method, params) }
    }

    pub(crate) fn result(id: Option<Value>, result: &impl Serialize) -> Self {
        Self { id, rest: Object::default().with("result", result), ..Self::default() }
    }

    /// With no id, it is about a message whose id could not be read.
    pub(crate) fn error(id: Option<Value>, error: &RpcError) -> Self {
        Self {
            id: Some(id.unwrap_or_default()),
            rest: Object::default().with("error", error),
            ..Self::default()
        }
    }

    /// Reads what a tool server sent.
    pub(crate) fn parse(text: &str) -> Result<Self, RpcError> {
        Self::of(object(text)?)
    }

    /// Reads what a caller sent. It refuses whatever two parsers could read differently, since the
    /// gate would then judge one call and the tool run another. The refusal is ready to be sent.
    pub(crate) fn parse_strictly(text: &str) -> Result<Self, Box<Self>> {
        let whole = object(text).map_err(|error| Self::error(None, &error))?;
        let id = whole.read("id").filter(is_id);
        let checked = || {
            json::check(text).map_err(|error| RpcError::request(error.to_string()))?;
            check_spelling(&whole, MESSAGE_KEYS)?;
            let has_id = whole.members().any(|(key, _)| key == "id");
            require(
                whole.read::<String>("jsonrpc").as_deref() == Some("2.0"),
                "`jsonrpc` must be \"2.0\"",
            )?;
            require(id.is_some() || !has_id, "`id` must be a string or an integer")?;
            let message = Self::of(whole)?;
            check_spelling(&message.params, PARAMS_KEYS)?;
            check_spelling(&message.meta, META_KEYS)?;
            message.check_kind().map(|()| message)
        };
        checked().map_err(|error| Box::new(Self::error(id, &error)))
    }

    fn of(mut rest: Object) -> Result<Self, RpcError> {
        fn member<T: for<'a> Deserialize<'a>>(
            object: &mut Object,
            key: &str,
            kind: &str,
        ) -> Result<Option<T>, RpcError> {
            let read = object.take(key).map(|raw| serde_json::from_str(raw.get())).transpose();
            read.map_err(|_| RpcError::request(format!("`{key}` must be {kind}")))
        }
        rest.take("jsonrpc");
        let (id, method) = (
            member(&mut rest, "id", "a string or an integer")?,
            member(&mut rest, "method", "a string")?,
        );
        let mut params = member(&mut rest, "params", "an object")?.unwrap_or_default();
        let meta = member(&mut params, "_meta", "an object")?.unwrap_or_default();
        Ok(Self { id, method, params, meta, rest })
    }

    fn check_kind(&self) -> Result<(), RpcError> {
        let answers =
            self.rest.members().filter(|(key, _)| matches!(*key, "result" | "error")).count();
        match (&self.id, &self.method) {
            (id, None) => require(
                id.is_some() && answers == 1,
                "a message needs a `method`, or an `id` and one of `result` and `error`",
            ),
            (_, Some(_)) if answers > 0 => {
                Err(RpcError::request("a message with a `method` has no `result` or `error`"))
            }
            (None, Some(method)) if !CLIENT_NOTICES.contains(&method.as_str()) => {
                Err(RpcError::request(format!(
                    "{} is not a notification that the gateway knows; a request needs an `id`",
                    Quoted(method)
                )))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn is_request(&self) -> bool {
        self.id.is_some() && self.method.is_some()
    }

    pub(crate) fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    pub(crate) fn error_code(&self) -> Option<i64> {
        self.rest.object("error").read("code")
    }

    /// On one line. In JSON, a raw line break can only stand between tokens.
    pub(crate) fn to_line(&self) -> String {
        #[derive(Serialize)]
        struct Params<'a> {
            #[serde(flatten)]
            members: &'a Object,
            #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
            meta: Option<&'a Object>,
        }
        #[derive(Serialize)]
        struct Whole<'a> {
            jsonrpc: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            id: Option<&'a Value>,
            #[serde(skip_serializing_if = "Option::is_none")]
            method: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            params: Option<Params<'a>>,
            #[serde(flatten)]
            rest: &'a Object,
        }
        let meta = Some(&self.meta).filter(|meta| !meta.is_empty());
        let params = (meta.is_some() || !self.params.is_empty())
            .then_some(Params { members: &self.params, meta });
        let whole = Whole {
            jsonrpc: "2.0",
            id: self.id.as_ref(),
            method: self.method.as_deref(),
            params,
            rest: &self.rest,
        };
        let text = serde_json::to_string(&whole).unwrap_or_default();
        if text.contains('\n') || text.contains('\r') {
            text.replace(['\n', '\r'], " ")
        } else {
            text
        }
    }
}

fn object(text: &str) -> Result<Object, RpcError> {
    require(
        !text.trim_start().starts_with('['),
        "batches are not accepted; send each message by itself",
    )?;
    serde_json::from_str(text).map_err(|error| {
        // The parser's own words would repeat the value.
        if error.is_data() {
            RpcError::request("a message must be a JSON object")
        } else {
            RpcError::new(RpcError::PARSE, format!("the message is not JSON: {error}"))
        }
    })
}

fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_i64() || id.is_u64()
}

fn require(holds: bool, fault: &str) -> Result<(), RpcError> {
    if holds { Ok(()) } else { Err(RpcError::request(fault)) }
}

/// Refuses a key that differs only in letter case from another, or from one that is `known`. Go's
/// decoder, among others, takes either for the other.
pub(crate) fn check_spelling(object: &Object, known: &[&str]) -> Result<(), RpcError> {
    let mut others = HashMap::new();
    for (key, _) in object.members().filter(|(key, _)| !known.contains(key)) {
        // Going through upper case also folds letters such as `ſ`.
        let folded = key.to_uppercase().to_lowercase();
        let twin = known.iter().copied().find(|known| known.eq_ignore_ascii_case(&folded));
        if let Some(twin) = twin.or_else(|| others.insert(folded, key)) {
            return Err(RpcError::request(format!(
                "the key {} differs from {} only in letter case",
                Quoted(key),
                Quoted(twin)
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_replaced_stays_as_it_came() {
        let text = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"m\",\"params\":{\"z\":[1e3,\r\n 12345678901234567890123,\"\\u00e9\\n\"],\"_meta\":{\"a\":1.50}},\"x\":null}";
        assert_eq!(Message::parse_strictly(text).unwrap().to_line(), text.replace("\r\n", "  "));
    }
}
