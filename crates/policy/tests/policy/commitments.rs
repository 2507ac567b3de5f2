//! What the gate says of a session's Commitment.

use macp_policy::gate::{Admission, Admitted, Commitment, Linked};
use macp_types::{
    Refusal,
    gate::{DecisionEvent, HaltRequest},
    wire::CommitmentPayload,
};
use prost::Message;
use serde_json::json;

use crate::{case::*, support::Key};

/// Judges a Commitment about `subject`, in a session that has these decisions.
fn judge(case: &Case, subject: &str, linked: &[Linked<'_>]) -> Result<Admission, Refusal> {
    let payload = CommitmentPayload { authority_scope: "a".into(), ..Default::default() };
    as_caller("requester", |sender| {
        let commitment = Commitment {
            session_id: "s",
            payload: &payload.encode_to_vec(),
            sender,
            subject: Ok(subject.as_bytes()),
            candidates: Vec::new(),
            participants: [].into(),
            linked,
            policies: &case.policies,
            key: &Key,
            runtime_id: "runtime",
            now: case.now,
        };
        commitment.judge(&commitment.request()?.expect("it is gated"))
    })
}

/// The decision that a first Commitment makes.
fn committed() -> Case {
    let mut case = Case::new(PENDING);
    let admission = judge(&case, &json!(case.action).to_string(), &[]).unwrap();
    case.decision = admission.made.unwrap().decision;
    case
}

fn linked(case: &Case) -> [Linked<'_>; 1] {
    [Linked { original: &case.decision, overriding: None }]
}

#[test]
fn a_commitment_that_is_sent_again_is_answered_by_its_decision_until_that_lapses() {
    let approved = || committed().after("lead", "approve");
    for (case, expected) in [
        (committed(), "needs approval by"),
        (committed().after("lead", "reject"), "an approver rejected"),
        (approved().at(WINDOW - 1), "is redeemed"),
        (approved().at(WINDOW), "asks anew"),
    ] {
        let admission = judge(&case, &json!(case.action).to_string(), &linked(&case)).unwrap();
        let said = match admission.outcome {
            Admitted::No { asked: None, refusal } => refusal.to_string(),
            Admitted::No { .. } => "asks anew".to_owned(),
            Admitted::IfRechecked(_) | Admitted::Yes { .. } => "is redeemed".to_owned(),
        };
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_decision_gates_its_session_even_once_its_policy_is_retired() {
    let case = committed().then(|case| case.policies.retire("p"));
    let refusal = judge(&case, "prose", &linked(&case)).unwrap_err();
    assert!(refusal.to_string().contains("the Commitment is gated"), "{refusal}");
}

#[test]
fn a_halt_stops_a_subject_that_cannot_be_read_only_for_those_whom_it_names() {
    for (tenant, sender, is_halted) in
        [("n", "requester", true), ("m", "requester", false), ("n", "other", false)]
    {
        let (mut case, mut request) = (committed(), HaltRequest::new("stop"));
        (request.target.tenant_ref, request.target.sender) =
            (Some(tenant.into()), Some(sender.into()));
        case.place_halt(request);
        let refusal = judge(&case, "prose", &linked(&case)).unwrap_err();
        assert_eq!(refusal.to_string().contains("halt:1"), is_halted, "{refusal}");
    }
}

#[test]
fn the_end_of_a_session_expires_a_decision_that_is_due_and_cancels_any_other() {
    for (now, is_expiry) in [(WINDOW - 1, false), (WINDOW, true)] {
        let case = committed().at(now);
        let (_, entry) = Admission::ungated(&linked(&case), case.now).entries.remove(0);
        assert_eq!(entry.event == DecisionEvent::Expired, is_expiry);
    }
}
