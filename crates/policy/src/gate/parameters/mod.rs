//! An action's parameters: checked against their declarations, redacted, and fingerprinted.

mod check;
mod fingerprint;
mod masking;
mod redaction;
mod text;

use std::collections::BTreeMap;

use macp_types::gate::{Action, Parameter, PolicyDocument, Redact};
use serde_json::{Map, Value};

pub(super) use check::{MAX_LIST_ITEMS, check, is_valid_as_shown, is_wide, normalized};
pub(super) use fingerprint::{Fingerprint, Numbers};
pub(super) use masking::{Masking, among};
pub(super) use redaction::{Redacted, redaction_hash};
pub(super) use text::comparable;

pub(super) type Members = BTreeMap<String, Parameter>;

/// The parameters of one tool.
#[derive(Clone, Copy)]
pub(super) struct Declarations<'a> {
    shared: &'a Members,
    own: Option<&'a Members>,
}

/// The way to what an input reads, through objects and lists.
pub(super) struct Route<'a> {
    name: &'a str,
    top: &'a Parameter,
    fields: Vec<&'a str>,
    /// The declaration of each value at its end.
    pub(super) leaf: &'a Parameter,
    /// It passes through a list.
    pub(super) is_many: bool,
    pub(super) is_optional: bool,
    /// That of the leaf, or of whatever holds it.
    pub(super) redact: Option<Redact>,
}

impl<'a> Declarations<'a> {
    pub(super) fn of(document: &'a PolicyDocument, tool: &str) -> Self {
        let own = document.tools.get(tool).map(|tool| &tool.parameters);
        Self { shared: &document.parameters, own }
    }

    pub(super) fn only(members: &'a Members) -> Self {
        Self { shared: members, own: None }
    }

    /// Those of each tool in the policy's scope, where `*` stands for the tools that have none of their own.
    pub(super) fn of_each_tool(document: &'a PolicyDocument) -> impl Iterator<Item = Self> {
        let has_plain_tool =
            document.scope.tool_refs.iter().any(|tool| !document.tools.contains_key(tool));
        let plain = has_plain_tool.then(|| Self::only(&document.parameters));
        plain.into_iter().chain(document.tools.keys().map(|tool| Self::of(document, tool)))
    }

    pub(super) fn iter(self) -> impl Iterator<Item = (&'a String, &'a Parameter)> + Clone {
        self.shared.iter().chain(self.own.into_iter().flatten())
    }

    pub(super) fn to_members(self) -> Members {
        self.iter().map(|(name, declared)| (name.clone(), declared.clone())).collect()
    }

    fn get(self, name: &str) -> Option<(&'a String, &'a Parameter)> {
        self.shared.get_key_value(name).or_else(|| self.own?.get_key_value(name))
    }

    /// The member that `name` starts with, and the rest of it. A name may itself hold dots.
    fn step(self, name: &str) -> Option<(&'a String, &'a Parameter, Option<&str>)> {
        let splits = name
            .match_indices('.')
            .filter_map(|(at, _)| Some((name.get(..at)?, name.get(at + 1..))));
        [(name, None)].into_iter().chain(splits).find_map(|(first, rest)| {
            self.get(first).map(|(first, declared)| (first, declared, rest))
        })
    }

    /// Nothing if the tool does not declare it.
    pub(super) fn route(self, name: &str) -> Option<Route<'a>> {
        let (name, top, mut rest) = self.step(name)?;
        let mut route = Route {
            name,
            top,
            fields: Vec::new(),
            leaf: top,
            is_many: false,
            is_optional: false,
            redact: None,
        };
        loop {
            route.is_optional |= route.leaf.optional;
            route.redact = route.redact.or(route.leaf.redact);
            route.leaf = if let Some(item) = &route.leaf.of {
                route.is_many = true;
                item
            } else if let Some(name) = rest {
                let (field, declared, further) =
                    Self::only(route.leaf.fields.as_ref()?).step(name)?;
                route.fields.push(field);
                rest = further;
                declared
            } else {
                return Some(route);
            };
        }
    }

    /// Every name that an input could read.
    pub(super) fn names(self) -> Vec<String> {
        let mut names = Vec::new();
        for (name, mut declared) in self.iter() {
            while let Some(item) = &declared.of {
                declared = item;
            }
            let fields = declared.fields.iter().flat_map(|fields| Self::only(fields).names());
            names.extend(fields.map(|field| format!("{name}.{field}")));
            names.push(name.clone());
        }
        names
    }
}

impl Route<'_> {
    /// All values at its end.
    pub(super) fn values<'v>(&self, parameters: &'v Map<String, Value>) -> Vec<&'v Value> {
        self.follow(parameters, |_| false)
    }

    /// Whether redaction may have taken a value from an action that is `shown` like this.
    pub(super) fn is_hidden_in(&self, shown: &Map<String, Value>) -> bool {
        self.redact.is_some()
            && !self.follow(shown, |declared| declared.redact.is_some()).is_empty()
    }

    /// The values at its end, or at the first declaration on the way at which it `stops`.
    fn follow<'v>(
        &self,
        parameters: &'v Map<String, Value>,
        stops: impl Fn(&Parameter) -> bool,
    ) -> Vec<&'v Value> {
        let (mut values, mut declared) = (Vec::from_iter(parameters.get(self.name)), self.top);
        let mut fields = self.fields.iter();
        while !stops(declared) {
            if let Some(item) = &declared.of {
                values = values.into_iter().filter_map(Value::as_array).flatten().collect();
                declared = item;
            } else if let Some(field) = fields.next()
                && let Some(inner) = declared.fields.as_ref().and_then(|all| all.get(*field))
            {
                values = values.into_iter().filter_map(|value| value.get(field)).collect();
                declared = inner;
            } else {
                break;
            }
        }
        values
    }
}

pub(super) fn with_parameters(action: &Action, parameters: Map<String, Value>) -> Action {
    Action {
        task_type: action.task_type.clone(),
        tenant_ref: action.tenant_ref.clone(),
        tool_ref: action.tool_ref.clone(),
        resource: action.resource.clone(),
        parameters,
    }
}

/// Whether the dotted name `inner` is `outer`, or a field inside it.
pub(super) fn holds(outer: &str, inner: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
