//! Running a policy's own tests.

use std::collections::BTreeSet;

use macp_types::{
    Pointer, Problem, Problems, Quoted,
    gate::{Action, PolicyScope, PolicyTest},
};

use crate::gate::{NoKey, Policy};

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
        match policy.answer(&action, &test.roles, &NoKey) {
            Ok(ruling) => {
                let (expected, verdict, reasons) =
                    (test.expect, ruling.verdict, ruling.reason_codes.join(", "));
                let failure =
                    format!("is {expected}, but the test {name} gets {verdict} ({reasons})");
                problems.require(verdict == expected, path.join("expect"), failure);
                for number in &ruling.matched {
                    unreached.remove(number);
                }
            }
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
