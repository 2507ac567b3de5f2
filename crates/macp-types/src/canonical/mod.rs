//! The protocol's JSON form of its protobuf messages (RFC-MACP-0001 section 10).
//!
//! It departs from proto3 JSON in names, 64-bit integers, defaults and the envelope. It also fixes
//! the exact bytes that a JSON payload becomes, since history and hashes see those bytes. No
//! protobuf library promises either, so both directions are written here over descriptors.

mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod write;

use prost_reflect::{MessageDescriptor, ReflectMessage};
use serde_json::Value;

use crate::wire;

pub(crate) const ENVELOPE: &str = "macp.v1.Envelope";
pub(crate) const ENVELOPE_TIME: &str = "macp.v1.Envelope.timestamp_unix_ms";
pub(crate) const ENVELOPE_PAYLOAD: &str = "macp.v1.Envelope.payload";
pub(crate) const POLICY_RULES: &str = "macp.v1.PolicyDescriptor.rules";

/// Knows which message a mode's payload is.
pub trait PayloadTypes: Sync {
    fn payload_type(&self, mode: &str, message_type: &str) -> Option<MessageDescriptor>;
}

/// Knows no mode: only core payloads have a JSON form, and the rest travel as base64.
impl PayloadTypes for () {
    fn payload_type(&self, _: &str, _: &str) -> Option<MessageDescriptor> {
        None
    }
}

/// Why some JSON is not the message it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}{problem}", path.join("."), if path.is_empty() { "" } else { ": " })]
pub struct JsonError {
    /// The names of the fields that lead to the problem.
    pub path: Vec<String>,
    pub problem: String,
}

impl JsonError {
    fn new(problem: impl Into<String>) -> Self {
        Self { path: Vec::new(), problem: problem.into() }
    }

    fn within(mut self, field: &str) -> Self {
        self.path.insert(0, field.to_owned());
        self
    }
}

/// Converts between messages and their canonical JSON.
#[derive(Clone, Copy)]
pub struct Codec<'a> {
    modes: &'a dyn PayloadTypes,
}

impl<'a> Codec<'a> {
    pub fn new(modes: &'a dyn PayloadTypes) -> Self {
        Self { modes }
    }

    /// Reads a message from JSON text.
    pub fn parse<M: ReflectMessage + Default>(self, text: &str) -> Result<M, JsonError> {
        let bytes = self.to_bytes(&M::default().descriptor(), text)?;
        M::decode(bytes.as_slice()).map_err(|error| JsonError::new(error.to_string()))
    }

    /// The JSON of a message.
    pub fn render(self, message: &impl ReflectMessage) -> Value {
        self.object(&message.transcode_to_dynamic())
    }

    /// The message that the payload of such an envelope is, if it has a JSON form.
    pub fn payload_type(self, mode: &str, message_type: &str) -> Option<MessageDescriptor> {
        wire::core_payload_type(message_type)
            .or_else(|| self.modes.payload_type(mode, message_type))
    }
}
