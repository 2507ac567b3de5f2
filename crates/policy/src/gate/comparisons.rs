//! Finds conditions that compare an input with a value that it can never have.
//!
//! Such a condition is always true or always false, so a slip like `context.size != "lrage"` would
//! allow everything.

use macp_types::{Quoted, gate::Decimal, intended, spelling_hint};
use serde_json::Value;

use super::inputs::Declared;

const MAX_CHOICES_SHOWN: usize = 8;

/// The faults of a condition, which is given in Cedar's JSON form.
pub(super) fn faults(expression: &Value, inputs: &[Declared], found: &mut Vec<String>) {
    match expression {
        Value::Array(items) => items.iter().for_each(|item| faults(item, inputs, found)),
        Value::Object(members) => {
            for (operator, operands) in members {
                found.extend(of_operation(operator, operands, inputs));
                faults(operands, inputs, found);
            }
        }
        _ => {}
    }
}

fn of_operation(operator: &str, operands: &Value, inputs: &[Declared]) -> Vec<String> {
    let side = |name| operands.get(name).unwrap_or(&Value::Null);
    let (left, right) = (side("left"), side("right"));
    match operator {
        "==" | "!=" | "contains" | "containsAll" | "containsAny" => {
            let each = [(left, right), (right, left)].into_iter().flat_map(|(one, other)| {
                let compared = elements(one).iter().filter_map(|one| input_of(one, inputs));
                compared.flat_map(|(name, choices)| {
                    let literals = elements(other).iter().filter_map(|other| other.get("Value"));
                    literals.filter_map(move |literal| impossible(name, &choices, literal))
                })
            });
            each.collect()
        }
        "like" => {
            let fits =
                |choice: &Value| choice.as_str().is_none_or(|text| is_like(text, side("pattern")));
            let unmatched =
                input_of(left, inputs).filter(|(_, choices)| !choices.iter().copied().any(fits));
            Vec::from_iter(unmatched.map(|(name, choices)| {
                format!(
                    "has a pattern that fits no value of {}; {}",
                    Quoted(name),
                    listed(&choices)
                )
            }))
        }
        "has" => {
            let attribute = side("attr").get(0).unwrap_or(side("attr")).as_str();
            let known = inputs.iter().map(|input| input.name.as_str());
            let unknown = attribute
                .filter(|name| is_context(left) && !known.clone().any(|known| known == *name));
            Vec::from_iter(unknown.map(|name| {
                let hint = spelling_hint(name, known);
                format!("asks whether there is {}, which is no input{hint}", Quoted(name))
            }))
        }
        _ => Vec::new(),
    }
}

/// The members of a set that is written out, or else the expression itself.
fn elements(expression: &Value) -> &[Value] {
    expression
        .get("Set")
        .and_then(Value::as_array)
        .map_or(std::slice::from_ref(expression), Vec::as_slice)
}

fn is_context(expression: &Value) -> bool {
    expression.get("Var").is_some_and(|variable| variable == "context")
}

/// The input that an expression reads, and every value that the expression can have, if those are known.
fn input_of<'a>(
    expression: &'a Value,
    inputs: &'a [Declared],
) -> Option<(&'a str, Vec<&'a Value>)> {
    let (name, values) = values_of(expression, inputs)?;
    Some((name?, values))
}

fn values_of<'a>(
    expression: &'a Value,
    inputs: &'a [Declared],
) -> Option<(Option<&'a str>, Vec<&'a Value>)> {
    if let Some(literal) = expression.get("Value") {
        return Some((None, vec![literal]));
    }
    if let Some(branches) = expression.get("if-then-else") {
        let (name, values) = values_of(branches.get("then")?, inputs)?;
        let (other_name, others) = values_of(branches.get("else")?, inputs)?;
        return Some((name.or(other_name), [values, others].concat()));
    }
    let access = expression.get(".").filter(|access| access.get("left").is_some_and(is_context))?;
    let input =
        inputs.iter().find(|input| access.get("attr").is_some_and(|name| *name == input.name))?;
    Some((Some(&input.name), input.choices.as_ref()?.iter().collect()))
}

fn impossible(input: &str, choices: &[&Value], literal: &Value) -> Option<String> {
    let is_it = |choice: &Value| {
        choice == literal
            || (literal.is_number() && Decimal::from_json(choice) == Decimal::from_json(literal))
    };
    // A boolean is no name, and Cedar reports a literal of another type.
    if choices.iter().copied().any(is_it) || !(literal.is_string() || literal.is_number()) {
        return None;
    }
    let meant = literal
        .as_str()
        .and_then(|typed| intended(typed, choices.iter().copied().filter_map(Value::as_str)));
    let hint =
        meant.map_or_else(|| listed(choices), |meant| format!("did you mean {}?", Quoted(meant)));
    Some(format!(
        "compares {} with {}, which it can never be; {hint}",
        Quoted(input),
        word(literal)
    ))
}

fn listed(choices: &[&Value]) -> String {
    let words: Vec<_> = choices.iter().copied().take(MAX_CHOICES_SHOWN).map(word).collect();
    let more = if choices.len() > MAX_CHOICES_SHOWN { " and more" } else { "" };
    format!("its values are {}{more}", words.join(", "))
}

fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| Quoted(text).to_string())
}

/// Cedar's pattern is a list of literals and wildcards.
fn is_like(text: &str, pattern: &Value) -> bool {
    let mut literals = vec![String::new()];
    for part in pattern.as_array().into_iter().flatten() {
        match (part.get("Literal").and_then(Value::as_str), literals.last_mut()) {
            (Some(literal), Some(last)) => *last += literal,
            _ => literals.push(String::new()),
        }
    }
    let [first, middle @ .., last] = literals.as_slice() else { return literals == [text] };
    let rest = middle.iter().fold(text.strip_prefix(first.as_str()), |rest, literal| {
        Some(rest?.split_once(literal.as_str())?.1)
    });
    rest.is_some_and(|rest| rest.ends_with(last.as_str()))
}
