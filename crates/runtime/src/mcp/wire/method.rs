//! The requests that a client can send.

use serde::{Deserialize, Serialize};

use super::Revision;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Initialize,
    Discover,
    Ping,
    SetLevel,
    Listen,
    Subscribe,
    Unsubscribe,
    ListTools,
    CallTool,
    ListResources,
    ListTemplates,
    ReadResource,
    ListPrompts,
    GetPrompt,
    Complete,
}

use Method::*;

impl Method {
    const ALL: [Self; 15] = [
        CallTool,
        ListTools,
        Initialize,
        Discover,
        Ping,
        SetLevel,
        Listen,
        Subscribe,
        Unsubscribe,
        ListResources,
        ListTemplates,
        ReadResource,
        ListPrompts,
        GetPrompt,
        Complete,
    ];

    /// Nothing unless `revision` defines it.
    pub(crate) fn parse(name: &str, revision: Revision) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.name() == name).filter(|method| match method {
            Initialize | Ping | SetLevel | Subscribe | Unsubscribe => !revision.is_stateless(),
            Discover | Listen => revision.is_stateless(),
            _ => true,
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Initialize => "initialize",
            Discover => "server/discover",
            Ping => "ping",
            SetLevel => "logging/setLevel",
            Listen => "subscriptions/listen",
            Subscribe => "resources/subscribe",
            Unsubscribe => "resources/unsubscribe",
            ListTools => "tools/list",
            CallTool => "tools/call",
            ListResources => "resources/list",
            ListTemplates => "resources/templates/list",
            ReadResource => "resources/read",
            ListPrompts => "prompts/list",
            GetPrompt => "prompts/get",
            Complete => "completion/complete",
        }
    }

    /// The parameter that says what it acts on. Only such a request can have further rounds.
    pub(crate) fn subject(self) -> Option<&'static str> {
        match self {
            CallTool | GetPrompt => Some("name"),
            ReadResource => Some("uri"),
            _ => None,
        }
    }

    /// Whether its result says how it may be cached.
    pub(crate) fn is_cacheable(self) -> bool {
        matches!(
            self,
            Discover | ListTools | ListResources | ListTemplates | ReadResource | ListPrompts
        )
    }
}

/// Of a log line, the least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}
