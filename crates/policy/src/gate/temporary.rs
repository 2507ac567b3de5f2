//! What a decision's readers may see for a time, and the log never holds.

use std::collections::BTreeMap;

use macp_types::{Pointer, gate::View, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::KeyedHash;

/// How long values are kept under a policy that does not say.
pub(super) const DEFAULT_FORGET_AFTER_SECONDS: u32 = 30 * 24 * 60 * 60;

/// As JSON, this is what the store keeps beside the decision.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TemporaryValues {
    /// With it, the hash does not show that two decisions hold the same.
    pub(super) decision_id: String,
    /// By where their hashes are among the action's parameters.
    pub(super) parameters: BTreeMap<Pointer, Value>,
    pub(super) justification: Option<String>,
}

impl TemporaryValues {
    /// Nothing if there is nothing to keep.
    pub(super) fn to_text(&self) -> Option<String> {
        let is_empty = self.parameters.is_empty() && self.justification.is_none();
        (!is_empty).then(|| json::of(self).to_string())
    }

    /// What the log holds of the text that is kept, so that a change to it shows.
    pub(super) fn hash(text: &str, key: &dyn KeyedHash) -> String {
        key.hash("temporary", text)
    }

    /// Nothing unless `kept` is what was hashed.
    pub(super) fn open(kept: &[u8], hash: &str, key: &dyn KeyedHash) -> Option<Self> {
        json::parse(str::from_utf8(kept).ok().filter(|text| Self::hash(text, key) == hash)?).ok()
    }

    /// Puts each value in the place of its hash, and says where.
    pub(super) fn show_in(self, view: &mut View) -> Vec<Pointer> {
        view.justification = self.justification;
        let mut parameters = Value::Object(std::mem::take(&mut view.action.parameters));
        let shown = self.parameters.into_iter().filter_map(|(path, value)| {
            *parameters.pointer_mut(path.as_str())? = value;
            Some(path)
        });
        let shown = shown.collect();
        if let Value::Object(parameters) = parameters {
            view.action.parameters = parameters;
        }
        shown
    }
}
