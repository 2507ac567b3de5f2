//! Telling whether two actions are the same, also in what is redacted.

use std::{borrow::Cow, collections::BTreeMap};

use macp_types::{
    Pointer, Problem, Problems,
    gate::{Action, Parameter, ParameterType},
    json,
};

use serde_json::Value;

use super::{Declarations, normalized};
use crate::gate::KeyedHash;

/// The parameters that compare as numbers, so that `250` and `"250.00"` are one value.
#[derive(Default)]
pub(in crate::gate) struct Numbers {
    pub(in crate::gate) top: BTreeMap<String, ParameterType>,
    /// Those inside lists and objects. A pointer has no step for a list.
    pub(in crate::gate) nested: BTreeMap<Pointer, ParameterType>,
}

impl Numbers {
    pub(in crate::gate) fn of(all: Declarations<'_>) -> Self {
        let mut numbers = Self::default();
        for (name, declared) in all.iter() {
            if declared.kind.is_number() {
                numbers.top.insert(name.clone(), declared.kind);
            } else {
                numbers.add_nested(declared, &Pointer::default().join(name));
            }
        }
        numbers
    }

    fn add_nested(&mut self, declared: &Parameter, path: &Pointer) {
        if declared.kind.is_number() {
            self.nested.insert(path.clone(), declared.kind);
        }
        if let Some(item) = &declared.of {
            self.add_nested(item, path);
        }
        for (name, field) in declared.fields.iter().flatten() {
            self.add_nested(field, &path.join(name));
        }
    }
}

/// A keyed hash of a whole action.
pub(in crate::gate) struct Fingerprint {
    pub(in crate::gate) hash: String,
    /// What keeps the hash from telling this action from every other.
    pub(in crate::gate) problems: Problems,
}

impl Fingerprint {
    pub(in crate::gate) fn new(
        action: &Action,
        top: &BTreeMap<String, ParameterType>,
        nested: &BTreeMap<Pointer, ParameterType>,
        key: &dyn KeyedHash,
    ) -> Self {
        let (root, mut problems) = (Pointer::new("/parameters"), Problems::default());
        let mut parameters = BTreeMap::new();
        for (name, value) in &action.parameters {
            match normalized(top.get(name).copied().unwrap_or(ParameterType::Json), value) {
                Ok(normal) => drop(parameters.insert(name.as_str(), normal)),
                Err(message) => problems.add(root.join(name), message),
            }
        }
        for (path, kind) in nested {
            let steps: Vec<_> = path.steps().collect();
            if let Some((name, fields)) = steps.split_first()
                && let Some(value) = parameters.get_mut(name.as_str())
                && let Err(message) = normalize(value.to_mut(), fields, *kind)
            {
                problems.add(root.join(name), message);
            }
        }
        for (name, normal) in &parameters {
            let mut inexact = Problems::default();
            json::check_portable(normal, &root, &mut inexact);
            problems.extend(
                inexact.into_iter().map(|problem| Problem::new(root.join(name), problem.message)),
            );
        }
        Self { hash: key.hash("action", &canonical(action, &parameters)), problems }
    }
}

fn normalize(value: &mut Value, fields: &[String], kind: ParameterType) -> Result<(), String> {
    match (&mut *value, fields.split_first()) {
        (Value::Array(items), _) => {
            items.iter_mut().try_for_each(|item| normalize(item, fields, kind))
        }
        (_, Some((field, rest))) => {
            value.get_mut(field).map_or(Ok(()), |inner| normalize(inner, rest, kind))
        }
        (_, None) => {
            *value = normalized(kind, value)?.into_owned();
            Ok(())
        }
    }
}

/// The RFC 8785 form of the action with these parameters. It is put together from that of its
/// parts, since a copy of a megabyte of JSON can take forty in memory.
fn canonical(action: &Action, parameters: &BTreeMap<&str, Cow<'_, Value>>) -> String {
    let text = |text: &str| json::canonical(&text.into());
    let mut members: Vec<_> = parameters.iter().collect();
    members.sort_by(|(one, _), (other, _)| one.encode_utf16().cmp(other.encode_utf16()));
    let members =
        members.into_iter().map(|(name, value)| [text(name), json::canonical(value)].join(":"));
    let Action { task_type, tenant_ref, tool_ref, resource, parameters: _ } = action;
    format!(
        r#"{{"parameters":{{{}}},"resource":{},"taskType":{},"tenantRef":{},"toolRef":{}}}"#,
        members.collect::<Vec<_>>().join(","),
        text(resource),
        text(task_type),
        text(tenant_ref),
        text(tool_ref)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_parts_make_the_canonical_form_of_the_whole() {
        let parameters =
            json!({ "\u{1f600}": 1.5, "\u{fb33}": [{ "b": 1, "a": "\n" }], "\"": null });
        let whole = json!({ "taskType": "t", "tenantRef": "é", "toolRef": "\\", "resource": "r", "parameters": parameters });
        let action: Action = serde_json::from_value(whole.clone()).unwrap();
        let parts =
            action.parameters.iter().map(|(name, value)| (name.as_str(), Cow::Borrowed(value)));
        assert_eq!(canonical(&action, &parts.collect()), json::canonical_of(&whole));
    }
}
