//! Whether the declarations of a policy's parameters make sense.

use macp_types::{
    Pointer,
    gate::{Decimal, Parameter, ParameterType, PolicyScope},
    spelling_hint,
};

use super::meaning::{Check, unknown};
use crate::gate::parameters::{MAX_LIST_ITEMS, normalized};

/// Of lists and objects within each other.
const MAX_DEPTH: usize = 8;

impl Check<'_> {
    pub(super) fn declarations(&mut self) {
        let policy = self.policy;
        for (name, parameter) in &policy.parameters {
            self.parameter(&Pointer::new("/parameters").join(name), parameter, 0, false);
        }
        for (tool, own) in &policy.tools {
            let path = Pointer::new("/tools").join(tool);
            self.tool(&path, tool);
            for (name, parameter) in &own.parameters {
                let path = path.join("parameters").join(name);
                self.problems.require(
                    !policy.parameters.contains_key(name),
                    path.clone(),
                    "is declared for all tools already, in `parameters`",
                );
                self.parameter(&path, parameter, 0, false);
            }
        }
    }

    /// Checks the name of a tool.
    pub(super) fn tool(&mut self, path: &Pointer, tool: &str) {
        let in_scope = &self.policy.scope.tool_refs;
        if tool.contains('*') {
            self.problems.add(path.clone(), "must be the name of one tool");
        } else if !self.tools.contains(tool) && !self.tools.contains(PolicyScope::ANY) {
            let hint = spelling_hint(tool, in_scope.iter().map(String::as_str));
            self.problems
                .add(path.clone(), format!("is for a tool that is not in `scope.toolRefs`{hint}"));
        }
    }

    fn parameter(&mut self, path: &Pointer, parameter: &Parameter, depth: usize, is_hidden: bool) {
        let Parameter { kind, one_of, of, fields, .. } = parameter;
        self.bounds(path, parameter);
        self.redaction(path, parameter, is_hidden);
        for (key, owner, is_given) in [
            ("of", ParameterType::List, of.is_some()),
            ("fields", ParameterType::Object, fields.is_some()),
        ] {
            let fault = if is_given { "is only" } else { "is required" };
            self.problems.require(
                is_given == (*kind == owner),
                path.join(key),
                format!("{fault} for the type {owner}"),
            );
        }
        let has_parts = of.is_some() || fields.is_some();
        self.problems.require(
            one_of.is_none() || !has_parts,
            path.join("oneOf"),
            "is not for a list or an object, but for their parts",
        );
        for (index, choice) in one_of.iter().flatten().enumerate().filter(|_| !has_parts) {
            if let Err(message) = normalized(*kind, choice) {
                self.problems.add(path.join("oneOf").join(index), message);
            }
        }
        if has_parts && depth == MAX_DEPTH {
            return self
                .problems
                .add(path.clone(), format!("nests lists and objects more than {MAX_DEPTH} deep"));
        }
        let is_hidden = is_hidden || parameter.redact.is_some();
        if let Some(item) = of {
            self.problems.require(
                !item.optional,
                path.join("of").join("optional"),
                "is for the list, and not for its items",
            );
            self.parameter(&path.join("of"), item, depth + 1, is_hidden);
        }
        for (name, field) in fields.iter().flatten() {
            self.parameter(&path.join("fields").join(name), field, depth + 1, is_hidden);
        }
    }

    fn bounds(&mut self, path: &Pointer, Parameter { kind, min, max, .. }: &Parameter) {
        let is_length = |bound: Decimal| {
            bound
                .to_integer()
                .and_then(|length| usize::try_from(length).ok())
                .is_some_and(|length| length <= MAX_LIST_ITEMS)
        };
        for (key, bound) in [("min", min), ("max", max)] {
            match bound {
                Some(bound) if *kind == ParameterType::List => self.problems.require(
                    is_length(*bound),
                    path.join(key),
                    format!("must be a whole number from 0 to {MAX_LIST_ITEMS}"),
                ),
                Some(_) => self.problems.require(
                    kind.is_number(),
                    path.join(key),
                    "is only for an integer, a decimal or a list",
                ),
                None => {}
            }
        }
        self.problems.require(
            min.zip(*max).is_none_or(|(min, max)| min <= max),
            path.join("max"),
            "is below `min`",
        );
    }

    fn redaction(
        &mut self,
        path: &Pointer,
        Parameter { redact, rule, .. }: &Parameter,
        is_hidden: bool,
    ) {
        let rules = &self.policy.redaction.rules;
        match (redact, rule) {
            (Some(_), _) if is_hidden => self
                .problems
                .add(path.join("redact"), "is inside a value that is redacted as a whole"),
            (Some(_), None) => self
                .problems
                .add(path.join("rule"), "is required, and names one of `redaction.rules`"),
            (None, Some(_)) => self.problems.add(path.join("redact"), "is required beside `rule`"),
            (Some(_), Some(rule))
                if !rules.contains(rule) && !self.broken.touches(&["/redaction"]) =>
            {
                self.problems.add(
                    path.join("rule"),
                    unknown(rule, "one of `redaction.rules`", rules.iter().map(String::as_str)),
                );
            }
            _ => {}
        }
    }
}
