use macp_policy::gate::{Caller, Format, KeyedHash, Policy, Publication};
use macp_types::{
    AgentId, Problems,
    gate::{Action, Actor, Contract},
};
use serde_json::Value;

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

/// The object, with these members in the place of its own.
pub(crate) fn merged(mut object: Value, members: &Value) -> Value {
    object.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    object
}
