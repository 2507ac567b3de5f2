//! Each of the gate's schemas agrees with the Rust validation, as a complete validator reads it.

use macp_conformance::{
    InProcess,
    refunds::{self, POLICY, identity},
    sample::LEAD,
};
use macp_modes::Modes;
use macp_policy::gate::{Format, Publication};
use macp_types::{
    Pointer, Problem, Problems,
    gate::{Contract, DecisionRecord, DecisionRequest, ErrorBody, GateError, PolicyDocument},
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{RngSeed, TestRunner},
};
use serde_json::{Value, json};

/// The words of the rules that JSON Schema cannot state.
const BEYOND_SCHEMAS: [&str; 3] = ["later than", "must name each role", "up to 28 digits"];

fn places(value: &Value, path: &Pointer, found: &mut Vec<Pointer>) {
    found.push(path.clone());
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| places(member, &path.join(key), found))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| places(item, &path.join(index), found)),
        _ => {}
    }
}

fn mutate(document: &mut Value, (place, kind, choice): (Index, u8, Index)) {
    let odd = json!([
        null, true, 0, -1, 1, 2.0, 1.5, 4_294_967_296_u64, "", " ", "x", "Not kebab", "ok\n", "role:", "role:x", "1.", "1e3", "-0.5", "x".repeat(257), "é".repeat(256),
        "2026-02-30T00:00:00Z", "2026-01-01T00:00:00+01:00", "2999-01-01T00:00:00.5Z", "approval-required", "abstain", "tool", "role", [], [[]], ["a", "a"], {}, {"": 1},
    ]);
    let mut found = Vec::new();
    places(document, &Pointer::default(), &mut found);
    let (target, odd) = (
        document.pointer_mut(place.get(&found).as_str()).unwrap(),
        choice.get(odd.as_array().unwrap()).clone(),
    );
    match (target, kind) {
        (Value::Object(members), 0 | 1) if !members.is_empty() => {
            let key = members.keys().nth(choice.index(members.len())).unwrap().clone();
            members.remove(&key);
        }
        (Value::Object(members), 2) => drop(members.insert("extra".into(), odd)),
        (Value::Array(items), 0 | 1) if !items.is_empty() => items.push(items[0].clone()),
        (target, _) => *target = odd,
    }
}

fn agree<T: Contract>(sample: &Value) {
    let validator =
        jsonschema::options().should_validate_formats(true).build(T::schema().as_value()).unwrap();
    assert!(validator.is_valid(sample) && T::from_json(sample).is_ok());
    let config = ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let valid = std::cell::Cell::new(0);
    let outcome =
        TestRunner::new(config).run(&vec(any::<(Index, u8, Index)>(), 1..3), |mutations| {
            let mut document = sample.clone();
            for (place, kind, choice) in mutations {
                mutate(&mut document, (place, kind % 4, choice));
            }
            let problems = T::from_json(&document).err().unwrap_or_default();
            if validator.is_valid(&document) {
                valid.set(valid.get() + 1);
                prop_assert!(
                    problems.iter().all(|problem| BEYOND_SCHEMAS
                        .iter()
                        .any(|words| problem.message.contains(words))),
                    "{problems} in {document}"
                );
            } else {
                prop_assert!(!problems.is_empty(), "{document}");
            }
            Ok(())
        });
    outcome.unwrap();
    assert!((100..2900).contains(&valid.get()), "{} of 3000 were valid", valid.get());
}

#[tokio::test]
async fn the_record() {
    let engine = InProcess::new(Modes::built_in()).await.unwrap().engine;
    engine
        .publish_gate_policy(&identity("admin").unwrap(), POLICY.into(), Format::Yaml)
        .await
        .unwrap();
    let record = json!(
        engine.decide(&identity(LEAD).unwrap(), refunds::request(5000)).await.unwrap().0.record
    );
    assert_eq!(record.as_object().unwrap().len(), 16);
    agree::<DecisionRecord>(&record);
}

#[test]
fn the_request() {
    agree::<DecisionRequest>(&json!(DecisionRequest::new("key", refunds::refund(1))));
}

#[test]
fn the_error() {
    let problems: Problems =
        [Problem::new("/a", "is wrong"), Problem::new("/b", "is wrong")].into_iter().collect();
    agree::<ErrorBody>(&json!(ErrorBody::from(GateError::from(problems))));
}

#[test]
fn the_policy() {
    agree::<PolicyDocument>(&Publication::check(POLICY, Format::Yaml).unwrap().document);
}
