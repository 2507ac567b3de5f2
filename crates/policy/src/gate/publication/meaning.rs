//! What a policy's schema cannot state: that its parts agree with each other.

use std::collections::HashSet;

use macp_types::{
    Pointer, Problem, Problems, Quoted,
    gate::{
        Band, Input, OnAbstain, Parameter, ParameterType, PolicyDocument, PolicyScope, Redact,
        Verdict,
    },
    intended, is_blank,
};

use super::{authority_key, salvage::Broken};
use crate::gate::{action, evidence, inputs::Kind, terms::DEFAULT_POLICY_ID};

/// The most people that one decision may need.
const MAX_SEATS: u64 = 256;

pub(super) fn problems(policy: &PolicyDocument, broken: &Broken) -> Problems {
    let mut check = Check { policy, broken, problems: Problems::default() };
    check.names();
    check.scope();
    for (name, parameter) in &policy.parameters {
        check.parameter(&Pointer::new("/parameters").join(name), parameter);
    }
    for (name, input) in &policy.inputs {
        check.input(&Pointer::new("/inputs").join(name), input);
    }
    check.rules();
    check.oversight();
    check.problems
}

pub(super) fn warnings(policy: &PolicyDocument) -> Option<Problem> {
    let has_reviews = policy.review_path.available || policy.override_policy.allowed;
    (has_reviews && policy.reviewer_roles.is_empty())
        .then(|| Problem::new("/reviewerRoles", "is empty, so nobody can close a review"))
}

struct Check<'a> {
    policy: &'a PolicyDocument,
    broken: &'a Broken,
    problems: Problems,
}

impl Check<'_> {
    fn names(&mut self) {
        let PolicyDocument { policy_id, policy_version, .. } = self.policy;
        self.problems.require(
            policy_id != DEFAULT_POLICY_ID,
            "/policyId",
            "is the name of the built-in policy",
        );
        for (path, name) in [("/policyId", policy_id), ("/policyVersion", policy_version)] {
            // They become segments of a URL, from which clients remove dots.
            let is_plain = name.trim() == name
                && !name.contains(char::is_control)
                && !matches!(name.as_str(), "." | "..");
            self.problems.require(
                is_plain,
                path,
                "must have no space around it and no control character, and be more than dots",
            );
        }
    }

    fn scope(&mut self) {
        let is_pattern = |name: &str| name.contains('*') && name != PolicyScope::ANY;
        for (key, list) in
            ["taskTypes", "tenantRefs", "toolRefs"].into_iter().zip(self.policy.scope.lists())
        {
            for (index, _) in list.iter().enumerate().filter(|(_, name)| is_pattern(name)) {
                self.problems.add(
                    Pointer::new("/scope").join(key).join(index),
                    "must be a whole name, or `*` alone",
                );
            }
        }
        let mut seen = HashSet::new();
        for (index, scope) in self.policy.commitments.authority_scopes.iter().enumerate() {
            let path = Pointer::new("/commitments/authorityScopes").join(index);
            self.problems.require(
                !is_blank(scope) && !scope.contains('*'),
                path.clone(),
                "must be a name, with no `*`",
            );
            self.problems.require(
                seen.insert(authority_key(scope)),
                path,
                "repeats an earlier authority scope",
            );
        }
    }

    fn parameter(&mut self, path: &Pointer, parameter: &Parameter) {
        let Parameter { kind, min, max, one_of, redact, rule, .. } = parameter;
        for (key, bound) in [("min", min), ("max", max)] {
            self.problems.require(
                bound.is_none() || kind.is_number(),
                path.join(key),
                "is only for an integer or a decimal",
            );
        }
        self.problems.require(
            min.zip(*max).is_none_or(|(min, max)| min <= max),
            path.join("max"),
            "is below `min`",
        );
        for (index, choice) in one_of.iter().flatten().enumerate() {
            if let Err(message) = action::normalized(*kind, choice) {
                self.problems.add(path.join("oneOf").join(index), message);
            }
        }
        let rules = &self.policy.redaction.rules;
        match (redact, rule) {
            (Some(_), None) => self
                .problems
                .add(path.join("rule"), "is required, and names one of `redaction.rules`"),
            (None, Some(_)) => self.problems.add(path.join("redact"), "is required beside `rule`"),
            (Some(_), Some(rule))
                if !rules.contains(rule) && !self.broken.touches(&["/redaction"]) =>
            {
                self.problems.add(
                    path.join("rule"),
                    unknown(rule, "one of `redaction.rules`", rules.iter().map(String::as_str)),
                );
            }
            _ => {}
        }
    }

    fn input(&mut self, path: &Pointer, input: &Input) {
        match input {
            Input::Role { .. } => {}
            Input::Tool { values } => {
                let (first, tools) =
                    (values.values().next().and_then(Kind::of), &self.policy.scope.tool_refs);
                let in_scope: HashSet<_> = tools.iter().map(String::as_str).collect();
                for (tool, value) in values {
                    let path = path.join("values").join(tool);
                    if tool.contains('*') {
                        self.problems.add(path, "must be the name of one tool");
                    } else if !in_scope.contains(tool.as_str())
                        && !in_scope.contains(PolicyScope::ANY)
                    {
                        self.problems.add(path, "is for a tool that is not in `scope.toolRefs`");
                    } else if first.is_none() || Kind::of(value) != first {
                        self.problems.add(
                            path,
                            "must be a string, a whole number or a boolean, as all the others",
                        );
                    }
                }
            }
            Input::Parameter { parameter, bands } => {
                self.parameter_input(path, parameter, bands.as_deref())
            }
            _ => self.problems.add(path.clone(), "is of a kind that this release cannot work out"),
        }
    }

    fn parameter_input(&mut self, path: &Pointer, name: &str, bands: Option<&[Band]>) {
        if self.broken.holds(&Pointer::new("/parameters").join(name)) {
            return;
        }
        let (declared, at) = (&self.policy.parameters, path.join("parameter"));
        let Some(Parameter { kind, redact, .. }) = declared.get(name) else {
            return self.problems.add(
                at,
                unknown(name, "a declared parameter", declared.keys().map(String::as_str)),
            );
        };
        self.problems.require(
            *redact != Some(Redact::Omit),
            at.clone(),
            "is omitted, so no input may come from it",
        );
        self.problems.require(
            *kind != ParameterType::Json || redact.is_some(),
            at,
            "is of type json, which a rule can see only as a hash",
        );
        let Some(bands) = bands else { return };
        self.problems.require(
            kind.is_number(),
            path.join("bands"),
            "are only for an integer or a decimal",
        );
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

    fn rules(&mut self) {
        let (mut ids, mut seats) = (HashSet::new(), std::collections::HashMap::new());
        for (index, rule) in self.policy.rules.iter().enumerate() {
            let path = Pointer::new("/rules").join(index);
            self.problems.require(
                ids.insert(&rule.id),
                path.join("id"),
                "repeats an earlier rule's",
            );
            let fitting =
                rule.decision == Verdict::ApprovalRequired || rule.required_approvals.is_empty();
            self.problems.require(
                fitting,
                path.join("requiredApprovals"),
                "is only for a rule that decides approval-required",
            );
            for approval in &rule.required_approvals {
                let most = seats.entry(approval.role.as_str()).or_default();
                *most = u64::from(approval.count).max(*most);
            }
        }
        let few = seats.values().sum::<u64>() <= MAX_SEATS;
        self.problems.require(
            few,
            "/rules",
            format!("could need more than {MAX_SEATS} approvers for one decision"),
        );
        for (index, role) in self.policy.override_policy.roles().enumerate() {
            let path = Pointer::new("/overridePolicy/authorityRefs").join(index);
            self.problems.require(
                !seats.contains_key(role),
                path,
                "is an approver role, which could then overrule its peers",
            );
        }
    }

    fn oversight(&mut self) {
        let PolicyDocument {
            override_policy: overrides,
            evidence,
            review_path: review,
            on_abstain,
            ..
        } = self.policy;
        let problems = &mut self.problems;
        problems.require(
            !overrides.allowed || !overrides.authority_refs.is_empty(),
            "/overridePolicy/authorityRefs",
            "must name a role, since `allowed` is true",
        );
        problems.require(
            evidence.record_decision,
            "/evidence/recordDecision",
            "must be true: every decision is recorded",
        );
        for (index, field) in evidence.required_fields.iter().enumerate() {
            if !evidence::FIELDS.contains(&field.as_str()) {
                let known =
                    format!("a field that evidence carries ({})", evidence::FIELDS.join(", "));
                problems.add(
                    Pointer::new("/evidence/requiredFields").join(index),
                    unknown(field, &known, evidence::FIELDS),
                );
            }
        }
        problems.require(
            !review.available || !is_blank(&review.destination),
            "/reviewPath/destination",
            "must be non-empty, since `available` is true",
        );
        problems.require(
            !review.available || review.sla_seconds > 0,
            "/reviewPath/slaSeconds",
            "must be at least 1, since `available` is true",
        );
        let can_review = review.available || self.broken.touches(&["/reviewPath"]);
        problems.require(
            *on_abstain != OnAbstain::Review || can_review,
            "/onAbstain",
            "is review, which needs `reviewPath.available`",
        );
    }
}

fn unknown<'a>(typed: &str, expected: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let hint = intended(typed, known).map(|meant| format!("; did you mean {}?", Quoted(meant)));
    format!("is not {expected}{}", hint.unwrap_or_default())
}
