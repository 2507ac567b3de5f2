//! Checks a document against a generated schema, in words meant for the document's author.
//!
//! It knows only the keywords that this crate's types generate. Property tests hold it to the
//! verdicts of a complete JSON Schema validator.

use std::collections::{BTreeMap, HashSet};

use regex_lite::Regex;
use schemars::Schema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Pointer, Problem, Problems, Timestamp, intended, json};

/// A schema, ready for use.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Node {
    Constant(bool),
    Keywords(Box<Keywords>),
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Keywords {
    /// Only to one of the root's `$defs`.
    #[serde(rename = "$ref")]
    reference: Option<String>,
    r#type: Value,
    r#enum: Vec<Value>,
    r#const: Option<Value>,
    /// Constants, or objects that one constant member tells apart.
    one_of: Vec<Keywords>,
    all_of: Vec<Keywords>,
    r#if: Option<Node>,
    then: Option<Node>,

    minimum: Option<f64>,
    exclusive_minimum: Option<f64>,
    maximum: Option<f64>,

    min_length: usize,
    max_length: Option<usize>,
    pattern: Option<Pattern>,
    /// What the pattern asks for. Editors show it too.
    pattern_error_message: String,
    format: String,

    items: Option<Node>,
    min_items: usize,
    max_items: Option<usize>,
    unique_items: bool,

    required: Vec<String>,
    properties: BTreeMap<String, Node>,
    #[serde(deserialize_with = "patterns")]
    pattern_properties: Vec<Pattern>,
    additional_properties: Option<Node>,
    property_names: Option<Node>,
    min_properties: usize,
    max_properties: Option<usize>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Regex::new(&text).map(Self)
    }
}

/// The keys of an object, under which anything is allowed.
fn patterns<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Pattern>, D::Error> {
    let keys = BTreeMap::<String, bool>::deserialize(deserializer)?.into_keys();
    keys.map(|key| key.try_into().map_err(serde::de::Error::custom)).collect()
}

#[derive(Debug)]
pub struct Checker {
    root: Node,
    definitions: Definitions,
}

/// The types that contain themselves, by name.
type Definitions = BTreeMap<String, Node>;

impl Checker {
    /// A schema that cannot be read refuses everything.
    pub fn new(schema: &Schema) -> Self {
        let definitions = schema.get("$defs").and_then(|all| Definitions::deserialize(all).ok());
        Self {
            root: Node::deserialize(schema.as_value()).unwrap_or(Node::Constant(false)),
            definitions: definitions.unwrap_or_default(),
        }
    }

    pub fn check(&self, value: &Value) -> Problems {
        self.root
            .problems(value, Place { path: &Pointer::default(), definitions: &self.definitions })
    }
}

/// Where in the document a value is, and what its schema may refer to.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a Pointer,
    definitions: &'a Definitions,
}

impl Node {
    fn problems(&self, value: &Value, place: Place<'_>) -> Problems {
        let mut problems = Problems::default();
        self.check(value, place, &mut problems);
        problems
    }

    fn check(&self, value: &Value, place: Place<'_>, problems: &mut Problems) {
        match self {
            Self::Constant(allowed) => {
                problems.require(*allowed, place.path.clone(), "is not allowed")
            }
            Self::Keywords(keywords) => keywords.check(value, place, problems),
        }
    }

    /// The member that must be a constant, and that constant.
    fn tag(&self) -> Option<(&str, &Value)> {
        if let Self::Keywords(keywords) = self { keywords.tag() } else { None }
    }
}

impl Keywords {
    fn check(&self, value: &Value, place: Place<'_>, problems: &mut Problems) {
        if let Some(reference) = &self.reference {
            let named =
                reference.strip_prefix("#/$defs/").and_then(|name| place.definitions.get(name));
            named.unwrap_or(&Node::Constant(false)).check(value, place, problems);
        }
        if let Some(expected) = self.unmet(value) {
            return problems.add(place.path.clone(), format!("must be {expected}"));
        }
        match value {
            Value::Object(members) => self.check_members(members, place, problems),
            Value::Array(items) => self.check_items(items, place, problems),
            _ => {}
        }
        self.check_alternatives(value, place, problems);
        for part in &self.all_of {
            part.check(value, place, problems);
        }
        if let (Some(condition), Some(then)) = (&self.r#if, &self.then)
            && condition.problems(value, place).is_empty()
        {
            let since = condition
                .tag()
                .map(|(key, name)| format!(", since `{key}` is {}", word(name)))
                .unwrap_or_default();
            problems.extend(
                then.problems(value, place)
                    .into_iter()
                    .map(|problem| Problem { message: problem.message + &since, ..problem }),
            );
        }
    }

    /// What `value` itself should have been, if it is not.
    fn unmet(&self, value: &Value) -> Option<String> {
        let constants = self
            .one_of
            .iter()
            .chain([self])
            .flat_map(|variant| variant.r#enum.iter().chain(&variant.r#const));
        if constants.clone().next().is_some()
            && !constants.clone().any(|constant| constant == value)
        {
            return Some(choice(constants));
        }
        let types =
            self.r#type.as_array().map_or(std::slice::from_ref(&self.r#type), Vec::as_slice);
        let types = types.iter().filter_map(Value::as_str).map(|name| match name {
            "object" => (value.is_object(), "an object"),
            "array" => (value.is_array(), "an array"),
            "string" => (value.is_string(), "a string"),
            "boolean" => (value.is_boolean(), "true or false"),
            "number" => (value.is_number(), "a number"),
            "integer" => (value.as_f64().is_some_and(|n| n.fract() == 0.0), "a whole number"),
            _ => (value.is_null(), "null"),
        });
        if !self.r#type.is_null() && !types.clone().any(|(fits, _)| fits) {
            let quote = if self.r#type == "string" && (value.is_number() || value.is_boolean()) {
                "; put it in quotes"
            } else {
                ""
            };
            return Some(types.map(|(_, name)| name).collect::<Vec<_>>().join(" or ") + quote);
        }
        match value {
            Value::Number(number) => self.unmet_bound(number.as_f64()?),
            Value::String(text) => {
                size(text.chars().count(), self.min_length, self.max_length, "characters")
                    .or_else(|| {
                        self.pattern
                            .as_ref()
                            .filter(|pattern| !pattern.0.is_match(text))
                            .map(|_| self.pattern_error_message.clone())
                    })
                    .or_else(|| {
                        (self.format == "date-time" && Timestamp::parse(text).is_none())
                            .then(|| "a time such as 2026-06-23T14:30:02Z".into())
                    })
            }
            Value::Array(items) => size(items.len(), self.min_items, self.max_items, "items"),
            Value::Object(members) => {
                size(members.len(), self.min_properties, self.max_properties, "members")
            }
            Value::Null | Value::Bool(_) => None,
        }
    }

    fn unmet_bound(&self, number: f64) -> Option<String> {
        let unmet = |bound: Option<f64>, words, holds: fn(&f64, &f64) -> bool| {
            bound.filter(|bound| !holds(&number, bound)).map(|bound| format!("{words} {bound}"))
        };
        unmet(self.minimum, "at least", f64::ge)
            .or_else(|| unmet(self.exclusive_minimum, "above", f64::gt))
            .or_else(|| unmet(self.maximum, "at most", f64::le))
    }

    fn check_items(&self, items: &[Value], place: Place<'_>, problems: &mut Problems) {
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            if self.unique_items && !seen.insert(json::canonical(item)) {
                problems.add(place.path.join(index), "repeats an earlier item");
            } else if let Some(schema) = self.items.as_ref().filter(|_| !problems.is_full()) {
                schema.check(item, Place { path: &place.path.join(index), ..place }, problems);
            }
        }
    }

    fn check_members(
        &self,
        members: &Map<String, Value>,
        place: Place<'_>,
        problems: &mut Problems,
    ) {
        for (key, value) in members {
            if problems.is_full() {
                return;
            }
            let at = place.path.join(key);
            let misnamed = self
                .property_names
                .as_ref()
                .map(|names| names.problems(&key.as_str().into(), Place { path: &at, ..place }))
                .unwrap_or_default();
            match (self.properties.get(key), &self.additional_properties) {
                _ if !misnamed.is_empty() => {
                    problems.extend(misnamed.into_iter().map(|problem| Problem {
                        message: format!("has a name that {}", problem.message),
                        ..problem
                    }));
                }
                (None, _)
                    if self.pattern_properties.iter().any(|pattern| pattern.0.is_match(key)) => {}
                (None, Some(Node::Constant(false))) => problems.add(at, self.unknown(key)),
                (Some(schema), _) | (None, Some(schema)) => {
                    schema.check(value, Place { path: &at, ..place }, problems)
                }
                (None, None) => {}
            }
        }
        for key in self.required.iter().filter(|key| !members.contains_key(*key)) {
            problems.add(place.path.join(key), "is required");
        }
    }

    fn check_alternatives(&self, value: &Value, place: Place<'_>, problems: &mut Problems) {
        let Some((key, _)) = self.one_of.first().and_then(Self::tag) else { return };
        match self
            .one_of
            .iter()
            .find(|variant| variant.tag().is_some_and(|(_, name)| value.get(key) == Some(name)))
        {
            Some(alternative) => alternative.check(value, place, problems),
            None if !value.is_object() => problems.add(place.path.clone(), "must be an object"),
            None => {
                let names = self.one_of.iter().filter_map(Self::tag).map(|(_, name)| name);
                problems.add(place.path.join(key), format!("must be {}", choice(names)));
            }
        }
    }

    fn tag(&self) -> Option<(&str, &Value)> {
        self.properties.iter().find_map(|(key, schema)| match schema {
            Node::Keywords(keywords) => Some((key.as_str(), keywords.r#const.as_ref()?)),
            Node::Constant(_) => None,
        })
    }

    fn unknown(&self, key: &str) -> String {
        let known = self.properties.keys().map(String::as_str);
        match intended(key, known.clone()) {
            Some(name) => format!("is not known; did you mean `{name}`?"),
            None => {
                format!("is not known; those here are {}", known.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

fn size(actual: usize, least: usize, most: Option<usize>, unit: &str) -> Option<String> {
    match most {
        _ if actual < least && least == 1 => Some("non-empty".to_owned()),
        _ if actual < least => Some(format!("at least {least} {unit}")),
        Some(most) if actual > most => Some(format!("at most {most} {unit}")),
        _ => None,
    }
}

fn choice<'a>(constants: impl Iterator<Item = &'a Value>) -> String {
    let words: Vec<_> = constants.map(word).collect();
    format!("{}{}", if words.len() > 1 { "one of " } else { "" }, words.join(", "))
}

fn word(constant: &Value) -> String {
    constant.as_str().map_or_else(|| constant.to_string(), str::to_owned)
}
