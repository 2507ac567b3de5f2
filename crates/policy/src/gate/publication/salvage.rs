//! Reading a policy that breaks its schema, so that the rest of it can still be checked.

use macp_types::{
    Pointer, Problems,
    gate::{Contract, PolicyDocument},
};
use serde_json::{Value, json};

/// Parts of a document that are known to be wrong. What follows from them is not worth reporting.
pub(super) struct Broken(Vec<Pointer>);

impl Broken {
    pub(super) fn at(problems: &Problems) -> Self {
        Self(problems.iter().map(|problem| problem.path.clone()).collect())
    }

    pub(super) fn add(&mut self, part: Pointer) {
        self.0.push(part);
    }

    /// Whether the declaration of what `name` reads may be broken, for any tool.
    pub(super) fn touches_parameter(&self, name: &str) -> bool {
        let starts = |first: &String| crate::gate::parameters::holds(first, name);
        self.0.iter().any(|part| {
            let steps: Vec<_> = part.steps().collect();
            match steps.first().map(String::as_str) {
                Some("parameters") => steps.get(1).is_none_or(starts),
                Some("tools") => steps.get(3).is_none_or(starts),
                _ => false,
            }
        })
    }

    pub(super) fn holds(&self, path: &Pointer) -> bool {
        self.0.iter().any(|part| path.is_within(part))
    }

    /// Whether any of `parts` is broken, in whole or in part.
    pub(super) fn touches(&self, parts: &[&str]) -> bool {
        parts.iter().map(|name| Pointer::new(*name)).any(|pointer| {
            self.holds(&pointer) || self.0.iter().any(|part| part.is_within(&pointer))
        })
    }
}

/// The document with a stand-in for each part that has one of `problems`, and those parts.
pub(super) fn read(document: &Value, problems: &mut Problems) -> Option<(PolicyDocument, Broken)> {
    let (mut mended, mut broken) = (document.clone(), Vec::new());
    loop {
        for problem in problems.iter().skip(broken.len()) {
            broken.push(mend(&mut mended, &problem.path)?);
        }
        match PolicyDocument::from_checked(&mended) {
            _ if problems.is_full() => return None,
            Ok(typed) => return Some((typed, Broken(broken))),
            Err(problem) if problems.iter().any(|known| known.path == problem.path) => return None,
            Err(problem) => problems.extend([problem]),
        }
    }
}

/// Replaces the rule, test, parameter, input or other top-level member that `path` is in.
fn mend(document: &mut Value, path: &Pointer) -> Option<Pointer> {
    let mut steps = path.steps();
    let (member, item) = (steps.next()?, steps.next());
    let whole = Pointer::default().join(&member);
    if let Some(tool) = item.as_ref().filter(|_| member == "tools")
        && steps.next().is_some_and(|step| step == "parameters")
        && let Some(name) = steps.next()
    {
        let part = whole.join(tool).join("parameters").join(name);
        *document.pointer_mut(part.as_str())? = item_stand_in("parameters")?;
        return Some(part);
    }
    if let Some((item, stand_in)) = item.as_ref().zip(item_stand_in(&member)) {
        let part = whole.join(item);
        *document.pointer_mut(part.as_str())? = stand_in;
        return Some(part);
    }
    let members = document.as_object_mut()?;
    match member.as_str() {
        "policyId" | "policyVersion" => members.insert(member, "?".into()),
        "scope" => members
            .insert(member, json!({ "taskTypes": ["*"], "tenantRefs": ["*"], "toolRefs": ["*"] })),
        "rules" => members.insert(member, json!([])),
        "expiresAfterSeconds" => members.insert(member, 1.into()),
        _ => members.remove(&member),
    };
    Some(whole)
}

fn item_stand_in(member: &str) -> Option<Value> {
    Some(match member {
        "parameters" => json!({ "type": "string" }),
        "tools" => json!({}),
        "inputs" => json!({ "from": "role", "oneOf": ["?"] }),
        "rules" => {
            json!({ "id": "?", "when": "false", "decision": "deny", "reasonCodes": ["broken"] })
        }
        "tests" => json!({ "name": "?", "expect": "deny" }),
        _ => return None,
    })
}
