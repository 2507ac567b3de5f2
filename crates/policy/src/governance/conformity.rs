//! Checks rules against their generated schema, in words meant for the policy's author.
//!
//! It reads only the keywords that the rule types generate. A test holds it to the verdicts of a
//! complete JSON Schema validator.

use macp_types::Quoted;
use serde_json::{Map, Value};

use super::Problem;

pub(super) fn check(schema: &Value, value: &Value, path: &str, problems: &mut Vec<Problem>) {
    if let Some(expected) = unmet(schema, value) {
        return problems.push(Problem::new(path, format!("must be {expected}")));
    }
    match value {
        Value::Object(members) => {
            check_members(schema, members, path, problems);
            for condition in list(schema, "allOf") {
                check_condition(condition, value, path, problems);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                check(&schema["items"], item, &format!("{path}[{index}]"), problems);
            }
        }
        _ => {}
    }
}

fn list<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    schema.get(keyword).and_then(Value::as_array).into_iter().flatten()
}

/// What `value` itself should have been, if it is not.
fn unmet(schema: &Value, value: &Value) -> Option<String> {
    let names: Vec<_> = list(schema, "enum").filter_map(Value::as_str).collect();
    if !names.is_empty() && !value.as_str().is_some_and(|name| names.contains(&name)) {
        return Some(format!("one of {}", names.join(", ")));
    }
    let (fits, kind) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "an object"),
        Some("array") => (value.is_array(), "an array"),
        Some("string") => (value.is_string(), "a string"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("number") => (value.is_number(), "a number"),
        Some("integer") => (value.as_f64().is_some_and(|n| n.fract() == 0.0), "a whole number"),
        _ => (true, ""),
    };
    if !fits {
        return Some(kind.to_owned());
    }
    let empty = match value {
        Value::Array(items) => items.is_empty() && schema["minItems"] == 1,
        Value::Object(members) => members.is_empty() && schema["minProperties"] == 1,
        _ => false,
    };
    if empty {
        return Some("non-empty".to_owned());
    }
    let number = value.as_f64()?;
    let bound = |keyword: &str, words: &str, holds: fn(&f64, &f64) -> bool| {
        let bound = schema[keyword].as_f64().filter(|bound| !holds(&number, bound))?;
        Some(format!("{words} {bound}, not {value}"))
    };
    bound("minimum", "at least", f64::ge)
        .or_else(|| bound("exclusiveMinimum", "above", f64::gt))
        .or_else(|| bound("maximum", "at most", f64::le))
}

fn check_members(
    schema: &Value,
    members: &Map<String, Value>,
    path: &str,
    problems: &mut Vec<Problem>,
) {
    for key in list(schema, "required").filter_map(Value::as_str) {
        if !members.contains_key(key) {
            problems.push(Problem::new(&member_path(path, key), "is required"));
        }
    }
    for (key, value) in members {
        let at = member_path(path, key);
        match (schema["properties"].get(key), &schema["additionalProperties"]) {
            (None, Value::Bool(false)) if key.starts_with(['_', '$']) => {}
            (None, Value::Bool(false)) => problems.push(Problem::new(&at, undefined(schema, key))),
            (Some(member), _) | (None, member) => check(member, value, &at, problems),
        }
    }
}

/// Applies an `if` and `then` whose condition is that one key has one value.
fn check_condition(condition: &Value, object: &Value, path: &str, problems: &mut Vec<Problem>) {
    for (key, test) in
        condition.pointer("/if/properties").and_then(Value::as_object).into_iter().flatten()
    {
        let Some(name) = test["const"].as_str().filter(|name| object[key] == *name) else {
            continue;
        };
        let mut found = Vec::new();
        check(&condition["then"], object, path, &mut found);
        for Problem { path, message } in found {
            problems.push(Problem { path, message: format!("{message}, since `{key}` is {name}") });
        }
    }
}

fn member_path(path: &str, key: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/$".contains(c);
    if (1..=64).contains(&key.len()) && key.chars().all(plain) {
        format!("{path}.{key}")
    } else {
        format!("{path}.{}", Quoted(key))
    }
}

fn undefined(schema: &Value, key: &str) -> String {
    if key.starts_with("x-") {
        return "is a vendor extension, and this server implements none".to_owned();
    }
    let known = schema["properties"].as_object().into_iter().flat_map(Map::keys);
    let mut known: Vec<_> = known.map(String::as_str).collect();
    known.sort_unstable();
    // Comparing lengths first keeps a very long key cheap.
    let near = |name: &&&str| {
        name.len().abs_diff(key.len()) <= 2 && strsim::damerau_levenshtein(name, key) <= 2
    };
    match known.iter().find(near) {
        Some(intended) => format!("is not a rule; did you mean `{intended}`?"),
        None => format!("is not a rule; those here are {}", known.join(", ")),
    }
}
