//! An action's parameters, with what its policy withholds of them.

use super::{Fact, as_amount, facts};
use macp_types::{
    Pointer,
    gate::{Input, Parameter, ParameterType, PolicyDocument, Redact, View},
};
use serde_json::{Map, Value};

const HASH: &str = "hash ";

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

/// A few parameters on one line, to tell decisions apart in a list. Those that the policy goes by come first.
pub(crate) fn gist(view: &View, policy: Option<&PolicyDocument>) -> Vec<Fact> {
    const SHOWN: usize = 3;
    const MAX_CHARS: usize = 60;
    let read: Vec<_> =
        policy.iter().flat_map(|policy| policy.inputs.values()).flat_map(read_by).collect();
    let is_read = |fact: &Fact| {
        // An input names a field without its place in a list.
        let steps = fact.name.split('.').map(|step| step.split('[').next().unwrap_or(step));
        read.contains(&steps.collect::<Vec<_>>().join(".").as_str())
    };
    let mut all = parameters(view, policy);
    all.retain(|fact| !fact.value.is_empty());
    all.sort_by_cached_key(|fact| {
        (!is_read(fact), fact.value.starts_with(HASH), fact.value.len() > MAX_CHARS)
    });
    all.truncate(SHOWN);
    for fact in &mut all {
        let mut letters =
            fact.value.chars().map(|letter| if letter.is_whitespace() { ' ' } else { letter });
        let start: String = letters.by_ref().take(MAX_CHARS).collect();
        fact.value = start + letters.next().map_or("", |_| "…");
    }
    all
}

fn read_by(input: &Input) -> Vec<&str> {
    match input {
        Input::Parameter { parameter, .. } => vec![parameter],
        Input::Parameters(several) => several.names().collect(),
        Input::Tally(tally) => {
            let keys = tally.by.iter().filter_map(|key| key.strip_prefix("parameter:"));
            tally.sum.as_deref().into_iter().chain(keys).collect()
        }
        _ => Vec::new(),
    }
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
                    format!("{HASH}{:.16}", fact.value.rsplit(':').next().unwrap_or_default());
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
            (None, Value::Number(_), ..) if declared.kind == ParameterType::Decimal => {
                fact.value = as_amount(&fact.value)
            }
            (None, ..) => {}
        }
        self.facts.push(fact);
    }
}
