//! Whether a policy may be published. Every problem is found in one pass, each with its pointer.

mod declarations;
mod inputs;
mod meaning;
mod salvage;
mod trial;

use macp_types::{
    Pointer, Problem, Problems, Quoted,
    gate::{Contract, Input, PolicyDocument, evidence},
    json,
};
use serde_json::Value;

use super::{
    Policy,
    inputs::tally::{identity, split_types},
    nesting::{MAX_NESTED_TYPE_TESTS, nested_type_tests},
    yaml,
};
use salvage::Broken;

/// Active policies are held in memory, and each bundle of evidence holds a copy.
pub const MAX_POLICY_BYTES: usize = 512 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Json,
    Yaml,
}

/// A policy that has passed its checks and its own tests.
#[derive(Debug)]
#[non_exhaustive]
pub struct Publication {
    pub policy: Policy,
    /// As it was written, less `$schema`.
    pub document: Value,
    /// What may be a mistake, such as a rule that no test reaches.
    pub warnings: Problems,
}

impl Publication {
    pub fn check(text: &str, format: Format) -> Result<Self, Problems> {
        if text.len() > MAX_POLICY_BYTES {
            return Err(
                Problem::new("", format!("is over the limit of {MAX_POLICY_BYTES} bytes")).into()
            );
        }
        let mut document = match format {
            Format::Json => json::parse_exact(text, json::EXACT_DEPTH)?,
            Format::Yaml => yaml::parse(text, MAX_POLICY_BYTES)?,
        };
        if Self::is_governance(&document) {
            let fault = "is a governance policy, for sessions, and not one of the gate's; register it with RegisterPolicy, or put it in MACP_POLICIES_DIR";
            return Err(Problem::new("", fault).into());
        }
        let mut problems = PolicyDocument::checker().check(&document);
        let Some((mut typed, mut broken)) = salvage::read(&document, &mut problems) else {
            return Err(problems);
        };
        json::check_portable(&document, &Pointer::default(), &mut problems);

        for (number, rule) in typed.rules.iter_mut().enumerate() {
            if nested_type_tests(&rule.when) > MAX_NESTED_TYPE_TESTS {
                let path = Pointer::new("/rules").join(number);
                let fault = format!("nests `is` more than {MAX_NESTED_TYPE_TESTS} deep");
                problems.add(path.join("when"), fault);
                // Cedar must not see it.
                "false".clone_into(&mut rule.when);
                broken.add(path);
            }
        }

        let mut found = meaning::problems(&typed, &broken);
        let policy = Policy::compile(typed, &mut found)?;
        let unsound = |found: &Problems, parts: &[&str]| {
            broken.touches(parts) || Broken::at(found).touches(parts)
        };
        if !broken.holds(&Pointer::new("/inputs")) {
            let doubtful = doubtful_rules(&policy.document, &[&broken, &Broken::at(&found)]);
            found.extend(
                policy
                    .conditions
                    .validate()
                    .into_iter()
                    .filter(|problem| !doubtful.holds(&problem.path)),
            );
        }
        let mut warnings = Problems::default();
        if !unsound(&found, &["/scope", "/parameters", "/tools", "/inputs", "/rules"]) {
            warnings = trial::run(&policy, &mut found);
        }
        problems.extend(found.into_iter().filter(|problem| !broken.holds(&problem.path)));
        warnings.extend(meaning::warnings(&policy.document));

        if let Some(members) = document.as_object_mut() {
            members.retain(|key, _| key != "$schema");
        }
        problems.or(Self { policy, document, warnings })
    }

    /// Whether a document is meant as a governance policy, which is easily taken for one of the gate's.
    pub fn is_governance(document: &Value) -> bool {
        let has = |key| document.get(key).is_some();
        !has("scope") && has("mode") && (has("policy_id") || has("schema_version"))
    }

    /// A warning for each tally that starts from zero again when this version replaces `previous`.
    pub fn tally_resets(&self, previous: &PolicyDocument) -> Problems {
        let (path, inputs) = (Pointer::new("/inputs"), &self.policy.document.inputs);
        let reset = |(name, before): (&String, &Input)| match (before, inputs.get(name)) {
            (Input::Tally(before), Some(Input::Tally(now))) => {
                let cause = if identity(before) != identity(now) {
                    "has another `sum` or `by` than before"
                } else if split_types(previous, before) != split_types(&self.policy.document, now) {
                    "is split by a parameter whose type has changed"
                } else {
                    return None;
                };
                Some(Problem::new(
                    path.join(name),
                    format!("{cause}, so the tally starts from zero"),
                ))
            }
            (Input::Tally(_), _) => Some(Problem::new(
                path.clone(),
                format!(
                    "no longer have the tally {}; under another name, a tally starts from zero",
                    Quoted(name)
                ),
            )),
            _ => None,
        };
        previous.inputs.iter().filter_map(reset).collect()
    }

    /// What decisions and evidence name the document by.
    pub fn digest(&self) -> String {
        evidence::policy_digest(&self.document)
    }

    /// Equal for documents that differ only in spelling, such as a default that one writes out.
    pub fn meaning(&self) -> String {
        json::digest("macp-gate-policy-meaning/1:", &json::of(&self.policy.document))
    }
}

/// The rules that mention an input whose type is in doubt, so that nothing can be said of them yet.
fn doubtful_rules(document: &PolicyDocument, faults: &[&Broken]) -> Broken {
    let is_doubtful = |(name, input): &(&String, &Input)| {
        let (path, read) =
            (Pointer::new("/inputs").join(name), input.of_parameters().unwrap_or_default());
        faults.iter().any(|faulty| {
            faulty.touches(&[path.as_str()])
                || read.names().any(|name| faulty.touches_parameter(name))
        })
    };
    let inputs: Vec<_> = document.inputs.iter().filter(is_doubtful).map(|(name, _)| name).collect();
    let mut doubtful = Broken::at(&Problems::default());
    for (number, rule) in document.rules.iter().enumerate() {
        if inputs.iter().any(|name| rule.when.contains(*name)) {
            doubtful.add(Pointer::new("/rules").join(number));
        }
    }
    doubtful
}

/// The form in which authority scopes are compared.
pub fn authority_key(scope: &str) -> String {
    // Through upper case, so that `ß` and `ſ` meet the letters that they stand for.
    scope.trim().to_uppercase().to_lowercase()
}
