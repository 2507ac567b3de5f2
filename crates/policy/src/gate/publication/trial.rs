//! Running a policy's own tests.

use std::collections::BTreeSet;

use macp_types::{
    Pointer, Problem, Problems, Quoted, Timestamp,
    gate::{Action, Actor, Answer, Input, PolicyScope, PolicyTest, RequiredApproval, Totals},
};

use super::meaning::unknown;
use crate::gate::{Amount, Circumstances, NoKey, Policy, policy::Evaluation};

const START_OF_2000: Timestamp = Timestamp(946_684_800_000);

/// Adds a problem for each test that fails, and returns a warning for each rule that none reaches.
pub(super) fn run(policy: &Policy, problems: &mut Problems) -> Problems {
    let document = policy.document();
    let mut unreached: BTreeSet<_> = (0..document.rules.len()).collect();
    for (index, test) in document.tests.iter().enumerate() {
        let (path, name) = (Pointer::new("/tests").join(index), Quoted(&test.name));
        let action = action_of(test, &document.scope);
        if !document.scope.covers(&action) {
            problems
                .add(path, format!("is outside the policy's scope, so the test {name} cannot run"));
            continue;
        }
        let totals = totals(policy, test, &action, &path, problems);
        let now = Some(test.at.map_or(START_OF_2000, |at| at.0));
        match policy.evaluate(
            &action,
            Circumstances { roles: &test.roles, now, totals: &totals },
            &NoKey,
        ) {
            Ok(evaluation) => {
                problems.extend(
                    failure(policy, test, &evaluation).map(|problem| problem.under(path.as_str())),
                );
                for number in &evaluation.ruling.matched {
                    unreached.remove(number);
                }
            }
            Err(_) if test.expects_invalid => problems.require(
                test.reason_codes.is_none() && test.required_approvals.is_none(),
                path.join("expect"),
                "is invalid, which has no reason codes and no approvals",
            ),
            Err(faults) => problems.extend(faults.into_iter().map(|fault| {
                Problem { message: format!("{}, in the test {name}", fault.message), ..fault }
                    .under(path.as_str())
            })),
        }
    }
    let rules = document.rules.iter().enumerate().filter(|(number, _)| unreached.contains(number));
    rules
        .map(|(number, rule)| {
            Problem::new(
                Pointer::new("/rules").join(number),
                format!("is the rule {}, which no test reaches", Quoted(&rule.id)),
            )
        })
        .collect()
}

/// Each tally's total with the test's own action.
fn totals(
    policy: &Policy,
    test: &PolicyTest,
    action: &Action,
    path: &Pointer,
    problems: &mut Problems,
) -> Totals {
    let inputs = policy.document().inputs.iter();
    let tallies =
        inputs.filter(|(_, input)| matches!(input, Input::Tally(_))).map(|(name, _)| name.as_str());
    for (name, so_far) in &test.tallies {
        let at = path.join("tallies").join(name);
        if !tallies.clone().any(|tally| tally == name) {
            problems.add(at.clone(), unknown(name, "a tally among the `inputs`", tallies.clone()));
        }
        problems.require(Amount::from(*so_far) >= Amount::default(), at, "must be at least 0");
    }
    let nobody = Actor {
        sender: macp_types::AgentId::new("test"),
        person: macp_types::AgentId::new("test"),
    };
    let totals = policy.counts(action, &nobody, &NoKey).into_iter().map(|count| {
        let so_far = test.tallies.get(&count.input).copied().map(Amount::from).unwrap_or_default();
        count.total_after(&so_far)
    });
    totals.collect()
}

/// The first thing that is not as a test expects.
fn failure(
    policy: &Policy,
    test: &PolicyTest,
    Evaluation { ruling, inputs, .. }: &Evaluation,
) -> Option<Problem> {
    let (name, expected, verdict) = (Quoted(&test.name), test.expected(), ruling.verdict);
    let mut reasons = ruling.reason_codes.join(", ");
    for (input, cause) in policy.unavailable_inputs(inputs) {
        reasons.extend(["; ", &Quoted(&input).to_string(), ": ", &cause]);
    }
    let seats = |all: &[RequiredApproval]| {
        let each = all.iter().map(|RequiredApproval { role, count, separation_of_duties }| {
            format!(
                "{{role: {}, count: {count}, separationOfDuties: {separation_of_duties}}}",
                Quoted(role)
            )
        });
        each.collect::<BTreeSet<_>>()
    };
    if expected != Answer::from(verdict) {
        Some(Problem::new(
            "/expect",
            format!("is {expected}, but the test {name} gets {verdict} ({reasons})"),
        ))
    } else if test.reason_codes.as_ref().is_some_and(|codes| {
        BTreeSet::from_iter(codes) != BTreeSet::from_iter(&ruling.reason_codes)
    }) {
        Some(Problem::new(
            "/reasonCodes",
            format!("are not those that the test {name} gets ({reasons})"),
        ))
    } else if test
        .required_approvals
        .as_ref()
        .is_some_and(|wanted| seats(wanted) != seats(&ruling.required_approvals))
    {
        let got = Vec::from_iter(seats(&ruling.required_approvals)).join(", ");
        Some(Problem::new(
            "/requiredApprovals",
            format!("are not those that the test {name} gets ([{got}])"),
        ))
    } else {
        None
    }
}

fn action_of(test: &PolicyTest, scope: &PolicyScope) -> Action {
    let or_first = |given: &Option<String>, list: &[String]| {
        given.as_ref().or(list.first()).cloned().unwrap_or_default()
    };
    Action {
        task_type: or_first(&test.task_type, &scope.task_types),
        tenant_ref: or_first(&test.tenant_ref, &scope.tenant_refs),
        tool_ref: or_first(&test.tool_ref, &scope.tool_refs),
        resource: "test".to_owned(),
        parameters: test.parameters.clone(),
    }
}
