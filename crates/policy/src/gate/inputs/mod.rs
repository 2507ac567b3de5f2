//! The minimized values that rules see.

mod classes;
mod reading;
mod recorded;
pub(super) mod tally;
mod time;

use std::collections::{BTreeSet, HashSet};

use macp_types::{
    Pointer, Problem, Problems, Timestamp,
    gate::{Action, Actor, Decimal, Input, PolicyDocument, TallyInput, Totals},
};
use serde_json::{Map, Value};

pub use tally::Count;

use super::{Amount, KeyedHash, parameters::Declarations};
use reading::{Reading, band, of_parameters};
use time::Calendar;

/// A record holds each input in full, so a long text that feeds many inputs would multiply.
const MAX_REPEATED_BYTES: usize = 64 * 1024;

/// The type of an input, as a condition meets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    String,
    Integer,
    Decimal,
    Boolean,
    /// Of names.
    Set,
}

#[derive(Clone, Debug)]
pub(super) struct Declared {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// Some actions do not have it.
    pub(super) optional: bool,
    /// Every value that it can have, or that its set can hold, if those are few.
    pub(super) choices: Option<Vec<Value>>,
}

/// A policy's inputs, ready to be worked out.
pub(super) struct Inputs(Vec<(Declared, Source)>);

enum Source {
    Tool(Map<String, Value>),
    Role(Vec<String>),
    Parameters(Vec<String>, Reading),
    Time(Calendar),
    Tally(TallyInput),
    /// One that this release does not know.
    Unknown,
}

/// What inputs come from, beside the action. One whose part is missing here is unavailable.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    /// The requester's.
    pub roles: &'a [String],
    pub now: Option<Timestamp>,
    pub totals: &'a Totals,
}

/// An action as it was sent and as it is shown, with its tool's declarations.
#[derive(Clone, Copy)]
pub(super) struct Checked<'a> {
    pub(super) declared: Declarations<'a>,
    pub(super) sent: &'a Action,
    pub(super) shown: &'a Action,
}

enum Worked {
    Value(Value),
    Absent,
    Unavailable,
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

impl Inputs {
    /// Adds a problem for each pattern, zone, hour and date that cannot be read.
    pub(super) fn compile(document: &PolicyDocument, problems: &mut Problems) -> Self {
        let one = |(name, input): (&String, &Input)| {
            let path = Pointer::new("/inputs").join(name);
            let mut declared =
                Declared { name: name.clone(), kind: Kind::String, optional: false, choices: None };
            let source = match input {
                Input::Tool { values } => {
                    declared.kind =
                        values.values().next().and_then(Kind::of).unwrap_or(Kind::String);
                    declared.choices = Some(values.values().cloned().collect());
                    Source::Tool(values.clone())
                }
                Input::Role { one_of } => {
                    declared.choices = Some(names(one_of));
                    Source::Role(one_of.clone())
                }
                Input::Time(input) => {
                    let calendar = Calendar::compile(input, &path, problems);
                    declared.choices = Some(names(calendar.names()));
                    Source::Time(calendar)
                }
                Input::Tally(input) => {
                    declared.optional = !input.tools.is_empty();
                    declared.choices = Some(names(input.bands.iter().map(|band| &band.name)));
                    Source::Tally(input.clone())
                }
                _ => input.of_parameters().map_or(Source::Unknown, |input| {
                    of_parameters(document, input, &mut declared, &path, problems)
                }),
            };
            (declared, source)
        };
        Self(document.inputs.iter().map(one).collect())
    }

    pub(super) fn declared(&self) -> Vec<Declared> {
        self.0.iter().map(|(declared, _)| declared.clone()).collect()
    }

    /// Whether any can change between a decision and its redemption.
    pub(super) fn can_change(&self) -> bool {
        self.0.iter().any(|(_, source)| matches!(source, Source::Time(_) | Source::Tally(_)))
    }

    /// The tallies that count a tool's actions, by the input's name.
    pub(super) fn tallies(&self, tool: &str) -> impl Iterator<Item = (&String, &TallyInput)> {
        self.0.iter().filter_map(move |(input, source)| match source {
            Source::Tally(tally) if tally::applies(tally, tool) => Some((&input.name, tally)),
            _ => None,
        })
    }

    pub(super) fn counts(
        &self,
        policy_id: &str,
        declared: Declarations<'_>,
        action: &Action,
        requester: &Actor,
        key: &dyn KeyedHash,
    ) -> Vec<Count> {
        let count = |(input, tally): (&String, &TallyInput)| Count {
            input: input.clone(),
            key: tally::key((policy_id, input, tally), declared, action, requester, key),
            amount: tally::amount(tally, declared, action),
            window_ms: i64::from(tally.window_seconds) * 1000,
        };
        self.tallies(&action.tool_ref).map(count).collect()
    }

    /// Refuses an action whose inputs would repeat too much of it.
    pub(super) fn check_size(&self, action: Checked<'_>) -> Result<(), Problem> {
        let (mut read, mut repeated) = (HashSet::new(), 0);
        let plain = self.0.iter().filter_map(|(_, source)| match source {
            Source::Parameters(names, Reading::AsItIs) => names.first(),
            _ => None,
        });
        for name in plain.filter(|name| !read.insert(*name)) {
            let route = action.declared.route(name);
            let values = route.iter().flat_map(|route| route.values(&action.shown.parameters));
            repeated += values.filter_map(Value::as_str).map(str::len).sum::<usize>();
            if repeated > MAX_REPEATED_BYTES {
                return Err(Problem::new(
                    Pointer::new("/parameters").join(name),
                    format!(
                        "is too long for the several inputs that read it, which may repeat at most {MAX_REPEATED_BYTES} bytes"
                    ),
                ));
            }
        }
        Ok(())
    }

    /// One that cannot be worked out is left out. If it is optional it is null instead, so that a
    /// record tells it from one that was absent.
    pub(super) fn work_out(
        &self,
        action: Checked<'_>,
        circumstances: Circumstances<'_>,
    ) -> Map<String, Value> {
        let one = |(input, source): &(Declared, Source)| {
            let value = match source.work_out(input, action, circumstances) {
                Worked::Value(value) => value,
                Worked::Unavailable if input.optional => Value::Null,
                Worked::Unavailable | Worked::Absent => return None,
            };
            Some((input.name.clone(), value))
        };
        self.0.iter().filter_map(one).collect()
    }
}

fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<Value> {
    names.into_iter().map(|name| name.as_str().into()).collect()
}

impl Source {
    fn work_out(
        &self,
        input: &Declared,
        action: Checked<'_>,
        circumstances: Circumstances<'_>,
    ) -> Worked {
        let Circumstances { roles, now, totals } = circumstances;
        let value = match self {
            Self::Tool(values) => values.get(&action.sent.tool_ref).cloned(),
            Self::Role(one_of) => {
                one_of.iter().find(|role| roles.contains(role)).map(|role| role.as_str().into())
            }
            Self::Time(calendar) => now.and_then(|now| calendar.class_of(now)).map(Value::from),
            Self::Tally(tally) if !tally::applies(tally, &action.sent.tool_ref) => {
                return Worked::Absent;
            }
            Self::Tally(tally) => (totals.get(&input.name).and_then(|total| Amount::parse(total)))
                .and_then(|total| band(&tally.bands, |bound| total <= bound.into()))
                .map(Value::from),
            Self::Parameters(names, reading) => {
                let routes: Vec<_> =
                    names.iter().filter_map(|name| action.declared.route(name)).collect();
                let mut values = routes.iter().flat_map(|route| {
                    route
                        .values(&action.sent.parameters)
                        .into_iter()
                        .map(move |value| (route, value))
                });
                if input.kind == Kind::Set {
                    let names = values.map(|(route, value)| reading.name(route, value));
                    names.collect::<Option<BTreeSet<_>>>().map(Value::from_iter)
                } else if let Some((route, value)) = values.next() {
                    reading.single(route, value, action.shown)
                } else {
                    return Worked::Absent;
                }
            }
            Self::Unknown => None,
        };
        value.map_or(Worked::Unavailable, Worked::Value)
    }
}
