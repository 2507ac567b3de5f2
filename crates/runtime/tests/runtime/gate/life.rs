use macp_conformance::{
    refunds::{self, *},
    sample::LEAD,
};
use macp_policy::gate::{Command, Format};
use macp_runtime::engine::DecisionQuery;
use macp_types::gate::{ActionOutcome, Ballot, Finding, GateCode, OutcomeReport, Remark, Status};

use super::{Desk, who};
use crate::support::eventually;

/// Each line is a sender, what it does to the decision, `=>`, and the status or the refusal's code.
/// After an override, the decision is the new one.
async fn check(amount: u32, transcript: &str) {
    let desk = Desk::open().await;
    let mut view = desk.ask(amount).await;
    for line in transcript.trim().lines() {
        let (step, expected) = line.split_once("=>").unwrap_or((line, ""));
        let report = |outcome| Command::Report(OutcomeReport { outcome, detail: String::new() });
        let (sender, command) = match step.split_whitespace().collect::<Vec<_>>()[..] {
            ["wait", millis] => {
                desk.wait(millis.parse().unwrap());
                continue;
            }
            ["publish"] => {
                desk.publish(&policy_version(2)).await;
                continue;
            }
            ["retire"] => {
                desk.0.engine.retire_gate_policy(&who("admin"), "refunds").await.unwrap();
                continue;
            }
            [sender, "approves"] => (sender, approve(&view)),
            [sender, "approves", "another"] => (
                sender,
                Command::Approve(Ballot { action_digest: "x".into(), reason: String::new() }),
            ),
            [sender, "rejects"] => (sender, reject(&view)),
            [sender, "cancels"] => (sender, Command::Cancel(Remark::default())),
            [sender, "redeems", "more"] => (sender, redeem(refund(amount + 1), "k1")),
            [sender, "redeems", key] => (sender, redeem(refund(amount), key)),
            [sender, "succeeds"] => (sender, report(ActionOutcome::Succeeded)),
            [sender, "fails"] => (sender, report(ActionOutcome::Failed)),
            [sender, "overrides", millis] => {
                (sender, overrule(desk.0.engine.now().plus(millis.parse().unwrap())))
            }
            [sender, "reviews"] => (sender, Command::OpenReview(Remark::default())),
            [sender, "finds"] => (sender, Command::CloseReview(Finding { finding: "fine".into() })),
            _ => panic!("{line}"),
        };
        let sender = if sender == "agent" { LEAD } else { sender };
        assert_eq!(desk.act(sender, &view, command).await, expected.trim(), "{line}");
        if let Some(id) = desk.read(&view.record.decision_id).await.overridden_by {
            assert_eq!(
                desk.act("controller", &view, overrule(desk.0.engine.now().plus(1))).await,
                "decision-closed"
            );
            assert_eq!(desk.act(LEAD, &view, redeem(refund(amount), "k")).await, "not-permitted");
            view = desk.read(&id).await;
        }
    }
    let id = &view.record.decision_id;
    let verified =
        macp_policy::gate::verify(&desk.0.engine.evidence(&who("observer"), id).await.unwrap())
            .unwrap();
    assert_eq!(verified.last().unwrap().status, desk.read(id).await.status);
}

fn query(narrow: impl FnOnce(&mut DecisionQuery)) -> DecisionQuery {
    let mut query = DecisionQuery::default();
    narrow(&mut query);
    query
}

#[tokio::test]
async fn a_decision_is_approved_redeemed_once_and_reported() {
    check(
        1000,
        "
        agent      redeems k1        => not-permitted
        bystander  approves          => not-found
        foreigner  approves          => not-found
        agent      approves          => forbidden
        observer   approves          => forbidden
        owner      approves          => separation-of-duties
        lead       approves another  => action-mismatch
        lead       approves          => approved
        lead       approves          => approved
        peer       approves          => decision-closed
        peer       rejects           => decision-closed
        lead       redeems k1        => forbidden
        agent      succeeds          => decision-closed
        agent      redeems more      => action-mismatch
        executor   redeems k1        => redeemed
        executor   redeems k1        => redeemed
        executor   redeems more      => already-redeemed
        executor   redeems k2        => already-redeemed
        agent      redeems k1        => already-redeemed
        lead       cancels           => already-redeemed
        agent      succeeds          => forbidden
        executor   succeeds          => redeemed
        executor   succeeds          => redeemed
        executor   fails             => decision-closed
    ",
    )
    .await;
}

#[tokio::test]
async fn two_peers_are_not_a_peer_and_a_manager() {
    check(
        5000,
        "
        lead     approves  => pending
        peer     approves  => pending
        finance  approves  => approved
    ",
    )
    .await;
    check(
        5000,
        "
        both  approves  => pending
        both  approves  => pending
        lead  approves  => approved
    ",
    )
    .await;
}

#[tokio::test]
async fn a_rejection_or_a_cancellation_is_final() {
    check(
        5000,
        "
        lead     approves    => pending
        finance  rejects     => rejected
        both     approves    => decision-closed
        agent    redeems k1  => not-permitted
        agent    cancels     => decision-closed
    ",
    )
    .await;
    check(
        50,
        "
        auditor  cancels     => forbidden
        owner    cancels     => cancelled
        agent    redeems k1  => not-permitted
    ",
    )
    .await;
}

#[tokio::test]
async fn neither_time_nor_a_new_policy_ever_permits() {
    check(
        1000,
        "
        wait 1799999
        lead   approves      => approved
        publish
        agent  redeems more  => policy-superseded
        wait 1
        owner  approves      => separation-of-duties
        agent  redeems k1    => expired
        lead   cancels       => expired
    ",
    )
    .await;
    check(
        1000,
        "
        retire
        lead        approves another  => policy-superseded
        lead        rejects           => rejected
        controller  overrides 1       => policy-superseded
    ",
    )
    .await;
}

#[tokio::test]
async fn an_override_is_a_new_decision_under_review() {
    check(
        20_001,
        "
        auditor     overrides 1000     => forbidden
        owner       overrides 1000     => separation-of-duties
        admin       overrides 1000     => separation-of-duties
        controller  overrides 0        => contract-validation-failed
        controller  overrides 1800001  => contract-validation-failed
        auditor     finds              => decision-closed
        controller  overrides 1000     => allowed
        controller  overrides 1000     => decision-closed
        agent       redeems k1         => redeemed
        controller  finds              => forbidden
        auditor     finds              => redeemed
    ",
    )
    .await;
    check(
        20_001,
        "
        agent       reviews         => denied
        auditor     finds           => denied
        agent       redeems k1      => not-permitted
        wait 1800000
        controller  overrides 1000  => expired
    ",
    )
    .await;
}

#[tokio::test]
async fn a_key_names_one_decision_of_one_requester() {
    let (desk, request) = (Desk::open().await, request(1000));
    let decide = async |sender, request| desk.0.engine.decide(&who(sender), request).await;
    let (first, is_new) = decide(LEAD, request.clone()).await.unwrap();
    assert!(is_new);
    assert_ne!(desk.ask(1000).await.record.decision_id, first.record.decision_id);
    assert_ne!(
        decide("admin", request.clone()).await.unwrap().0.record.decision_id,
        first.record.decision_id
    );

    desk.act("lead", &first, reject(&first)).await;
    let other = macp_types::gate::DecisionRequest { action: refund(5), ..request.clone() };
    assert_eq!(decide(LEAD, other).await.unwrap_err().code, GateCode::IdempotencyConflict);
    desk.publish(&policy_version(2).replace("EUR", "USD")).await;
    let (again, is_new) = decide(LEAD, request.clone()).await.unwrap();
    assert_eq!((again.record, again.status, is_new), (first.record, Status::Rejected, false));
}

#[tokio::test]
async fn a_waiter_is_woken_by_an_approval_and_by_the_deadline() {
    let (desk, agent) = (Desk::open().await, who(LEAD));
    for status in [Status::Approved, Status::Expired] {
        let view = desk.ask(1000).await;
        let mut waiter = Box::pin(desk.0.engine.await_decision(
            &agent,
            &view.record.decision_id,
            std::future::pending(),
        ));
        assert!(
            tokio::time::timeout(std::time::Duration::from_millis(50), &mut waiter).await.is_err()
        );
        if status == Status::Approved {
            desk.act("lead", &view, approve(&view)).await;
        } else {
            desk.wait(WINDOW_MS);
            desk.0.engine.handle_deadlines().await.unwrap();
        }
        assert_eq!(eventually(waiter).await.unwrap().status, status);
    }
}

#[tokio::test]
async fn abstaining_never_permits_and_keeps_nothing_without_a_policy() {
    let desk = Desk::open().await;
    let (reviewed, _) = desk.0.engine.decide(&who("bystander"), request(1)).await.unwrap();
    assert_eq!(
        (reviewed.status, reviewed.record.reason_codes[0].as_str()),
        (Status::Abstained, "input-unavailable")
    );
    assert_eq!(desk.act("bystander", &reviewed, redeem(refund(1), "k")).await, "not-permitted");
    desk.wait(172_800_000);
    let queue = desk
        .0
        .engine
        .decisions(&who("auditor"), &query(|query| query.in_review = true))
        .await
        .unwrap();
    assert!(matches!(&queue.decisions[..], [only] if only.reviews[0].overdue));

    let mut stray = request(1);
    stray.action.tool_ref = "other".into();
    let (view, _) = desk.0.engine.decide(&who(LEAD), stray).await.unwrap();
    assert_eq!(
        (view.record.policy_id.as_str(), view.record.reason_codes[0].as_str()),
        ("default-abstain", "no-applicable-policy")
    );
    assert!(view.action.parameters.is_empty() && view.reviews.is_empty());
    assert_eq!(desk.act(LEAD, &view, overrule(desk.0.engine.now())).await, "override-not-allowed");
    assert_eq!(
        desk.0.engine.decide(&who("foreigner"), request(1)).await.unwrap_err().code,
        GateCode::Forbidden
    );
}

#[tokio::test]
async fn lists_show_each_caller_what_it_may_read() {
    let desk = Desk::open().await;
    let mut views = Vec::new();
    for amount in [1, 1000, 5000, 5001, 20_001] {
        views.push(desk.ask(amount).await);
    }
    desk.act("lead", &views[2], approve(&views[2])).await;
    let amounts = async |sender, mut query: DecisionQuery| {
        let mut amounts = Vec::new();
        loop {
            query.page_size = std::num::NonZeroU32::new(2);
            let page = desk.0.engine.decisions(&who(sender), &query).await.unwrap();
            amounts.extend(
                page.decisions
                    .iter()
                    .map(|view| view.action.parameters["amount"].as_u64().unwrap()),
            );
            query.page_token = page.next_page_token;
            if query.page_token.is_empty() {
                return amounts;
            }
        }
    };
    let (all, awaiting) = (DecisionQuery::default, || query(|query| query.awaiting_me = true));
    assert_eq!(amounts("observer", all()).await, [20_001, 5001, 5000, 1000, 1]);
    assert_eq!(
        amounts(LEAD, query(|query| query.status = Some(Status::Pending))).await,
        [5001, 5000, 1000]
    );
    assert_eq!(amounts("finance", all()).await, [5001, 5000]);
    assert_eq!(amounts("lead", awaiting()).await, [5001, 1000]);
    for (sender, query) in [
        ("owner", awaiting()),
        ("bystander", awaiting()),
        ("foreigner", all()),
        ("agent://b", all()),
    ] {
        assert_eq!(amounts(sender, query).await, [0; 0], "{sender}");
    }
}

#[tokio::test]
async fn a_version_never_changes_and_scopes_never_overlap() {
    let desk = Desk::open().await;
    let publish = async |sender, text: String| {
        let outcome = desk.0.engine.publish_gate_policy(&who(sender), text, Format::Yaml).await;
        outcome
            .map(|(view, is_new)| (view.active, is_new))
            .map_err(|error| (error.code, error.path().to_owned()))
    };
    let refused = |code, path: &str| Err((code, path.to_owned()));
    let other = refunds::POLICY.replace("policyId: refunds", "policyId: other");
    assert_eq!(publish("lead", policy_version(2)).await, refused(GateCode::Forbidden, ""));
    assert_eq!(publish("admin", policy_version(2)).await, Ok((true, true)));
    assert_eq!(publish("admin", policy_version(1)).await, Ok((false, false)));
    assert_eq!(
        publish("admin", POLICY.replace("1800", "1801")).await,
        refused(GateCode::PolicyVersionExists, "/policyVersion")
    );
    assert_eq!(
        publish("admin", other.replace("[acme]", "['*']")).await,
        refused(GateCode::ScopeOverlap, "/scope")
    );
    let apart = other.replace("[acme]", "[other]").replace("[refunds]", "[' REFUNDS']");
    assert_eq!(
        publish("admin", apart.clone()).await,
        refused(GateCode::ScopeOverlap, "/commitments/authorityScopes/0")
    );
    desk.0.engine.retire_gate_policy(&who("admin"), "refunds").await.unwrap();
    assert_eq!(publish("admin", policy_version(2)).await, Ok((false, false)));
    assert_eq!(publish("admin", apart).await, Ok((true, true)));

    let engine = desk.0.restarted().await.unwrap().engine;
    assert_eq!(
        engine.gate_policy(&who("lead"), "refunds", Some("1")).await.unwrap().document.unwrap()["policyVersion"],
        "1"
    );
    assert_eq!(
        engine.gate_policy(&who("lead"), "other", None).await.unwrap_err().code,
        GateCode::NotFound
    );
}

#[tokio::test]
async fn nobody_overrides_their_own_policy_or_reviews_their_own_override() {
    let (desk, grants) = (
        Desk::open().await,
        |person: &str| serde_json::json!({ "roles": ["controller", "auditor"], "tenants": ["acme"], "acts_for": person }),
    );
    let act = async |sender: &str, person: &str, id: &str, command| {
        let caller = macp_runtime::auth::Identity::new(
            sender,
            serde_json::from_value(grants(person)).unwrap(),
        )
        .unwrap();
        desk.0.engine.act(&caller, id, command).await.map_err(|error| error.code.as_str())
    };
    let (denied, overrule) =
        (desk.ask(99_999).await.record.decision_id, || overrule(desk.0.engine.now().plus(1000)));
    assert_eq!(
        act("admin", "another", &denied, overrule()).await.unwrap_err(),
        "separation-of-duties"
    );

    let id = act("both", "both", &denied, overrule()).await.unwrap().record.decision_id;
    let close = || Command::CloseReview(macp_types::gate::Finding { finding: "fine".into() });
    assert_eq!(act("helper", "both", &id, close()).await.unwrap_err(), "separation-of-duties");
    act("other", "other", &id, close()).await.unwrap();
}
