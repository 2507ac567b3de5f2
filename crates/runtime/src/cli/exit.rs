//! How a command ends: its exit code, and what to say about an error.

use std::{error::Error, io};

use http::StatusCode;
use macp_policy::gate::Standing;
use macp_types::{
    Refusal,
    gate::{GateCode, GateError},
};

use crate::{
    client::{ClientError, Foreign},
    text::Visible,
    web_client::tls_error,
};

pub(super) const HELP: &str = "\
Exit codes:
  0  done, or the action is permitted    4  no server answered, or it is busy
  1  a file or a check failed            5  the decision is still pending
  2  wrong usage, URL or certificate     6  the action is not permitted
  3  the server refused";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Refused = 3,
    Unavailable = 4,
    Pending = 5,
    NotPermitted = 6,
    /// What a shell reports for SIGPIPE. It must not be 0, which could be taken for a permission.
    OutputClosed = 141,
}

impl Exit {
    pub(super) fn of(success: bool) -> Self {
        if success { Self::Done } else { Self::Failed }
    }

    pub(super) fn of_decision(view: &macp_types::gate::View) -> Self {
        match Standing::of(view) {
            Standing::AwaitsApproval => Self::Pending,
            Standing::Redeemable => Self::Done,
            Standing::Superseded | Standing::Closed => Self::NotPermitted,
        }
    }
}

/// A fault in the flags or variables that clap cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Usage(pub(super) &'static str);

/// Says what went wrong, and what to try next.
pub(super) fn report(error: &anyhow::Error) -> Exit {
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
    {
        return Exit::OutputClosed;
    }
    let lines: Vec<_> =
        format!("error: {error:#}").lines().map(|line| Visible(line).to_string()).collect();
    eprintln!("{}", lines.join("\n"));
    let code = match (
        error.downcast_ref::<ClientError<GateError>>(),
        error.downcast_ref::<ClientError<Refusal>>(),
    ) {
        (Some(ClientError::Refused(error)), _) => Some(error.code),
        (_, Some(ClientError::Refused(refusal))) => {
            Some(match GateError::from(refusal.clone()).code {
                GateCode::Unavailable if refusal.code.http_status() < 500 => {
                    GateCode::DecisionClosed
                }
                code => code,
            })
        }
        (Some(ClientError::Transport(cause)), _) | (_, Some(ClientError::Transport(cause)))
            if let Some(hint) = misdirection(cause) =>
        {
            eprintln!("hint: {hint}");
            return Exit::Usage;
        }
        (None, None) if error.is::<Usage>() => return Exit::Usage,
        (None, None) => return Exit::Failed,
        _ => None,
    };
    eprintln!("hint: {}", advice(code));
    match code {
        Some(GateCode::HistoryRewritten) => Exit::Failed,
        Some(code) if !code.is_retryable() => Exit::Refused,
        _ => Exit::Unavailable,
    }
}

/// What to correct, if a request went where trying again cannot help.
pub(super) fn misdirection(cause: &anyhow::Error) -> Option<&'static str> {
    const URL: &str = "--server or MACP_URL must name the server's HTTP listener, with its scheme and any path that a proxy adds";
    // A proxy gives these while the server behind it is away or busy.
    let may_pass =
        |status: StatusCode| status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    let is_not_http =
        |inner: &(dyn Error + 'static)| inner.downcast_ref().is_some_and(hyper::Error::is_parse);
    match (tls_error(cause.as_ref()), cause.downcast_ref()) {
        (Some(rustls::Error::InvalidCertificate(_)), _) => Some(
            "a private authority needs --ca-cert; the server's certificate must be for this host, and not be an authority's",
        ),
        (Some(_), _) => Some(URL),
        (None, Some(Foreign(status))) => (!may_pass(*status)).then_some(URL),
        (None, None) => cause.chain().any(is_not_http).then_some(URL),
    }
}

fn advice(code: Option<GateCode>) -> &'static str {
    use GateCode::*;
    let Some(code) = code else {
        return "check that the server runs, and that --server or MACP_URL names its HTTP listener";
    };
    match code {
        Unauthenticated => "check MACP_TOKEN; an operator makes a token with `macp token add`",
        NotFound => {
            "check the id with `list`; what your token may not read looks the same as what does not exist"
        }
        Forbidden => "use a token that has it, or ask an operator for one",
        SeparationOfDuties => "ask someone else who holds the role",
        OverrideNotAllowed => "change the action, or the policy",
        IdempotencyConflict => "give this action a key of its own",
        ActionMismatch => "look at the decision again with `macp decision show`",
        Halted => "see why with `macp halt list`; only a policy manager can lift it",
        Expired | PolicySuperseded | ConditionsChanged => {
            "the requester must ask again, with a new key"
        }
        NotPermitted | AlreadyRedeemed | DecisionClosed => "see how it stands with `show`",
        PolicyVersionExists => {
            "a published version never changes; give this one a new `policyVersion`"
        }
        ScopeOverlap => "narrow the scope, or retire the other policy",
        ContractValidationFailed | PayloadTooLarge => {
            "correct what is named above, and send it again"
        }
        HistoryRewritten => {
            "check the store with `macp verify --checkpoint`; if it was restored, its operator must stop every node and run `macp store restored`"
        }
        RateLimited | Unavailable => "wait a little, and try again",
        _ => "docs/errors.md explains the code",
    }
}
