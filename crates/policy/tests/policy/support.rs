use macp_policy::gate::{Caller, Decision, Format, KeyedHash, Policy, Publication, Question};
use macp_types::{
    AgentId, Problems, Timestamp,
    gate::{Action, Actor, Contract, PolicyOrigin},
};

pub(crate) struct Key;

impl KeyedHash for Key {
    fn hash(&self, purpose: &str, text: &str) -> String {
        macp_types::json::digest(purpose, &text.into())
    }
}

/// A policy for everything, with these further lines.
pub(crate) fn text(lines: &str) -> String {
    let head = "policyId: p\npolicyVersion: '1'\nexpiresAfterSeconds: 60\nscope: {taskTypes: ['*'], tenantRefs: ['*'], toolRefs: ['*']}\n";
    head.to_owned() + lines
}

pub(crate) fn policy(lines: &str) -> Policy {
    Publication::check(&text(lines), Format::Yaml).unwrap().policy
}

pub(crate) fn action(parameters: &str) -> Result<Action, Problems> {
    Action::parse(&format!(
        r#"{{"taskType": "t", "tenantRef": "n", "toolRef": "x", "resource": "r", "parameters": {parameters}}}"#
    ))
}

pub(crate) fn actor(name: &str) -> Actor {
    Actor { sender: AgentId::new(name), person: AgentId::new(name) }
}

pub(crate) fn caller<'a>(
    actor: &'a Actor,
    roles: &'a [String],
    tenants: &'a [String],
) -> Caller<'a> {
    Caller { actor, roles, tenants, is_executor: false, is_observer: false }
}

pub(crate) fn decide(policy: &Policy, parameters: &str) -> Result<Decision, Problems> {
    let (action, requester) = (action(parameters)?, actor("requester"));
    let question = Question {
        tool_definition: None,
        decision_id: "d",
        action: &action,
        requester: caller(&requester, &[], &[]),
        justification: None,
        totals: macp_types::gate::Totals::new(),
        session: None,
        now: Timestamp(0),
    };
    let origin =
        PolicyOrigin { digest: String::new(), publisher: actor("publisher"), window_seconds: 60 };
    Ok(question.answer(Some((policy, origin)), &Key)?.decision)
}
