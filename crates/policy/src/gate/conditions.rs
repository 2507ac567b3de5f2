//! The rules' conditions, in Cedar. Nothing else in the workspace knows Cedar's types.
//!
//! Each condition becomes a `permit` of its own, and Cedar only says which held and which failed.
//! Its way of combining them, which skips a rule that fails, is not used.

use std::collections::HashMap;

use cedar_policy::{
    Authorizer, Context, Entities, EntityUid, Expression, Policy, PolicyId, PolicySet, Request,
    RestrictedExpression, Schema, ValidationMode, Validator,
};
use macp_types::{
    Pointer, Problem, Problems,
    gate::{Decimal, Rule},
};
use miette::Diagnostic;
use serde_json::{Map, Value, json};

use super::{
    comparisons,
    inputs::{Declared, Kind},
    memo::Memo,
};

/// Parsing, validating and evaluating all recurse.
const MAX_DEPTH: usize = 64;

const DECIMAL_ADVICE: &str =
    "; Cedar compares only whole numbers so. Give the input `bands`, and compare the band's name";

pub(super) struct Conditions {
    inputs: Vec<Declared>,
    policies: PolicySet,
    rule_numbers: HashMap<PolicyId, usize>,
    authorizer: Authorizer,
    no_entities: Entities,
    /// Cedar needs a principal, an action and a resource. They are always the same.
    nobody: EntityUid,
    decide: EntityUid,
    /// Bands, classes and roles have few values, so most inputs have been seen before.
    recent: Memo<Option<Evaluated>>,
}

#[derive(Clone)]
pub(super) struct Evaluated {
    /// The numbers of the rules whose condition held, in order.
    pub(super) held: Vec<usize>,
    pub(super) any_failed: bool,
}

impl Conditions {
    /// Leaves out each condition that does not parse, and adds its problem.
    pub(super) fn parse(
        rules: &[Rule],
        inputs: Vec<Declared>,
        problems: &mut Problems,
    ) -> Result<Self, Problem> {
        let (mut policies, mut rule_numbers) = (PolicySet::new(), HashMap::new());
        for (number, rule) in rules.iter().enumerate() {
            let id = PolicyId::new(number.to_string());
            match permit_when(id.clone(), &rule.when)
                .and_then(|policy| policies.add(policy).map_err(|error| explained(&error)))
            {
                Ok(()) => drop(rule_numbers.insert(id, number)),
                Err(cause) => {
                    let advice = if has_decimal(&rule.when) { DECIMAL_ADVICE } else { "" };
                    problems
                        .add(when(number), format!("is not one Cedar expression: {cause}{advice}"))
                }
            }
        }
        let entity = |text: &str| {
            text.parse::<EntityUid>().map_err(|error| Problem::new("/rules", explained(&error)))
        };
        Ok(Self {
            inputs,
            policies,
            rule_numbers,
            authorizer: Authorizer::new(),
            no_entities: Entities::empty(),
            nobody: entity(r#"Nobody::"""#)?,
            decide: entity(r#"Action::"decide""#)?,
            recent: Memo::default(),
        })
    }

    /// Checks, strictly, that each condition is true or false for any inputs of the declared types.
    pub(super) fn validate(&self) -> Problems {
        let attribute = |input: &Declared| {
            let required = !input.optional;
            let attribute = match input.kind {
                Kind::String => json!({ "type": "String", "required": required }),
                Kind::Integer => json!({ "type": "Long", "required": required }),
                Kind::Boolean => json!({ "type": "Boolean", "required": required }),
                Kind::Set => {
                    json!({ "type": "Set", "element": { "type": "String" }, "required": required })
                }
                Kind::Decimal => {
                    json!({ "type": "Extension", "name": "decimal", "required": required })
                }
            };
            (input.name.clone(), attribute)
        };
        let context = json!({ "type": "Record", "attributes": self.inputs.iter().map(attribute).collect::<Map<_, _>>() });
        let applies = json!({ "principalTypes": ["Nobody"], "resourceTypes": ["Nobody"], "context": context });
        let schema = json!({ "": { "entityTypes": { "Nobody": {} }, "actions": { "decide": { "appliesTo": applies } } } });
        let validator = match Schema::from_json_value(schema) {
            Ok(schema) => Validator::new(schema),
            Err(error) => return Problem::new("/inputs", explained(&error)).into(),
        };
        let result = validator.validate(&self.policies, ValidationMode::Strict);
        let mut faults: Vec<_> = result
            .validation_errors()
            .map(|error| {
                // Cedar names things that the policy's author never wrote.
                let cause = explained(error)
                    .replace(&format!("for policy `{}`, ", error.policy_id()), "")
                    .replace(r#" for Action::"decide""#, "");
                let advice = if cause.contains("but saw decimal") { DECIMAL_ADVICE } else { "" };
                (
                    self.rule_number(error.policy_id()),
                    format!("does not fit the inputs: {cause}{advice}"),
                )
            })
            .collect();
        for policy in self.policies.policies() {
            let (mut found, tree) = (Vec::new(), policy.to_json().unwrap_or_default());
            comparisons::faults(&tree, &self.inputs, &mut found);
            faults.extend(found.into_iter().map(|fault| (self.rule_number(policy.id()), fault)));
        }
        faults.sort();
        faults.dedup();
        faults.into_iter().map(|(number, fault)| Problem::new(when(number), fault)).collect()
    }

    fn rule_number(&self, id: &PolicyId) -> usize {
        self.rule_numbers.get(id).copied().unwrap_or_default()
    }

    /// The names of the inputs that keep [`evaluate`](Self::evaluate) from answering.
    pub(super) fn unavailable(&self, inputs: &Map<String, Value>) -> Vec<&str> {
        let is_unavailable = |input: &&Declared| match inputs.get(&input.name) {
            None => !input.optional,
            Some(value) => expression(input.kind, value)
                .is_none_or(|value| Context::from_pairs([(String::new(), value)]).is_err()),
        };
        self.inputs.iter().filter(is_unavailable).map(|input| input.name.as_str()).collect()
    }

    /// Nothing, if an input is unavailable.
    pub(super) fn evaluate(&self, inputs: &Map<String, Value>) -> Option<Evaluated> {
        self.recent.get_or(serde_json::to_string(inputs).ok()?, || self.ask_cedar(inputs))
    }

    fn ask_cedar(&self, inputs: &Map<String, Value>) -> Option<Evaluated> {
        let present =
            self.inputs.iter().filter(|input| !input.optional || inputs.contains_key(&input.name));
        let pairs = present.map(|input| {
            Some((input.name.clone(), expression(input.kind, inputs.get(&input.name)?)?))
        });
        let context = Context::from_pairs(pairs.collect::<Option<Vec<_>>>()?).ok()?;
        let request = Request::new(
            self.nobody.clone(),
            self.decide.clone(),
            self.nobody.clone(),
            context,
            None,
        )
        .ok()?;
        let response = self.authorizer.is_authorized(&request, &self.policies, &self.no_entities);
        let diagnostics = response.diagnostics();
        let mut held: Vec<_> =
            diagnostics.reason().filter_map(|id| self.rule_numbers.get(id).copied()).collect();
        held.sort_unstable();
        Some(Evaluated { held, any_failed: diagnostics.errors().next().is_some() })
    }
}

fn permit_when(id: PolicyId, condition: &str) -> Result<Policy, String> {
    // Alone first, or `true } unless { ...` would pass for an expression.
    Expression::parse_with_depth_limit(condition, MAX_DEPTH).map_err(|error| unparsed(&error))?;
    let text = format!("permit (principal, action, resource) when {{\n{condition}\n}};");
    Policy::parse_with_depth_limit(Some(id), text, MAX_DEPTH).map_err(|error| unparsed(&error))
}

/// A decimal with more than Cedar's four places fails later, when the context is made. It is never rounded.
fn expression(kind: Kind, value: &Value) -> Option<RestrictedExpression> {
    Some(match kind {
        Kind::String => RestrictedExpression::new_string(value.as_str()?.to_owned()),
        Kind::Boolean => RestrictedExpression::new_bool(value.as_bool()?),
        Kind::Integer => RestrictedExpression::new_long(Decimal::from_json(value)?.to_integer()?),
        Kind::Set => {
            let names = value.as_array()?.iter().map(|name| expression(Kind::String, name));
            RestrictedExpression::new_set(names.collect::<Option<Vec<_>>>()?)
        }
        Kind::Decimal => {
            let digits = Decimal::from_json(value)?.to_string();
            RestrictedExpression::new_decimal(if digits.contains('.') {
                digits
            } else {
                digits + ".0"
            })
        }
    })
}

/// Whether a number with a point stands outside all quotes.
fn has_decimal(condition: &str) -> bool {
    let mut unquoted = condition.split('"').step_by(2).flat_map(|code| code.as_bytes().windows(3));
    unquoted.any(|letters| matches!(letters, [b'0'..=b'9', b'.', b'0'..=b'9']))
}

/// Cedar keeps the kinds of its syntax errors private, so its words have to tell.
fn unparsed(error: &impl Diagnostic) -> String {
    let cause = explained(error);
    if !cause.contains("expression depth") {
        return cause;
    }
    format!(
        r#"{cause}; each `||` or `&&` in a row is a level, so write a long list as `["a", "b"].contains(x)`"#
    )
}

fn explained(error: &impl Diagnostic) -> String {
    error.help().map_or_else(|| error.to_string(), |help| format!("{error}; {help}"))
}

fn when(rule_number: usize) -> Pointer {
    Pointer::new("/rules").join(rule_number).join("when")
}
