//! The example policy for an assistant's tools, and actions for it. Its people are those of the [refunds](crate::refunds).

use macp_types::gate::Action;
use serde_json::{Value, json};

use crate::refunds::SECRET;

/// Mail to others needs `support-lead`, and credit past 100 a day needs `finance`.
pub const POLICY: &str = include_str!("../../../examples/policies/assistant.yaml");

pub fn policy_version(version: u32) -> String {
    POLICY.replace(r#"policyVersion: "1""#, &format!(r#"policyVersion: "{version}""#))
}

pub fn action(tool: &str, parameters: &Value) -> Action {
    Action {
        task_type: "assist".into(),
        tenant_ref: "acme".into(),
        tool_ref: tool.into(),
        resource: "ticket:1".into(),
        parameters: parameters.as_object().cloned().unwrap_or_default(),
    }
}

/// Its text is temporary.
pub fn mail(to: &str) -> Action {
    action("mail.send", &json!({ "to": [to], "text": format!("Dear {SECRET}") }))
}

pub fn credit(amount: impl Into<Value>) -> Action {
    let account = json!({ "number": "7", "holder": format!("Name {SECRET}") });
    action("shop.credit", &json!({ "amount": amount.into(), "account": account }))
}
