//! The scenario format: the protocol's session fixtures, with a few more things to do and expect.

use anyhow::ensure;
use macp_runtime::kernel::Control;
use macp_types::{ErrorCode, rules::PolicyDefinition, wire::SessionState};
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::{Value, json};

/// Declares objects in which an unknown key is a mistake, unless it is a comment.
macro_rules! closed_objects {
    ($($object:item)*) => {$(
        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        #[schemars(transform = allow_comments)]
        $object
    )*};
}

closed_objects! {
    /// One session: how it starts, what is sent, and how it ends. Keys that start with `_` are comments.
    pub struct Scenario {
        #[serde(default)]
        pub description: String,
        pub mode: String,
        pub initiator: String,
        pub participants: Vec<String>,
        pub mode_version: String,
        pub configuration_version: String,
        pub policy_version: String,
        pub ttl_ms: i64,
        #[serde(default)]
        pub max_suspend_ms: i64,
        /// Registered before the session starts.
        pub policy: Option<PolicyDefinition>,
        pub messages: Vec<Step>,
        pub expected_final_state: State,
        pub expect_resolution_present: Option<bool>,
        /// Some fields of the resolving Commitment.
        pub expected_resolution: Option<Value>,
        /// Part of the mode's state.
        pub expected_mode_state: Option<Value>,
        /// Every accepted envelope after the SessionStart.
        pub expected_history: Option<Vec<Entry>>,
        /// Whether the session is rebuilt from its log and compared. True if absent.
        pub verify_replay_equivalence: Option<bool>,
    }

    /// A message or, with `control`, a request to cancel, suspend or resume. Step n has the id `m<n>`.
    pub struct Step {
        /// Who authenticates.
        pub sender: String,
        pub control: Option<ControlStep>,
        #[serde(default)]
        pub message_type: String,
        /// The full name of the protobuf message that `payload` is.
        pub payload_type: Option<String>,
        /// A `bytes` field is text, meaning its UTF-8, or an array of byte values.
        pub payload: Option<Value>,
        /// Raw bytes, in place of `payload_type` and `payload`.
        pub payload_hex: Option<String>,
        pub envelope: Option<Overrides>,
        /// The server's clock. On every step or on none.
        pub accepted_at_ms: Option<i64>,
        pub expect: Expect,
        pub expected_error_code: Option<ErrorCode>,
        /// The state in the Ack.
        pub expected_state: Option<State>,
        /// The codes in the details of a `POLICY_DENIED`, in order.
        pub expected_denials: Option<Vec<String>>,
    }

    /// Replacements for the fields of a step's envelope.
    #[derive(Default)]
    pub struct Overrides {
        /// `$fresh` is a new random id.
        pub session_id: Option<String>,
        pub mode: Option<String>,
        pub macp_version: Option<String>,
        pub message_id: Option<String>,
        pub sender: Option<String>,
        pub timestamp_unix_ms: Option<i64>,
    }

    /// An accepted envelope.
    pub struct Entry {
        pub message_type: String,
        pub sender: String,
        pub message_id: Option<String>,
        pub timestamp_unix_ms: Option<i64>,
        /// Some of the payload's fields.
        pub payload: Option<Value>,
        /// No step sent it.
        #[serde(default)]
        pub synthetic: bool,
    }
}

fn allow_comments(schema: &mut Schema) {
    schema.insert("patternProperties".to_owned(), json!({ "^_": true }));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expect {
    Accept,
    Duplicate,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ControlStep {
    Cancel,
    Suspend,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum State {
    Open,
    Suspended,
    Resolved,
    Expired,
    Cancelled,
}

impl From<ControlStep> for Control {
    fn from(step: ControlStep) -> Self {
        match step {
            ControlStep::Cancel => Self::Cancel,
            ControlStep::Suspend => Self::Suspend,
            ControlStep::Resume => Self::Resume,
        }
    }
}

impl From<State> for SessionState {
    fn from(state: State) -> Self {
        match state {
            State::Open => Self::Open,
            State::Suspended => Self::Suspended,
            State::Resolved => Self::Resolved,
            State::Expired => Self::Expired,
            State::Cancelled => Self::Cancelled,
        }
    }
}

impl Scenario {
    pub fn from_json(mut json: Value) -> anyhow::Result<Self> {
        // Inside a policy's rules, such keys are data.
        let rules = json.pointer_mut("/policy/rules").map(Value::take);
        strip_comments(&mut json);
        if let Some((place, rules)) = json.pointer_mut("/policy/rules").zip(rules) {
            *place = rules;
        }
        let scenario: Self = serde_path_to_error::deserialize(json)?;

        let times: Vec<_> =
            scenario.messages.iter().filter_map(|message| message.accepted_at_ms).collect();
        ensure!(
            times.is_empty() || (times.len() == scenario.messages.len() && times.is_sorted()),
            "`accepted_at_ms` must be on every step or on none, and never decrease"
        );
        Ok(scenario)
    }

    /// Whether it can run only where the server's clock can be set.
    pub fn needs_clock(&self) -> bool {
        self.messages.iter().any(|step| step.accepted_at_ms.is_some())
    }
}

fn strip_comments(json: &mut Value) {
    match json {
        Value::Object(members) => {
            members.retain(|key, _| !key.starts_with('_'));
            members.values_mut().for_each(strip_comments);
        }
        Value::Array(items) => items.iter_mut().for_each(strip_comments),
        _ => {}
    }
}
