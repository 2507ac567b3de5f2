//! What a policy's schema cannot state: that its parts agree with each other.

use std::collections::HashSet;

use macp_types::{
    Pointer, Problem, Problems,
    gate::{OnAbstain, PolicyDocument, PolicyScope, Verdict},
    is_blank, spelling_hint,
};

use super::{authority_key, salvage::Broken};
use crate::gate::{evidence, terms::DEFAULT_POLICY_ID};

/// The most people that one decision may need.
const MAX_SEATS: u64 = 256;

pub(super) fn problems(policy: &PolicyDocument, broken: &Broken) -> Problems {
    let tools = policy.scope.tool_refs.iter().map(String::as_str).collect();
    let mut check = Check { policy, broken, tools, problems: Problems::default() };
    check.names();
    check.scope();
    check.declarations();
    check.inputs();
    check.deputies();
    check.rules();
    check.oversight();
    check.problems
}

pub(super) fn warnings(policy: &PolicyDocument) -> impl Iterator<Item = Problem> {
    let has_reviews = policy.review_path.available || policy.override_policy.allowed;
    let is_too_late = |seconds: u32| seconds >= policy.expires_after_seconds;
    [
        (has_reviews && policy.reviewer_roles.is_empty(), "/reviewerRoles", "is empty, so nobody can close a review"),
        (!policy.enforcement.enforces(), "/enforcement", "is observe, so the policy enforces nothing"),
        (
            policy.remind_after_seconds.is_some_and(is_too_late),
            "/remindAfterSeconds",
            "is not below `expiresAfterSeconds`, so nobody is ever reminded",
        ),
        (
            policy.forget_after_seconds.is_some_and(|seconds| !is_too_late(seconds)),
            "/forgetAfterSeconds",
            "is below `expiresAfterSeconds`, so forgetting can cancel a decision that is still open",
        ),
    ]
    .into_iter()
    .filter(|(holds, ..)| *holds).map(|(_, path, message)| Problem::new(path, message))
    .chain(braces(policy))
}

/// Other globs read `{a,b}` as a choice. A class that was meant to block both would block neither.
fn braces(policy: &PolicyDocument) -> impl Iterator<Item = Problem> {
    let has_choice = |pattern: &String| {
        pattern.split_once('{').is_some_and(|(_, rest)| rest.contains(',') && rest.contains('}'))
    };
    let suspect = policy.inputs.iter().filter(move |(_, input)| {
        let classes = input.of_parameters().and_then(|input| input.classes);
        classes.iter().flatten().flat_map(|class| &class.patterns).any(has_choice)
    });
    suspect.map(|(name, _)| {
        Problem::new(
            Pointer::new("/inputs").join(name),
            "has a pattern with braces, which stand only for themselves; list each choice",
        )
    })
}

pub(super) struct Check<'a> {
    pub(super) policy: &'a PolicyDocument,
    pub(super) broken: &'a Broken,
    /// Those of the scope.
    pub(super) tools: HashSet<&'a str>,
    pub(super) problems: Problems,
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

    fn deputies(&mut self) {
        let PolicyDocument { rules, override_policy, reviewer_roles, deputies, .. } = self.policy;
        let seats: HashSet<_> = rules
            .iter()
            .flat_map(|rule| &rule.required_approvals)
            .map(|seats| seats.role.as_str())
            .collect();
        let known = || {
            seats
                .iter()
                .copied()
                .chain(override_policy.roles())
                .chain(reviewer_roles.iter().map(String::as_str))
        };
        let is_whole = !self.broken.touches(&["/rules", "/overridePolicy", "/reviewerRoles"]);
        for (role, stand_ins) in deputies {
            let path = Pointer::new("/deputies").join(role);
            if is_whole && !known().any(|known| known == role) {
                self.problems.add(
                    path.clone(),
                    unknown(role, "a role that approves, overrides or reviews", known()),
                );
            }
            for (index, deputy) in stand_ins.iter().enumerate() {
                self.problems.require(
                    !seats.contains(role.as_str())
                        || !override_policy.roles().any(|role| role == deputy),
                    path.join(index),
                    "is an override role, which could then overrule its peers",
                );
            }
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

pub(super) fn unknown<'a>(
    typed: &str,
    expected: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    format!("is not {expected}{}", spelling_hint(typed, known))
}
