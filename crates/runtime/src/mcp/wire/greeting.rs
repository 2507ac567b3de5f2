//! What a client says of itself: once in `initialize`, or since 2026-07-28 in every request.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Message, Object, RpcError, meta};

/// Each relay keeps them, and is found by them.
const MAX_CAPABILITY_BYTES: usize = 16 * 1024;
const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Revision {
    March2025,
    June2025,
    November2025,
    July2026,
}

impl Revision {
    /// The newest first.
    pub(crate) const ALL: [Self; 4] =
        [Self::July2026, Self::November2025, Self::June2025, Self::March2025];
    pub(crate) const LAST_WITH_SESSIONS: Self = Self::November2025;
    pub(crate) const STATELESS: Self = Self::July2026;

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.name() == text)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::March2025 => "2025-03-26",
            Self::June2025 => "2025-06-18",
            Self::November2025 => "2025-11-25",
            Self::July2026 => "2026-07-28",
        }
    }

    /// It has no handshake, no session, and no requests from the server.
    pub(crate) fn is_stateless(self) -> bool {
        self >= Self::STATELESS
    }

    /// Whether `text` names a revision with sessions.
    pub(crate) fn has_sessions(text: &str) -> bool {
        Self::parse(text).is_some_and(|revision| !revision.is_stateless())
    }

    pub(crate) fn unknown(requested: &str) -> RpcError {
        let supported = Self::ALL.map(Self::name);
        let message = format!("the gateway speaks the revisions {}", supported.join(", "));
        let data = Some(json!({ "supported": supported, "requested": requested }));
        RpcError { data, ..RpcError::new(RpcError::UNKNOWN_REVISION, message) }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Greeting {
    #[serde(skip)]
    pub(crate) revision: Revision,
    /// Those that the tool server is told of.
    pub(crate) capabilities: Map<String, Value>,
    #[serde(rename = "clientInfo")]
    pub(crate) client: Value,
}

impl Greeting {
    /// A revision that is not known is answered with the last that has a handshake.
    pub(crate) fn of_initialize(request: &Message, passes_roots: bool) -> Result<Self, RpcError> {
        let asked = request.params.read::<String>("protocolVersion");
        let asked = asked.ok_or_else(|| RpcError::params("`protocolVersion` must be a string"))?;
        let revision = Revision::parse(&asked).filter(|revision| !revision.is_stateless());
        Self::new(
            revision.unwrap_or(Revision::LAST_WITH_SESSIONS),
            &request.params,
            ["capabilities", "clientInfo"],
            passes_roots,
        )
    }

    /// Whether a message carries its own greeting, and so belongs to no session.
    pub(crate) fn is_in(message: &Message) -> bool {
        message.meta.get(meta::VERSION).is_some()
            && !message
                .meta
                .read::<String>(meta::VERSION)
                .is_some_and(|named| Revision::has_sessions(&named))
    }

    /// The revision that a stateless request names.
    pub(crate) fn named_in(request: &Message) -> Result<String, RpcError> {
        request.meta.read(meta::VERSION).ok_or_else(|| {
            RpcError::params(format!("`_meta` needs the string `{}`", meta::VERSION))
        })
    }

    pub(crate) fn of_request(request: &Message, passes_roots: bool) -> Result<Self, RpcError> {
        let named = Self::named_in(request)?;
        let revision = Revision::parse(&named).ok_or_else(|| Revision::unknown(&named))?;
        Self::new(revision, &request.meta, [meta::CAPABILITIES, meta::CLIENT], passes_roots)
    }

    fn new(
        revision: Revision,
        holder: &Object,
        [capabilities, client]: [&str; 2],
        passes_roots: bool,
    ) -> Result<Self, RpcError> {
        let small = |key| {
            holder
                .get(key)
                .filter(|raw| raw.get().len() <= MAX_CAPABILITY_BYTES)
                .and_then(|_| holder.read::<Map<_, _>>(key))
        };
        let mut capabilities = small(capabilities).ok_or_else(|| {
            RpcError::params(format!(
                "`{capabilities}` must be an object of up to {MAX_CAPABILITY_BYTES} bytes"
            ))
        })?;
        Self::withhold(&mut capabilities, if passes_roots { &[] } else { &["roots"] });
        let own = || json!({ "name": "macp", "version": env!("CARGO_PKG_VERSION") });
        Ok(Self { revision, capabilities, client: small(client).map_or_else(own, Value::Object) })
    }

    /// Removes tasks and the `withheld` from either side's capabilities, however they are spelled.
    /// A task's handle is no outcome, so the gateway could not say how such a call went.
    pub(crate) fn withhold(capabilities: &mut Map<String, Value>, withheld: &[&str]) {
        let folded = |key: &str| key.to_uppercase().to_lowercase();
        capabilities.retain(|key, _| folded(key) != "tasks" && !withheld.contains(&&*folded(key)));
        if let Some(Value::Object(extensions)) = capabilities.get_mut("extensions") {
            extensions.retain(|key, _| folded(key) != TASKS_EXTENSION);
        }
    }

    /// Whether a tool server may send it any request.
    pub(crate) fn can_be_asked(&self) -> bool {
        ["elicitation", "roots", "sampling"]
            .into_iter()
            .any(|name| self.capabilities.contains_key(name))
    }

    /// Refuses a tool server's request that the client has not said it can answer.
    pub(crate) fn check_can_answer(&self, request: &Message) -> Result<(), RpcError> {
        let is_url = request.params.read::<String>("mode").is_some_and(|mode| mode == "url");
        let (name, part) = match request.method.as_deref() {
            Some("roots/list") => ("roots", None),
            Some("sampling/createMessage") => {
                ("sampling", request.params.get("tools").map(|_| "tools"))
            }
            Some("elicitation/create") => ("elicitation", is_url.then_some("url")),
            _ => {
                return Err(RpcError::new(
                    RpcError::NO_METHOD,
                    "the tool server asked for something that the gateway does not pass on",
                ));
            }
        };
        let declared = self.capabilities.get(name).filter(|declared| declared.is_object());
        if declared.is_some_and(|declared| part.is_none_or(|part| declared.get(part).is_some())) {
            return Ok(());
        }
        let parts: Map<_, _> = part.into_iter().map(|part| (part.to_owned(), json!({}))).collect();
        let message = format!(
            "the tool server needs the client's capability `{name}`, which is missing or is not passed through"
        );
        Err(RpcError {
            data: Some(json!({ "requiredCapabilities": { name: parts } })),
            ..RpcError::new(RpcError::NO_CAPABILITY, message)
        })
    }
}
