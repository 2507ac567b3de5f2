use macp_policy::gate::{Format, Publication, line_of};

use crate::support::text;

fn report(text: &str, format: Format) -> String {
    let problems = Publication::check(text, format)
        .map_or_else(|problems| problems, |publication| publication.warnings);
    problems
        .iter()
        .map(|problem| format!("{}: {problem}", line_of(text, &problem.path)))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn every_problem_is_reported_at_once_with_its_line() {
    let malformed = "
policyVersion: 1.10
scope: {taskTypes: ['refund*'], tenantRefs: [a], toolRefs: [x]}
expiresAfterSecond: 60
parameters:
  amount: {type: money}
  card: {type: string, redact: omit, rule: omit-crad}
  note: {type: string, min: 1, redact: }
redaction: {rules: [omit-card]}
inputs:
  size: {from: parameter, parameter: amount}
  card: {from: parameter, parameter: card}
  risk: {from: tool, values: {x: 1, y: 2}}
rules:
  - {id: a, when: 'true } unless { false', decision: allow, reasonCodes: [ok]}
  - {id: a, when: 'true', decision: approval-required, reasonCodes: [ok], requiredApprovals: [{role: boss, count: 1, separationOfDuties: true}]}
  - {id: c, when: 'true', decision: abstain, reasonCodes: [NotKebab]}
  - {id: d, when: 'true', decision: approval-required, reasonCodes: [ok]}
onAbstain: review
overridePolicy: {allowed: true, authorityRefs: ['role:boss'], requiresReason: true}
evidence: {recordDecision: false, requiredFields: [decisionID]}";
    let mistyped = text(
        "
parameters: {n: {type: integer, optional: true}}
inputs: {size: {from: parameter, parameter: n}}
rules:
  - {id: a, when: context.sise == 1, decision: allow, reasonCodes: [ok]}
  - {id: b, when: context.size == 1, decision: allow, reasonCodes: [ok]}
  - {id: c, when: '1', decision: allow, reasonCodes: [ok]}",
    );
    let failing = text(
        "
rules: [{id: a, when: 'true', decision: deny, reasonCodes: [never]}]
tests:
  - {name: hopeful, expect: allow}
  - {name: stray, parameters: {n: 1}, expect: deny}",
    );
    let untested =
        text("rules: [{id: lonely, when: 'true', decision: deny, reasonCodes: [never]}]");
    insta::assert_snapshot!(
        [malformed, &mistyped, &failing, &untested]
            .map(|text| report(text, Format::Yaml))
            .join("\n\n")
    );
}

#[test]
fn what_yaml_allows_and_json_does_not_is_refused_by_name() {
    let laughs = (1..12)
        .map(|n| format!("k{n}: &a{n} [{}]", format!("*a{},", n - 1).repeat(9)))
        .collect::<Vec<_>>()
        .join("\n");
    let deep_rule = |when: String| {
        text(&format!("rules: [{{id: a, when: '{when}', decision: deny, reasonCodes: [x]}}]"))
    };
    for (text, fault) in [
        (text("rules: []\nrules: []"), "`/rules` is a repeated key (line 6)"),
        (text("rules: []\n---\na: 1"), "more than one document"),
        (text("rules: !!seq []"), "has a tag"),
        (text("<<: {rules: []}"), "merge key"),
        (text("rules: [\n"), "is not YAML"),
        (text("x: 0.10000000000000000001"), "cannot be held exactly"),
        (format!("k0: &a0 x\n{laughs}"), "size limit"),
        ("- ".repeat(100_000), "nested deeper"),
        ("#".repeat(600_000), "over the limit"),
        (String::new(), "is empty"),
        (deep_rule(format!("{}true{}", "(".repeat(4000), ")".repeat(4000))), "depth"),
        (deep_rule("true && ".repeat(1000) + "true"), "depth"),
    ] {
        let report = report(&text, Format::Yaml);
        assert!(report.contains(fault), "{report:.300}");
    }
}

#[test]
fn spelling_does_not_change_a_policy() {
    let meaning = |text: &str, format| Publication::check(text, format).unwrap().meaning();
    let plain =
        text("parameters: {a: {type: decimal, max: 5}, b: {type: decimal, max: 5}}\nrules: []");
    let spelled = text(
        "$schema: x\nonAbstain: deny\nrules: []\nparameters:\n  b: &same {max: '5.0', type: decimal}\n  a: *same\n---\n",
    );
    let as_json = format!("{:#}", Publication::check(&plain, Format::Yaml).unwrap().document);
    assert_eq!(
        meaning(&format!("\u{feff}{}", spelled.replace('\n', "\r\n")), Format::Yaml),
        meaning(&plain, Format::Yaml)
    );
    assert_eq!(meaning(&as_json, Format::Json), meaning(&plain, Format::Yaml));
    assert_ne!(meaning(&plain.replacen('5', "6", 1), Format::Yaml), meaning(&plain, Format::Yaml));
}

#[test]
fn a_condition_that_cedar_would_double_again_and_again_is_refused() {
    let check = |when: &str| {
        let rule = serde_json::json!({ "id": "a", "when": when, "decision": "allow", "reasonCodes": ["x"] });
        report(&text(&format!("rules: [{rule}]")), Format::Yaml)
    };
    for (before, after) in [
        ("(", " is Nobody in principal)"),
        ("(if ", " is Nobody in principal then principal else principal)"),
        ("{a: ", " is Nobody in principal}.a"),
        ("[\")\", // )\n", " is Nobody in principal]"),
    ] {
        let bomb = before.repeat(20) + "principal" + &after.repeat(20);
        assert_eq!(check(&bomb), "5: `/rules/0/when` nests `is` more than 3 deep", "{bomb}");
    }
    let harmless = r#"principal is Nobody && "is is is is" == "is""#;
    assert!(check(&[harmless; 9].join(" || ")).contains("no test reaches"));
    // Cedar keeps these as one node, so the depth limit bounds them.
    assert!(
        check(&("(".repeat(25) + "context" + &" has a.b.c)".repeat(25)))
            .contains("`/rules/0/when`")
    );
}
