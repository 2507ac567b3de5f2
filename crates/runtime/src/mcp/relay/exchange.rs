//! One request of a caller, from its arrival to its answer.

use http::HeaderMap;
use macp_types::{Quoted, Timestamp};
use serde_json::Value;

use super::{Request, SessionId, Ticket, call::Call, state::Round, watching::Filter};
use crate::mcp::{
    settings::{Passed, Rules},
    wire::{Level, Message, Method, Object, Revision, RpcError, check_spelling, meta},
};

pub(super) struct Exchange {
    pub(super) ticket: Ticket,
    pub(super) session: Option<SessionId>,
    pub(super) method: Method,
    /// With the caller's own id.
    pub(super) request: Message,
    pub(super) stage: Stage,
    pub(super) deadline: Timestamp,
    /// The relay's number when its present step began. Definitions that were asked for later are fresh for it.
    pub(super) since: u64,
    /// For `tools/list`: the number of the definitions that the gate is being asked about.
    pub(super) edition: u64,
    pub(super) progress: Option<Progress>,
    pub(super) log_level: Option<Level>,
    /// Only for `tools/call`.
    pub(super) call: Option<Call>,
    /// Those that repeat the tool's arguments to the server.
    pub(super) headers: HeaderMap,
    pub(super) round: Round,
    /// Nobody reads its answer: its caller has gone, or has been sent away while it is parked.
    pub(super) has_left: bool,
    /// A connection has broken while it waited. After the next, it fails.
    pub(super) has_reconnected: bool,
}

pub(super) enum Stage {
    /// For the connection, or for the tools' definitions.
    AwaitsServer,
    AwaitsGate,
    /// For approval.
    Held {
        next_notice: Timestamp,
    },
    /// The server has it, under this id.
    Forwarded(u64),
    /// A stateless server has asked for input, and a caller with a session is being asked.
    Asking,
    /// A server with a session has asked for input, and a stateless caller has been sent away to get it.
    Parked {
        upstream_id: u64,
        state: String,
        early_answer: Option<Message>,
    },
    Listening(Filter),
}

/// Progress must rise with every notice, so a tool's own is counted on from those before it.
pub(super) struct Progress {
    pub(super) token: Value,
    pub(super) last: Option<f64>,
    pub(super) offset: f64,
}

impl Exchange {
    pub(super) fn new(
        request: Request,
        revision: Revision,
        rules: &Rules,
        now: Timestamp,
    ) -> Result<Self, RpcError> {
        let Request { ticket, session, mut message, headers } = request;
        let name = message.method.as_deref().unwrap_or_default();
        let unknown = || {
            RpcError::new(
                RpcError::NO_METHOD,
                format!(
                    "{} is not a method of MCP {} that the gateway serves",
                    Quoted(name),
                    revision.name()
                ),
            )
        };
        let method = Method::parse(name, revision).ok_or_else(unknown)?;
        check_is_passed(method, &message.params, rules)?;
        if message.params.get("task").is_some() {
            return Err(RpcError::params("the gateway does not offer tasks; leave out `task`"));
        }
        let token = message
            .meta
            .read::<Value>(meta::PROGRESS)
            .filter(|token| token.is_string() || token.is_number());
        let log_level = message.meta.get(meta::LOG_LEVEL).map(|_| {
            message.meta.read(meta::LOG_LEVEL).ok_or_else(|| {
                RpcError::params(format!("`{}` is not a level of logging", meta::LOG_LEVEL))
            })
        });
        let call = (method == Method::CallTool)
            .then(|| Call::new(&mut message, headers, rules, token.is_some(), now));
        Ok(Self {
            ticket,
            session,
            method,
            request: message,
            stage: Stage::AwaitsServer,
            deadline: now,
            since: 0,
            edition: 0,
            progress: token.map(|token| Progress { token, last: None, offset: 0.0 }),
            log_level: log_level.transpose()?,
            call: call.transpose()?,
            headers: HeaderMap::new(),
            round: Round::default(),
            has_left: false,
            has_reconnected: false,
        })
    }

    pub(super) fn awaits_server(&self) -> bool {
        matches!(self.stage, Stage::AwaitsServer)
    }

    pub(super) fn is_parked(&self) -> bool {
        matches!(self.stage, Stage::Parked { .. })
    }

    /// Whether the gate or the server is at work on it, so that it will end by itself.
    pub(super) fn is_working(&self) -> bool {
        matches!(self.stage, Stage::AwaitsGate | Stage::Forwarded(_))
    }

    pub(super) fn upstream_id(&self) -> Option<u64> {
        match self.stage {
            Stage::Forwarded(id) | Stage::Parked { upstream_id: id, .. } => Some(id),
            _ => None,
        }
    }

    pub(super) fn next_due(&self) -> Timestamp {
        match self.stage {
            // The driver bounds every question to the gate.
            Stage::AwaitsGate | Stage::Listening(_) => Timestamp::MAX,
            Stage::Held { next_notice } => next_notice.min(self.deadline),
            _ => self.deadline,
        }
    }
}

fn check_is_passed(method: Method, params: &Object, rules: &Rules) -> Result<(), RpcError> {
    use Method::*;
    let needed = match method {
        ListResources | ListTemplates | ReadResource | Subscribe | Unsubscribe => Passed::Resources,
        ListPrompts | GetPrompt => Passed::Prompts,
        Complete => {
            let reference = params.object("ref");
            check_spelling(&reference, &["type"])?;
            match reference.read::<String>("type").as_deref() {
                Some("ref/prompt") => Passed::Prompts,
                Some("ref/resource") => Passed::Resources,
                _ => {
                    return Err(RpcError::params(
                        "`ref.type` must be `ref/prompt` or `ref/resource`",
                    ));
                }
            }
        }
        _ => return Ok(()),
    };
    if rules.passes(needed) {
        return Ok(());
    }
    let what = format!("{needed:?}").to_lowercase();
    Err(RpcError::new(
        RpcError::NO_METHOD,
        format!("the gateway serves this server's {what} only if its operator passes them through"),
    ))
}
