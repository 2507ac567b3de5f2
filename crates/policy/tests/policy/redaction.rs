//! What is kept of a value, and what can still be said of it.

use macp_policy::gate::{Reconsidered, verify};
use serde_json::{Value, json};

use crate::{
    bundles::{assert_found, bend, bent, bundle},
    case::{ALLOWED, Asking, Case, always, forget, numbered, publication},
    support::{Key, action},
};

/// A policy with the one parameter `v`, and these inputs.
fn declaring(declared: &Value, inputs: &Value) -> Value {
    json!({ "parameters": { "v": declared }, "inputs": inputs, "rules": always("allow"), "redaction": { "rules": ["r"] } })
}

fn ask(changes: &Value, value: &Value) -> Case {
    Case::asked(changes, action(&json!({ "v": value }).to_string()).unwrap(), Asking::default())
}

fn redacted(mut declared: Value, how: &str) -> Value {
    (declared["redact"], declared["rule"]) = (how.into(), "r".into());
    declared
}

fn as_it_is() -> Value {
    json!({ "i": { "from": "parameter", "parameter": "v" } })
}

#[test]
fn equal_numbers_have_one_hash_at_any_depth() {
    let items = json!({ "type": "object", "fields": { "a": { "type": "decimal" } } });
    let changes = declaring(&redacted(json!({ "type": "list", "of": items }), "hash"), &json!({}));
    let hash = |a: Value| ask(&changes, &json!([{ "a": a }])).view().action.parameters["v"].clone();
    assert_eq!(hash(json!(250)), hash(json!("250.00")));
    assert_ne!(hash(json!(250)), hash(json!(251)));
}

#[test]
fn a_number_is_recorded_in_a_form_that_no_reader_rounds() {
    const SAFE: i64 = (1 << 53) - 1;
    let wide = (SAFE + 1).to_string();
    for (kind, sent, shown, input) in [
        ("integer", json!(SAFE), json!(SAFE), json!(SAFE)),
        ("integer", json!(SAFE + 1), json!(wide), json!(wide)),
        ("integer", json!(7.0), json!(7.0), json!(7)),
        ("decimal", json!(1.5), json!(1.5), json!("1.5")),
    ] {
        let view = ask(&declaring(&json!({ "type": kind }), &as_it_is()), &sent).view();
        assert_eq!((&view.action.parameters["v"], &view.record.inputs["i"]), (&shown, &input));
    }
}

#[test]
fn an_input_that_is_unavailable_has_its_cause() {
    let case = ask(&declaring(&json!({ "type": "decimal" }), &as_it_is()), &json!("0.00001"));
    let causes = case.active().0.unavailable_inputs(&case.view().record.inputs);
    assert!(causes["i"].contains("more than four decimal places"), "{causes:?}");
    let banded = json!({ "i": { "from": "parameter", "parameter": "v", "bands": [{ "name": "low", "upTo": 5 }] } });
    let above = ask(&declaring(&json!({ "type": "integer" }), &banded), &json!(6));
    assert!(above.view().record.inputs.is_empty() && above.decision.lacks_an_input());
    assert!(case.decision.lacks_an_input() && !Case::new(ALLOWED).decision.lacks_an_input());
}

#[test]
fn a_justification_is_shown_only_as_it_was_kept_and_only_until_it_is_forgotten() {
    let asking = Asking { justification: Some("because"), ..Asking::default() };
    let mut case = Case::asked(&json!({}), numbered(ALLOWED), asking);
    let kept = case.temporary.clone().unwrap();
    let shown = |kept: &str| {
        case.decision.clone().into_view_with(false, Some(kept.as_bytes()), &Key).justification
    };
    assert_eq!(shown(&kept).as_deref(), Some("because"));
    assert_eq!(shown(&kept.replace("because", "besides")), None);
    assert_eq!(case.decision.temporary_holder(), Some("d"));
    forget(&mut case);
    assert_eq!(case.decision.temporary_holder(), None);
}

#[test]
fn another_policy_gives_no_answer_that_depends_on_what_was_not_kept() {
    let (text, none) = (json!({ "type": "string" }), json!({}));
    let (hashed, omitted) = (redacted(text.clone(), "hash"), redacted(text.clone(), "omit"));
    let mut optional = hashed.clone();
    optional["optional"] = true.into();
    let nested = json!({ "type": "list", "of": { "type": "object", "fields": { "a": hashed } } });
    for (then, value, now, inputs, is_answered) in [
        (&hashed, json!("a"), &hashed, as_it_is(), true),
        (&hashed, json!("a"), &text, as_it_is(), false),
        (&optional, json!("a"), &hashed, none.clone(), true),
        (&omitted, json!("a"), &text, none.clone(), true),
        (&nested, json!([{ "a": "b" }]), &json!({ "type": "json" }), none.clone(), false),
    ] {
        let (case, policy) =
            (ask(&declaring(then, &none), &value), publication(&declaring(now, &inputs)).policy);
        let answer = policy.reconsider(&case.view(), Some(case.active().0.document()));
        assert_eq!(matches!(answer, Reconsidered::Ruled(_)), is_answered, "{then} {now}");
    }

    let observing = json!({ "enforcement": "observe" });
    let policy = publication(&json!({})).policy;
    for (n, is_answered) in [(json!(1), true), (json!("a"), false)] {
        let action = action(&json!({ "n": n }).to_string()).unwrap();
        let case = Case::asked(&observing, action, Asking::default());
        let answer = policy.reconsider(&case.view(), Some(case.active().0.document()));
        assert_eq!(matches!(answer, Reconsidered::Redacted(_)), !is_answered, "{answer:?}");
    }
}

#[test]
fn the_verifier_takes_on_trust_only_what_was_hidden() {
    let banded = json!({ "i": { "from": "parameter", "parameter": "v", "bands": [{ "name": "low", "upTo": 5 }, { "name": "high" }] } });
    let number = json!({ "type": "integer" });
    let mut optional = redacted(number.clone(), "hash");
    optional["optional"] = true.into();
    let hidden = ask(&declaring(&optional, &banded), &json!(9));
    let lacking = bent(hidden, 0, "/record/inputs", json!({}));
    assert_found(&bundle(&lacking), "has inputs that do not follow");

    // Inside a hashed object, only an optional field can have been absent.
    let mut of_field = banded.clone();
    of_field["i"]["parameter"] = "v.a".into();
    for is_optional in [true, false] {
        let fields = json!({ "a": { "type": "integer", "optional": is_optional } });
        let object = redacted(json!({ "type": "object", "fields": fields }), "hash");
        let value = if is_optional { json!({}) } else { json!({ "a": 9 }) };
        let case = ask(&declaring(&object, &of_field), &value);
        if is_optional {
            verify(&bundle(&case)).unwrap();
        } else {
            let mut lacking = bent(case, 0, "/record/inputs", json!({}));
            bend(&mut lacking.entries[0], "/record/decision", json!("abstain"));
            bend(&mut lacking.entries[0], "/record/reasonCodes", json!(["input-unavailable"]));
            assert_found(&bundle(&lacking), "has inputs that do not follow");
        }
    }

    let omitted = ask(&declaring(&redacted(number.clone(), "omit"), &json!({})), &json!(9));
    let shown = bent(omitted, 0, "/action/parameters/v", Value::Null);
    assert_found(&bundle(&shown), "has inputs that do not follow");

    // Only the later version hashes it, so the band can be worked out from the first one's record.
    let mut kept = ask(&declaring(&number, &banded), &json!(9));
    kept.publish(declaring(&redacted(number, "hash"), &banded));
    kept.record(kept.reconsidered());
    bend(kept.entries.last_mut().unwrap(), "/inputs/i", json!("low"));
    assert_found(&bundle(&kept), "do not follow from the decision's action");
}

#[test]
fn a_policy_that_observes_lets_pass_even_a_number_that_no_hash_can_pin_down() {
    let wide = action(r#"{"n": 1, "m": 9007199254740993}"#).unwrap();
    let case = Case::asked(&json!({ "enforcement": "observe" }), wide, Asking::default());
    assert!(case.decision.status().permits());
}

#[test]
fn a_later_policy_that_hashes_two_values_still_tells_them_apart() {
    let comparing = |declared: Value| {
        json!({
            "parameters": { "a": declared, "b": declared },
            "inputs": { "a": { "from": "parameter", "parameter": "a" }, "b": { "from": "parameter", "parameter": "b" } },
            "rules": [{ "id": "r", "when": "context.a != context.b", "decision": "allow", "reasonCodes": ["apart"] }],
            "redaction": { "rules": ["r"] },
        })
    };
    let (text, sent) = (json!({ "type": "string" }), action(r#"{"a": "x", "b": "y"}"#).unwrap());
    let case = Case::asked(&comparing(text.clone()), sent, Asking::default());
    let policy = publication(&comparing(redacted(text, "hash"))).policy;
    let answer = policy.reconsider(&case.view(), Some(case.active().0.document()));
    assert!(matches!(answer, Reconsidered::Ruled(ruling) if ruling.reason_codes == ["apart"]));
}
