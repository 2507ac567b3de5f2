use macp_conformance::{
    assistant,
    refunds::*,
    sample::{self, DecisionSession, LEAD, VOTERS},
};
use macp_policy::gate::Command;
use macp_runtime::{engine::DecisionQuery, kernel::Control};
use macp_types::{
    gate::{Remark, Status, View},
    mode_id,
    wire::{CommitmentPayload, Envelope, decision, handoff, proposal},
};
use prost::Message;
use serde_json::{Value, json};

use super::{Desk, who};

const OTHER: &str = VOTERS[1];

/// A session between the lead and one other, whose envelopes must all be accepted.
struct Talk<'a> {
    desk: &'a Desk,
    session: DecisionSession,
    mode: &'static str,
}

impl<'a> Talk<'a> {
    async fn agreed_on(desk: &'a Desk, mode: &'static str, subject: &[u8]) -> Self {
        let session = DecisionSession { ttl_ms: 3 * WINDOW_MS, ..DecisionSession::random() };
        for envelope in sample::agreement(&session, mode, subject).unwrap() {
            let ack = desk.0.engine.send(Ok(who(&envelope.sender)), envelope).await;
            assert!(ack.ok, "{ack:?}");
        }
        Self { desk, session, mode }
    }

    async fn propose(&self, id: &str, supporting_data: Vec<u8>) {
        self.say(
            LEAD,
            "Proposal",
            decision::ProposalPayload {
                proposal_id: id.into(),
                option: "x".into(),
                supporting_data,
                ..Default::default()
            },
        )
        .await;
    }

    async fn vote(&self, sender: &str, id: &str, vote: &str) {
        self.say(
            sender,
            "Vote",
            decision::VotePayload {
                proposal_id: id.into(),
                vote: vote.into(),
                ..Default::default()
            },
        )
        .await;
    }

    async fn say(&self, sender: &str, message_type: &str, payload: impl Message) {
        assert_eq!(self.send(sender, message_type, payload).await, Value::Null);
    }

    /// The details of the refusal, if there is one.
    async fn send(&self, sender: &str, message_type: &str, payload: impl Message) -> Value {
        let envelope = self.session.envelope(
            sender,
            message_type,
            &uuid::Uuid::new_v4().to_string(),
            &payload,
        );
        let ack = self
            .desk
            .0
            .engine
            .send(Ok(who(sender)), Envelope { mode: self.mode.into(), ..envelope })
            .await;
        ack.error.map_or(Value::Null, |error| {
            serde_json::from_slice(&error.details).expect(&error.message)
        })
    }

    /// `accepted` or the denial's code, and the decision that it names.
    async fn commit(&self, authority_scope: &str, reason: &str) -> (String, Option<View>) {
        let (authority_scope, reason, commitment_id) =
            (authority_scope.into(), reason.into(), uuid::Uuid::new_v4().to_string());
        let details = self
            .send(
                LEAD,
                "Commitment",
                CommitmentPayload {
                    commitment_id,
                    authority_scope,
                    reason,
                    ..sample::commitment()
                },
            )
            .await;
        let view = match details["decision_id"].as_str() {
            Some(id) => Some(self.desk.read(id).await),
            None => None,
        };
        (details["denials"][0]["code"].as_str().unwrap_or("accepted").to_owned(), view)
    }

    async fn pending(&self, reason: &str) -> View {
        let (code, view) = self.commit("refunds", reason).await;
        assert_eq!(code, "approval_required");
        view.unwrap()
    }

    /// The oldest first.
    async fn statuses(&self) -> Vec<Status> {
        let query = DecisionQuery::of_session(&self.session.id);
        self.desk
            .0
            .engine
            .decisions(&who("observer"), &query)
            .await
            .unwrap()
            .decisions
            .iter()
            .rev()
            .map(|view| view.status)
            .collect()
    }
}

fn text(amount: u32) -> Vec<u8> {
    serde_json::to_vec(&refund(amount)).unwrap()
}

#[tokio::test]
async fn in_every_mode_only_the_approved_commitment_lands() {
    let desk = Desk::open().await;
    for mode in [
        mode_id::DECISION,
        mode_id::PROPOSAL,
        mode_id::QUORUM,
        mode_id::TASK,
        mode_id::HANDOFF,
        mode_id::MULTI_ROUND,
    ] {
        let talk = Talk::agreed_on(&desk, mode, &text(180)).await;
        let view = talk.pending("refund 180").await;
        assert_eq!(
            (
                &view.action.parameters["amount"],
                &view.session.as_ref().unwrap().commitment["reason"]
            ),
            (&json!(180), &json!("refund 180"))
        );
        assert_eq!(talk.pending("refund 180").await, view);
        assert_eq!(desk.act("lead", &view, approve(&view)).await, "approved");
        assert_eq!(desk.act("executor", &view, redeem(refund(180), "k")).await, "not-permitted");
        assert_ne!(talk.pending("refund 18000").await.record.decision_id, view.record.decision_id);
        assert_eq!(talk.commit("refunds", "refund 180").await.0, "accepted");
        assert_eq!(talk.statuses().await, [Status::Redeemed, Status::Cancelled]);

        let bundle = desk.0.engine.session_evidence(&who(LEAD), &talk.session.id).await.unwrap();
        assert_eq!(macp_policy::gate::verify(&bundle).unwrap().len(), 2);
        assert!(
            desk.0
                .engine
                .session_evidence(&who(OTHER), &talk.session.id)
                .await
                .unwrap()
                .decisions
                .is_empty()
        );
        desk.0.replayed_view(LEAD, &talk.session.id).await.unwrap();
    }
}

#[tokio::test]
async fn neither_the_scope_nor_the_subject_can_be_bent_past_the_gate() {
    let desk = Desk::open().await;
    let valid = String::from_utf8(text(180)).unwrap();
    let with = |old, new| valid.replace(old, new);
    for (scope, subject, expected, decisions) in [
        ("other", valid.clone(), "approval_required", 1),
        ("other", format!("\u{feff}{valid}"), "approval_required", 1),
        (" ReFunds\t", "refund 180, please".into(), "gate_denied", 0),
        ("refunds", with("payments.refund", "other"), "gate_denied", 0),
        ("other", with("180", "\"all\""), "gate_denied", 0),
        ("other", with("\"resource\"", "\"toolRef\":\"x\",\"resource\""), "gate_denied", 0),
        ("other", with("180", "NaN"), "gate_denied", 0),
        ("refunds", with("180", "20001"), "gate_denied", 1),
        ("refunds", with("180", "50"), "accepted", 1),
        ("other", "lunch".into(), "accepted", 0),
    ] {
        let talk = Talk::agreed_on(&desk, mode_id::DECISION, subject.as_bytes()).await;
        assert_eq!(
            (talk.commit(scope, "r").await.0.as_str(), talk.statuses().await.len()),
            (expected, decisions),
            "{scope} {subject}"
        );
    }
    let talk = Talk::agreed_on(&desk, mode_id::DECISION, &text(180)).await;
    let negative = CommitmentPayload {
        authority_scope: "refunds".into(),
        action: "no".into(),
        outcome_positive: false,
        ..sample::commitment()
    };
    talk.pending("r").await;
    talk.say(LEAD, "Commitment", negative).await;
    assert_eq!(talk.statuses().await, [Status::Cancelled]);
}

#[tokio::test]
async fn an_approval_does_not_follow_a_change_of_subject() {
    let desk = Desk::open().await;
    let talk = Talk::agreed_on(&desk, mode_id::DECISION, &text(180)).await;
    let view = talk.pending("r").await;
    desk.act("lead", &view, approve(&view)).await;
    talk.propose("q", text(999)).await;
    assert_eq!(talk.commit("refunds", "r").await, ("gate_denied".into(), None));
    talk.vote(LEAD, "q", "APPROVE").await;
    assert_eq!(talk.pending("r").await.action.parameters["amount"], 999);
    talk.vote(LEAD, "p", "APPROVE").await;
    assert_eq!(talk.commit("refunds", "r").await, ("gate_denied".into(), None));
    talk.vote(OTHER, "q", "REJECT").await;
    assert_eq!(talk.commit("refunds", "r").await.0, "accepted");
}

#[tokio::test]
async fn nobody_who_takes_part_approves_before_or_after() {
    let desk = Desk::open().await;
    let talk = Talk::agreed_on(&desk, mode_id::DECISION, &text(180)).await;
    let (first, second) = (talk.pending("r").await, talk.pending("s").await);
    assert_eq!(desk.act("owner", &first, approve(&first)).await, "separation-of-duties");
    assert_eq!(desk.act("peer", &first, approve(&first)).await, "approved");
    // This agent acts for `peer`.
    talk.vote(VOTERS[0], "p", "APPROVE").await;
    assert_eq!(desk.act("peer", &second, approve(&second)).await, "separation-of-duties");
    talk.pending("r").await;
    assert_eq!(talk.statuses().await, [Status::Cancelled, Status::Pending, Status::Pending]);
}

#[tokio::test]
async fn a_rejection_holds_whatever_the_wording_until_it_is_overridden() {
    let desk = Desk::open().await;
    let talk = Talk::agreed_on(&desk, mode_id::DECISION, &text(180)).await;
    let (approved, rejected) = (talk.pending("r").await, talk.pending("s").await);
    desk.act("lead", &approved, approve(&approved)).await;
    desk.act("lead", &rejected, reject(&rejected)).await;
    assert_eq!(
        desk.act("controller", &rejected, overrule(desk.0.engine.now().plus(1000))).await,
        "allowed"
    );
    for reason in ["r", "t"] {
        let (code, view) = talk.commit("refunds", reason).await;
        assert_eq!((code.as_str(), view.unwrap().record), ("gate_denied", rejected.record.clone()));
    }
    assert_eq!(talk.commit("refunds", "s").await.0, "accepted");
    assert_eq!(talk.statuses().await, [Status::Cancelled, Status::Rejected, Status::Redeemed]);
    let bundle = desk.0.engine.session_evidence(&who(LEAD), &talk.session.id).await.unwrap();
    assert_eq!(macp_policy::gate::verify(&bundle).unwrap().len(), 3);
}

#[tokio::test]
async fn a_lapsed_decision_is_made_anew_up_to_a_cap_and_the_end_cancels_all() {
    let desk = Desk::open().await;
    let talk = Talk::agreed_on(&desk, mode_id::DECISION, &text(180)).await;
    desk.act(LEAD, &talk.pending("r").await, Command::Cancel(Remark::default())).await;
    let view = talk.pending("r").await;
    desk.act("lead", &view, approve(&view)).await;
    desk.wait(WINDOW_MS);
    let view = talk.pending("r").await;
    desk.act("lead", &view, approve(&view)).await;
    desk.publish(&policy_version(2)).await;
    for number in 3..32 {
        talk.pending(&if number == 3 { "r".into() } else { number.to_string() }).await;
    }
    assert_eq!(talk.commit("refunds", "once more").await, ("gate_denied".into(), None));
    desk.0
        .engine
        .control(&who(LEAD), talk.session.id.clone(), Control::Cancel, String::new())
        .await
        .unwrap();
    let statuses = talk.statuses().await;
    assert_eq!(
        (statuses.len(), statuses.iter().filter(|status| **status == Status::Cancelled).count()),
        (32, 31)
    );

    let talk = Talk::agreed_on(&desk, mode_id::DECISION, &text(20_001)).await;
    desk.wait(3 * WINDOW_MS - 1);
    let denied = talk.commit("refunds", "r").await.1.unwrap();
    desk.wait(2);
    assert_eq!(
        desk.act("controller", &denied, overrule(desk.0.engine.now().plus(1))).await,
        "decision-closed"
    );
}

#[tokio::test]
async fn a_scope_that_lost_its_policy_abstains_until_it_is_released() {
    let desk = Desk::open().await;
    let talk = Talk::agreed_on(&desk, mode_id::DECISION, &text(1)).await;
    desk.0.engine.release_authority_scope(&who("admin"), "refunds").await.unwrap_err();
    desk.0.engine.retire_gate_policy(&who("admin"), "refunds").await.unwrap();
    assert_eq!(talk.commit("refunds", "r").await.0, "gate_abstained");
    desk.0.engine.release_authority_scope(&who("lead"), "refunds").await.unwrap_err();
    desk.0.engine.release_authority_scope(&who("admin"), "Refunds").await.unwrap();
    assert_eq!(talk.commit("refunds", "r").await.0, "accepted");
}

#[tokio::test]
async fn a_second_proposal_and_another_scope_do_not_get_past_the_gate() {
    let desk = Desk::open().await;
    let rejected = Talk::agreed_on(&desk, mode_id::DECISION, &text(180)).await;
    let view = rejected.pending("r").await;
    desk.act("lead", &view, reject(&view)).await;
    rejected.propose("q", b"lunch".into()).await;
    assert_eq!(rejected.commit("other", "r").await, ("gate_denied".into(), None));
    rejected.vote(LEAD, "q", "APPROVE").await;
    assert_eq!(rejected.commit("other", "r").await, ("gate_denied".into(), None));

    let excessive = Talk::agreed_on(&desk, mode_id::DECISION, &text(20_001)).await;
    excessive.propose("q", text(20_002)).await;
    assert_eq!(excessive.commit("other", "r").await, ("gate_denied".into(), None));

    // A decision keeps its session gated when no policy covers anything in it any more.
    desk.0.engine.retire_gate_policy(&who("admin"), "refunds").await.unwrap();
    assert_eq!(rejected.commit("other", "r").await.0, "gate_denied");
    assert_eq!(excessive.commit("other", "r").await.0, "accepted");
}

#[tokio::test]
async fn an_action_that_was_put_forward_and_not_agreed_on_gates_its_session() {
    let desk = Desk::open().await;
    let talk = Talk::agreed_on(&desk, mode_id::PROPOSAL, b"lunch").await;
    let other = proposal::CounterProposalPayload {
        proposal_id: "q".into(),
        supersedes_proposal_id: "p".into(),
        details: text(180),
        ..Default::default()
    };
    talk.say(OTHER, "CounterProposal", other).await;
    assert_eq!(talk.commit("other", "r").await.0, "gate_denied");

    let talk = Talk::agreed_on(&desk, mode_id::HANDOFF, b"lunch").await;
    let late = handoff::HandoffContextPayload {
        handoff_id: "h".into(),
        context: text(180),
        ..Default::default()
    };
    talk.say(LEAD, "HandoffContext", late).await;
    assert_eq!(talk.commit("other", "r").await.0, "gate_denied");
}

#[tokio::test]
async fn the_inbox_leaves_out_a_session_that_one_has_joined_since() {
    let desk = Desk::open().await;
    let talk = Talk::agreed_on(&desk, mode_id::DECISION, &text(180)).await;
    talk.pending("r").await;
    let mut query = DecisionQuery::default();
    query.awaiting_me = true;
    let awaiting =
        async |name| desk.0.engine.decisions(&who(name), &query).await.unwrap().decisions.len();
    assert_eq!(awaiting("peer").await, 1);
    // This agent acts for `peer`.
    talk.vote(VOTERS[0], "p", "APPROVE").await;
    assert_eq!((awaiting("peer").await, awaiting("lead").await), (0, 1));
}

impl<'a> Talk<'a> {
    async fn about(desk: &'a Desk, action: &macp_types::gate::Action) -> Self {
        Self::agreed_on(desk, mode_id::DECISION, json!(action).to_string().as_bytes()).await
    }

    /// The message of the refusal, which is all that some clients pass on.
    async fn refusal(&self) -> String {
        let details = self
            .send(
                LEAD,
                "Commitment",
                CommitmentPayload { authority_scope: "any".into(), ..sample::commitment() },
            )
            .await;
        details["reasons"][0].as_str().unwrap_or("accepted").to_owned()
    }

    async fn decision(&self) -> View {
        let query = DecisionQuery::of_session(&self.session.id);
        self.desk.0.engine.decisions(&who("observer"), &query).await.unwrap().decisions.remove(0)
    }
}

#[tokio::test]
async fn commitments_spend_the_same_budget_and_a_held_one_names_its_decision() {
    let desk = Desk::assisting().await;
    let mut talks = Vec::new();
    for _ in 0..6 {
        talks.push(Talk::about(&desk, &assistant::credit(30)).await);
    }
    let answers = futures_util::future::join_all(talks.iter().map(Talk::refusal)).await;
    assert_eq!(answers.iter().filter(|answer| *answer == "accepted").count(), 3, "{answers:?}");
    assert_eq!(desk.ask_for(assistant::credit(1)).await.tallies["credited"], "91");
    for (talk, answer) in talks.iter().zip(answers) {
        let view = talk.decision().await;
        assert!(
            answer == "accepted"
                || (view.status == Status::Pending && answer.ends_with(&view.record.decision_id))
        );
        macp_policy::gate::verify(
            &desk.0.engine.session_evidence(&who("observer"), &talk.session.id).await.unwrap(),
        )
        .unwrap();
    }
}

#[tokio::test]
async fn a_commitment_is_halted_kept_open_and_judged_again() {
    let desk = Desk::assisting().await;
    let strict = |version| {
        assistant::policy_version(version).replace("{ name: large }", "{ name: large, upTo: 500 }")
    };
    desk.publish(&strict(2)).await;
    let talks = [
        Talk::about(&desk, &assistant::credit(300)).await,
        Talk::about(&desk, &assistant::credit(300)).await,
    ];
    for talk in &talks {
        talk.refusal().await;
        let view = talk.decision().await;
        // The session ends before the decision's own two hours are up.
        assert_eq!(
            view.session_ends_utc.unwrap().0.since(view.record.issued_utc.0),
            3 * WINDOW_MS + 1
        );
        desk.act("finance", &view, approve(&view)).await;
    }
    assert_eq!(desk.republish(strict(3), true, false).await, (2, 0));
    let halt = desk.halt("admin", json!({ "person": "owner" })).await;
    assert!(talks[0].refusal().await.starts_with("halted: halt:1 stops"));
    desk.lift("admin", &halt).await;
    assert_eq!(talks[0].refusal().await, "accepted");
    assert!(
        talks[1].refusal().await.starts_with("conditions-changed: the policy would now abstain")
    );
    assert!(talks[1].refusal().await.contains("abstains (input-unavailable)"));
    assert_eq!(
        talks[1].statuses().await.iter().filter(|status| **status == Status::Cancelled).count(),
        1
    );
}

#[tokio::test]
async fn a_policy_that_observes_breaks_no_commitment() {
    let desk = Desk::open().await;
    desk.publish(&(policy_version(2) + "enforcement: observe\n")).await;
    for (subject, decisions) in
        [(json!(refund(99_999)), 1), (json!(refund("much")), 1), (json!("no action"), 0)]
    {
        let talk = Talk::agreed_on(&desk, mode_id::DECISION, subject.to_string().as_bytes()).await;
        let halt = desk.halt("guard", json!({ "tenantRef": "acme" })).await;
        assert_eq!(talk.commit("refunds", "agreed").await.0, "gate_denied");
        desk.lift("admin", &halt).await;
        assert_eq!(talk.commit("refunds", "agreed").await.0, "accepted");
        assert_eq!(talk.statuses().await, vec![Status::Redeemed; decisions]);
    }
}

#[tokio::test]
async fn a_commitment_that_was_accepted_before_a_backup_is_not_claimed_after_its_restore() {
    use macp_runtime::store::SqliteStore;
    let [data, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let open = async |folder: &std::path::Path| {
        let store = std::sync::Arc::new(SqliteStore::open(folder).unwrap());
        Desk(macp_conformance::InProcess::on(store, <_>::default()).await.unwrap())
    };
    let claim = || Command::Claim(macp_types::gate::ClaimRequest::new("k"));
    let accepted = async |desk: &Desk| {
        let talk = Talk::about(desk, &refund(5)).await;
        assert_eq!(talk.commit("refunds", "agreed").await.0, "accepted");
        talk.decision().await
    };
    let desk = open(data.path()).await;
    desk.publish(POLICY).await;
    let earlier = accepted(&desk).await;
    SqliteStore::back_up(data.path(), copy.path(), |_, _| ()).unwrap();
    assert_eq!(desk.act("executor", &earlier, claim()).await, "redeemed");

    let desk = open(copy.path()).await;
    assert_eq!(desk.act("executor", &earlier, claim()).await, "already-redeemed");
    desk.wait(1);
    assert_eq!(desk.act("executor", &accepted(&desk).await, claim()).await, "redeemed");
}

#[tokio::test]
async fn one_executor_claims_a_commitment_and_only_it_reports() {
    use macp_types::gate::{ActionOutcome, ClaimRequest, OutcomeReport};
    let desk = Desk::assisting().await;
    let (talk, claim) =
        (Talk::about(&desk, &assistant::mail("a@example.com")).await, |key: &str| {
            Command::Claim(ClaimRequest::new(key))
        });
    talk.refusal().await;
    let view = talk.decision().await;
    assert_eq!(view.action, assistant::mail("a@example.com"));
    desk.act("lead", &view, approve(&view)).await;
    assert_eq!(desk.act("executor", &view, claim("a")).await, "not-permitted");
    assert_eq!(talk.refusal().await, "accepted");
    assert_eq!(desk.act(LEAD, &view, claim("a")).await, "forbidden");
    let halt = desk.halt("admin", json!({})).await;
    assert_eq!(desk.act("executor", &view, claim("a")).await, "halted");
    desk.lift("admin", &halt).await;

    let (executor, id) = (who("executor"), &view.record.decision_id);
    let claims = futures_util::future::join_all(
        ["a", "b", "c"].map(|key| desk.0.engine.act(&executor, id, claim(key))),
    )
    .await;
    let outcomes: Vec<_> = claims
        .iter()
        .map(|claim| claim.as_ref().map(|view| view.replayed).map_err(|error| error.code.as_str()))
        .collect();
    assert_eq!(outcomes, [Ok(Some(false)), Err("already-redeemed"), Err("already-redeemed")]);
    assert_eq!(desk.0.engine.act(&executor, id, claim("a")).await.unwrap().replayed, Some(true));
    let report = || {
        Command::Report(OutcomeReport { outcome: ActionOutcome::Succeeded, detail: String::new() })
    };
    assert_eq!(desk.act(LEAD, &view, report()).await, "forbidden");
    assert_eq!(desk.act("executor", &view, report()).await, "redeemed");
    assert!(desk.verified(&view).await.claim.is_some());
}

#[tokio::test]
async fn a_contribution_that_was_revised_still_gates_its_session() {
    use macp_types::wire::multi_round::ContributePayload;
    let (desk, session) = (Desk::open().await, DecisionSession::random());
    let talk = Talk { desk: &desk, session, mode: mode_id::MULTI_ROUND };
    let mut envelopes =
        sample::agreement(&talk.session, talk.mode, b"as I said before").unwrap().into_iter();
    let send = async |envelope: Envelope| {
        assert!(desk.0.engine.send(Ok(who(&envelope.sender)), envelope).await.ok)
    };
    send(envelopes.next().unwrap()).await;
    talk.say(LEAD, "Contribute", ContributePayload { value: json!(refund(50_000)).to_string() })
        .await;
    for envelope in envelopes {
        send(envelope).await;
    }
    assert_eq!(talk.commit("other", "agreed").await.0, "gate_denied");
}
