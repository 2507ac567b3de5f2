//! The minimized values that rules see.

use std::collections::HashSet;

use macp_types::{
    Pointer, Problem,
    gate::{Action, Decimal, Input, ParameterType, PolicyDocument, Redact},
    json,
};
use serde_json::{Map, Value};

use super::action::is_wide;

/// A record holds each input in full, so a long text that feeds many inputs would multiply.
const MAX_REPEATED_BYTES: usize = 64 * 1024;

/// The type of an input, as a condition meets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    String,
    Integer,
    Decimal,
    Boolean,
}

#[derive(Clone, Debug)]
pub(super) struct Declared {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// It comes from an optional parameter.
    pub(super) optional: bool,
}

impl Kind {
    pub(super) fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(_) => Some(Self::String),
            Value::Bool(_) => Some(Self::Boolean),
            _ => Decimal::from_json(value)?.to_integer().map(|_| Self::Integer),
        }
    }
}

pub(super) fn declared(document: &PolicyDocument) -> Vec<Declared> {
    let one = |(name, input): (&String, &Input)| {
        let (kind, optional) = match input {
            Input::Tool { values } => (values.values().next().and_then(Kind::of), false),
            Input::Parameter { parameter, bands } => {
                let parameter = document.parameters.get(parameter);
                let as_it_is =
                    parameter.filter(|declared| bands.is_none() && declared.redact.is_none());
                let kind = as_it_is.and_then(|declared| match declared.kind {
                    ParameterType::Integer => Some(Kind::Integer),
                    ParameterType::Decimal => Some(Kind::Decimal),
                    ParameterType::Boolean => Some(Kind::Boolean),
                    _ => None,
                });
                (kind, parameter.is_some_and(|declared| declared.optional))
            }
            _ => (None, false),
        };
        Declared { name: name.clone(), kind: kind.unwrap_or(Kind::String), optional }
    };
    document.inputs.iter().map(one).collect()
}

/// Refuses an action, `shown` in its redacted form, whose inputs would repeat too much of it.
pub(super) fn check_size(document: &PolicyDocument, shown: &Action) -> Result<(), Problem> {
    let (mut read, mut repeated) = (HashSet::new(), 0);
    for input in document.inputs.values() {
        if let Input::Parameter { parameter, bands: None } = input
            && !read.insert(parameter)
        {
            repeated += shown.parameters.get(parameter).and_then(Value::as_str).map_or(0, str::len);
            if repeated > MAX_REPEATED_BYTES {
                return Err(Problem::new(
                    Pointer::new("/parameters").join(parameter),
                    format!(
                        "is too long for the several inputs that read it, which may repeat at most {MAX_REPEATED_BYTES} bytes"
                    ),
                ));
            }
        }
    }
    Ok(())
}

/// Whether `recorded` can be the inputs of the action whose redacted form is `shown`.
///
/// The band of a hashed number cannot be worked out again, so it need only be one of the policy's.
pub(super) fn follow_from(
    document: &PolicyDocument,
    shown: &Action,
    roles: &[String],
    recorded: &Map<String, Value>,
) -> bool {
    let mut expected = work_out(document, shown, shown, roles);
    for (name, input) in &document.inputs {
        if let Input::Parameter { parameter, bands: Some(bands) } = input
            && document.parameters.get(parameter).is_some_and(|declared| declared.redact.is_some())
            && shown.parameters.contains_key(parameter)
        {
            match bands.iter().find(|band| recorded.get(name).is_some_and(|got| *got == band.name))
            {
                Some(band) => drop(expected.insert(name.clone(), band.name.clone().into())),
                // Only a number above the last band has none.
                None if bands.last().is_some_and(|band| band.up_to.is_some()) => {}
                None => return false,
            }
        }
    }
    json::canonical(&expected.into()) == json::canonical(&recorded.clone().into())
}

/// Works out the inputs of `action`, of which `shown` is the redacted form.
///
/// One that cannot be worked out is left out. If it is optional it is null instead, so that a
/// record tells it from one whose parameter was absent.
pub(super) fn work_out(
    document: &PolicyDocument,
    action: &Action,
    shown: &Action,
    roles: &[String],
) -> Map<String, Value> {
    let one = |input: &Input| match input {
        Input::Tool { values } => values.get(&action.tool_ref).cloned(),
        Input::Role { one_of } => {
            one_of.iter().find(|role| roles.contains(role)).map(|role| role.as_str().into())
        }
        Input::Parameter { parameter: name, bands } => {
            let (declared, value) =
                document.parameters.get(name).zip(action.parameters.get(name))?;
            let number = || Decimal::from_json(value);
            let worked_out = match (bands, declared.redact, declared.kind) {
                (_, Some(Redact::Omit), _) => None,
                (Some(bands), ..) => number().and_then(|number| {
                    let band =
                        bands.iter().find(|band| band.up_to.is_none_or(|bound| number <= bound));
                    Some(band?.name.as_str().into())
                }),
                (None, None, ParameterType::Decimal) => {
                    number().map(|number| number.to_string().into())
                }
                (None, None, ParameterType::Integer) => {
                    number().and_then(Decimal::to_integer).map(|integer| {
                        if is_wide(integer) { integer.to_string().into() } else { integer.into() }
                    })
                }
                (None, ..) => shown.parameters.get(name).cloned(),
            };
            worked_out.or(declared.optional.then_some(Value::Null))
        }
        _ => None,
    };
    document.inputs.iter().filter_map(|(name, input)| Some((name.clone(), one(input)?))).collect()
}
