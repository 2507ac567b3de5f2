//! How an input reads parameters: as they are, through bands, or through classes.

use super::{Declared, Kind, Source, classes::Classes, names};
use crate::gate::parameters::{Declarations, Route, is_wide};
use macp_types::{
    Pointer, Problems,
    gate::{Action, Band, Decimal, ParameterInput, ParameterType, PolicyDocument, Redact},
};
use serde_json::Value;

pub(super) enum Reading {
    AsItIs,
    Bands(Vec<Band>),
    Classes(Classes),
}

/// Fills in `declared` from the declarations of all tools.
pub(super) fn of_parameters(
    document: &PolicyDocument,
    input: ParameterInput,
    declared: &mut Declared,
    path: &Pointer,
    problems: &mut Problems,
) -> Source {
    let read: Vec<_> = input.names().map(String::from).collect();
    let wanted = Declarations::of_each_tool(document)
        .flat_map(|tool| read.iter().map(move |name| tool.route(name)));
    let wanted: Vec<_> = wanted.collect();
    let routes = || wanted.iter().flatten();
    if input.parameters.is_some() || routes().any(|route| route.is_many) {
        declared.kind = Kind::Set;
    } else {
        declared.optional =
            wanted.iter().any(|route| route.as_ref().is_none_or(|route| route.is_optional));
    }
    let reading = if let Some(bands) = input.bands {
        declared.choices = Some(names(bands.iter().map(|band| &band.name)));
        Reading::Bands(bands)
    } else if let Some(classes) = &input.classes {
        let kinds = routes().map(|route| route.leaf.kind).filter(|kind| kind.is_text()).collect();
        let classes = Classes::compile(classes, &kinds, &path.join("classes"), problems);
        declared.choices = Some(names(&classes.names));
        Reading::Classes(classes)
    } else {
        if let Some(route) = routes().next().filter(|route| route.redact.is_none()) {
            declared.kind = match route.leaf.kind {
                ParameterType::Integer => Kind::Integer,
                ParameterType::Decimal => Kind::Decimal,
                ParameterType::Boolean => Kind::Boolean,
                _ => declared.kind,
            };
            let choices: Option<Vec<_>> = routes().map(|route| route.leaf.one_of.clone()).collect();
            declared.choices = choices.map(|choices| choices.concat());
        }
        Reading::AsItIs
    };
    Source::Parameters(read, reading)
}

impl Reading {
    pub(super) fn name(&self, route: &Route<'_>, value: &Value) -> Option<&str> {
        match self {
            _ if route.redact == Some(Redact::Omit) => None,
            Self::Bands(bands) => {
                Decimal::from_json(value).and_then(|number| band(bands, |bound| number <= bound))
            }
            Self::Classes(classes) => classes.of(route.leaf.kind, value.as_str()?),
            Self::AsItIs => None,
        }
    }

    pub(super) fn single(&self, route: &Route<'_>, value: &Value, shown: &Action) -> Option<Value> {
        match (self, route.redact, route.leaf.kind) {
            (Self::AsItIs, None, ParameterType::Decimal) => {
                Some(Decimal::from_json(value)?.to_string().into())
            }
            (Self::AsItIs, None, ParameterType::Integer) => {
                let integer = Decimal::from_json(value)?.to_integer()?;
                Some(if is_wide(integer) { integer.to_string().into() } else { integer.into() })
            }
            (Self::AsItIs, ..) => route.values(&shown.parameters).first().copied().cloned(),
            _ => self.name(route, value).map(Value::from),
        }
    }
}

/// The name of the first band with no bound, or with one that the number `is_within`.
pub(super) fn band(bands: &[Band], is_within: impl Fn(Decimal) -> bool) -> Option<&str> {
    bands.iter().find(|band| band.up_to.is_none_or(&is_within)).map(|band| band.name.as_str())
}
