//! Reading an action that one policy redacted by the declarations of another.

use std::collections::BTreeSet;

use macp_types::gate::{Parameter, ParameterType, Redact};
use serde_json::{Map, Value};

use super::{Declarations, Members};

/// Finds what the original policy hid, and makes the new declarations take what stands in for it.
#[derive(Default)]
pub(in crate::gate) struct Masking {
    /// The action shows its temporary values.
    pub(in crate::gate) has_temporary: bool,
    pub(in crate::gate) hidden: Vec<String>,
    /// Those that can be read now, but must not reach the log.
    pub(in crate::gate) temporary: Vec<String>,
    /// The hidden ones that both policies hash.
    pub(in crate::gate) still_hashed: Vec<String>,
    /// Those without which there is no answer.
    pub(in crate::gate) needed: BTreeSet<String>,
}

impl Masking {
    pub(in crate::gate) fn members(
        &mut self,
        prefix: &str,
        then: Declarations<'_>,
        now: &mut Members,
        objects: &[&Map<String, Value>],
    ) {
        for (name, then) in then.iter() {
            let values: Vec<_> = objects.iter().filter_map(|object| object.get(name)).collect();
            self.one(format!("{prefix}{name}"), then, now.get_mut(name), &values);
        }
    }

    fn one(
        &mut self,
        name: String,
        then: &Parameter,
        now: Option<&mut Parameter>,
        values: &[&Value],
    ) {
        let is_omitted = then.redact == Some(Redact::Omit);
        let Some(now) = now.filter(|_| is_omitted || !values.is_empty()) else {
            // If it was given, it is no longer declared. Only an omission hides whether it was.
            return self.needed.extend(is_omitted.then_some(name));
        };
        self.temporary.extend(then.is_temporary.then(|| name.clone()));
        if self.hides(then) {
            let may_lack = is_omitted && then.optional && !now.optional;
            // A value that passed one declaration passes the same one again.
            if may_lack || constraints(then) != constraints(now) {
                self.needed.insert(name.clone());
            }
            if !is_omitted && now.redact == Some(Redact::Hash) {
                self.still_hashed.push(name.clone());
            }
            self.hidden.push(name);
            (now.kind, now.optional, now.redact) =
                (ParameterType::Json, now.optional || is_omitted, None);
            (now.one_of, now.of, now.fields) = (None, None, None);
        } else if let (Some(then), Some(now)) = (&then.of, &mut now.of) {
            let items: Vec<_> =
                values.iter().filter_map(|value| value.as_array()).flatten().collect();
            self.one(name, then, Some(now), &items);
        } else if let (Some(then), Some(now)) = (&then.fields, &mut now.fields) {
            let objects: Vec<_> = values.iter().filter_map(|value| value.as_object()).collect();
            self.members(&format!("{name}."), Declarations::only(then), now, &objects);
        } else if self.hides_a_part(then) {
            self.needed.insert(name);
        }
    }

    fn hides(&self, declared: &Parameter) -> bool {
        declared.redact.is_some() && !(declared.is_temporary && self.has_temporary)
    }

    fn hides_a_part(&self, declared: &Parameter) -> bool {
        let mut parts = declared
            .of
            .as_deref()
            .into_iter()
            .chain(declared.fields.iter().flat_map(Members::values));
        parts.any(|part| self.hides(part) || self.hides_a_part(part))
    }
}

/// Those of `withheld` that are, hold or lie inside any of `names`.
pub(in crate::gate) fn among<'a>(
    withheld: &[String],
    names: impl Iterator<Item = &'a str>,
) -> Vec<String> {
    let names: Vec<_> = names.collect();
    let is_read = |hidden: &&String| {
        names.iter().any(|name| super::holds(hidden, name) || super::holds(name, hidden))
    };
    withheld.iter().filter(is_read).cloned().collect()
}

/// A declaration, less what does not bear on whether a given value is valid.
fn constraints(declared: &Parameter) -> Parameter {
    let mut bare = declared.clone();
    (bare.optional, bare.redact, bare.is_temporary, bare.rule) = (false, None, false, None);
    bare
}
