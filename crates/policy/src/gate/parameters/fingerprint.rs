//! Telling whether two actions are the same, also in what is redacted.

use std::{borrow::Cow, collections::BTreeMap};

use macp_types::{
    Pointer, Problem, Problems,
    gate::{Action, Parameter, ParameterType},
    json,
};
use serde::Serialize;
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
        let Action { task_type, tenant_ref, tool_ref, resource, parameters: _ } = action;
        let whole = NormalizedAction { task_type, tenant_ref, tool_ref, resource, parameters };
        Self { hash: key.hash("action", &json::canonical_of(&whole)), problems }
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

/// An [`Action`] that borrows its values, since a megabyte of JSON can take forty in memory.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NormalizedAction<'a> {
    task_type: &'a str,
    tenant_ref: &'a str,
    tool_ref: &'a str,
    resource: &'a str,
    parameters: BTreeMap<&'a str, Cow<'a, Value>>,
}
