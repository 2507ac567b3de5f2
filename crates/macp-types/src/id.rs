use std::{
    borrow::{Borrow, Cow},
    fmt,
    ops::Deref,
    sync::Arc,
};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Refusal, ensure};

/// The names of the built-in modes.
pub mod mode_id {
    pub const DECISION: &str = "macp.mode.decision.v1";
    pub const PROPOSAL: &str = "macp.mode.proposal.v1";
    pub const TASK: &str = "macp.mode.task.v1";
    pub const HANDOFF: &str = "macp.mode.handoff.v1";
    pub const QUORUM: &str = "macp.mode.quorum.v1";
    pub const MULTI_ROUND: &str = "ext.multi_round.v1";
    /// The namespace of the standard modes, which no extension may enter.
    pub const STANDARD_PREFIX: &str = "macp.mode.";
    /// Stands for every mode in a policy.
    pub const ANY: &str = "*";
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<String> for $name {
            fn eq(&self, other: &String) -> bool {
                *self.0 == **other
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

id! {
    /// Whoever sends messages, as its credential names it. Ids compare exactly.
    AgentId
}

impl<'de> Deserialize<'de> for AgentId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Arc::deserialize(deserializer).map(Self)
    }
}

impl JsonSchema for AgentId {
    fn schema_name() -> Cow<'static, str> {
        "AgentId".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

impl AgentId {
    pub fn new(id: impl AsRef<str>) -> Self {
        Self(id.as_ref().into())
    }
}

id! {
    /// A session id that is long enough not to be guessed.
    SessionId
}

impl SessionId {
    /// Admits a lowercase UUID of version 4 or 7, or any other 22 to 128 of `A-Za-z0-9_-`.
    pub fn parse(id: &str) -> Result<Self, Refusal> {
        if is_hyphenated_uuid(id) {
            let random = matches!(id.as_bytes().get(14), Some(b'4' | b'7'));
            ensure!(
                random && !id.bytes().any(|byte| byte.is_ascii_uppercase()),
                InvalidSessionId,
                "session id {} is a UUID, but not a lowercase one of version 4 or 7",
                id
            );
        } else {
            let url_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
            ensure!(
                (22..=128).contains(&id.len()) && id.bytes().all(url_safe),
                InvalidSessionId,
                "session id {} is neither a UUID nor 22 to 128 characters of A-Z, a-z, 0-9, _ and -",
                id
            );
        }
        Ok(Self(id.into()))
    }
}

fn is_hyphenated_uuid(id: &str) -> bool {
    id.len() == 36
        && id.bytes().enumerate().all(|(index, byte)| match index {
            8 | 13 | 18 | 23 => byte == b'-',
            _ => byte.is_ascii_hexdigit(),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn session_ids_must_be_unguessable() {
        for (id, admitted) in [
            ("9c2e4b7a-1d3f-4e8a-a5b6-7f0c9d2e1a48", true),
            ("019c2e4b-1d3f-7e8a-a5b6-7f0c9d2e1a48", true),
            ("9c2e4b7a-1d3f-1e8a-a5b6-7f0c9d2e1a48", false),
            ("9C2E4B7A-1D3F-4E8A-A5B6-7F0C9D2E1A48", false),
            ("9c2e4b7a-1d3f-1e8a-a5b6-7f0c9d2e1a4z", true),
            (&"a".repeat(21), false),
            (&"a".repeat(22), true),
            (&"_".repeat(128), true),
            (&"_".repeat(129), false),
            ("twenty-two characters, spaced", false),
        ] {
            assert_eq!(SessionId::parse(id).is_ok(), admitted, "{id}");
        }
    }
}
