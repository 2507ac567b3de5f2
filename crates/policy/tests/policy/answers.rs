//! From parameters to inputs to a verdict.

use macp_policy::gate::{Policy, Reconsidered};
use macp_types::gate::Verdict;
use serde_json::json;

use crate::{
    case::decide,
    support::{Key, action, policy},
};

/// Each line is parameters, `=>`, and the verdict with its reasons or else the problems.
#[track_caller]
fn check(policy: &Policy, cases: &str) {
    for (parameters, expected) in cases.trim().lines().map(|line| line.split_once("=>").unwrap()) {
        let answer = decide(policy, parameters).map_or_else(
            |problems| problems.to_string(),
            |decision| {
                let record = &decision.terms().record;
                assert_eq!(policy.rule_on(&record.inputs).reason_codes, record.reason_codes);
                format!("{} {}", record.decision, record.reason_codes.join(" "))
            },
        );
        assert_eq!(answer, expected.trim(), "{parameters}");
    }
}

#[test]
fn parameters_are_never_defaulted_or_repaired() {
    let policy = policy(
        "
parameters:
  n: {type: integer, optional: true, max: '9223372036854775806'}
  d: {type: decimal, optional: true, min: 0, oneOf: [250, '0.1']}
  s: {type: string}
  j: {type: json, optional: true}
  h: {type: json, optional: true, redact: hash, rule: r}
redaction: {rules: [r]}
rules: [{id: a, when: 'true', decision: allow, reasonCodes: [ok]}]",
    );
    check(
        &policy,
        r#"
        {"s": "", "n": 5.0, "d": "250.00", "j": null}  => allow ok
        {"s": "", "n": 9007199254740993, "d": 2.5e2}   => allow ok
        {"s": "", "n": "9007199254740993"}             => allow ok
        {"s": "", "n": 9223372036854775807}            => `/parameters/n` must be at most 9223372036854775806
        {"s": "", "n": "5"}                            => `/parameters/n` must be an integer of up to 64 bits
        {"s": "", "n": 5.5}                            => `/parameters/n` must be an integer of up to 64 bits
        {"s": "", "n": null}                           => `/parameters/n` must be an integer of up to 64 bits
        {"s": "", "d": -1}                             => `/parameters/d` must be at least 0
        {"s": "", "d": 251}                            => `/parameters/d` must be one of the values in the policy's `oneOf`
        {"s": "", "d": "1,5"}                          => `/parameters/d` must be a decimal of up to 28 digits, such as 249.99
        {"s": "", "d": 250.00000000000000001}          => `/parameters/d` is a number that cannot be held exactly; send it as a string
        {"s": "", "j": {"k": [9007199254740993]}}      => `/parameters/j/k/0` is a number that cannot be held exactly; send it as a string
        {"s": "", "h": {"secret": 9007199254740993}}   => `/parameters/h` is a number that cannot be held exactly; send it as a string
        {"s": "", "s": ""}                             => `/parameters/s` is a repeated key
        {"S": ""}                                      => `/parameters/s` is required; `/parameters/S` is not declared by the policy; did you mean `s`?
        "#,
    );
}

#[test]
fn deny_wins_then_an_error_then_approval_then_allow() {
    let policy = policy(
        "
parameters: {n: {type: integer}}
inputs: {n: {from: parameter, parameter: n}}
rules:
  - {id: a, when: context.n > 0, decision: allow, reasonCodes: [positive]}
  - {id: b, when: context.n > 1, decision: approval-required, reasonCodes: [z, y], requiredApprovals: [{role: r, count: 2, separationOfDuties: false}]}
  - {id: c, when: context.n > 2, decision: approval-required, reasonCodes: [y, x], requiredApprovals: [{role: r, count: 1, separationOfDuties: true}]}
  - {id: d, when: (if context.n < 5 then 0 else context.n) * 4611686018427387904 == 1, decision: deny, reasonCodes: [never]}
  - {id: e, when: context.n == 9 // nine, decision: deny, reasonCodes: [nine]}",
    );
    check(
        &policy,
        r#"
        {"n": 0} => abstain no-matching-rule
        {"n": 1} => allow positive
        {"n": 3} => approval-required z y x
        {"n": 5} => abstain rule-error
        {"n": 9} => deny nine
        "#,
    );
    let seats = decide(&policy, r#"{"n": 3}"#).unwrap().terms().record.required_approvals.clone();
    assert_eq!(json!(seats), json!([{ "role": "r", "count": 2, "separationOfDuties": true }]));
}

#[test]
fn an_input_that_cannot_be_worked_out_abstains_and_an_absent_one_does_not() {
    let policy = policy(
        "
parameters: {banded: {type: decimal, optional: true}, exact: {type: decimal, optional: true}}
inputs:
  band: {from: parameter, parameter: banded, bands: [{name: low, upTo: 100}]}
  exact: {from: parameter, parameter: exact}
rules:
  - {id: a, when: 'true', decision: allow, reasonCodes: [ok]}
  - {id: b, when: 'context has exact && context.exact.greaterThan(decimal(\"1.0\"))', decision: deny, reasonCodes: [much]}",
    );
    check(
        &policy,
        r#"
        {}                                     => allow ok
        {"banded": 100, "exact": 1}            => allow ok
        {"banded": "100.0000000000000000001"}  => abstain input-unavailable
        {"exact": 1.0001}                      => deny much
        {"exact": 1.00001}                     => abstain input-unavailable
        "#,
    );
}

const REDACTING: &str = "
parameters:
  n: {type: decimal}
  hashed: {type: decimal, redact: hash, rule: r}
  omitted: {type: string, redact: omit, rule: r}
redaction: {rules: [r]}
inputs: {hashed: {from: parameter, parameter: hashed}, n: {from: parameter, parameter: n, bands: [{name: low, upTo: 300}, {name: high}]}}
rules: [{id: a, when: context.n == \"low\", decision: allow, reasonCodes: [ok]}]";

#[test]
fn an_action_is_identical_by_value_also_in_what_is_redacted() {
    let decision =
        decide(&policy(REDACTING), r#"{"n": 250, "hashed": 7, "omitted": "a"}"#).unwrap();
    let terms = decision.terms();
    assert_eq!(
        json!(terms.action.parameters),
        json!({ "n": 250, "hashed": terms.record.inputs["hashed"] })
    );
    for (parameters, identical) in [
        (r#"{"omitted": "a", "hashed": "7.0", "n": "250.00"}"#, true),
        (r#"{"n": 250.01, "hashed": 7, "omitted": "a"}"#, false),
        (r#"{"n": 250, "hashed": 8, "omitted": "a"}"#, false),
        (r#"{"n": 250, "hashed": 7, "omitted": "b"}"#, false),
        (r#"{"n": 250, "hashed": 7}"#, false),
        (r#"{"n": 250, "hashed": 7, "omitted": "a", "more": null}"#, false),
    ] {
        assert_eq!(
            decision.is_about(&action(parameters).unwrap(), &Key),
            identical,
            "{parameters}"
        );
    }
}

#[test]
fn a_candidate_judges_a_stored_action_unless_it_needs_what_was_redacted() {
    let original = policy(REDACTING);
    let past =
        decide(&original, r#"{"n": 250, "hashed": 7, "omitted": "a"}"#).unwrap().into_view(false);
    let with = |old, new| {
        policy(&REDACTING.replace(old, new)).reconsider(&past, Some(original.document()))
    };
    assert!(
        matches!(with("upTo: 300", "upTo: 200"), Reconsidered::Ruled(ruling) if ruling.verdict == Verdict::Abstain)
    );
    assert!(matches!(
        with("n: {type: decimal}", "n: {type: decimal, max: 1}"),
        Reconsidered::Invalid(_)
    ));
    assert_eq!(
        with("parameter: hashed}", "parameter: hashed, bands: [{name: any}]}"),
        Reconsidered::Redacted(vec!["hashed".into()])
    );
    assert_eq!(
        with("type: string,", "type: string, oneOf: [b],"),
        Reconsidered::Redacted(vec!["omitted".into()])
    );
}

#[test]
fn inputs_cannot_multiply_a_long_parameter() {
    let with_inputs = |count| {
        let inputs: Vec<_> = (0..count)
            .map(|number| format!("i{number}: {{from: parameter, parameter: text}}"))
            .collect();
        policy(&format!(
            "parameters: {{text: {{type: string}}}}\ninputs: {{{}}}\nrules: []",
            inputs.join(", ")
        ))
    };
    let text = |bytes| format!(r#"{{"text": "{}"}}"#, "x".repeat(bytes));
    decide(&with_inputs(1), &text(1_000_000)).unwrap();
    decide(&with_inputs(20), &text(3000)).unwrap();
    decide(&with_inputs(2), &text(64 * 1024)).unwrap();
    let past = decide(&with_inputs(1), &text(100_000)).unwrap().into_view(false);
    let retried = with_inputs(2).reconsider(&past, Some(with_inputs(1).document()));
    assert!(matches!(retried, Reconsidered::Invalid(_)));
    let problems = decide(&with_inputs(20), &text(1_000_000)).unwrap_err();
    assert!(problems.to_string().starts_with("`/parameters/text` is too long"), "{problems}");
}
