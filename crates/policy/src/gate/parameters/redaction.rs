//! The form in which an action is stored and shown.

use std::collections::BTreeMap;

use macp_types::{
    Pointer,
    gate::{Action, Parameter, Redact},
    json,
};
use serde_json::{Map, Value};

use super::{Declarations, is_wide, normalized, with_parameters};
use crate::gate::KeyedHash;

pub(super) const HASH_PREFIX: &str = "hmac-sha256:";

pub(in crate::gate) struct Redacted {
    pub(in crate::gate) shown: Action,
    /// The temporary values, by where their hashes are among the parameters.
    pub(in crate::gate) temporary: BTreeMap<Pointer, Value>,
}

/// With the tenant in it, a hash from one tenant says nothing about another.
pub(in crate::gate) fn redaction_hash(tenant: &str, normal: &Value, key: &dyn KeyedHash) -> String {
    let pair = format!("[{},{}]", json::canonical(&tenant.into()), json::canonical(normal));
    format!("{HASH_PREFIX}{}", key.hash("redaction", &pair))
}

impl Redacted {
    /// The action's parameters have passed their [check](super::check).
    pub(in crate::gate) fn new(
        all: Declarations<'_>,
        action: &Action,
        key: &dyn KeyedHash,
    ) -> Self {
        let mut redactor = Redactor { tenant: &action.tenant_ref, key, temporary: BTreeMap::new() };
        let parameters = redactor.members(all, &action.parameters, &Pointer::default());
        Self { shown: with_parameters(action, parameters), temporary: redactor.temporary }
    }
}

struct Redactor<'a> {
    tenant: &'a str,
    key: &'a dyn KeyedHash,
    temporary: BTreeMap<Pointer, Value>,
}

impl Redactor<'_> {
    fn members(
        &mut self,
        all: Declarations<'_>,
        given: &Map<String, Value>,
        path: &Pointer,
    ) -> Map<String, Value> {
        let shown = all.iter().filter_map(|(name, declared)| {
            Some((name.clone(), self.value(declared, given.get(name)?, &path.join(name))?))
        });
        shown.collect()
    }

    fn value(&mut self, declared: &Parameter, value: &Value, path: &Pointer) -> Option<Value> {
        Some(match (declared.redact, value, &declared.of, &declared.fields) {
            (Some(Redact::Omit), ..) => return None,
            (Some(Redact::Hash), ..) => {
                if declared.is_temporary {
                    self.temporary.insert(path.clone(), value.clone());
                }
                redaction_hash(self.tenant, &deeply_normalized(declared, value), self.key).into()
            }
            // An omitted item leaves a null, so that the list keeps its length.
            (None, Value::Array(items), Some(item), _) => (items.iter().enumerate())
                .map(|(index, value)| {
                    self.value(item, value, &path.join(index)).unwrap_or_default()
                })
                .collect(),
            (None, Value::Object(members), _, Some(fields)) => {
                self.members(Declarations::only(fields), members, path).into()
            }
            (None, Value::Number(number), ..)
                if declared.kind.is_number()
                    && !number.is_f64()
                    && number.as_i64().is_none_or(is_wide) =>
            {
                deeply_normalized(declared, value)
            }
            (None, ..) => value.clone(),
        })
    }
}

fn deeply_normalized(declared: &Parameter, value: &Value) -> Value {
    match (value, &declared.of, &declared.fields) {
        (Value::Array(items), Some(item), _) => {
            items.iter().map(|value| deeply_normalized(item, value)).collect()
        }
        (Value::Object(members), _, Some(fields)) => (fields.iter())
            .filter_map(|(name, field)| Some((name, deeply_normalized(field, members.get(name)?))))
            .collect(),
        _ => normalized(declared.kind, value)
            .map_or_else(|_| value.clone(), std::borrow::Cow::into_owned),
    }
}
