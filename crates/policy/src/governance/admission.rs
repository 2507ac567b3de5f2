//! Whether a policy may be registered.

use std::{fmt, sync::LazyLock};

use macp_types::{
    ErrorCode, Quoted, Refusal,
    conformity::Checker,
    is_blank, mode_id,
    rules::{self, Algorithm, DecisionRules},
    wire::PolicyDescriptor,
};
use serde_json::{Map, Value};

use super::{
    SCHEMA_VERSIONS,
    built_in::{DEFAULT_POLICY_ID, PROFILE_PREFIX, built_in},
};

/// The most text a policy may hold. Every session under it stores a copy.
pub const MAX_POLICY_BYTES: usize = 128 * 1024;

static SCHEMAS: LazyLock<Vec<(&str, Checker)>> = LazyLock::new(|| {
    let schemas = rules::schemas().chain([(mode_id::ANY, rules::any_mode_schema())]);
    schemas.map(|(mode, schema)| (mode, Checker::new(&schema))).collect()
});

/// One thing that is wrong with a policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// Where, such as `rules.voting.threshold`.
    pub path: String,
    pub message: String,
}

/// Everything that is wrong with a policy, sorted by path. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problem {
    fn new(path: &str, message: impl Into<String>) -> Self {
        Self { path: path.to_owned(), message: message.into() }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Problem { path, message }) in self.0.iter().enumerate() {
            write!(f, "{}{path}: {message}", if index == 0 { "" } else { "; " })?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}

impl From<Problems> for Refusal {
    fn from(problems: Problems) -> Self {
        Self::new(ErrorCode::InvalidPolicyDefinition, problems.to_string())
    }
}

/// Checks a policy for registration. Whether its id is free is the registry's to say.
pub fn admit(policy: &PolicyDescriptor) -> Result<(), Problems> {
    let id = policy.policy_id.as_str();
    let problem = if is_blank(id) {
        Some("is blank".to_owned())
    } else if id == DEFAULT_POLICY_ID || (id.starts_with(PROFILE_PREFIX) && !is_profile(policy)) {
        Some(format!("{} is reserved for a built-in policy", Quoted(id)))
    } else {
        None
    };
    check(policy, problem.map(|message| Problem::new("policy_id", message)))
}

/// Checks a policy that is only being tried out, whose id does not matter.
pub fn admit_candidate(policy: &PolicyDescriptor) -> Result<(), Problems> {
    check(policy, None)
}

/// Whether a policy that counts votes nevertheless lets a positive outcome through without any,
/// as schema versions 1 and 2 do unless a quorum is required. Its author should be warned.
pub fn passes_without_votes(policy: &PolicyDescriptor) -> bool {
    policy.schema_version < 3
        && matches!(policy.mode.as_str(), mode_id::DECISION | mode_id::ANY)
        && rules::read::<DecisionRules>(&policy.rules).is_ok_and(|rules| {
            rules.voting.algorithm != Algorithm::None && !rules.commitment.require_vote_quorum
        })
}

fn is_profile(policy: &PolicyDescriptor) -> bool {
    let meaning = |descriptor: &PolicyDescriptor| {
        (
            descriptor.mode.clone(),
            descriptor.schema_version,
            rules::read::<DecisionRules>(&descriptor.rules).ok(),
        )
    };
    built_in(&policy.policy_id).is_some_and(|profile| meaning(profile) == meaning(policy))
}

fn check(policy: &PolicyDescriptor, id_problem: Option<Problem>) -> Result<(), Problems> {
    let mut problems = Vec::from_iter(id_problem);
    let PolicyDescriptor { policy_id, mode, description, rules, schema_version, .. } = policy;
    if !SCHEMA_VERSIONS.contains(schema_version) {
        let message = format!("is {schema_version}, but must be 1, 2 or 3");
        problems.push(Problem::new("schema_version", message));
    }
    let size = policy_id.len() + mode.len() + description.len() + rules.len();
    if size > MAX_POLICY_BYTES {
        let message = format!("the policy is {size} bytes, over the limit of {MAX_POLICY_BYTES}");
        problems.push(Problem::new("rules", message));
    } else {
        check_rules(mode, rules, &mut problems);
    }
    problems.sort();
    if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
}

fn check_rules(mode: &str, text: &str, problems: &mut Vec<Problem>) {
    let rules = match rules::read::<Map<String, Value>>(text) {
        Ok(rules) => Value::Object(rules),
        Err(error) if error.is_data() && !text.trim_start().starts_with('{') => {
            return problems.push(Problem::new("rules", "must be a JSON object"));
        }
        Err(error) => return problems.push(Problem::new("rules", format!("bad JSON: {error}"))),
    };
    // Any object will do for another mode: only that mode can say what its rules mean.
    if let Some((_, schema)) = SCHEMAS.iter().find(|(known, _)| *known == mode) {
        problems.extend(schema.check(&rules).into_iter().map(|problem| in_rules(&rules, problem)));
    }
}

/// Spells a path as the protocol does, and names a number that is at fault.
fn in_rules(
    rules: &Value,
    macp_types::Problem { path, mut message }: macp_types::Problem,
) -> Problem {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/$".contains(c);
    let (mut dotted, mut value) = ("rules".to_owned(), Some(rules));
    for step in path.steps() {
        if let Some(Value::Array(items)) = value {
            dotted = format!("{dotted}[{step}]");
            value = step.parse().ok().and_then(|index: usize| items.get(index));
            continue;
        }
        let is_plain = (1..=64).contains(&step.len()) && step.chars().all(plain);
        dotted = if is_plain {
            format!("{dotted}.{step}")
        } else {
            format!("{dotted}.{}", Quoted(&step))
        };
        value = value.and_then(|parent| parent.get(&step));
        if step.starts_with("x-") && message.starts_with("is not known") {
            "is a vendor extension, and this server implements none".clone_into(&mut message);
        }
    }
    if let Some(number) = value.filter(|found| found.is_number() && message.starts_with("must be"))
    {
        message = format!("is {number}, but {message}");
    }
    Problem { path: dotted, message }
}
