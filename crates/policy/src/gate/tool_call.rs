//! Calls of MCP tools: pinned definitions, and which decision answers a call that is sent again.

use macp_types::{
    Timestamp,
    gate::{Action, Status, TOOL_CALL, Verdict, View},
    json,
};
use serde_json::{Value, json};

use super::{Decision, KeyedHash, Linked, Policy, PolicySet, parameters::is_wide};

pub(super) const TOOL_CHANGED: &str = "tool-changed";

impl Policy {
    /// Whether the policy pins the tool to another definition than the one that was `seen`. A
    /// program that asks the gate by itself has seen none, and no pin applies to it.
    pub(super) fn is_changed(&self, tool_ref: &str, seen: Option<&str>) -> bool {
        let pin = self.document.tools.get(tool_ref).and_then(|tool| tool.definition.as_deref());
        pin.zip(seen).is_some_and(|(pin, seen)| pin != seen)
    }

    /// Whether a tool in its scope is listed. One that only observes must break nothing.
    #[doc(hidden)]
    pub fn lists(&self, tool_ref: &str, seen: &str) -> bool {
        !(self.document.enforcement.enforces() && self.is_changed(tool_ref, Some(seen)))
    }

    #[doc(hidden)]
    pub fn may_need_approval(&self) -> bool {
        let mut rules = self.document.rules.iter();
        self.document.enforcement.enforces()
            && rules.any(|rule| rule.decision == Verdict::ApprovalRequired)
    }
}

/// The action of a call, before it has its arguments.
pub fn tool_action(tenant_ref: &str, tool_ref: &str, server: &str) -> Action {
    Action {
        task_type: TOOL_CALL.to_owned(),
        tenant_ref: tenant_ref.to_owned(),
        tool_ref: tool_ref.to_owned(),
        resource: server.to_owned(),
        parameters: serde_json::Map::new(),
    }
}

impl Decision {
    /// Whether it abstained because its tool no longer fits the policy's pin.
    pub fn is_of_changed_tool(&self) -> bool {
        let record = &self.terms().record;
        record.decision == Verdict::Abstain && record.reason_codes == [TOOL_CHANGED]
    }

    /// What the decisions of equal calls have in common. A call of a changed tool is not equal to
    /// one of the pinned tool, so it can neither use that one's approval nor displace it.
    pub fn call_key(&self, key: &dyn KeyedHash) -> String {
        let terms = self.terms();
        let changed =
            self.addendum().tool_definition.as_ref().filter(|_| self.is_of_changed_tool());
        let parts =
            json!([terms.requester.sender, terms.requester.person, terms.fingerprint, changed]);
        key.hash(TOOL_CALL, &json::canonical(&parts))
    }

    /// Whether its `view` has every argument just as it was sent, so that the call can be made from that.
    pub fn shows_whole_call(&self, view: &View, key: &dyn KeyedHash) -> bool {
        /// A wide integer is shown as a string, whichever way it was sent.
        fn may_be_respelled(value: &Value) -> bool {
            match value {
                Value::String(text) => text
                    .parse::<i128>()
                    .is_ok_and(|number| i64::try_from(number).map_or(true, is_wide)),
                Value::Array(items) => items.iter().any(may_be_respelled),
                Value::Object(members) => members.values().any(may_be_respelled),
                _ => false,
            }
        }
        let has_numbers = !(self.terms().numbers.is_empty() && self.addendum().numbers.is_empty());
        self.is_about(&view.action, key)
            && !(has_numbers && view.action.parameters.values().any(may_be_respelled))
    }
}

impl<'a> Linked<'a> {
    /// The one that answers an equal call, unless that gets the `fresh` decision.
    pub fn answer_to_call(
        self,
        fresh: &Decision,
        policies: &PolicySet,
        now: Timestamp,
    ) -> Option<&'a Decision> {
        let is_in_window = |decision: &Decision| now < decision.terms().expires();
        let latest = self.effective();
        let (then, today) = (latest.terms(), fresh.terms());
        let still_answers = match latest.status() {
            Status::Redeemed => return None,
            // Keeping a refusal that would only be repeated lets its override be found.
            Status::Denied | Status::Abstained => {
                (&then.policy, then.record.decision, &then.record.reason_codes)
                    == (&today.policy, today.record.decision, &today.record.reason_codes)
            }
            status => status.is_open() && !policies.supersedes(latest),
        };
        if still_answers && is_in_window(latest) {
            return Some(latest);
        }
        (self.original.status() == Status::Rejected && is_in_window(self.original))
            .then_some(self.original)
    }
}
