//! An action's parameters, with what its policy withholds of them.

use super::{Fact, facts};
use macp_types::{
    Pointer,
    gate::{Parameter, PolicyDocument, Redact, View},
};
use serde_json::{Map, Value};

/// An action's parameters, whole. With its policy, it also says which ones are withheld.
pub(crate) fn parameters(view: &View, policy: Option<&PolicyDocument>) -> Vec<Fact> {
    let Some(policy) = policy else { return facts(&view.action.parameters) };
    let own = policy.tools.get(&view.action.tool_ref).into_iter().flat_map(|tool| &tool.parameters);
    let mut shown = Parameters { view, facts: Vec::new() };
    shown.members(
        "",
        &Pointer::default(),
        policy.parameters.iter().chain(own),
        &view.action.parameters,
    );
    shown.facts
}

/// Gives each field of an object a line of its own, such as `customer.iban`.
struct Parameters<'a> {
    view: &'a View,
    facts: Vec<Fact>,
}

impl Parameters<'_> {
    fn members<'a>(
        &mut self,
        prefix: &str,
        path: &Pointer,
        declared: impl Iterator<Item = (&'a String, &'a Parameter)> + Clone,
        given: &Map<String, Value>,
    ) {
        for (name, value) in given {
            let (label, path) = (format!("{prefix}{name}"), path.join(name));
            match declared.clone().find(|(known, _)| *known == name) {
                Some((_, declared)) => self.value(&label, &path, declared, value),
                None => self.facts.push(Fact::new(&label, value)),
            }
        }
        for (name, declared) in
            declared.filter(|(_, declared)| declared.redact == Some(Redact::Omit))
        {
            let remark = if declared.optional {
                "withheld by the policy, if it was given"
            } else {
                "withheld by the policy"
            };
            self.facts.push(Fact { name: format!("{prefix}{name}"), value: String::new(), remark });
        }
    }

    fn value(&mut self, name: &str, path: &Pointer, declared: &Parameter, value: &Value) {
        let temporary = self.view.temporary.as_ref().filter(|_| declared.is_temporary);
        let mut fact = Fact::new(name, value);
        match (declared.redact, value, &declared.of, &declared.fields) {
            _ if temporary.is_some_and(|temporary| temporary.shown.binary_search(path).is_ok()) => {
                fact.remark = "kept for a time, and then erased"
            }
            (Some(Redact::Hash), ..) => {
                fact.value =
                    format!("hash {:.16}", fact.value.rsplit(':').next().unwrap_or_default());
                fact.remark = match temporary {
                    Some(temporary) if temporary.is_lost => {
                        "it should be readable, but what was kept is lost or damaged"
                    }
                    Some(_) => "it has been erased",
                    None => "withheld by the policy; equal values have equal hashes",
                }
            }
            (Some(Redact::Omit), ..) => {
                (fact.value, fact.remark) = (String::new(), "withheld by the policy")
            }
            (None, Value::Object(members), _, Some(fields)) if !members.is_empty() => {
                return self.members(&format!("{name}."), path, fields.iter(), members);
            }
            (None, Value::Array(items), Some(item), _)
                if !items.is_empty() && (item.fields.is_some() || item.redact.is_some()) =>
            {
                for (index, value) in items.iter().enumerate() {
                    self.value(&format!("{name}[{index}]"), &path.join(index), item, value);
                }
                return;
            }
            (None, ..) => {}
        }
        self.facts.push(fact);
    }
}
