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
        (deep_rule("false || ".repeat(70) + "true"), "].contains(x)"),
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

#[test]
fn every_problem_of_tools_classes_time_and_tallies_is_reported_at_once() {
    let nested = "{type: list, of: ".repeat(9) + "{type: string}" + &"}".repeat(9);
    let faulty = format!(
        r"policyId: p
policyVersion: '1'
expiresAfterSeconds: 60
scope: {{taskTypes: [t], tenantRefs: [n], toolRefs: [mail, pay]}}
parameters: {{note: {{type: string}}, deep: {nested}}}
tools:
  mial: {{}}
  mail:
    parameters:
      note: {{type: string}}
      to: {{type: list, max: 1.5}}
      who: {{type: email}}
      site: {{type: url}}
      file: {{type: path}}
      box: {{type: object, redact: hash, rule: r, fields: {{in: {{type: string, redact: omit, rule: r}}}}}}
  pay:
    parameters:
      who: {{type: string}}
      amount: {{type: decimal}}
      hidden: {{type: decimal, min: 0, redact: hash, rule: r}}
      parts: {{type: list, of: {{type: integer}}}}
redaction: {{rules: [r]}}
inputs:
  a: {{from: parameter, parameter: who}}
  b: {{from: parameter, parameter: parts}}
  c: {{from: parameter, parameter: site, classes: [{{name: x, match: ['https://a.example']}}]}}
  d: {{from: parameter, parameter: file, classes: [{{name: w}}, {{name: x, match: [a/b, /a/, /a**]}}, {{name: y}}]}}
  e: {{from: parameter, parameter: amount, classes: [{{name: x}}]}}
  f: {{from: time, zone: Europe/Berln, classes: [{{name: x, hours: 9-17, dates: ['2030-02-30', '2031-01-01..2030-01-01']}}]}}
  g: {{from: tally, sum: amount, by: [persn, 'parameter:parts'], windowSeconds: 1, bands: [{{name: x}}]}}
  h: {{from: tally, sum: hidden, tools: [pay], by: ['parameter:site'], windowSeconds: 1, bands: [{{name: x}}]}}
deputies: {{laed: [boss], lead: [boss]}}
overridePolicy: {{allowed: true, authorityRefs: ['role:boss'], requiresReason: true}}
rules: [{{id: a, when: 'true', decision: approval-required, reasonCodes: [x], requiredApprovals: [{{role: lead, count: 1, separationOfDuties: true}}]}}]"
    );
    let misspelled = text(
        "tools: {x: {parameters: {to: {type: list, of: {type: emial}}, body: {type: string, redact: temporry}}}}\nrules: []",
    );
    let failing = text(
        "inputs:
  n: {from: tally, windowSeconds: 1, bands: [{name: few, upTo: 3}]}
rules: [{id: a, when: 'true', decision: allow, reasonCodes: [ok]}]
tests:
  - {name: a, expect: invalid}
  - {name: b, expect: allow, reasonCodes: [fine], tallies: {m: 1}}
  - {name: c, expect: allow, requiredApprovals: [{role: r, count: 1, separationOfDuties: true}]}
  - {name: d, expect: allow, tallies: {n: 3}}",
    );
    let governance = r#"{"policy_id": "policy.x", "mode": "*", "schema_version": 3, "rules": {}}"#;
    insta::assert_snapshot!(
        [&faulty, &misspelled, &failing, governance]
            .map(|text| report(text, Format::Yaml))
            .join("\n\n")
    );
}

#[test]
fn a_comparison_that_can_never_hold_is_refused_and_a_stored_one_still_loads() {
    let with = |when: &str| {
        let rule = serde_json::json!({ "id": "a", "when": when, "decision": "allow", "reasonCodes": ["x"] });
        text(&format!(
            "parameters: {{n: {{type: decimal}}, tier: {{type: integer, oneOf: [1, 2]}}, digit: {{type: integer, oneOf: [0, 1, 2, 3, 4, 5, 6, 7, 8]}}, unit: {{type: string, oneOf: [EUR]}}, to: {{type: list, of: {{type: email}}}}}}
inputs:
  size: {{from: parameter, parameter: n, bands: [{{name: small, upTo: 9}}, {{name: large}}]}}
  n: {{from: parameter, parameter: n}}
  tier: {{from: parameter, parameter: tier}}
  digit: {{from: parameter, parameter: digit}}
  unit: {{from: parameter, parameter: unit}}
  to: {{from: parameter, parameter: to, classes: [{{name: ours, match: ['*@a.example']}}, {{name: theirs}}]}}
  job: {{from: tool, values: {{x: read}}}}
  role: {{from: role, oneOf: [agent]}}
  now: {{from: time, zone: UTC, classes: [{{name: always}}]}}
rules: [{rule}]"
        ))
    };
    for (when, expected) in [
        (
            r#"context.size != "lrage""#,
            "compares `size` with `lrage`, which it can never be; did you mean `large`?",
        ),
        (r#"true && !("huge" == context["size"])"#, "its values are `small`, `large`"),
        (r#"["small", "smal"].contains(context.size)"#, "did you mean `small`?"),
        (r#"context.size like "lr*""#, "fits no value of `size`"),
        (r#"!context.to.contains("thiers")"#, "did you mean `theirs`?"),
        (r#"context.to.containsAny(["ours", "our"])"#, "did you mean `ours`?"),
        (r#"["Ours"].containsAll(context.to)"#, "did you mean `ours`?"),
        (r#"context.to == ["oars"]"#, "did you mean `ours`?"),
        ("context.tier != 3", "its values are 1, 2"),
        (r#"context.unit != "eur""#, "did you mean `EUR`?"),
        (r#"context.job != "raed""#, "did you mean `read`?"),
        (r#"context.role != "agnet""#, "did you mean `agent`?"),
        (r#"context.now != "alwys""#, "did you mean `always`?"),
        ("context has sise && true", "which is no input; did you mean `size`?"),
        (r#"(if true then context.size else "none") == "nonne""#, "did you mean `none`?"),
        (r#"context.size like "larg""#, "fits no value of `size`"),
        (r#"context.size like "large" && {size: "x"}.size == "x""#, "no test reaches"),
        ("context.digit == 9", "its values are 0, 1, 2, 3, 4, 5, 6, 7 and more"),
        ("context.n > 100", "Give the input `bands`"),
        ("context.n > 99.5", "Give the input `bands`"),
        (
            r#"context.size like "l*g*" && context.tier == 2 && context.to.contains("ours")"#,
            "no test reaches",
        ),
    ] {
        let report = report(&with(when), Format::Yaml);
        assert!(report.contains(expected), "{when}: {report}");
    }
    let stored =
        Publication::check(&with(r#"context.size != "large""#), Format::Yaml).unwrap().document;
    macp_policy::gate::Policy::load(
        &stored.to_string().replace(r#"\"large"#, r#"\"lrage"#).parse().unwrap(),
    )
    .unwrap();
}

#[test]
fn a_pattern_that_nothing_could_fit_is_refused() {
    for (kind, pattern, expected) in [
        ("url", "{a,b}.example", "can fit no host"),
        ("url", "127.1", "can fit no host"),
        ("url", "[0:0:0:0:0:0:0:1]", "can fit no host"),
        ("url", "[::1]:80", "can fit no host"),
        ("email", "*@a.example.", "can fit no address"),
        ("email", "*@a.example,*@b.example", "can fit no address"),
        ("email", "a.example", "can fit no address"),
        ("path", "/{a,b}/**", "a pattern with braces"),
        ("string", "*a*a*a*a*a*a*a*a*", "more than 8"),
        ("path", "**", ""),
        ("path", "**/a", ""),
        ("url", "10.*", ""),
        ("url", "*.168.*.1", ""),
        ("url", "[fe80:*", ""),
        ("url", "*", ""),
        ("email", "*.a.example", ""),
        ("email", "*", ""),
    ] {
        let input = format!(
            "{{from: parameter, parameter: v, classes: [{{name: a, match: ['{pattern}']}}, {{name: b}}]}}"
        );
        let report = report(
            &text(&format!(
                "parameters: {{v: {{type: {kind}}}}}\ninputs: {{v: {input}}}\nrules: []"
            )),
            Format::Yaml,
        );
        assert!(
            report.contains(expected) && report.is_empty() == expected.is_empty(),
            "{pattern}: {report}"
        );
    }
}

#[test]
fn a_fault_in_one_input_hides_none_in_the_others() {
    let example = include_str!("../../../../examples/policies/assistant.yaml");
    let faulty = [
        ("Europe/Lisbon", "Lisbon"),
        ("type: path", "type: file"),
        (", min: 0", ""),
        ("contains(\"public", "contains(\"pubilc"),
    ]
    .iter()
    .fold(example.to_owned(), |text, (old, new)| text.replace(old, new));
    let problems = Publication::check(&faulty, Format::Yaml).unwrap_err();
    let paths: Vec<_> = problems.iter().map(|problem| problem.path.as_str()).collect();
    assert_eq!(
        paths,
        [
            "/tools/files.save/parameters/path/type",
            "/inputs/credited/sum",
            "/inputs/shift/zone",
            "/rules/1/when"
        ]
    );
}
