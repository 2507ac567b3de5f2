//! Lists, objects, each tool's own parameters, and the clock.

use macp_policy::gate::{Format, Publication, Reconsidered};
use macp_types::gate::{Parameter, Redact};
use serde_json::json;

use crate::{
    case::decide,
    support::{Key, action, policy, text},
};

const ORDERS: &str = "
tools:
  x:
    parameters:
      lines:
        type: list
        min: 1
        max: 3
        of:
          type: object
          fields:
            price: {type: decimal}
            card: {type: string, optional: true, redact: hash, rule: r}
            pin: {type: string, optional: true, redact: omit, rule: r}
            contact: {type: email, optional: true}
      secret: {type: object, optional: true, redact: temporary, rule: r, fields: {word: {type: string}}}
      more: {type: list, optional: true, of: {type: list, of: {type: boolean}}}
  y: {parameters: {other: {type: email}}}
redaction: {rules: [r]}
inputs:
  prices: {from: parameter, parameter: lines.price, bands: [{name: low, upTo: 10}, {name: high}]}
  people: {from: parameter, parameters: [lines.contact, other], classes: [{name: ours, match: ['*@in.example']}, {name: theirs}]}
  word: {from: parameter, parameter: secret.word, classes: [{name: yes, match: ['y*']}, {name: no}]}
rules: [{id: a, when: '!context.prices.contains(\"high\")', decision: allow, reasonCodes: [ok]}]";

#[test]
fn inputs_read_through_lists_and_redaction_works_at_any_depth() {
    let sent = json!({
        "lines": [{ "price": 20, "card": "c", "pin": "p" }, { "price": "1.0", "contact": "a@out.example" }, { "price": 2 }],
        "secret": { "word": "yes" },
    });
    let decision = decide(&policy(ORDERS), &sent.to_string()).unwrap();
    let terms = decision.terms();
    assert_eq!(
        json!(terms.record.inputs),
        json!({ "prices": ["high", "low"], "people": ["theirs"], "word": "yes" })
    );
    let shown = json!(terms.action.parameters);
    assert!(
        [&shown["lines"][0]["card"], &shown["secret"]]
            .iter()
            .all(|hash| hash.as_str().unwrap().starts_with("hmac-sha256:"))
    );
    assert_eq!((shown["lines"][0].get("pin"), &shown["lines"][1]), (None, &sent["lines"][1]));
    for (old, new, identical) in [
        ("20", "\"20.00\"", true),
        ("20", "21", false),
        ("\"p\"", "\"q\"", false),
        ("yes", "yet", false),
    ] {
        assert_eq!(
            decision.is_about(&action(&sent.to_string().replace(old, new)).unwrap(), &Key),
            identical,
            "{new}"
        );
    }
    let bare = decide(&policy(ORDERS), r#"{"lines": [{"price": 1}]}"#).unwrap();
    assert_eq!(json!(bare.terms().record.inputs), json!({ "prices": ["low"], "people": [] }));
}

#[test]
fn a_refusal_has_the_pointer_and_the_cause_and_never_the_value() {
    let (policy, line) = (policy(ORDERS), json!([{ "price": 1 }]));
    for (parameters, expected) in [
        (json!({ "lines": [] }), "`/parameters/lines` must have a length of at least 1"),
        (json!({ "lines": {} }), "`/parameters/lines` must be a list"),
        (
            json!({ "lines": [{ "price": 1 }, { "prize": 1, "contact": "MARK" }] }),
            "`/parameters/lines/1/contact` must be an address such as name@example.com; `/parameters/lines/1/price` is required; \
             `/parameters/lines/1/prize` is not declared by the policy; did you mean `price`?",
        ),
        (
            json!({ "lines": line, "other": "a@in.example" }),
            "`/parameters/other` is not declared by the policy",
        ),
        (
            json!({ "lines": line, "secret": { "word": "", "MARK": 1 } }),
            "`/parameters/secret` has a part that is not declared by the policy",
        ),
        (
            json!({ "lines": line, "more": [vec![true; 6000], vec![true; 6000]] }),
            "`/parameters/more/1` takes the action's lists past their limit of 10000 items",
        ),
    ] {
        assert_eq!(decide(&policy, &parameters.to_string()).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_candidate_needs_a_hidden_field_only_if_it_reads_it_anew() {
    let original = policy(ORDERS);
    let sent = r#"{"lines": [{"price": 5, "card": "c"}], "secret": {"word": "yes"}}"#;
    let past = decide(&original, sent).unwrap().into_view(false);
    let with =
        |old, new| policy(&ORDERS.replace(old, new)).reconsider(&past, Some(original.document()));
    assert!(
        matches!(with("upTo: 10", "upTo: 4"), Reconsidered::Ruled(ruling) if ruling.matched.is_empty())
    );
    assert_eq!(with("'y*'", "'n*'"), Reconsidered::Redacted(vec!["secret".into()]));
    assert_eq!(
        with("card: {type: string", "card: {type: email"),
        Reconsidered::Redacted(vec!["lines.card".into()])
    );
}

#[test]
fn a_released_program_reads_temporary_as_a_hash_and_writes_it_back() {
    let written =
        json!({ "type": "string", "optional": false, "redact": "temporary", "rule": "r" });
    let parameter: Parameter = serde_json::from_value(written.clone()).unwrap();
    assert_eq!((parameter.redact, json!(parameter)), (Some(Redact::Hash), written));
}

#[test]
fn a_moment_is_classed_by_the_zones_own_calendar_and_clock() {
    let cases = [
        ("2030-12-22T22:59:59Z", "other"),
        ("2030-12-22T23:00:00Z", "freeze"),
        ("2031-01-02T22:59:59Z", "freeze"),
        ("2030-07-01T07:00:00Z", "work"),
        ("2030-02-04T07:00:00Z", "other"),
        ("2030-07-01T14:59:59Z", "work"),
        ("2030-07-01T15:00:00Z", "other"),
        ("2030-07-06T10:00:00Z", "other"),
        // Friday's early hours fit, and Saturday's do not.
        ("2030-07-04T23:00:00Z", "friday-night"),
        ("2030-07-05T20:00:00Z", "friday-night"),
        ("2030-07-05T23:00:00Z", "other"),
    ];
    let tests = cases.map(
        |(at, class)| json!({ "name": at, "at": at, "expect": "allow", "reasonCodes": [class] }),
    );
    let rules = ["freeze", "work", "friday-night", "other"]
        .map(|class| json!({ "id": class, "when": format!("context.now == {class:?}"), "decision": "allow", "reasonCodes": [class] }));
    let lines = "
inputs:
  now:
    from: time
    zone: Europe/Berlin
    classes:
      - {name: freeze, dates: ['2030-12-23..2031-01-02']}
      - {name: work, days: [mon, tue, wed, thu, fri], hours: '09:00-17:00'}
      - {name: friday-night, days: [fri], hours: '22:00-06:00'}
      - {name: other}";
    let checked = Publication::check(
        &text(&format!("{lines}\nrules: {}\ntests: {}", json!(rules), json!(tests))),
        Format::Yaml,
    );
    assert_eq!(checked.unwrap().warnings.to_string(), "");
}

#[test]
fn hours_are_read_to_the_minute_and_within_one_day() {
    let check = |hours: &str, at: &str| {
        let lines = format!(
            "
inputs: {{now: {{from: time, zone: UTC, classes: [{{name: in, hours: '{hours}'}}, {{name: out}}]}}}}
rules: [{{id: a, when: 'context.now == \"in\"', decision: allow, reasonCodes: [a]}}]
tests: [{{name: t, at: '2030-01-01T{at}:00Z', expect: allow}}]"
        );
        Publication::check(&text(&lines), Format::Yaml).map(drop).map_err(|all| all[0].path.clone())
    };
    assert_eq!((check("09:30-09:45", "09:30"), check("23:30-24:00", "23:59")), (Ok(()), Ok(())));
    assert_eq!(check("09:30-09:45", "09:29").unwrap_err().as_str(), "/tests/0/expect");
    for hours in ["09:60-11:00", "09:00-24:01", "24:00-01:00", "09:00-09:00"] {
        let path = check(hours, "10:00").unwrap_err();
        assert_eq!(path.as_str(), "/inputs/now/classes/0/hours", "{hours}");
    }
}

#[test]
fn an_object_must_be_one() {
    let policy = policy("parameters: {v: {type: object, fields: {a: {type: string}}}}\nrules: []");
    let problems = decide(&policy, r#"{"v": []}"#).unwrap_err();
    assert_eq!(problems.to_string(), "`/parameters/v` must be an object");
}
