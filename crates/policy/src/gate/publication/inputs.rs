//! Whether a policy's inputs fit its parameters.

use std::collections::HashSet;

use macp_types::{
    Pointer,
    gate::{Band, Decimal, Input, ParameterInput, ParameterType, Redact, TallyInput},
};
use serde_json::{Map, Value};

use super::meaning::{Check, unknown};
use crate::gate::{
    inputs::{Kind, tally::Split},
    parameters::{Declarations, Route},
};

/// In one policy. They bound the time that matching and redeeming take.
const MAX_PATTERNS: usize = 2000;
const MAX_TALLIES: usize = 16;

impl<'a> Check<'a> {
    pub(super) fn inputs(&mut self) {
        let (mut patterns, mut tallies) = (0, 0);
        for (name, input) in &self.policy.inputs {
            let path = &Pointer::new("/inputs").join(name);
            match (input, input.of_parameters()) {
                (Input::Role { .. }, _) => {}
                (Input::Tool { values }, _) => self.tool_values(path, values),
                (Input::Time(time), _) => {
                    let is_rest = time.classes.iter().map(|class| {
                        class.days.is_empty() && class.hours.is_none() && class.dates.is_empty()
                    });
                    self.last_takes_the_rest(
                        path,
                        is_rest.collect::<Vec<_>>().as_slice(),
                        "`days`, `hours` or `dates`",
                    );
                }
                (Input::Tally(tally), _) => {
                    tallies += 1;
                    self.tally(path, tally);
                }
                (_, Some(input)) => {
                    patterns += input
                        .classes
                        .iter()
                        .flatten()
                        .map(|class| class.patterns.len())
                        .sum::<usize>();
                    self.parameter_input(path, &input);
                }
                _ => self
                    .problems
                    .add(path.clone(), "is of a kind that this release cannot work out"),
            }
        }
        for (count, limit, what) in
            [(patterns, MAX_PATTERNS, "patterns"), (tallies, MAX_TALLIES, "tallies")]
        {
            self.problems.require(
                count <= limit,
                "/inputs",
                format!("have more than {limit} {what}"),
            );
        }
    }

    fn tool_values(&mut self, path: &Pointer, values: &Map<String, Value>) {
        let first = values.values().next().and_then(Kind::of);
        for (tool, value) in values {
            let (path, known) = (path.join("values").join(tool), self.problems.len());
            self.tool(&path, tool);
            self.problems.require(
                self.problems.len() > known || (first.is_some() && Kind::of(value) == first),
                path,
                "must be a string, a whole number or a boolean, as all the others",
            );
        }
    }

    /// Where each of `tools` has a parameter. There is none if it cannot be read at all.
    fn routes(&mut self, path: &Pointer, name: &str, tools: &[Declarations<'a>]) -> Vec<Route<'a>> {
        if self.broken.touches_parameter(name) {
            return Vec::new();
        }
        let routes: Vec<_> = tools.iter().filter_map(|tool| tool.route(name)).collect();
        let fault = match routes.first() {
            None => {
                let known: Vec<_> = tools.iter().flat_map(|tool| tool.names()).collect();
                unknown(name, "a declared parameter", known.iter().map(String::as_str))
            }
            Some(first) if routes.iter().any(|route| route.leaf.kind != first.leaf.kind) => {
                "must have one type in all tools, or be a list of that type".to_owned()
            }
            _ if routes.iter().any(|route| route.redact == Some(Redact::Omit)) => {
                "is omitted, so no input may come from it".to_owned()
            }
            _ => return routes,
        };
        self.problems.add(path.clone(), fault);
        Vec::new()
    }

    fn parameter_input(&mut self, path: &Pointer, input: &ParameterInput) {
        let ParameterInput { parameter, parameters, bands, classes, .. } = input;
        let fault =
            if parameter.is_some() { "cannot stand beside `parameters`" } else { "is required" };
        self.problems.require(
            parameter.is_some() != parameters.is_some(),
            path.join("parameter"),
            fault,
        );
        self.problems.require(
            bands.is_none() || classes.is_none(),
            path.join("classes"),
            "cannot stand beside `bands`",
        );
        let tools: Vec<_> = Declarations::of_each_tool(self.policy).collect();
        let several = parameters
            .iter()
            .flatten()
            .enumerate()
            .map(|(index, name)| (path.join("parameters").join(index), name));
        for (at, name) in parameter.iter().map(|name| (path.join("parameter"), name)).chain(several)
        {
            let routes = self.routes(&at, name, &tools);
            let Some(kind) = routes.first().map(|route| route.leaf.kind) else { continue };
            if bands.is_some() {
                self.problems.require(
                    kind.is_number(),
                    path.join("bands"),
                    "are only for an integer or a decimal",
                );
            } else if classes.is_some() {
                self.problems.require(
                    kind.is_text(),
                    path.join("classes"),
                    "are only for a string, an email, a url or a path",
                );
            } else if let Some(fault) = unfit_as_it_is(&routes, parameters.is_some()) {
                self.problems.add(at, fault);
            }
        }
        if let Some(bands) = bands {
            self.bands(path, bands);
        }
        if let Some(classes) = classes {
            let is_rest: Vec<_> = classes.iter().map(|class| class.patterns.is_empty()).collect();
            self.last_takes_the_rest(path, &is_rest, "`match`");
        }
    }

    /// `is_rest` says of each class whether it has no condition.
    fn last_takes_the_rest(&mut self, path: &Pointer, is_rest: &[bool], condition: &str) {
        for (index, has_none) in is_rest.iter().enumerate() {
            let fault = match (index + 1 == is_rest.len(), has_none) {
                (true, false) => format!(
                    "must be followed by a last class with no {condition}, which takes the rest"
                ),
                (false, true) => format!("needs {condition}, as every class but the last"),
                _ => continue,
            };
            self.problems.add(path.join("classes").join(index), fault);
        }
    }

    fn bands(&mut self, path: &Pointer, bands: &[Band]) {
        for (index, (band, next)) in bands.iter().zip(bands.iter().skip(1)).enumerate() {
            let bound = |index: usize| path.join("bands").join(index).join("upTo");
            self.problems.require(
                band.up_to.is_some(),
                bound(index),
                "is required in every band but the last",
            );
            let rises = band.up_to.zip(next.up_to).is_none_or(|(this, next)| this < next);
            self.problems.require(rises, bound(index + 1), "must be above that of the band before");
        }
    }

    fn tally(&mut self, path: &Pointer, tally: &TallyInput) {
        self.bands(path, &tally.bands);
        for (index, tool) in tally.tools.iter().enumerate() {
            self.tool(&path.join("tools").join(index), tool);
        }
        let counted: Vec<_> = if tally.tools.is_empty() {
            Declarations::of_each_tool(self.policy).collect()
        } else {
            tally.tools.iter().map(|tool| Declarations::of(self.policy, tool)).collect()
        };
        if let Some(name) = &tally.sum {
            let routes = self.routes(&path.join("sum"), name, &counted);
            let never_negative = |min: Decimal| Some(min) >= Decimal::from_json(&0.into());
            let fault = routes.iter().find_map(|route| match route.leaf.min {
                _ if !route.leaf.kind.is_number() => Some("must be an integer or a decimal"),
                _ if route.redact.is_some() => {
                    Some("is redacted, but approvers see a tally's total, which would give it away")
                }
                Some(min) if never_negative(min) => None,
                _ => Some(
                    "needs a `min` of zero or more, or a negative amount would refill the budget",
                ),
            });
            self.problems
                .extend(fault.map(|fault| macp_types::Problem::new(path.join("sum"), fault)));
        }
        let mut seen = HashSet::new();
        for (index, split) in tally.by.iter().enumerate() {
            let at = path.join("by").join(index);
            self.problems.require(seen.insert(split), at.clone(), "repeats an earlier one");
            match Split::parse(split) {
                None => self.problems.add(
                    at,
                    unknown(
                        split,
                        "person, sender, tool, resource or parameter:<name>",
                        Split::WORDS,
                    ),
                ),
                Some(Split::Parameter(name)) => {
                    let routes = self.routes(&at, name, &counted);
                    let is_single =
                        |route: &Route<'_>| !route.is_many && route.leaf.fields.is_none();
                    self.problems.require(
                        routes.iter().all(is_single),
                        at,
                        "must be a single value, and no list or object",
                    );
                }
                Some(_) => {}
            }
        }
    }
}

/// Why a rule cannot see a parameter without bands or classes, if it cannot.
fn unfit_as_it_is(routes: &[Route<'_>], is_one_of_several: bool) -> Option<String> {
    let is_hashed = routes.first()?.redact.is_some();
    routes.iter().find_map(|route| match route.leaf.kind {
        _ if route.is_many || is_one_of_several => Some(
            "gives several values, which a rule can see only through `classes` or `bands`"
                .to_owned(),
        ),
        _ if route.redact.is_some() != is_hashed => {
            Some("must be hashed in all tools, or in none".to_owned())
        }
        _ if route.redact != route.leaf.redact => Some(
            "is inside a redacted value, so a rule can see it only through `classes` or `bands`"
                .to_owned(),
        ),
        kind @ (ParameterType::Json | ParameterType::Object) if !is_hashed => {
            Some(format!("is of type {kind}, which a rule can see only as a hash"))
        }
        _ => None,
    })
}
