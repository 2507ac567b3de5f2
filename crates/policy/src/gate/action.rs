//! An action's parameters: checked against their declarations, redacted, and fingerprinted.

use std::{borrow::Cow, collections::BTreeMap};

use macp_types::{
    Pointer, Problem, Problems, Quoted,
    gate::{Action, Decimal, Parameter, ParameterType, Redact},
    intended, json,
};
use serde::Serialize;
use serde_json::{Map, Value};

use super::KeyedHash;

const HASH_PREFIX: &str = "hmac-sha256:";

pub(super) type Declarations = BTreeMap<String, Parameter>;

/// The one form of a value in which equal values are equal: a number becomes its digits, as a string.
pub(super) fn normalized(kind: ParameterType, value: &Value) -> Result<Cow<'_, Value>, String> {
    let as_it_is = |fits: bool, expected: &str| {
        fits.then_some(Cow::Borrowed(value)).ok_or_else(|| format!("must be {expected}"))
    };
    let digits = |number: Option<Decimal>, expected: &str| {
        number
            .map(|number| Cow::Owned(number.to_string().into()))
            .ok_or_else(|| format!("must be {expected}"))
    };
    match kind {
        ParameterType::String => as_it_is(value.is_string(), "a string"),
        ParameterType::Boolean => as_it_is(value.is_boolean(), "true or false"),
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
pub(super) fn is_wide(integer: i64) -> bool {
    integer.unsigned_abs() > json::MAX_SAFE_INTEGER
}

/// Finds every parameter that is undeclared, missing or not as declared.
pub(super) fn check(declarations: &Declarations, given: &Map<String, Value>) -> Problems {
    let (root, mut problems) = (Pointer::new("/parameters"), Problems::default());
    for (name, declared) in declarations {
        let fault = match given.get(name) {
            Some(value) => check_value(declared, value).err(),
            None => (!declared.optional).then(|| Problem::new("", "is required")),
        };
        // The keys inside a redacted value are part of it.
        let conceal = |problem: Problem| {
            if declared.redact.is_some() { Problem::new("", problem.message) } else { problem }
        };
        problems.extend(fault.map(|problem| conceal(problem).under(root.join(name).as_str())));
    }
    problems.extend(given.keys().filter(|name| !declarations.contains_key(*name)).map(|name| {
        let hint = intended(name, declarations.keys().map(String::as_str));
        let hint =
            hint.map(|meant| format!("; did you mean {}?", Quoted(meant))).unwrap_or_default();
        Problem::new(root.join(name), format!("is not declared by the policy{hint}"))
    }));
    problems
}

/// Whether `shown` can be the [redacted] form of an action that passed [`check`].
pub(super) fn is_valid_as_shown(declarations: &Declarations, shown: &Action) -> bool {
    let fits = |(name, declared): (&String, &Parameter)| match (
        shown.parameters.get(name),
        declared.redact,
    ) {
        (value, Some(Redact::Omit)) => value.is_none(),
        (None, _) => declared.optional,
        (Some(value), Some(Redact::Hash)) => {
            value.as_str().is_some_and(|text| text.starts_with(HASH_PREFIX))
        }
        (Some(value), None) => check_value(declared, value).is_ok(),
    };
    declarations.iter().all(fits)
        && shown.parameters.keys().all(|name| declarations.contains_key(name))
}

fn check_value(declared: &Parameter, value: &Value) -> Result<(), Problem> {
    let fault = |message: String| Problem::new("", message);
    let normal = normalized(declared.kind, value).map_err(fault)?;
    let mut inexact = Problems::default();
    json::check_portable(&normal, &Pointer::default(), &mut inexact);
    inexact.into_iter().next().map_or(Ok(()), Err)?;
    if let Some(number) = Decimal::from_json(&normal).filter(|_| declared.kind.is_number()) {
        if let Some(min) = declared.min.filter(|min| number < *min) {
            return Err(fault(format!("must be at least {min}")));
        }
        if let Some(max) = declared.max.filter(|max| number > *max) {
            return Err(fault(format!("must be at most {max}")));
        }
    }
    let Some(choices) = &declared.one_of else { return Ok(()) };
    let text = json::canonical(&normal);
    let is_it = |choice| {
        normalized(declared.kind, choice)
            .is_ok_and(|normal_choice| json::canonical(&normal_choice) == text)
    };
    if choices.iter().any(is_it) {
        return Ok(());
    }
    Err(fault("must be one of the values in the policy's `oneOf`".into()))
}

/// The action as it may be stored and shown. Its parameters have passed [`check`].
pub(super) fn redacted(
    declarations: &Declarations,
    action: &Action,
    key: &dyn KeyedHash,
) -> Action {
    let shown = declarations.iter().filter_map(|(name, declared)| {
        let value = action.parameters.get(name)?;
        let normal = || normalized(declared.kind, value).ok();
        let shown = match declared.redact {
            Some(Redact::Omit) => return None,
            // With the tenant in it, a hash from one tenant says nothing about another.
            Some(Redact::Hash) => {
                let text = json::canonical_of(&(&action.tenant_ref, normal()?));
                format!("{HASH_PREFIX}{}", key.hash("redaction", &text)).into()
            }
            None if declared.kind.is_number()
                && value.is_number()
                && !value.is_f64()
                && value.as_i64().is_none_or(is_wide) =>
            {
                normal()?.into_owned()
            }
            None => value.clone(),
        };
        Some((name.clone(), shown))
    });
    with_parameters(action, shown.collect())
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

/// A keyed hash of the whole action, in which the parameters named in `numbers` compare as numbers.
pub(super) fn fingerprint(
    action: &Action,
    numbers: &BTreeMap<String, ParameterType>,
    key: &dyn KeyedHash,
) -> Result<String, Problems> {
    let (root, mut problems) = (Pointer::new("/parameters"), Problems::default());
    let mut parameters = BTreeMap::new();
    for (name, value) in &action.parameters {
        match normalized(numbers.get(name).copied().unwrap_or(ParameterType::Json), value) {
            Ok(normal) => {
                let mut inexact = Problems::default();
                json::check_portable(&normal, &root, &mut inexact);
                problems.extend(
                    inexact
                        .into_iter()
                        .map(|problem| Problem::new(root.join(name), problem.message)),
                );
                parameters.insert(name.as_str(), normal);
            }
            Err(message) => problems.add(root.join(name), message),
        }
    }
    problems.or(())?;
    let Action { task_type, tenant_ref, tool_ref, resource, parameters: _ } = action;
    let whole = NormalizedAction { task_type, tenant_ref, tool_ref, resource, parameters };
    Ok(key.hash("action", &json::canonical_of(&whole)))
}

/// An [`Action`] that borrows its values, since a megabyte of JSON can take forty in memory.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NormalizedAction<'a> {
    task_type: &'a str,
    tenant_ref: &'a str,
    tool_ref: &'a str,
    resource: &'a str,
    parameters: BTreeMap<&'a str, Cow<'a, Value>>,
}
