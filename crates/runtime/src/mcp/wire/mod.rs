//! MCP's messages, and what its revisions call things.

mod greeting;
pub(super) mod headers;
mod message;
mod method;
mod object;

pub(super) use greeting::{Greeting, Revision};
pub(super) use message::{Message, RpcError, check_spelling};
pub(super) use method::{Level, Method};
pub(super) use object::{Object, Raw};

/// Keys of `_meta`.
pub(super) mod meta {
    pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub(crate) const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub(crate) const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub(crate) const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub(crate) const PROGRESS: &str = "progressToken";
    pub(crate) const DECISION: &str = "macp/decision";
    pub(crate) const DECISION_ID: &str = "macp/decisionId";
    pub(crate) const JUSTIFICATION: &str = "macp/justification";
}

/// The methods of notifications.
pub(super) mod notice {
    pub(crate) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
    pub(crate) const CANCELLED: &str = "notifications/cancelled";
    pub(crate) const ELICITED: &str = "notifications/elicitation/complete";
    pub(crate) const INITIALIZED: &str = "notifications/initialized";
    pub(crate) const LOG: &str = "notifications/message";
    pub(crate) const PROGRESS: &str = "notifications/progress";
    pub(crate) const PROMPTS_CHANGED: &str = "notifications/prompts/list_changed";
    pub(crate) const RESOURCE_UPDATED: &str = "notifications/resources/updated";
    pub(crate) const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";
    pub(crate) const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
    pub(crate) const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
}
