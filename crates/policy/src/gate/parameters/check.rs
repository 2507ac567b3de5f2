//! Whether parameters are as they were declared. Nothing is defaulted or repaired.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use macp_types::{
    Pointer, Problem, Problems,
    gate::{Decimal, Parameter, ParameterType, Redact},
    json, spelling_hint,
};
use serde_json::{Map, Value};

use super::{Declarations, comparable, redaction::HASH_PREFIX};

/// In all lists of one action. Each item may become a hash, or be matched against patterns.
pub(in crate::gate) const MAX_LIST_ITEMS: usize = 10_000;

/// The one form of a value in which equal values are equal: a number becomes its digits, as a string.
pub(in crate::gate) fn normalized(
    kind: ParameterType,
    value: &Value,
) -> Result<Cow<'_, Value>, String> {
    let as_it_is = |fits: bool, expected: &str| {
        fits.then_some(Cow::Borrowed(value)).ok_or_else(|| format!("must be {expected}"))
    };
    let digits = |number: Option<Decimal>, expected: &str| {
        number
            .map(|number| Cow::Owned(number.to_string().into()))
            .ok_or_else(|| format!("must be {expected}"))
    };
    match kind {
        _ if kind.is_text() => {
            comparable(kind, value.as_str().ok_or("must be a string")?)?;
            Ok(Cow::Borrowed(value))
        }
        ParameterType::Boolean => as_it_is(value.is_boolean(), "true or false"),
        ParameterType::List => as_it_is(value.is_array(), "a list"),
        ParameterType::Object => as_it_is(value.is_object(), "an object"),
        ParameterType::Json => Ok(Cow::Borrowed(value)),
        ParameterType::Decimal => digits(Decimal::from_json(value), Decimal::EXPECTED),
        ParameterType::Integer => {
            // A string is only for what many languages cannot send as a number.
            let fits = |decimal: &Decimal| {
                decimal.to_integer().is_some_and(|integer| value.is_number() || is_wide(integer))
            };
            digits(Decimal::from_json(value).filter(fits), "an integer of up to 64 bits")
        }
        _ => Err(format!("is of the type {kind}, which this release cannot check")),
    }
}

/// Whether an integer is past what a double, and so RFC 8785, is sure to hold.
pub(in crate::gate) fn is_wide(integer: i64) -> bool {
    integer.unsigned_abs() > json::MAX_SAFE_INTEGER
}

/// Finds every parameter that is undeclared, missing or not as declared.
pub(in crate::gate) fn check(declared: Declarations<'_>, given: &Map<String, Value>) -> Problems {
    Check::run(Form::Sent, declared, given)
}

/// Whether `shown` can be the redacted form of parameters that passed [`check`].
pub(in crate::gate) fn is_valid_as_shown(
    declared: Declarations<'_>,
    shown: &Map<String, Value>,
) -> bool {
    Check::run(Form::Redacted, declared, shown).is_empty()
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Sent,
    Redacted,
}

struct Check {
    form: Form,
    items_left: usize,
    /// Each `oneOf` in canonical form, by its declaration's address, since a list meets it for every item.
    choices: HashMap<usize, HashSet<String>>,
    problems: Problems,
}

impl Check {
    fn run(form: Form, declared: Declarations<'_>, given: &Map<String, Value>) -> Problems {
        let mut check = Self {
            form,
            items_left: MAX_LIST_ITEMS,
            choices: HashMap::new(),
            problems: Problems::default(),
        };
        check.members(declared, given, &Pointer::new("/parameters"));
        check.problems
    }

    fn members(&mut self, all: Declarations<'_>, given: &Map<String, Value>, path: &Pointer) {
        for (name, declared) in all.iter() {
            let is_dropped = self.form == Form::Redacted && declared.redact == Some(Redact::Omit);
            match given.get(name) {
                Some(_) if is_dropped => self.problems.add(path.join(name), "is not omitted"),
                Some(value) => self.value(declared, value, &path.join(name)),
                None if declared.optional || is_dropped => {}
                None => self.problems.add(path.join(name), "is required"),
            }
        }
        self.problems.extend(given.keys().filter(|name| all.get(name).is_none()).map(|name| {
            let hint = spelling_hint(name, all.iter().map(|(name, _)| name.as_str()));
            Problem::new(path.join(name), format!("is not declared by the policy{hint}"))
        }));
    }

    fn value(&mut self, declared: &Parameter, value: &Value, path: &Pointer) {
        match (declared.redact, self.form) {
            _ if self.problems.is_full() => {}
            (None, _) => self.unredacted(declared, value, path),
            (Some(Redact::Omit), Form::Redacted) => {
                self.problems.require(value.is_null(), path.clone(), "is not omitted")
            }
            (Some(Redact::Hash), Form::Redacted) => {
                let is_hash = value.as_str().is_some_and(|text| text.starts_with(HASH_PREFIX));
                self.problems.require(is_hash, path.clone(), "is not a hash")
            }
            (Some(_), Form::Sent) => {
                let outside = std::mem::take(&mut self.problems);
                self.unredacted(declared, value, path);
                let inside = std::mem::replace(&mut self.problems, outside);
                // The keys inside a redacted value are part of it, so no pointer may name them.
                self.problems.extend(inside.into_iter().take(1).map(|problem| {
                    let has_parts = declared.of.is_some() || declared.fields.is_some();
                    let part =
                        if has_parts && problem.path != *path { "has a part that " } else { "" };
                    Problem::new(path.clone(), format!("{part}{}", problem.message))
                }));
            }
        }
    }

    fn unredacted(&mut self, declared: &Parameter, value: &Value, path: &Pointer) {
        match (value, &declared.of, &declared.fields) {
            (Value::Array(items), Some(item), _) => self.items(declared, item, items, path),
            (Value::Object(members), _, Some(fields)) => {
                self.members(Declarations::only(fields), members, path)
            }
            _ => self.problems.extend(
                check_single(declared, value, &mut self.choices)
                    .err()
                    .map(|problem| problem.under(path.as_str())),
            ),
        }
    }

    fn items(&mut self, list: &Parameter, item: &Parameter, items: &[Value], path: &Pointer) {
        let length = Decimal::from_json(&items.len().into());
        if let Some(bound) = length.and_then(|length| unmet_bound(list, length)) {
            return self.problems.add(path.clone(), format!("must have a length of {bound}"));
        }
        let Some(left) = self.items_left.checked_sub(items.len()) else {
            let fault =
                format!("takes the action's lists past their limit of {MAX_LIST_ITEMS} items");
            return self.problems.add(path.clone(), fault);
        };
        self.items_left = left;
        for (index, value) in items.iter().enumerate() {
            self.value(item, value, &path.join(index));
        }
    }
}

fn unmet_bound(declared: &Parameter, number: Decimal) -> Option<String> {
    let low = declared.min.filter(|min| number < *min).map(|min| format!("at least {min}"));
    low.or_else(|| declared.max.filter(|max| number > *max).map(|max| format!("at most {max}")))
}

fn check_single(
    declared: &Parameter,
    value: &Value,
    known: &mut HashMap<usize, HashSet<String>>,
) -> Result<(), Problem> {
    let fault = |message: String| Problem::new("", message);
    let normal = normalized(declared.kind, value).map_err(fault)?;
    let mut inexact = Problems::default();
    json::check_portable(&normal, &Pointer::default(), &mut inexact);
    inexact.into_iter().next().map_or(Ok(()), Err)?;
    if declared.kind.is_number()
        && let Some(bound) =
            Decimal::from_json(&normal).and_then(|number| unmet_bound(declared, number))
    {
        return Err(fault(format!("must be {bound}")));
    }
    let Some(choices) = &declared.one_of else { return Ok(()) };
    let choices = known.entry(std::ptr::from_ref(declared).addr()).or_insert_with(|| {
        let normal = choices.iter().filter_map(|choice| normalized(declared.kind, choice).ok());
        normal.map(|choice| json::canonical(&choice)).collect()
    });
    if choices.contains(&json::canonical(&normal)) {
        return Ok(());
    }
    Err(fault("must be one of the values in the policy's `oneOf`".into()))
}
