//! The example refund policy, with people and actions for it, for tests and benchmarks of the gate.

use std::{collections::BTreeSet, sync::Arc};

use macp_policy::gate::Command;
use macp_runtime::auth::Identity;
use macp_types::{
    Timestamp,
    gate::{Action, Ballot, DecisionRequest, OverrideRequest, RedeemRequest, Utc, View},
};
use serde_json::{Map, Value, json};

use crate::sample::{LEAD, VOTERS};

/// Up to 50 is allowed; up to 1000 needs `support-lead`; up to 20000 `finance` too; more is denied.
pub const POLICY: &str = include_str!("../../../examples/policies/refund.yaml");
pub const WINDOW_MS: i64 = 1_800_000;
/// It is in every action's redacted parameters, and must turn up nowhere else.
pub const SECRET: &str = "MARKER7Q";

pub fn policy_version(version: u32) -> String {
    POLICY.replace(r#"policyVersion: "1""#, &format!(r#"policyVersion: "{version}""#))
}

/// Each sender with the options of its token.
pub fn cast() -> Value {
    let with = |roles: &[&str]| json!({ "roles": roles, "tenants": ["acme"] });
    json!({
        "admin": { "can_manage_policies": true, "roles": ["support", "support-lead", "controller"], "tenants": ["*"] },
        LEAD: { "roles": ["support"], "tenants": ["acme"], "acts_for": "owner" },
        VOTERS[0]: { "acts_for": "peer" }, VOTERS[1]: {}, VOTERS[2]: {},
        "owner": with(&["support-lead", "controller"]),
        "lead": with(&["support-lead"]),
        "peer": with(&["support-lead"]),
        "finance": with(&["finance"]),
        "both": with(&["support-lead", "finance"]),
        "controller": with(&["controller"]),
        "auditor": with(&["auditor"]),
        "deputy": with(&["support-deputy"]),
        "guard": { "can_halt": true, "tenants": ["acme"] },
        "bystander": with(&[]),
        "executor": { "can_redeem": true, "tenants": ["acme"] },
        "observer": { "is_observer": true, "tenants": ["*"] },
        "foreigner": { "roles": ["support", "support-lead"], "can_redeem": true, "tenants": ["other"] },
    })
}

/// One of the [`cast`].
pub fn identity(sender: &str) -> anyhow::Result<Arc<Identity>> {
    let options = cast().get(sender).cloned().unwrap_or_default();
    Ok(Identity::new(sender, serde_json::from_value(options)?)?)
}

pub fn refund(amount: impl Into<Value>) -> Action {
    let parameters = [
        ("amount", amount.into()),
        ("currency", "EUR".into()),
        ("iban", format!("XX-{SECRET}").into()),
        ("customerName", format!("Name {SECRET}").into()),
    ];
    Action {
        task_type: "refund".into(),
        tenant_ref: "acme".into(),
        tool_ref: "payments.refund".into(),
        resource: "order:1".into(),
        parameters: parameters
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect::<Map<_, _>>(),
    }
}

/// Under a new key.
pub fn request(amount: impl Into<Value>) -> DecisionRequest {
    DecisionRequest::new(uuid::Uuid::new_v4(), refund(amount))
}

pub fn approve(view: &View) -> Command {
    Command::Approve(Ballot { action_digest: view.action_digest.clone(), reason: "checked".into() })
}

pub fn reject(view: &View) -> Command {
    Command::Reject(Ballot { action_digest: view.action_digest.clone(), reason: "no".into() })
}

pub fn redeem(action: Action, attempt: &str) -> Command {
    Command::Redeem(RedeemRequest { action, idempotency_key: attempt.into() })
}

pub fn overrule(until: Timestamp) -> Command {
    Command::Override(OverrideRequest {
        reason: "urgent".into(),
        expires_utc: Utc(until),
        evidence_refs: vec!["ticket:1".into()],
    })
}

/// A token file for some senders and their options, in which each one's token is its name.
pub fn token_file(senders: &Value) -> String {
    let entries = senders.as_object().into_iter().flatten().map(|(sender, options)| {
        let names = ["token", "sender"].map(|key| (key.to_owned(), sender.as_str().into()));
        options
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .chain(names)
            .collect::<Value>()
    });
    entries.collect::<Value>().to_string()
}

/// Whether these approvers let [`LEAD`] refund `amount`. It shares no code with the gate.
///
/// `owner` is the person behind the requester, and never counts.
pub fn suffice(approvers: &BTreeSet<&str>, amount: u32) -> bool {
    let holders =
        |names: &'static [&str]| approvers.iter().filter(move |approver| names.contains(approver));
    let mut leads = holders(&["admin", "lead", "peer", "both"]);
    match amount {
        ..=50 => true,
        51..=1000 => leads.next().is_some(),
        1001..=20_000 => leads.any(|lead| holders(&["finance", "both"]).any(|other| other != lead)),
        _ => false,
    }
}
