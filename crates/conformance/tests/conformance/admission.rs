use macp_policy::{admit, built_in_policies, passes_without_votes};
use macp_types::{mode_id, rules, wire::PolicyDescriptor};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};

fn policy(mode: &str, rules: &str) -> PolicyDescriptor {
    PolicyDescriptor {
        policy_id: "policy.test".into(),
        mode: mode.into(),
        schema_version: 3,
        rules: rules.into(),
        ..Default::default()
    }
}

#[test]
fn every_problem_is_reported_with_its_path() {
    let cases = [
        (
            mode_id::DECISION,
            r#"{"votng": {}, "voting": {"algorithm": "majorty", "threshold": 0, "quorum": {"value": -1}}}"#,
        ),
        (
            mode_id::DECISION,
            r#"{"voting": {"algorithm": "supermajority"}, "commitment": {"authority": "designated_role"}}"#,
        ),
        (
            mode_id::DECISION,
            r#"{"voting": {"algorithm": "weighted", "weights": {"_a": 0, "b": null}}}"#,
        ),
        (
            mode_id::DECISION,
            r#"{"_note": null, "voting": {"$comment": 1}, "objection_handling": {"veto_threshold": 2.0}}"#,
        ),
        (mode_id::DECISION, r#"{"x-acme.limits": {}, "threshold": {"value": 1}}"#),
        (mode_id::DECISION, r#"{"voting": {}, "voting": {}}"#),
        (mode_id::DECISION, "majority"),
        (mode_id::DECISION, "[]"),
        (mode_id::DECISION, ""),
        (
            mode_id::QUORUM,
            r#"{"threshold": {"type": "percentage", "value": 101}, "abstention": null}"#,
        ),
        (mode_id::QUORUM, r#"{"threshold": {"type": "count", "value": 1.5}}"#),
        (
            mode_id::ANY,
            r#"{"acceptance": {"criterion": "initiator", "implicit_accept_timeout_ms": 5}}"#,
        ),
        (
            mode_id::HANDOFF,
            r#"{"acceptance": {"criterion": "initiator", "implicit_accept_timeout_ms": -5}}"#,
        ),
        ("ext.other.v1", r#"{"commitment": {"authority": "anyone"}}"#),
    ];
    let mut policies = cases.map(|(mode, rules)| policy(mode, rules)).to_vec();
    for id in [" ", "policy.default", "policy.std.majority"] {
        policies.push(PolicyDescriptor {
            policy_id: id.into(),
            schema_version: 4,
            ..policy(mode_id::ANY, "{}")
        });
    }
    let shown = policies.iter().map(|policy| {
        let problems = admit(policy).err().into_iter().flat_map(|problems| problems.0);
        let lines: Vec<_> =
            problems.map(|problem| format!("  {}: {}", problem.path, problem.message)).collect();
        format!(
            "{} {}\n{}",
            policy.mode,
            policy.rules,
            if lines.is_empty() { "  admitted".into() } else { lines.join("\n") }
        )
    });
    insta::assert_snapshot!(shown.collect::<Vec<_>>().join("\n"));
}

#[test]
fn the_profiles_are_valid_and_need_votes() {
    for profile in &built_in_policies()[1..] {
        admit(profile).unwrap();
        assert!(!passes_without_votes(profile));
    }
    let lenient = policy(mode_id::DECISION, r#"{"voting": {"algorithm": "majority"}}"#);
    assert!(!passes_without_votes(&lenient));
    assert!(passes_without_votes(&PolicyDescriptor { schema_version: 2, ..lenient }));
}

/// Every path that `schema` defines, each with values that it may or may not allow.
fn settings(schema: &Value, path: &[String], all: &mut Vec<(Vec<String>, Value)>) {
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        let path = [path, std::slice::from_ref(key)].concat();
        let values = match (inner["enum"].as_array(), inner["type"].as_str()) {
            (Some(words), _) => {
                json!([&words[..], &words[..], &[json!("other"), json!(null)]].concat())
            }
            (_, Some("object")) => json!([{}, {"a": 1}, {"a": 0}, {"_a": null}, []]),
            (_, Some("array")) => json!([[], ["a"], [1], "a"]),
            (_, Some("boolean")) => json!([true, false, "true"]),
            _ => json!([-1, 0, 0.4, 0.5, 0.6, 1, 2.0, 100, 101, 1e30, "1"]),
        };
        all.extend(values.as_array().unwrap().iter().map(|value| (path.clone(), value.clone())));
        settings(inner, &path, all);
    }
}

#[test]
fn admission_agrees_with_a_json_schema_validator() {
    for (mode, schema) in rules::schemas().chain([(mode_id::ANY, rules::any_mode_schema())]) {
        let validator = jsonschema::validator_for(schema.as_value()).unwrap();
        let mut all = Vec::new();
        settings(schema.as_value(), &[], &mut all);
        let config = Config {
            cases: 1500,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&vec(select(all), 1..4), |settings| {
            let mut rules = json!({});
            for (path, value) in settings {
                let place = path.iter().try_fold(&mut rules, |at, key| {
                    Some(at.as_object_mut()?.entry(key).or_insert(json!({})))
                });
                if let Some(place) = place {
                    *place = value;
                }
            }
            let admitted = admit(&policy(mode, &rules.to_string())).is_ok();
            prop_assert_eq!(admitted, validator.is_valid(&rules), "{}", rules);
            if admitted {
                let text = rules.to_string();
                prop_assert!(
                    rules::read::<rules::DecisionRules>(&text).is_ok()
                        && rules::read::<rules::QuorumRules>(&text).is_ok(),
                    "{}",
                    text
                );
            }
            Ok(())
        });
        outcome.unwrap();
    }
}
