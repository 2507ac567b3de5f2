//! What a model is told of a call that did not run: what happened, and what to do next.

use macp_types::{
    Quoted,
    gate::{CallAnswer, GateCode, GateError, Status},
};
use serde_json::json;

use super::CallResult;
use crate::mcp::wire::Object;

/// Where a request to the gate holds a call's arguments.
pub(super) const ARGUMENTS: &str = "/action/parameters";

const NOT_RUN: &str = "This call did not run";
const NO_WAY_AROUND: &str = "Do not try to do the same in another way. Tell the user.";

/// Clients throw on a result that lacks the structured content of the tool's schema, unless it is an error.
pub(super) fn as_result(text: &str) -> Object {
    Object::of(&json!({ "content": [{ "type": "text", "text": text }], "isError": true }))
}

pub(super) fn pending(decision: &CallAnswer, url: &str, resume_tool: &str) -> String {
    let CallAnswer { decision_id, expires_utc, .. } = decision;
    let (roles, reasons) =
        (decision.approver_roles.join(" and "), decision.reason_codes.join(", "));
    let next = if decision.is_resumable {
        format!(
            "call the tool {resume_tool} with the decisionId \"{decision_id}\", or repeat this call"
        )
    } else {
        "repeat this call".to_owned()
    };
    format!(
        "{NOT_RUN} yet: it is pending, and needs approval by {roles} ({reasons}) before {expires_utc}. \
         Give the user this link, where an approver can decide: {url}\n\
         Once it is approved, {next} with exactly the same arguments. Approval alone runs nothing, and other arguments need a new approval."
    )
}

pub(super) fn refusal(decision: &CallAnswer) -> String {
    let reasons = decision.reason_codes.join(", ");
    let given = if decision.reason.is_empty() {
        String::new()
    } else {
        format!(", saying {}", json!(decision.reason))
    };
    let again = "Repeat the call only if it is still wanted, which asks anew.";
    match decision.status {
        Status::Denied => format!("{NOT_RUN}: the policy denies it ({reasons}). {NO_WAY_AROUND}"),
        Status::Abstained if reasons == "tool-changed" => format!(
            "{NOT_RUN}: the tool's definition has changed since it was reviewed ({reasons}). Tell the user that an operator must review it, and pin it again."
        ),
        Status::Abstained => {
            format!("{NOT_RUN}: no policy permits it ({reasons}). {NO_WAY_AROUND}")
        }
        Status::Rejected => format!(
            "{NOT_RUN}: an approver rejected it{given}. Repeating it gets the same answer. {NO_WAY_AROUND}"
        ),
        Status::Redeemed => format!(
            "{NOT_RUN}: an equal call has just used its approval, which holds for one run. Do not repeat it unless a second run is wanted."
        ),
        Status::Cancelled => format!("{NOT_RUN}: its request was cancelled{given}. {again}"),
        _ if decision.superseded => {
            format!("{NOT_RUN}: the policy changed while it waited. {again}")
        }
        _ => format!("{NOT_RUN}: its request expired. {again}"),
    }
}

pub(super) fn gate_refusal(error: &GateError, is_further_round: bool) -> (String, CallResult) {
    let GateError { code, message, problems } = error;
    match code {
        _ if is_further_round => (
            format!(
                "The tool did not get this answer ({code}: {message}). It may have done part of its work, so check before you call it again."
            ),
            if *code == GateCode::Halted { CallResult::Halted } else { CallResult::Refused },
        ),
        GateCode::Halted => {
            (format!("{NOT_RUN}, and is halted: {message}. {NO_WAY_AROUND}"), CallResult::Halted)
        }
        GateCode::ContractValidationFailed | GateCode::PayloadTooLarge => {
            let faults = problems.iter().map(|problem| {
                let path = problem.path.as_str();
                match path.strip_prefix(ARGUMENTS).map(|name| name.trim_start_matches('/')) {
                    Some("") => format!("`arguments` {}", problem.message),
                    name => format!("{} {}", Quoted(name.unwrap_or(path)), problem.message),
                }
            });
            let faults = if problems.is_empty() {
                message.clone()
            } else {
                faults.collect::<Vec<_>>().join("; ")
            };
            (
                format!(
                    "{NOT_RUN}: its arguments are invalid: {faults}. Correct them, and call again."
                ),
                CallResult::Invalid,
            )
        }
        GateCode::NotFound | GateCode::NotPermitted => (
            format!(
                "{NOT_RUN}: {message}. Repeat the original call, with exactly the same arguments."
            ),
            CallResult::Invalid,
        ),
        _ if code.is_retryable() => {
            (not_run(&format!("the gate cannot answer now ({message})")), CallResult::Unavailable)
        }
        _ => (
            format!("{NOT_RUN}: the gate refused it ({code}: {message}). Tell the user."),
            CallResult::Refused,
        ),
    }
}

pub(super) fn not_run(cause: &str) -> String {
    format!("{NOT_RUN}: {cause}. It may be tried again.")
}

pub(super) fn lost(cause: &str) -> String {
    format!(
        "The tool may have run, but its answer was lost: {cause}. Check whether it took effect before you call it again."
    )
}

pub(super) fn unknown_tool(name: &str) -> String {
    format!("{NOT_RUN}: there is no tool {}. List the tools again.", Quoted(name))
}

pub(super) fn no_decision_id() -> String {
    format!("{NOT_RUN}: `decisionId` must be the string that the pending answer gave.")
}

pub(super) fn of_another_server() -> String {
    format!("{NOT_RUN}: that decision is about another server's tool. Resume it there.")
}

pub(super) fn resume_tool(name: &str) -> Object {
    Object::of(&json!({
        "name": name,
        "description": "Resumes a call that was answered as pending, without writing its arguments again. If a person has approved it, it runs now, once.",
        "inputSchema": {
            "type": "object",
            "properties": { "decisionId": { "type": "string", "description": "From the pending answer" } },
            "required": ["decisionId"],
        },
    }))
}
