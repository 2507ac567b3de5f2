use prost::Message;
use serde_json::json;

use super::*;
use crate::wire::*;

fn codec() -> Codec<'static> {
    Codec::new(&())
}

fn bytes<M: ReflectMessage + Default>(text: &str) -> Result<String, String> {
    let bytes = codec().to_bytes(&M::default().descriptor(), text);
    bytes.map(hex::encode).map_err(|error| error.to_string())
}

#[test]
fn integers_are_exact_in_any_notation() {
    let ttl = |text| {
        let start = codec().parse::<SessionStartPayload>(&format!(r#"{{"ttl_ms": {text}}}"#));
        start.ok().map(|start| start.ttl_ms)
    };
    for (text, expected) in [
        ("9007199254740993", Some(9_007_199_254_740_993)),
        ("9007199254740993.0", Some(9_007_199_254_740_993)),
        (r#""-9223372036854775808""#, Some(i64::MIN)),
        ("1.5e3", Some(1500)),
        ("1200e-2", Some(12)),
        ("-0.0", Some(0)),
        ("null", Some(0)),
        ("9223372036854775808", None),
        ("1.0000000000000000001", None),
        ("1e300", None),
        (r#"" 1""#, None),
        (r#""""#, None),
        ("true", None),
    ] {
        assert_eq!(ttl(text), expected, "{text}");
    }
}

#[test]
fn payload_bytes_follow_the_canonical_rules() {
    let start = r#"{"ttl_ms": 1, "ttlMs": 2, "intent": "", "participants": ["", "a"],
                    "extensions": {"b": "", "": "-_8"}}"#;
    let expected = concat!("1200", "120161", "3001", "4a060a001202fbff", "4a050a01621200");
    assert_eq!(bytes::<SessionStartPayload>(start).unwrap(), expected);
    assert_eq!(bytes::<SignalPayload>(r#"{"confidence": 0}"#).unwrap(), "");
    assert_eq!(bytes::<SignalPayload>(r#"{"confidence": -0.0}"#).unwrap(), "190000000000000080");
    assert_eq!(bytes::<SignalPayload>(r#"{"confidence": "NaN"}"#).unwrap(), "19000000000000f87f");
    assert_eq!(bytes::<CommitmentPayload>(r#"{"supersedes": {}}"#).unwrap(), "4a00");
    assert_eq!(bytes::<Ack>(r#"{"session_state": "SESSION_STATE_OPEN"}"#).unwrap(), "3001");
    assert_eq!(bytes::<Ack>(r#"{"session_state": "NEWER"}"#).unwrap(), "");
}

#[test]
fn a_fault_names_its_field() {
    let send = |envelope: &str| bytes::<SendRequest>(&format!(r#"{{"envelope": {envelope}}}"#));
    for (envelope, expected) in [
        ("[]", "envelope: expected an object"),
        ("{}", "envelope: exactly one of payload and payload_b64 must be set"),
        (r#"{"payload_b64": "!"}"#, "envelope.payload_b64: expected base64"),
        (
            r#"{"message_type": "Vote", "mode": "x", "payload": {}}"#,
            "envelope.payload: `Vote` in `x` has no JSON form; send payload_b64",
        ),
        (
            r#"{"message_type": "Commitment", "payload": {"outcome_positive": "true"}}"#,
            "envelope.payload.outcome_positive: expected true or false",
        ),
        (
            r#"{"message_type": "SessionStart", "payload": {"participants": [null]}}"#,
            "envelope.payload.participants: expected a string",
        ),
        (
            r#"{"timestamp": "20260101T000000Z", "payload_b64": ""}"#,
            "envelope.timestamp: `20260101T000000Z` is not an RFC 3339 time",
        ),
    ] {
        assert_eq!(send(envelope).unwrap_err(), expected);
    }
    let both = r#"{"envelope": {"payload_b64": ""}, "error": {}}"#;
    assert_eq!(
        bytes::<StreamSessionResponse>(both).unwrap_err(),
        "only one member of `response` may be set"
    );
}

#[test]
fn an_envelope_round_trips() {
    let envelope: Envelope = codec()
        .parse(
            r#"{"message_type": "Signal", "timestamp": "2026-01-01T02:00:00.1239+02:00",
                "timestamp_unix_ms": 5, "payload": {"signal_type": "ping", "confidence": -0.0}}"#,
        )
        .unwrap();
    let rendered = codec().render(&envelope);
    assert_eq!(
        rendered,
        json!({
            "macp_version": "", "mode": "", "message_type": "Signal", "message_id": "",
            "session_id": "", "sender": "", "timestamp": "2026-01-01T00:00:00.123Z",
            "payload": {
                "signal_type": "ping", "data": "", "confidence": -0.0, "correlation_session_id": "",
            },
        })
    );
    assert_eq!(codec().parse::<Envelope>(&rendered.to_string()).unwrap(), envelope);
}

#[test]
fn a_payload_that_json_would_change_stays_base64() {
    let signal = SignalPayload { signal_type: "a".into(), ..Default::default() }.encode_to_vec();
    let envelope = Envelope {
        message_type: "Signal".into(),
        timestamp_unix_ms: i64::MAX,
        payload: [&signal[..], b"\x78\x01"].concat(),
        ..Default::default()
    };
    let rendered = codec().render(&envelope);
    assert_eq!((rendered.get("payload"), &rendered["payload_b64"]), (None, &json!("CgFheAE=")));
    assert!(rendered["timestamp"].as_str().unwrap().starts_with("9999-"));
}

#[test]
fn large_integers_are_quoted_and_rules_are_an_object() {
    let text = r#"{"rules": {"a": 1}, "registered_at_unix_ms": 9007199254740992}"#;
    let policy: PolicyDescriptor = codec().parse(text).unwrap();
    assert_eq!(policy.rules, r#"{"a": 1}"#);
    let rendered = codec().render(&policy);
    assert_eq!(rendered["rules"], json!({ "a": 1 }));
    assert_eq!(rendered["registered_at_unix_ms"], "9007199254740992");
}
