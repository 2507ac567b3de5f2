//! What a relay is told, and what it asks for.

use http::HeaderMap;
use macp_types::gate::{
    Action, CallAnswer, CoveredTools, GateError, OutcomeReport, RoundRequest, ToolCall, ToolOffer,
};

use crate::mcp::wire::Message;

/// Names one request of a caller, until the relay [ends](Output::End) it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket(pub(crate) u64);

/// Names one client of a revision with sessions. Its `initialize` begins it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SessionId(pub(crate) u64);

pub(crate) struct Request {
    pub(crate) ticket: Ticket,
    pub(crate) session: Option<SessionId>,
    pub(crate) message: Message,
    /// Over HTTP, those that repeat a tool's arguments.
    pub(crate) headers: Option<HeaderMap>,
}

pub(crate) enum Input {
    Request(Box<Request>),
    /// A notification, or the answer to a request of the server.
    FromCaller(Option<SessionId>, Message),
    /// Nobody will read the answer.
    Left(Ticket),
    SessionEnded(SessionId),
    /// The connection that was asked for has its room, and takes messages.
    Opened,
    /// `via` is the request in whose HTTP response it came.
    FromServer {
        message: Message,
        via: Option<u64>,
    },
    /// The request with this id will get no answer.
    Failed(u64, Failure),
    /// The server has refused the request with this id, since it no longer knows the connection.
    SessionLost(u64, Failure),
    /// It has refused the request with 400, which is how some servers say that too.
    SessionDoubted(u64),
    /// No request will get an answer.
    Disconnected(Failure),
    FromGate(Ticket, Result<Answer, GateError>),
    PoliciesChanged,
    /// Give up the connection, unless something needs it.
    Release,
    /// Finish what is running, and begin nothing.
    Stop,
    /// Deadlines are only as exact as these are frequent.
    Tick,
}

#[derive(Debug)]
pub(crate) enum Output {
    ToCaller(Ticket, Outgoing),
    /// It belongs to none of the session's requests.
    ToSession(SessionId, Outgoing),
    /// It takes the place of any earlier question with that ticket.
    ToGate(Ticket, Box<Question>),
    /// With how it went, if it was a tool's call.
    End(Ticket, Option<CallResult>),
    /// Begins a new connection to the server.
    Connect,
    /// The server has answered the handshake, and turned out to speak only revisions with sessions, or not.
    Connected {
        needs_sessions: bool,
    },
    ToServer(ToServer),
    Disconnect,
}

#[derive(Debug)]
pub(crate) struct Outgoing {
    pub(crate) line: String,
    pub(crate) kind: OutgoingKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutgoingKind {
    /// It may be dropped if the caller does not keep up.
    Notice,
    Request,
    /// The last message of its ticket, with its code if it is an error.
    Response(Option<i64>),
}

impl Outgoing {
    pub(crate) fn last(response: &Message) -> Self {
        Self { line: response.to_line(), kind: OutgoingKind::Response(response.error_code()) }
    }

    pub(crate) fn of(message: &Message) -> Self {
        let kind = if message.is_request() { OutgoingKind::Request } else { OutgoingKind::Notice };
        Self { line: message.to_line(), kind }
    }

    pub(crate) fn is_last(&self) -> bool {
        matches!(self.kind, OutgoingKind::Response(_))
    }
}

/// Only HTTP has headers and streams.
#[derive(Debug)]
pub(crate) enum ToServer {
    /// With its id, if it is a request.
    Message { id: Option<u64>, line: String, headers: HeaderMap },
    /// Opens the stream for what belongs to no request.
    OpenStream(HeaderMap),
    /// Closes the response to a request.
    Abort(u64),
}

/// Why the server gave no answer. Callers are told, so it holds no secret.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) cause: String,
    pub(crate) may_have_run: bool,
}

impl Failure {
    pub(crate) fn unknown(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), may_have_run: true }
    }

    pub(crate) fn not_run(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), may_have_run: false }
    }
}

/// Each string is a decision's id.
#[derive(Debug)]
pub(crate) enum Question {
    Cover(ToolOffer),
    Call(ToolCall),
    /// It is answered once the decision is not pending.
    Await(String),
    Recall(String),
    Continue(String, RoundRequest),
    /// The relay needs no answer to it.
    Report(String, OutcomeReport),
}

#[derive(Debug)]
pub(crate) enum Answer {
    Covered(CoveredTools),
    Call(CallAnswer),
    /// To `Await`.
    Settled,
    Recalled(Action),
    /// To `Continue` and `Report`.
    Recorded,
}

/// How a tool's call went, for metrics and traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallResult {
    Succeeded,
    Failed,
    InputRequired,
    /// It may have run.
    Lost,
    Cancelled,
    Pending,
    Refused,
    Halted,
    Invalid,
    Unavailable,
}

impl CallResult {
    pub(crate) const ALL: [Self; 10] = [
        Self::Succeeded,
        Self::Failed,
        Self::InputRequired,
        Self::Lost,
        Self::Cancelled,
        Self::Pending,
        Self::Refused,
        Self::Halted,
        Self::Invalid,
        Self::Unavailable,
    ];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::InputRequired => "input-required",
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
            Self::Pending => "pending",
            Self::Refused => "refused",
            Self::Halted => "halted",
            Self::Invalid => "invalid",
            Self::Unavailable => "unavailable",
        }
    }
}
