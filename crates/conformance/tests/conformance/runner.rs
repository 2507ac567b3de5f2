//! The runner can fail, and says why.

use macp_conformance::{InProcess, Outcome, Scenario};
use macp_modes::Modes;
use serde_json::{Value, json};

fn passing() -> Value {
    json!({
        "_note": "a comment",
        "mode": "macp.mode.decision.v1", "initiator": "lead", "participants": ["lead"],
        "mode_version": "1.0.0", "configuration_version": "1", "policy_version": "", "ttl_ms": 1000,
        "messages": [
            {"sender": "lead", "message_type": "Proposal", "expect": "accept", "expected_state": "Open",
             "payload_type": "macp.modes.decision.v1.ProposalPayload",
             "payload": {"proposal_id": "p1", "option": "x", "supporting_data": "text"}},
            {"sender": "outsider", "control": "cancel", "expect": "reject", "expected_error_code": "FORBIDDEN"},
        ],
        "expected_final_state": "Open",
        "expect_resolution_present": false,
        "expected_mode_state": {"proposals": {"p1": {"sender": "lead"}}},
        "expected_history": [
            {"message_type": "Proposal", "sender": "lead", "synthetic": false,
             "payload": {"supporting_data": [116, 101, 120, 116]}},
        ],
    })
}

async fn outcome(json: Value) -> Outcome {
    let target = InProcess::new(Modes::built_in()).await.unwrap();
    match Scenario::from_json(json) {
        Ok(scenario) => scenario.run(&target, &Modes::built_in()).await.outcome,
        Err(error) => Outcome::Failed(error.to_string()),
    }
}

#[tokio::test]
async fn each_wrong_expectation_fails() {
    assert_eq!(outcome(passing()).await, Outcome::Passed(Vec::new()));
    let mut causes = Vec::new();
    for (pointer, wrong) in [
        ("/ttl_ms", json!(0)),
        ("/messages/0/expect", json!("duplicate")),
        ("/messages/0/expect", json!("accepted")),
        ("/messages/0/expected_state", json!("Resolved")),
        ("/messages/0/payload", json!({"proposal": "p1"})),
        ("/messages/0/payload_type", json!("Proposal")),
        ("/messages/1/expected_error_code", json!("INVALID_ENVELOPE")),
        ("/expected_final_state", json!("Cancelled")),
        ("/expect_resolution_present", json!(true)),
        ("/expected_mode_state/proposals/p1/sender", json!("a")),
        ("/expected_history", json!([])),
        ("/expected_history/0/synthetic", json!(true)),
        ("/expected_history/0/payload/supporting_data", json!("other")),
    ] {
        let mut scenario = passing();
        *scenario.pointer_mut(pointer).unwrap() = wrong;
        let Outcome::Failed(cause) = outcome(scenario).await else { panic!("{pointer} passed") };
        // The rest holds the session's random id.
        causes.push(format!("{pointer}: {}", cause.split(" session `").next().unwrap()));
    }
    insta::assert_snapshot!(causes.join("\n"));
}
