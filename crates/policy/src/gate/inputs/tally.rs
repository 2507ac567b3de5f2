//! Which tally an action belongs to, and what it adds.

use std::collections::BTreeSet;

use macp_types::{
    gate::{Action, Actor, Decimal, ParameterType, PolicyDocument, TallyInput},
    json,
};
use serde_json::{Value, json};

use crate::gate::{
    Amount, KeyedHash,
    parameters::{Declarations, comparable, normalized},
    person_key,
};

/// One action's part in one tally.
#[derive(Clone, Debug, PartialEq)]
pub struct Count {
    pub input: String,
    /// Equal for the actions that are added up together, under every version of the policy.
    pub key: String,
    pub amount: Amount,
    pub window_ms: i64,
}

impl Count {
    /// Its entry among a decision's totals, if the window held `so_far` before.
    pub fn total_after(&self, so_far: &Amount) -> (String, String) {
        (self.input.clone(), (so_far + &self.amount).to_string())
    }
}

/// What a tally is split by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::gate) enum Split<'a> {
    Person,
    Sender,
    Tool,
    Resource,
    Parameter(&'a str),
}

impl<'a> Split<'a> {
    pub(in crate::gate) const WORDS: [&'static str; 4] = ["person", "sender", "tool", "resource"];

    pub(in crate::gate) fn parse(text: &'a str) -> Option<Self> {
        Some(match text {
            "person" => Self::Person,
            "sender" => Self::Sender,
            "tool" => Self::Tool,
            "resource" => Self::Resource,
            _ => Self::Parameter(text.strip_prefix("parameter:")?),
        })
    }
}

pub(in crate::gate) fn applies(tally: &TallyInput, tool: &str) -> bool {
    tally.tools.is_empty() || tally.tools.iter().any(|counted| counted == tool)
}

/// What a new version must leave alone for the tally to go on. The order of `by` means nothing.
pub(in crate::gate) fn identity(tally: &TallyInput) -> (Option<&String>, Vec<&String>) {
    let mut by: Vec<_> = tally.by.iter().collect();
    by.sort();
    (tally.sum.as_ref(), by)
}

/// The types of the parameters that it is split by, which say what counts as the same value.
pub(in crate::gate) fn split_types(
    document: &PolicyDocument,
    tally: &TallyInput,
) -> BTreeSet<(String, ParameterType)> {
    let names = || parameters(tally).skip(usize::from(tally.sum.is_some()));
    let routes = Declarations::of_each_tool(document)
        .flat_map(|tool| names().filter_map(move |name| Some((name, tool.route(name)?))));
    routes.map(|(name, route)| (name.to_owned(), route.leaf.kind)).collect()
}

/// The names of the parameters that it reads, the summed one first.
pub(in crate::gate) fn parameters(tally: &TallyInput) -> impl Iterator<Item = &str> {
    let splits = tally.by.iter().filter_map(|split| match Split::parse(split)? {
        Split::Parameter(name) => Some(name),
        _ => None,
    });
    tally.sum.as_deref().into_iter().chain(splits)
}

/// An absent parameter adds nothing.
pub(super) fn amount(tally: &TallyInput, declared: Declarations<'_>, action: &Action) -> Amount {
    let Some(name) = &tally.sum else { return Amount::one() };
    let values =
        declared.route(name).into_iter().flat_map(|route| route.values(&action.parameters));
    values.filter_map(Decimal::from_json).map(Amount::from).sum()
}

/// It is keyed, since a tally may be split by a value that is redacted.
pub(super) fn key(
    (policy_id, input, tally): (&str, &str, &TallyInput),
    declared: Declarations<'_>,
    action: &Action,
    requester: &Actor,
    key: &dyn KeyedHash,
) -> String {
    // Another spelling of a name, an address or a path must not get a budget of its own.
    let parameter = |name: &str| {
        let route = declared.route(name)?;
        let (kind, value) = (route.leaf.kind, *route.values(&action.parameters).first()?);
        match (kind, value.as_str()) {
            (ParameterType::Email | ParameterType::Url | ParameterType::Path, Some(text)) => {
                comparable(kind, text).ok().map(Value::from)
            }
            _ => normalized(kind, value).ok().map(std::borrow::Cow::into_owned),
        }
    };
    let (sum, by) = identity(tally);
    let splits = by.into_iter().map(|split| {
        let value = Split::parse(split).and_then(|split| match split {
            Split::Person => Some(person_key(&requester.person).into()),
            Split::Sender => Some(person_key(&requester.sender).into()),
            Split::Tool => Some(action.tool_ref.as_str().into()),
            Split::Resource => Some(action.resource.as_str().into()),
            Split::Parameter(name) => parameter(name),
        });
        json!([split, value])
    });
    let all = json!([policy_id, input, sum, action.tenant_ref, splits.collect::<Value>()]);
    key.hash("tally", &json::canonical(&all))
}
