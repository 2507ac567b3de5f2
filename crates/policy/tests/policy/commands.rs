//! Each check of a command, in a case where no other check would refuse it.

use macp_policy::gate::{Command, Decision, FoldError, Standing, decision_id, grants};
use macp_types::{
    Timestamp,
    gate::{Ballot, ClaimRequest, DecisionEvent, Facet, GateCode, RedeemRequest, Restore, Utc},
};
use serde_json::json;

use crate::{case::*, support::actor};

fn replace_policy(case: &mut Case) {
    case.publish(json!({}));
}

fn keep(case: &mut Case) {
    replace_policy(case);
    case.record(case.reconsidered());
}

#[test]
fn each_command_is_refused_by_each_of_its_checks() {
    let (allowed, pending, denied) =
        (|| Case::new(ALLOWED), || Case::new(PENDING), || Case::new(DENIED));
    let (redeemed, overridden) =
        (|| allowed().after("requester", "redeem"), || denied().after("boss", "override"));
    let overriding = || *overridden().overriding.unwrap();
    let trusting = json!({ "rules": rules(&json!([{ "role": "lead", "count": 1, "separationOfDuties": false }])) });
    let unreviewed = json!({ "reviewPath": { "available": false, "destination": "queue:none", "slaSeconds": 1 } });
    let cases = vec![
        (pending(), "stranger", "approve", "not-found"),
        (pending(), "auditor", "approve", "forbidden"),
        (pending(), "requester as lead", "approve", "separation-of-duties"),
        (Case::under(&trusting, PENDING), "requester as lead", "approve", "approved"),
        (pending().then(replace_policy), "lead", "approve", "policy-superseded"),
        (pending().after("lead", "approve").then(replace_policy), "lead", "approve", "unchanged"),
        (pending().at(WINDOW - 1), "lead", "approve", "approved"),
        (pending().at(WINDOW), "lead", "approve", "expired"),
        (pending().then(|case| case.record(DecisionEvent::Expired)), "lead", "reject", "expired"),
        (pending().at(WINDOW).after("auditor", "review").at(0), "lead", "approve", "expired"),
        (allowed(), "auditor", "redeem", "forbidden"),
        (allowed().then(halt), "requester", "redeem", "halted"),
        (allowed().at(WINDOW).then(halt), "requester", "redeem", "expired"),
        (allowed().then(replace_policy), "requester", "redeem", "policy-superseded"),
        (in_session(ALLOWED), "requester", "redeem", "not-permitted"),
        (redeemed(), "executor", "report", "forbidden"),
        (redeemed(), "requester", "report", "redeemed"),
        (denied(), "auditor", "override", "forbidden"),
        (denied(), "requester as boss", "override", "separation-of-duties"),
        (denied(), "admin as boss", "override", "separation-of-duties"),
        (denied().at(WINDOW), "boss", "override", "expired"),
        (pending(), "boss", "override", "decision-closed"),
        (overridden(), "boss", "override", "decision-closed"),
        (denied().then(halt), "boss", "override", "halted"),
        (denied().then(forget), "boss", "override", "decision-closed"),
        (denied().then(replace_policy), "boss", "override", "policy-superseded"),
        (pending().then(keep).after("lead", "reject"), "boss", "override", "policy-superseded"),
        (Case { session_has_ended: true, ..denied() }, "boss", "override", "decision-closed"),
        (overriding(), "other as boss", "cancel", "cancelled"),
        (overriding(), "boss as observer", "cancel", "cancelled"),
        (overriding(), "auditor", "cancel", "forbidden"),
        (Case::under(&unreviewed, DENIED), "requester", "review", "forbidden"),
        (denied(), "auditor", "close", "decision-closed"),
        (denied().after("requester", "review"), "boss", "close", "forbidden"),
        (denied().after("requester", "review"), "requester as auditor", "close", "denied"),
        (overriding(), "requester as auditor", "close", "separation-of-duties"),
    ];
    for (number, (mut case, who, verb, expected)) in cases.into_iter().enumerate() {
        assert_eq!(case.does(who, verb), expected, "{number}: {who} tries to {verb}");
    }
    let other = Ballot { action_digest: "another".into(), reason: "why".into() };
    for command in [Command::Approve(other.clone()), Command::Reject(other)] {
        assert_eq!(pending().act("lead", &command), GateCode::ActionMismatch.as_str());
    }
}

#[test]
fn only_the_accepted_commitment_of_this_history_is_claimed_and_only_before_its_outcome() {
    let claim = Command::Claim(ClaimRequest::new("k"));
    let accepted = || {
        let redeemed = DecisionEvent::Redeemed { attempt: None };
        in_session(ALLOWED).then(|case| case.record_by(Some("requester"), redeemed))
    };
    let restore = Restore::new(Utc(Timestamp(0)), "old".into(), "new".into(), 1);
    let restored = accepted().then(|case| case.policies.halts.restore(restore.clone()));
    assert_eq!(restored.policies.halts.restores(), [restore]);
    assert_eq!(accepted().act("executor", &claim), "redeemed");
    for (mut case, expected) in [
        (restored, GateCode::AlreadyRedeemed),
        (accepted().after("executor", "report"), GateCode::AlreadyRedeemed),
        (Case::new(ALLOWED).after("requester", "redeem"), GateCode::NotPermitted),
    ] {
        assert_eq!(case.act("executor", &claim), expected.as_str());
    }
}

#[test]
fn an_override_has_its_own_reason_and_window_and_a_review() {
    let mut case = Case::new(PENDING).after("lead", "reject").at(5);
    assert_eq!(
        case.act("boss", &overrule(Timestamp(WINDOW + 6))),
        GateCode::ContractValidationFailed.as_str()
    );
    assert_eq!(case.act("boss", &overrule(Timestamp(WINDOW + 5))), "rejected");
    let overriding = case.overriding.unwrap();
    let record = &overriding.decision.terms().record;
    assert_eq!(record.reason_codes, ["override"]);
    assert!(record.required_approvals.is_empty() && record.approval_authority.is_empty());
    assert_eq!(record.issued_utc, Utc(Timestamp(5)));
    assert_eq!(record.expires_utc, Some(Utc(Timestamp(WINDOW + 5))));
    assert_eq!(overriding.decision.open_review().unwrap().due_utc, Utc(Timestamp(300_005)));
    assert!(decision_id::is_valid(&record.decision_id));
    for other in ["d", "decision:abc", &format!("decision:{}", "x".repeat(32))] {
        assert!(!decision_id::is_valid(other), "{other}");
    }
}

#[test]
fn a_history_is_bounded_in_approvals_reviews_and_refusals() {
    let two_roles = json!({ "rules": rules(&json!([seats("lead", 1), seats("finance", 1)])) });
    let mut case = Case::under(&two_roles, PENDING);
    for number in 0..64 {
        assert_eq!(case.does(&format!("{number} as lead"), "approve"), "pending");
    }
    assert_eq!(case.does("64 as lead", "approve"), "unchanged");
    assert_eq!(case.does("finance", "approve"), "approved");
    let seated: Vec<_> = case.view().seats.into_iter().map(|seat| seat.filled_by).collect();
    assert_eq!(seated, ["0", "finance"].map(|name| Some(actor(name).person)));

    assert!(!case.decision.was_reviewed());
    for _ in 0..16 {
        case = case.after("requester", "review").after("auditor", "close");
    }
    assert!(case.decision.was_reviewed() && case.decision.reviews().len() == 16);
    assert_eq!(case.does("requester", "review"), GateCode::DecisionClosed.as_str());

    let ballot = Ballot { action_digest: String::new(), reason: String::new() };
    let (approve, reject) = (Command::Approve(ballot.clone()), Command::Reject(ballot));
    let mut is_kept = |who: &str, command: &Command, code| {
        let event = case.decision.refusal(command, &actor(who), code);
        event.map(|event| case.record_by(Some(who), event)).is_some()
    };
    assert_eq!((0..40).filter(|_| is_kept("a", &approve, GateCode::Expired)).count(), 32);
    assert!(is_kept("a", &reject, GateCode::Expired) && is_kept("a", &approve, GateCode::Halted));
    let others = (0..200).filter(|who| is_kept(&who.to_string(), &approve, GateCode::Expired));
    assert_eq!(others.count(), 128 - 34);
    assert!(is_kept("a", &overrule(Timestamp(0)), GateCode::Forbidden));
    assert!(!is_kept("b", &approve, GateCode::NotFound));
    assert!(is_kept("a", &Command::Claim(ClaimRequest::new("k")), GateCode::Forbidden));
    let redeem = RedeemRequest { action: numbered(PENDING), idempotency_key: "k".into() };
    assert!(is_kept("a", &Command::Redeem(redeem), GateCode::Forbidden));
    let attempts: Vec<_> = case.view().refused.into_iter().map(|tried| tried.attempt).collect();
    assert_eq!(attempts[128..], ["override", "claim", "redeem"]);
}

#[test]
fn a_reminder_is_due_once_and_only_while_an_approval_could_help() {
    let reminding = |n| Case::under(&json!({ "remindAfterSeconds": 10 }), n);
    let (reminder, expiry) = (Some(Timestamp(10_000)), Some(Timestamp(WINDOW)));
    for (case, expected) in [
        (reminding(PENDING), reminder),
        (reminding(PENDING).then(|case| case.record(DecisionEvent::Reminded)), expiry),
        (reminding(PENDING).then(|case| case.record(DecisionEvent::Superseded)), expiry),
        (reminding(PENDING).after("lead", "approve"), expiry),
        (reminding(ALLOWED), expiry),
        (reminding(DENIED), None),
    ] {
        assert_eq!(case.decision.next_due(), expected);
    }
}

#[test]
fn a_new_decision_is_what_its_entries_fold_to() {
    let changes =
        json!({ "onAbstain": "review", "deputies": { "boss": ["deputy"], "auditor": ["clerk"] } });
    let mut case = Case::under(&changes, ABSTAINED);
    let mut folded = None;
    for entry in &case.entries {
        Decision::apply(&mut folded, entry).unwrap();
    }
    assert_eq!(folded.as_ref(), Some(&case.decision));
    assert_eq!(Decision::apply(&mut folded, &case.entries[0]), Err(FoldError::OutOfPlace));
    assert_eq!(json!(case.view().deputies), changes["deputies"]);

    case = case.after("auditor", "close");
    let due_utc = Utc(Timestamp(7));
    case.record_by(Some("boss"), DecisionEvent::ReviewOpened { reason: "again".into(), due_utc });
    let review = case.decision.open_review().unwrap();
    assert_eq!((review.due_utc, review.opened.reason.as_str()), (due_utc, "again"));
}

#[test]
fn a_decision_tells_how_it_stands_and_who_had_a_part() {
    let (pending, approved) = (Case::new(PENDING), Case::new(PENDING).after("lead", "approve"));
    for (view, standing, is_live) in [
        (pending.view(), Standing::AwaitsApproval, true),
        (approved.view(), Standing::Redeemable, true),
        (approved.decision.clone().into_view(true), Standing::Superseded, false),
        (Case::new(DENIED).decision.into_view(true), Standing::Closed, false),
    ] {
        assert_eq!((Standing::of(&view), standing.is_live()), (standing, is_live));
    }
    assert!(approved.decision.has_facet(Facet::Approver, "lead"));
    assert!(!pending.decision.has_facet(Facet::Approver, "lead"));
    assert_eq!(approved.entries.iter().map(grants).collect::<Vec<_>>(), [false, true]);
}
